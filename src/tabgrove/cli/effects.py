from functools import partial
from typing import Annotated

from typer import Option

from tabgrove.cli.options import JsonFlag, ModelFile, OutTable, Overwrite, TableOut
from tabgrove.cli.output import Destination


def effects(
    model: ModelFile,
    label: Annotated[
        str | None,
        Option("--class", metavar="LABEL", help="Or a target. Default: the positive class."),
    ] = None,
    out: TableOut = None,
    out_table: OutTable = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Write an additive NODE as one table of effects, or of rating factors."""
    from tabgrove.commands.effects import effects_in

    prepare = partial(effects_in, model, label)
    Destination(out, out_table, as_json, overwrite).write(prepare, "lines", model)
