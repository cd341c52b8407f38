from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabgrove.cli.options import JsonFlag, Overwrite, Report, asks_question
from tabgrove.cli.output import print_json, print_table

if TYPE_CHECKING:
    from tabgrove.commands.problems import Question


@asks_question
def compare(
    question: "Question",
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A family or a booster; repeat it. Default: all there are."),
    ] = None,
    folds: Annotated[int, Option(metavar="N", help="All models get the same ones.")] = 3,
    time_limit: Annotated[
        float, Option(metavar="SECONDS", help="For each fit of one of ours.")
    ] = 60,
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Cross-validate our families beside CatBoost, XGBoost and LightGBM, if installed."""
    from tabgrove.commands.compare import compare_file
    from tabgrove.report import tables

    question = replace(question, settings={"time_limit": time_limit} | question.settings)
    found = compare_file(question, model or [], folds, report, overwrite=overwrite)
    if as_json:
        print_json(found)
    else:
        print(f"Mean ± standard deviation over {found.folds} folds, and seconds per fold")
        print_table(tables.comparison(found))
