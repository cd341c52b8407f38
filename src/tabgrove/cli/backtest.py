from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabgrove.cli.options import JsonFlag, Overwrite, asks_question
from tabgrove.cli.output import print_json, print_table
from tabgrove.commands.outputs import check_outputs
from tabgrove.runtime.messages import tell

if TYPE_CHECKING:
    from tabgrove.commands.problems import Question


@asks_question
def backtest(
    question: "Question",
    model: Annotated[str | None, Option(metavar="FAMILY", help="Default: auto.")] = None,
    origins: Annotated[int, Option(metavar="N", min=1, help="The number of fits.")] = 4,
    horizon: Annotated[
        int | None,
        Option(
            metavar="N", min=1, help="The times that each fit predicts. Default: in all, a third."
        ),
    ] = None,
    time_limit: Annotated[float | None, Option(metavar="SECONDS", help="For each fit.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also write each tested row's forecasts.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Fit at several moments of --time, and score what followed beside the naive forecasts."""
    from tabgrove.commands.backtest import backtest_file
    from tabgrove.reading.writing import check_suffix, write_table
    from tabgrove.report import tables

    check_outputs({"--out": out}, question.data.paths)
    if out is not None:
        check_suffix(out)
    question = replace(question, settings={"time_limit": time_limit} | question.settings)
    found = backtest_file(question, model, origins, horizon, out, overwrite=overwrite)
    if as_json:
        print_json(
            {"metric": found.metric, "scores": found.scores.reset_index().to_dict("records")}
        )
    else:
        print(f"{found.metric} of what followed each origin; lower is better")
        print_table(tables.backtest(found))
    if out is not None:
        tell(f"Wrote {write_table([found.predictions.reset_index()], out):,} rows to {out}.")
