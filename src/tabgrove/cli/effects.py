from typing import Annotated

from typer import Option

from tabgrove.cli.options import JsonFlag, ModelFile, TableOut
from tabgrove.cli.output import write_results


def effects(
    model: ModelFile,
    label: Annotated[
        str | None,
        Option("--class", metavar="LABEL", help="Or a target. Default: the positive class."),
    ] = None,
    out: TableOut = None,
    as_json: JsonFlag = False,
) -> None:
    """Write an additive NODE as one table of effects, or of rating factors."""
    from tabgrove.commands.effects import effects_in

    write_results(effects_in(model, label), out, [model], as_json, "lines")
