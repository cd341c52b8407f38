from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabgrove.cli.options import (
    Cluster,
    JsonFlag,
    ModelFile,
    Overwrite,
    Report,
    Threshold,
    column,
    reads_new_rows,
)
from tabgrove.cli.output import print_json, print_parts

if TYPE_CHECKING:
    from tabgrove.commands.data import Data

_AS_AT_FIT = Option(metavar="COLUMN", help="Default: the column named at fit.")


@reads_new_rows
def evaluate(
    model: ModelFile,
    data: "Data",
    by: Annotated[
        str | None, column("Also score each of its values, or bands of a number.")
    ] = None,
    target: Annotated[list[str] | None, _AS_AT_FIT] = None,
    weight: Annotated[str | None, _AS_AT_FIT] = None,
    qid: Annotated[str | None, _AS_AT_FIT] = None,
    group: Annotated[str | None, _AS_AT_FIT] = None,
    threshold: Threshold = None,
    report: Report = None,
    overwrite: Overwrite = False,
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a saved model on labelled rows that it has not seen."""
    from tabgrove.commands.evaluate import Request, evaluate_file
    from tabgrove.commands.problems import parse_threshold
    from tabgrove.report import summaries

    named = {"target": target, "weight": weight, "qid": qid, "group": group}
    request = Request(model, data, by, parse_threshold(threshold), cluster, report, overwrite)
    found = evaluate_file(request, {role: name for role, name in named.items() if name})
    print_json(found) if as_json else print_parts(summaries.of_evaluation(found))
