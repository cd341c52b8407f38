from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabgrove.cli import options
from tabgrove.cli.options import (
    Cluster,
    JsonFlag,
    ModelOut,
    Overwrite,
    Report,
    Threshold,
    asks_question,
)
from tabgrove.cli.output import print_json, print_parts, print_table
from tabgrove.estimator.registry import FAMILIES

if TYPE_CHECKING:
    from tabgrove.commands.problems import Question


@asks_question
def fit(
    question: "Question",
    model: Annotated[
        str | None,
        Option(
            metavar="FAMILY",
            help=f"One of: {', '.join(FAMILIES)}. Default: auto, or node for ranking.",
        ),
    ] = None,
    out: ModelOut = None,
    overwrite: Overwrite = False,
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="For training.")] = None,
    horizon: Annotated[
        int | None,
        Option(
            metavar="N", help="With --time: forecast this many steps ahead, from each series' past."
        ),
    ] = None,
    compact: Annotated[
        bool, Option("--compact", help="Distil the blend into one small, quick model.")
    ] = False,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Score on this file or table, not out of fold.")
    ] = None,
    report: Report = None,
    positive: Annotated[
        str | None, Option(metavar="LABEL", help="The class that --threshold is about.")
    ] = None,
    threshold: Threshold = None,
    text_model: Annotated[
        str | None,
        Option(metavar="NAME", help="A pretrained encoder of texts, or the folder that has one."),
    ] = None,
    unlabelled: Annotated[
        Path | None, Option(metavar="FILE", help="Pretrain TabNet on this file's rows first.")
    ] = None,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="Named settings, such as paper.")
    ] = None,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Keep the work in progress, to go on after a kill."),
    ] = None,
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model, save it and print its held-out score."""
    from tabgrove.commands.fit import Request, train_file
    from tabgrove.commands.problems import parse_threshold
    from tabgrove.report import summaries, tables

    flags: dict[str, object] = {
        "time_limit": time_limit,
        "positive_class": positive,
        "compact": compact or None,
    }
    flags |= {"threshold": parse_threshold(threshold), "text_model": text_model}
    given = {**flags, "horizon": horizon, "checkpoint": checkpoint, "cluster": cluster}
    settings = {name: value for name, value in given.items() if value is not None}
    question = replace(question, settings=settings | question.settings)
    out = out or options.default_model_path(question)
    trained = train_file(Request(question, out, model, test, unlabelled, preset, report, overwrite))
    if trained is None:
        return
    if as_json:
        print_json(trained)
        return
    if trained.leaderboard:
        print("Leaderboard (out-of-fold scores; higher is better)")
        print_table(tables.leaderboard(trained.leaderboard))
    print_parts(summaries.of_scores(trained.held_out))
