from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabgrove.cli.options import (
    JsonFlag,
    Keep,
    ModelFile,
    OutTable,
    Overwrite,
    TableOut,
    reads_new_rows,
)
from tabgrove.cli.output import Destination

if TYPE_CHECKING:
    from tabgrove.commands.data import Data


@reads_new_rows
def explain(
    model: ModelFile,
    data: "Data",
    top: Annotated[int, Option(metavar="N", min=1, help="Reasons per row.")] = 3,
    label: Annotated[
        str | None,
        Option(
            "--class",
            metavar="LABEL",
            help="Or a target. Default: the positive class, or the likeliest.",
        ),
    ] = None,
    adverse: Annotated[
        bool, Option("--adverse", help="Only reasons that raise that class or target.")
    ] = False,
    reference: Annotated[
        Path | None,
        Option(metavar="FILE", help="The rows to compare with. Default: typical training rows."),
    ] = None,
    out: TableOut = None,
    out_table: OutTable = None,
    overwrite: Overwrite = False,
    keep: Keep = None,
    as_json: JsonFlag = False,
) -> None:
    """Give the main reasons for every row's prediction."""
    from tabgrove.commands.explain import Wanted, explain_file

    prepare = partial(explain_file, model, data, keep or [], Wanted(top, label, adverse, reference))
    destination = Destination(out, out_table, as_json, overwrite)
    destination.write(prepare, "explanations", model, data, reference)
