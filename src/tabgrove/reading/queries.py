"""A database's table or query, as a frame."""

from typing import Any

from tabgrove.databases.base import Database
from tabgrove.databases.opening import opened
from tabgrove.errors import InputError
from tabgrove.reading.columnar import from_arrow, joined
from tabgrove.reading.options import ReadOptions
from tabgrove.reading.result import Reading
from tabgrove.runtime.memory import require_memory


def read_database(source: Any, options: ReadOptions) -> Reading:
    with opened(source) as database:
        batches, n_bytes = [], 0
        for batch in database.batches(query_of(database, options.table, options.query)):
            batches.append(batch)
            n_bytes += batch.nbytes
            require_memory(2 * n_bytes, f"{database.name}", "Select fewer rows with --query.")
        return Reading(from_arrow(joined(batches)), format=database.format)


def query_of(database: Database, table: str | int | None, query: str | None) -> str:
    if table is not None and query is not None:
        raise InputError("Give a table or a query, not both.")
    return query or database.query_for(None if table is None else str(table))
