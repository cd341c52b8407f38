from typing import TYPE_CHECKING

import typer

from tabgrove.cli.options import JsonFlag, ModelFile, Overwrite, Report, reads_new_rows
from tabgrove.cli.output import print_json, print_parts

if TYPE_CHECKING:
    from tabgrove.commands.data import Data

_HAS_DRIFTED = 3


@reads_new_rows
def drift(
    model: ModelFile,
    data: "Data",
    report: Report = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare new rows with the training rows. Exit with 3 if a column that matters has changed."""
    from tabgrove.commands.drift import check_file
    from tabgrove.report import summaries

    found = check_file(model, data, report, overwrite=overwrite)
    print_json(found) if as_json else print_parts(summaries.of_drift(found))
    if found.has_drifted:
        raise typer.Exit(_HAS_DRIFTED)
