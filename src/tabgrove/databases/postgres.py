"""PostgreSQL, through ADBC."""

from collections.abc import Generator
from typing import Any, Self

import adbc_driver_manager
import pyarrow as pa

from tabgrove.databases import addresses
from tabgrove.databases.base import Database, from_decimals, from_reader, quoted

_TYPE_NAME = b"ADBC:postgresql:typname"


class PostgreSQL(Database):
    format = "PostgreSQL"
    errors = (adbc_driver_manager.Error, pa.ArrowException, OSError)
    _url = ""

    @classmethod
    def open(cls, url: str, *, writes: bool) -> Self:
        from adbc_driver_postgresql import dbapi

        def connect() -> dbapi.Connection:
            connection = dbapi.connect(addresses.escaped(url))
            with connection.cursor() as cursor:
                cursor.execute("SET TIME ZONE 'UTC'")
                cursor.execute(f"SET TRANSACTION READ {'WRITE' if writes else 'ONLY'}")
            return connection

        database = cls(None, addresses.shown(url))
        database._url = url
        database.connection = database._guarded(connect)
        return database

    def _batches(self, query: str) -> Generator[pa.Table, None, None]:
        """Types that Arrow lacks, such as NUMERIC and UUID, are asked for as text."""
        inner = f"(\n{query}\n) AS q"
        with self.connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {inner} LIMIT 0")
            fields = list(cursor.fetch_arrow_table().schema)
            if len({each.name for each in fields}) < len(fields):
                yield pa.schema(fields).empty_table()  # which is refused
            types = [(each.metadata or {}).get(_TYPE_NAME) for each in fields]
            columns = [
                quoted(each.name) + "::text" * (kind is not None or _is_opaque(each.type))
                for each, kind in zip(fields, types, strict=True)
            ]
            cursor.execute(f"SELECT {', '.join(columns)} FROM {inner}")
            for batch in from_reader(cursor.fetch_record_batch()):
                pairs = zip(batch.columns, types, strict=True)
                cells = [from_decimals(x) if kind == b"numeric" else x for x, kind in pairs]
                yield pa.table(cells, batch.column_names)

    def _described(self, error: Exception) -> str:
        return addresses.without_secrets(str(error).partition("Query was:")[0], self._url)

    def _tables(self) -> dict[str, str]:
        found = self._rows(f"""SELECT {_named("c")} AS name, c.oid::regclass::text AS spelled
            FROM pg_class c WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
            AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'""")
        return dict(found)

    def _key_columns(self) -> list[tuple[Any, ...]]:
        return self._rows(f"""SELECT {_named("c")} AS own, k.oid::int8 AS id,
            {_named("p")} AS parent, a.attname::text AS ours, b.attname::text AS theirs
            FROM pg_constraint k CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY u(x, y, n)
            JOIN pg_class c ON c.oid = conrelid JOIN pg_class p ON p.oid = confrelid
            JOIN pg_attribute a ON (a.attrelid, a.attnum) = (conrelid, x)
            JOIN pg_attribute b ON (b.attrelid, b.attnum) = (confrelid, y)
            WHERE contype = 'f' ORDER BY 1, 2, n""")

    def _write(self, table: str, rows: pa.Table, first: str | None) -> None:
        schemas = {x for (x,) in self._rows("SELECT nspname::text AS name FROM pg_namespace")}
        schema, _, name = table.partition(".")
        schema, name = (schema, name) if name and schema in schemas else ("", table)
        with self.connection.cursor() as cursor:
            if first:
                cursor.execute(first)
            cursor.adbc_ingest(name, rows, "create_append", db_schema_name=schema or None)
        self.connection.commit()


def _is_opaque(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) or pa.types.is_binary(kind)


def _named(relation: str) -> str:
    """A table outside the search path has its schema before its name."""
    return f"""CASE WHEN pg_table_is_visible({relation}.oid) THEN '' ELSE
        (SELECT nspname FROM pg_namespace WHERE oid = {relation}.relnamespace) || '.'
        END || {relation}.relname"""
