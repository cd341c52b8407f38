"""What every kind of database can do."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any, ClassVar, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from tabgrove.errors import InputError
from tabgrove.table.schema import listing

Result = TypeVar("Result")

BATCH_ROWS = 65_536


class ForeignKey(NamedTuple):
    table: str
    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...]


class Database(ABC):
    """An open connection. Its errors become `InputError`s that name it."""

    format: ClassVar[str]
    errors: tuple[type[Exception], ...]

    def __init__(self, connection: Any, name: str) -> None:
        self.connection, self.name = connection, name

    @abstractmethod
    def _batches(self, query: str) -> Generator[pa.Table, None, None]:
        """Yield at least one, even without rows. Their types may differ."""

    @abstractmethod
    def _tables(self) -> dict[str, str]:
        """Return how a query spells each table and view, by its name."""

    @abstractmethod
    def _key_columns(self) -> list[tuple[Any, ...]]:
        """Return the table, the key's id, the parent and both columns, for each key's column."""

    @abstractmethod
    def _write(self, table: str, rows: pa.Table, first: str | None) -> None:
        """Run `first`, create the table if it is not there, and add the rows: all or nothing."""

    def table_names(self) -> list[str]:
        return sorted(self._guarded(self._tables))

    def find(self, table: str) -> str | None:
        """Return the table's name as the database spells it, if it has the table."""
        names = self.table_names()
        alike = [name for name in names if name.casefold() == table.casefold()]
        return table if table in names else alike[0] if len(alike) == 1 else None

    def query_for(self, table: str | None) -> str:
        """Return the query for a whole table. None stands for the only one."""
        tables = self._guarded(self._tables)
        name = self.find(table) if table is not None else next(iter(tables), None)
        if name is None or (table is None and len(tables) > 1):
            problem = "Choose one with table= (--table)" if tables else "Check its name"
            lacking = "" if table is None else f" no table {table!r}. It has"
            raise InputError(
                f"{self.name} has{lacking} the tables {listing(sorted(tables)) or 'none'}. "
                f"{problem}, or give query= (--query)."
            )
        return f"SELECT * FROM {tables[name]}"

    def batches(self, query: str) -> Generator[pa.Table, None, None]:
        with closing(self._batches(query.strip().rstrip(";"))) as stream:
            while (batch := self._guarded(lambda: next(stream, None))) is not None:
                if twice := [name for name, n in Counter(batch.column_names).items() if n > 1]:
                    raise InputError(
                        f"{self.name}: the query has several columns {twice[0]!r}. Rename one "
                        "with AS."
                    )
                yield batch

    def columns_of(self, table: str) -> list[str]:
        return list(self.first_rows(self.query_for(table), 0).column_names)

    def count_rows(self, table: str) -> int:
        return int(
            self.first_rows(f"SELECT count(*) AS n FROM ({self.query_for(table)}) t", 1)[0][
                0
            ].as_py()
        )

    def first_rows(self, query: str, n_rows: int) -> pa.Table:
        return next(iter(list(self.batches(f"{query} LIMIT {n_rows}"))))

    def foreign_keys(self) -> list[ForeignKey]:
        found = []
        for (table, _, parent), lines in groupby(self._guarded(self._key_columns), lambda x: x[:3]):
            own, theirs = zip(*(line[3:] for line in lines), strict=True)
            found.append(ForeignKey(table, own, self.find(parent) or parent, theirs))
        return found

    def replace(self, table: str, rows: pa.Table) -> None:
        """One with the same columns is emptied, so that it keeps its indexes, grants and views."""
        name, first = self.find(table), None
        if name is not None:
            is_alike = self.columns_of(name) == rows.column_names
            first = f"{'DELETE FROM' if is_alike else 'DROP TABLE'} {self._tables()[name]}"
        self._guarded(lambda: self._write(name or table, rows, first), " Nothing was written.")

    def _guarded(self, action: Callable[[], Result], ending: str = "") -> Result:
        try:
            return action()
        except self.errors as error:
            problem = self._described(error)
        # Raised out here, so that it does not carry the driver's own error and its text.
        raise InputError(f"{self.name}: {problem.strip().rstrip('.')}.{ending}")

    def _described(self, error: Exception) -> str:
        return str(error)

    def _rows(self, query: str) -> list[tuple[Any, ...]]:
        return [
            row
            for batch in self._batches(query)
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
        ]


def quoted(name: str) -> str:
    """Return a name as SQL, in which it can only be a name."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def from_reader(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    is_empty = True
    for batch in reader:
        is_empty = False
        yield pa.Table.from_batches([batch])
    if is_empty:
        yield reader.schema.empty_table()


def from_decimals(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return exact decimals, or their text, as numbers. Whole ones may be keys, so stay exact."""
    texts = cells.cast(pa.string())
    if not pc.all(pc.match_substring_regex(texts, r"^-?\d+$"), min_count=0).as_py():
        return texts.cast(pa.float64())
    try:
        return texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return texts
