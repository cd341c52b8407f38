"""A DuckDB of our own, in a temporary folder, that sees the user's tables as views."""

import glob
import os
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import pyarrow as pa

from tabgrove.databases.base import literal, quoted
from tabgrove.databases.duck import OFFLINE
from tabgrove.databases.opening import format_of, opened
from tabgrove.errors import InputError
from tabgrove.reading.files import read_with
from tabgrove.reading.options import ReadOptions
from tabgrove.reading.queries import query_of
from tabgrove.reading.sources import FileTable
from tabgrove.reading.writing import ParquetParts
from tabgrove.related.given import Related
from tabgrove.table.cells import to_level
from tabgrove.table.frames import Frame, as_frame
from tabgrove.table.schema import find_column

_MEMORY = "1GB"  # beyond it, DuckDB works on the disk
_MOST_BYTES_AT_ONCE = 2**26  # of a text file


class Workspace:
    """A table is known by a name of ours, so that none of the user's can clash with another."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self._connection, self._folder, self._numbers = connection, folder, count()

    def add(self, related: Related, name: str, wanted: Collection[str] | None = None) -> str:
        """Return the view of a table. With `wanted`, it may lack the other columns."""
        source, label = related.source, f"the related table {name!r}"
        if format_of(source) is not None:
            with opened(source) as database:
                query = query_of(
                    database, None if related.query else related.table or name, related.query
                )
                if wanted is not None and not related.query:
                    names = database.first_rows(query, 0).column_names
                    columns = ", ".join(quoted(names[position_in(label, x, names)]) for x in wanted)
                    query = query.replace("*", columns, 1)
                return self._spooled(database.batches(query))
        if not isinstance(source, str | os.PathLike):
            return self.add_frame(as_frame(source), label, wanted)
        file = FileTable(os.fspath(source), related.options or ReadOptions())
        if file.format == "Parquet" and os.path.isfile(source) and not file.options.missing:
            return self._of_parquet(Path(source))
        if file.format == "delimited text" and os.path.getsize(source) > _MOST_BYTES_AT_ONCE:
            return self._spooled(as_arrow(as_frame(x), label, wanted) for x in file.parts())
        return self.add_frame(read_with(file.path, file.options).inputs(), label, wanted)

    def add_frame(self, frame: Frame, label: str, wanted: Collection[str] | None) -> str:
        return self.add_arrow(as_arrow(frame, label, wanted))

    def add_arrow(self, table: pa.Table) -> str:
        self._connection.register(name := f"given {next(self._numbers)}", table)
        return name

    def view(self, query: str) -> str:
        self.rows(f"CREATE TEMP VIEW {quoted(name := f'view {next(self._numbers)}')} AS {query}")
        return name

    def types(self, view: str) -> dict[str, str]:
        return {name: kind for name, kind, *_ in self.rows(f"DESCRIBE {quoted(view)}")}

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._connection.execute(query).fetchall()

    def one(self, query: str) -> Any:
        """Return the first cell, or None without a row."""
        found = self.rows(query)
        return found[0][0] if found else None

    def arrow(self, query: str) -> pa.Table:
        return self._connection.sql(query).to_arrow_table()

    def _spooled(self, batches: Iterator[pa.Table]) -> str:
        path = self._folder / f"{next(self._numbers)}.parquet"
        with path.open("wb") as file, ParquetParts(file) as parts:
            for batch in batches:
                parts.add(batch)
        return self._of_parquet(path)

    def _of_parquet(self, path: Path) -> str:
        pattern = literal(glob.escape(str(path.resolve())))
        return self.view(f"FROM read_parquet({pattern}, hive_partitioning = false)")


@contextmanager
def new_workspace(n_threads: int) -> Iterator[Workspace]:
    with tempfile.TemporaryDirectory(prefix="tabgrove-") as folder:
        settings: dict[str, Any] = OFFLINE | {
            "threads": n_threads,
            "memory_limit": _MEMORY,
            "temp_directory": os.path.join(folder, "spilled"),
            "preserve_insertion_order": False,
            "python_enable_replacements": False,
        }
        with closing(duckdb.connect(config=settings)) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            try:
                yield Workspace(connection, Path(folder))
            except duckdb.InterruptException:
                raise KeyboardInterrupt from None
            except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
                raise InputError(
                    "The related tables could not be worked through "
                    f"({str(error).splitlines()[0]}). Free some room in "
                    f"{os.path.dirname(folder)}, or give fewer rows."
                ) from error
            except (duckdb.DataError, duckdb.InvalidInputException) as error:
                raise InputError(f"A related table cannot be read: {error}") from error


def position_in(label: str, column: str, names: Sequence[str]) -> int:
    return find_column(column, names, f"For {label}, the model or a flag")


def as_arrow(frame: Frame, label: str, wanted: Collection[str] | None) -> pa.Table:
    if frame.names is None:
        raise InputError(f"The columns of {label} need names. Give it as a frame or a dict.")
    found = (
        range(frame.n_columns)
        if wanted is None
        else [position_in(label, x, frame.names) for x in wanted]
    )
    positions = {frame.names[at]: at for at in found}
    if len({name.casefold() for name in positions}) < len(positions):
        raise InputError(f"Names of columns in {label} differ only in case. Rename them.")
    return pa.table({name: _column(frame.values(at)) for name, at in positions.items()})


def _column(values: Any) -> pa.Array | pa.ChunkedArray:
    """Cells of several types become text, as in a file."""
    try:
        found = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        texts = [None if pd.isna(cell) is True else to_level(cell) for cell in values]
        return pa.array(texts, pa.string())
    if pa.types.is_dictionary(found.type):
        return found.cast(found.type.value_type)
    return found.cast(pa.string()) if pa.types.is_null(found.type) else found
