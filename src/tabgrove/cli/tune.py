import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabgrove.cli.options import (
    Cluster,
    JsonFlag,
    ModelOut,
    Overwrite,
    asks_question,
    default_model_path,
)
from tabgrove.cli.output import print_json, say

if TYPE_CHECKING:
    from tabgrove.commands.problems import Question


@asks_question
def tune(
    question: "Question",
    model: Annotated[str, Option(metavar="FAMILY", help="Any but auto.")] = "node",
    out: ModelOut = None,
    overwrite: Overwrite = False,
    trials: Annotated[
        int | None,
        Option(metavar="N", help="In all. Default: 30, or as many as a time limit allows."),
    ] = None,
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="For the search and the last fit.")
    ] = None,
    folds: Annotated[int, Option(metavar="N", help="Per trial.")] = 3,
    study: Annotated[
        Path | None, Option(metavar="FILE", help="A journal, from which the same command goes on.")
    ] = None,
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Search one family's settings with Optuna, and save a model with the best."""
    from tabgrove.commands.tune import tune_file
    from tabgrove.table.showing import show_number

    found = tune_file(
        question,
        model,
        out or default_model_path(question),
        overwrite=overwrite,
        cv=folds,
        study=study,
        cluster=cluster,
        n_trials=30 if trials is None and time_limit is None else trials,
        time_limit=time_limit,
    )
    if as_json:
        print_json(found)
        return
    start = found.default_score
    untuned = "" if start is None else f", against {show_number(start)} untuned"
    say(
        f"Best of {found.trials} trials: {show_number(found.best_score)}{untuned}. Higher is "
        "better."
    )
    flags = [
        f"--set {shlex.quote(f'{name}={value!r}')}" for name, value in found.best_settings.items()
    ]
    say(" ".join([f"--model {model}", *flags]))
