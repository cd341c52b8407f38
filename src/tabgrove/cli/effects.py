from functools import partial
from typing import Annotated

from typer import Option

from tabgrove.cli.options import JsonFlag, ModelFile, Overwrite, TableOut
from tabgrove.cli.output import write_results


def effects(
    model: ModelFile,
    label: Annotated[
        str | None,
        Option("--class", metavar="LABEL", help="Or a target. Default: the positive class."),
    ] = None,
    out: TableOut = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Write an additive NODE as one table of effects, or of rating factors."""
    from tabgrove.commands.effects import effects_in

    prepare = partial(effects_in, model, label)
    write_results(prepare, out, [model], "lines", as_json=as_json, overwrite=overwrite)
