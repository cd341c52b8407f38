"""DuckDB's files and connections."""

import os
from collections.abc import Generator
from typing import Any, Self

import duckdb
import pyarrow as pa

from tabgrove.databases.base import BATCH_ROWS, Database, from_decimals, from_reader, quoted

OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}


class DuckDB(Database):
    format = "DuckDB"
    errors = (duckdb.Error,)

    @classmethod
    def open(cls, path: str, *, writes: bool) -> Self:
        def connect() -> duckdb.DuckDBPyConnection:
            connection = duckdb.connect(os.path.abspath(path), not writes, OFFLINE)
            return connection.execute("SET TimeZone = 'UTC'")

        database = cls(None, path)
        database.connection = database._guarded(connect)
        return database

    def _batches(self, query: str) -> Generator[pa.Table, None, None]:
        if [each.type for each in duckdb.extract_statements(query)] != [
            duckdb.StatementType.SELECT
        ]:
            raise duckdb.InvalidInputException("the query must be one SELECT")
        for batch in from_reader(self.connection.sql(query).to_arrow_reader(BATCH_ROWS)):
            yield pa.table(list(map(_plain, batch.columns)), batch.column_names)

    def _described(self, error: Exception) -> str:
        if isinstance(error, duckdb.ConnectionException | duckdb.IOException):
            return f"{error}. If it is open elsewhere, close it there, or pass that connection"
        return str(error)

    def _tables(self) -> dict[str, str]:
        found = self._rows("""SELECT table_schema, table_name, table_schema = current_schema()
            FROM information_schema.tables WHERE table_catalog IN (current_database(), 'temp')""")
        return {
            name if is_own else f"{schema}.{name}": f"{quoted(schema)}." * (not is_own)
            + quoted(name)
            for schema, name, is_own in found
        }

    def _key_columns(self) -> list[tuple[Any, ...]]:
        return self._rows("""SELECT table_name, constraint_index, referenced_table,
            unnest(constraint_column_names), unnest(referenced_column_names)
            FROM duckdb_constraints() WHERE constraint_type = 'FOREIGN KEY'""")

    def _write(self, table: str, rows: pa.Table, first: str | None) -> None:
        name = self._tables().get(table, quoted(table))
        self.connection.register("tabgrove results", rows)
        self.connection.execute(f"""BEGIN; {first or ""};
            CREATE TABLE IF NOT EXISTS {name} AS FROM "tabgrove results" LIMIT 0;
            INSERT INTO {name} FROM "tabgrove results"; COMMIT""")


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_decimal(cells.type):
        return from_decimals(cells)
    return cells.cast(pa.string()) if pa.types.is_dictionary(cells.type) else cells
