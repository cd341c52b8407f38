from typing import TYPE_CHECKING

from tabgrove.cli.options import JsonFlag, reads_data
from tabgrove.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from tabgrove.commands.data import Data


@reads_data
def inspect(data: "Data", as_json: JsonFlag = False) -> None:
    """Show how a table is understood; or, given a model, what it holds."""
    from tabgrove.commands.inspect import describe_data, describe_model, is_model
    from tabgrove.report.columns import columns_table
    from tabgrove.table.showing import show_cell

    found = describe_model(data.path) if is_model(data.path) else describe_data(data)
    if as_json:
        print_json(found)
        return
    for name, value in found.about.items():
        items = (
            [f"{k}={show_cell(v)}" for k, v in value.items()] if isinstance(value, dict) else value
        )
        say(f"{name}: {', '.join(map(str, items)) if isinstance(items, list) else items}")
    if found.columns:
        say("")
        print_table(columns_table(found.columns))
