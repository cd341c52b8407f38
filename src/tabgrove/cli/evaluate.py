from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabgrove.cli.options import Cluster, JsonFlag, ModelFile, column, reads_new_rows
from tabgrove.cli.output import print_json, print_scores, print_table, say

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
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a saved model on labelled rows that it has not seen."""
    from tabgrove.commands.evaluate import evaluate_file
    from tabgrove.report import tables

    found = evaluate_file(
        model, data, by, cluster, target=target, weight=weight, qid=qid, group=group
    )
    if as_json:
        print_json(found)
        return
    print_scores(found)
    if found.lift:
        say(f"\nLift for {found.lift[0]['class']}, likeliest rows first")
        print_table(tables.lift(found))
    if found.tenths:
        say("\nMeans by tenth, from the lowest predictions to the highest")
        print_table(tables.tenths(found))
    if by is not None:
        say(f"\nBy {by}, with the baseline in brackets")
        print_table(tables.segments(found, by))
