"""Results go to standard output; progress and messages go to standard error."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabgrove.commands.outputs import check_outputs
from tabgrove.errors import InputError
from tabgrove.runtime.messages import inert, tell

if TYPE_CHECKING:
    import pandas as pd

    from tabgrove.commands.data import Data
    from tabgrove.report.results import ResultTable
    from tabgrove.report.showing import Part


def say(text: str) -> None:
    print(inert(text))


def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    tell(f"Warning: {message}")


def print_json(result: Any) -> None:
    print(json.dumps(_plain(result), indent=2, default=str))


def print_table(table: pd.DataFrame) -> None:
    print_parts([table])


def print_parts(parts: Iterable[Part]) -> None:
    from tabgrove.report.showing import as_text

    print(as_text(parts))


@dataclass(frozen=True)
class Destination:
    """Where a command's rows go: to standard output, a file, or a database's table."""

    out: str | None = field(repr=False)  # it may hold a password
    table: str | None
    as_json: bool
    overwrite: bool

    def write(
        self,
        prepare: Callable[[], ResultTable],
        what: str,
        model: Path,
        data: Data | None = None,
        other: Path | None = None,
    ) -> None:
        """Check the place and whatever is there, and only then compute the rows and write them."""
        from tabgrove.commands.replacing import table_with
        from tabgrove.commands.storing import TableInDatabase
        from tabgrove.databases.addresses import shown
        from tabgrove.databases.opening import format_of
        from tabgrove.reading.writing import check_suffix, write_table

        if self.out is None:
            if self.table is not None:
                raise InputError("--out-table needs a database as --out.")
            write_table(prepare().parts, None, as_json=self.as_json)
        elif self.table is not None:
            place, results = TableInDatabase(self.out, self.table), prepare()
            inputs = [] if data is None else place.tables_read(model, data, other)
            place.check(results.columns, inputs, overwrite=self.overwrite)
            tell(f"Wrote {place.write(self._shown(results)):,} {what} to {place}.")
        elif format_of(self.out, may_be_new=True):
            what = "exists and is not a file of rows, but" if os.path.exists(self.out) else "is"
            raise InputError(
                f"--out {shown(self.out)} {what} a database. Name a table with --out-table."
            )
        else:
            path, files = Path(self.out), [] if data is None else data.paths
            check_outputs({"--out": path}, [model, *files, other])
            check_suffix(path)
            results = prepare()
            table_with(results.columns).check("--out", path, overwrite=self.overwrite)
            tell(f"Wrote {write_table(self._shown(results), path):,} {what} to {path}.")

    def _shown(self, results: ResultTable) -> Iterable[pd.DataFrame]:
        from tabgrove.reading.writing import write_table

        if not self.as_json:
            return results.parts
        write_table(parts := list(results.parts), None, as_json=True)
        return parts


def _plain(value: Any) -> Any:
    """Turn a result into JSON's types, without its hidden fields and with null for NaN."""
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value) if each.repr}
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
