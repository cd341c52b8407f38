from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tabgrove.cli.output import JsonFlag, print_json, print_scores

_AS_AT_FIT = Option(metavar="COLUMN", help="Default: the column named at fit.")


def evaluate(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file that `fit` saved.")],
    data: Annotated[Path, Argument(metavar="DATA", help="Labelled rows that it has not seen.")],
    target: Annotated[list[str] | None, _AS_AT_FIT] = None,
    weight: Annotated[str | None, _AS_AT_FIT] = None,
    qid: Annotated[str | None, _AS_AT_FIT] = None,
    group: Annotated[str | None, _AS_AT_FIT] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a saved model on a labelled file."""
    from tabgrove.jobs.evaluation import evaluate_file

    evaluation = evaluate_file(model, data, target=target, weight=weight, qid=qid, group=group)
    if as_json:
        print_json(evaluation)
    else:
        print_scores(evaluation)
