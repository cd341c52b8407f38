from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tabgrove.cli.options import JsonFlag, Keep, ModelFile, Overwrite, TableOut, reads_data
from tabgrove.cli.output import write_results

if TYPE_CHECKING:
    from tabgrove.commands.data import Data


@reads_data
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
    overwrite: Overwrite = False,
    keep: Keep = None,
    as_json: JsonFlag = False,
) -> None:
    """Give the main reasons for every row's prediction."""
    from tabgrove.commands.explain import Wanted, explain_file

    prepare = partial(explain_file, model, data, keep or [], Wanted(top, label, adverse, reference))
    inputs = [model, data.path, *filter(None, [reference])]
    write_results(prepare, out, inputs, "explanations", as_json=as_json, overwrite=overwrite)
