"""The arguments of a fit, read into rows that a family can train on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.reading.cache import cache_rows
from tabgrove.reading.sources import FileTable
from tabgrove.table.columns import read_times
from tabgrove.table.frames import Frame, raw_column
from tabgrove.table.schema import Schema, find_column
from tabgrove.table.table import Table


@dataclass(frozen=True)
class RowArguments:
    """The arguments of a fit that describe one set of rows."""

    X: Any
    y: Any
    weight: Any
    query: Any = None
    groups: Any = None
    suffix: str = ""  # "_val", for errors

    def inputs(self) -> Any:
        """The rows to learn the columns' kinds from: all, or a file's sample."""
        if not isinstance(self.X, FileTable):
            return self.X
        named = {name for names in self._named_columns().values() for name in names}
        return self.X.sample.drop(columns=list(named))

    def encoded(
        self, frame: Frame, schema: Schema, owner: str, time_column: Any = None
    ) -> tuple[RowArguments, Table, Floats | None]:
        """With vectors in place of any column names, and the rows' times if they have a column."""
        at = None if time_column is None else find_column(time_column, schema.names, "time_column")
        if not isinstance(self.X, FileTable):
            table = schema.encode(frame, owner)
            cells = None if at is None else frame.column(schema.locate(frame)[at])
            given = self
        else:
            named, timed = self._named_columns(), [] if at is None else [schema.names[at]]
            wanted = [name for names in named.values() for name in names] + timed
            table, vectors = cache_rows(self.X, schema, named["y"], wanted)
            cells = raw_column(vectors[timed[0]], "The time column") if timed else None
            found = {k: vectors[v if len(v) > 1 else v[0]] for k, v in named.items()}
            given = replace(self, **found)
        times = None if at is None or cells is None else read_times(schema.columns[at], cells)
        return given, table, times

    def _named_columns(self) -> dict[str, list[str]]:
        named, columns = {}, list(self.X.sample.columns)
        for role in (each.name for each in fields(self)[1:5]):
            value = getattr(self, role)
            names = [value] if isinstance(value, str) else value
            if isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names):
                named[role] = [columns[find_column(name, columns, role)] for name in names]
            elif value is not None or role == "y":
                raise InputError(
                    f"With a table from scan_table, give {role} as the name of one of its columns."
                )
        return named
