"""Writing results into a table of a database."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa

from tabgrove.commands.applying import load_predictor
from tabgrove.commands.data import Data
from tabgrove.databases.addresses import is_url, shown
from tabgrove.databases.opening import format_of, opened
from tabgrove.errors import InputError
from tabgrove.estimator.internals import fitted_of
from tabgrove.reading.columnar import joined
from tabgrove.table.schema import listing


@dataclass(frozen=True)
class TableInDatabase:
    database: str = field(repr=False)  # it may hold a password
    table: str

    def __post_init__(self) -> None:
        if format_of(self.database, may_be_new=True) is None:
            raise InputError(
                f"--out-table needs a database as --out, and {self.database} is none. A new one's "
                "name must end in .sqlite or .duckdb."
            )

    def __str__(self) -> str:
        return f"the table {self.table!r} of {shown(self.database)}"

    def check(self, columns: list[str], inputs: Collection[str], *, overwrite: bool) -> None:
        """Only an earlier output of the same kind is replaced unasked, and never an input."""
        if not (is_url(self.database) or format_of(self.database)):
            return
        with opened(self.database) as database:
            if (name := database.find(self.table)) is None:
                return
            if name in map(database.find, inputs):
                raise InputError(
                    f"--out-table would overwrite {self}, an input. Choose another name."
                )
            if not overwrite and database.columns_of(name) != columns:
                raise InputError(
                    f"{self} exists and has not exactly the columns {listing(columns, 6)}, so it "
                    "is left alone. Choose another name with --out-table, or add --overwrite."
                )

    def write(self, parts: Iterable[pd.DataFrame]) -> int:
        """All rows are computed first, so that the transaction is short and follows all reading."""
        rows = joined([pa.Table.from_pandas(part, preserve_index=False) for part in parts])
        texts = [x.with_type(pa.string()) if _is_text(x.type) else x for x in rows.schema]
        with opened(self.database, writes=True) as database:
            database.replace(self.table, rows.cast(pa.schema(texts)))
        return rows.num_rows

    def tables_read(self, model: Path, data: Data, other: Path | None) -> list[str]:
        """Return the tables of this database that the command reads."""
        if data.home is None or not self._is_same(data.home):
            return []
        with opened(data.home) as database:
            names = database.table_names()
        relations, query = fitted_of(load_predictor(model)).relations, data.options.query
        found = [link.table for link in relations.links] if relations else []
        found += [each.table for each in data.related.values() if each.table]
        found += [str(each) for each in (data.options.table, other) if each is not None]
        if query is not None:
            return found + [
                x for x in names if re.search(rf"(?i)(?<!\w){re.escape(x)}(?!\w)", query)
            ]
        return found + (names if data.options.table is None else [])

    def _is_same(self, source: str) -> bool:
        """Two URLs may well name one database, so any two count as the same."""
        if is_url(source) or is_url(self.database):
            return is_url(source) and is_url(self.database)
        return (
            os.path.exists(source)
            and os.path.exists(self.database)
            and os.path.samefile(source, self.database)
        )


def _is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_null(kind) or pa.types.is_large_string(kind))
