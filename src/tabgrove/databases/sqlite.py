"""SQLite, through Python's own driver, as ADBC's fails where a column's cells differ in type."""

import sqlite3
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from tabgrove.databases.base import BATCH_ROWS, Database, quoted

MARK = b"SQLite format 3\0"


class SQLite(Database):
    format = "SQLite"
    errors = (sqlite3.Error, sqlite3.Warning)

    @classmethod
    def open(cls, path: str, *, writes: bool) -> Self:
        address = f"{Path(path).resolve().as_uri()}?mode={'rwc' if writes else 'ro'}"
        database = cls(None, path)
        database.connection = database._guarded(lambda: sqlite3.connect(address, uri=True))
        return database

    def _batches(self, query: str) -> Generator[pa.Table, None, None]:
        with closing(self.connection.cursor()) as cursor:
            cursor.row_factory = None  # a user's connection may have its own
            # As a subquery, it cannot be a statement that writes.
            if not query.upper().startswith("SELECT"):
                query = f"SELECT * FROM (\n{query}\n)"
            names = [each[0] for each in cursor.execute(query).description]
            rows = cursor.fetchmany(BATCH_ROWS)
            if not rows:
                yield pa.table([pa.nulls(0)] * len(names), names)
            while rows:
                yield pa.table(list(map(_column, zip(*rows, strict=True))), names)
                rows = cursor.fetchmany(BATCH_ROWS)

    def _tables(self) -> dict[str, str]:
        found = self._rows("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
        return {name: quoted(name) for (name,) in found if not name.startswith("sqlite_")}

    def _key_columns(self) -> list[tuple[Any, ...]]:
        return self._rows("""SELECT t.name, k.id, k."table", k."from", coalesce(k."to",
            (SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1), k."from")
            FROM sqlite_master t JOIN pragma_foreign_key_list(t.name) k
            WHERE t.type = 'table' ORDER BY t.name, k.id, k.seq""")

    def _write(self, table: str, rows: pa.Table, first: str | None) -> None:
        columns = ", ".join(f"{quoted(each.name)} {_declared(each.type)}" for each in rows.schema)
        insert = f"INSERT INTO {quoted(table)} VALUES ({', '.join('?' * rows.num_columns)})"
        with self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            self.connection.execute(first or "")
            self.connection.execute(f"CREATE TABLE IF NOT EXISTS {quoted(table)} ({columns})")
            for batch in rows.to_batches(BATCH_ROWS):
                self.connection.executemany(insert, zip(*map(_cells, batch.columns), strict=True))


def _column(cells: Sequence[Any]) -> pa.Array:
    """A column whose cells have several types becomes text, which is read as a file's would be."""
    try:
        if not pa.types.is_binary((found := pa.array(cells)).type):
            return found
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        pass
    texts = (x if x is None else x.hex() if isinstance(x, bytes) else str(x) for x in cells)
    return pa.array(texts, pa.string())


def _declared(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return "INTEGER"
    return "REAL" if pa.types.is_floating(kind) else "TEXT"


def _cells(column: pa.Array) -> list[Any]:
    cells = column.to_pylist()
    return (
        [x if x is None else str(x) for x in cells] if _declared(column.type) == "TEXT" else cells
    )
