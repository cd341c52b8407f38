"""From a path, a URL or a user's connection to a `Database`."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from tabgrove.databases import addresses, sqlite
from tabgrove.databases.base import Database
from tabgrove.errors import InputError, needing

_SUFFIXES = {".sqlite": "SQLite", ".sqlite3": "SQLite", ".db": "SQLite", ".duckdb": "DuckDB"}
_MODULES = {"duckdb": "DuckDB", "_duckdb": "DuckDB", "adbc_driver_manager": "PostgreSQL"}


def format_of(source: Any, *, may_be_new: bool = False) -> str | None:
    """Return the kind of database, or None for anything else. A new file's suffix tells it."""
    if addresses.is_url(source):
        if source.partition(":")[0].partition("+")[0] not in ("postgresql", "postgres"):
            raise InputError(
                f"{addresses.shown(source)} is no postgresql:// URL. Give one, or a file's path."
            )
        return "PostgreSQL"
    if isinstance(source, sqlite3.Connection):
        return "SQLite"
    if not isinstance(source, str | os.PathLike):
        is_connection = hasattr(source, "cursor")
        return _MODULES.get(type(source).__module__.partition(".")[0]) if is_connection else None
    if not (os.path.isfile(source) and os.path.getsize(source)):
        return _SUFFIXES.get(os.path.splitext(source)[1].lower()) if may_be_new else None
    with open(source, "rb") as file:
        return format_by_start(file.read(64))


def format_by_start(start: bytes) -> str | None:
    is_duck = start[8:12] == b"DUCK" and b"\0" in start[12:64]  # which no text has there
    return "SQLite" if start.startswith(sqlite.MARK) else "DuckDB" if is_duck else None


@contextmanager
def opened(source: Any, *, writes: bool = False) -> Iterator[Database]:
    """Without `writes`, a file or server is opened read-only. A user's connection stays open."""
    name = format_of(source, may_be_new=writes)
    kind: Any = sqlite.SQLite
    with needing("databases", f"{name}"):
        if name == "DuckDB":
            from tabgrove.databases.duck import DuckDB as kind
        elif name == "PostgreSQL":
            import adbc_driver_postgresql  # noqa: F401

            from tabgrove.databases.postgres import PostgreSQL as kind
    if not isinstance(source, str | os.PathLike):
        yield kind(source, f"The {name} connection")
        return
    database = kind.open(os.fspath(source), writes=writes)
    with closing(database.connection):
        yield database
