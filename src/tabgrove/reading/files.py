"""`read_table`: any file to a frame. The format is told from the content, not from the suffix."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from tabgrove.databases.addresses import shown
from tabgrove.databases.opening import format_by_start, format_of
from tabgrove.errors import InputError
from tabgrove.reading.arff import ARFF, read_arff
from tabgrove.reading.codes import notify_of_codes, without_codes
from tabgrove.reading.columnar import PARQUET_SUFFIXES, read_columnar
from tabgrove.reading.decoding import utf8_pieces
from tabgrove.reading.delimited import read_delimited
from tabgrove.reading.libsvm import LIBSVM, read_libsvm
from tabgrove.reading.options import ReadOptions
from tabgrove.reading.parts import parquet_parts
from tabgrove.reading.queries import read_database
from tabgrove.reading.records import JSON, read_json
from tabgrove.reading.result import Reading
from tabgrove.reading.statistical import FORMATS, read_statistical
from tabgrove.reading.unpacking import read_whole
from tabgrove.reading.workbooks import read_workbook

_DOCUMENT_STARTS = (b"<!doctype", b"<html", b"<?xml", b"<table", b"%pdf")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def read_table(
    path: str | os.PathLike[str] | Any,
    *,
    as_text: Collection[str] = (),
    sheet: str | int | None = None,
    table: int | str | None = None,
    query: str | None = None,
    header: bool | int | Literal["auto"] = "auto",
    separator: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Sequence[Any] = (),
    footer: int | None = None,
    quote: str | None = None,
) -> pd.DataFrame:
    """Read a file or a database as a frame. The options are needed only where a message names them.

    Parameters
    ----------
    path : path
        CSV or other delimited text, Excel, Parquet, Arrow, JSON, ARFF, LibSVM, Stata, SPSS, SAS
        or R, compressed or not; a folder of Parquet files; or "-" for standard input. A database
        is a SQLite or DuckDB file, PostgreSQL's URL, or an open connection to one of those.
    as_text : collection of str
        Columns to keep as written, even if they look like numbers or dates.
    sheet : str or int
        A workbook's sheet, by name or by its number from 1.
    table : str or int
        A database's table; or which of a file's several tables below each other, from 1.
    query : str
        A SELECT statement, in place of a database's table.
    header : False or int
        No header, or the number of its row, from 1.
    separator : str
        One character, "tab" or "space".
    encoding : str
    decimal : "." or ","
    dates : "dmy" or "mdy"
        How to read 01/02/2024.
    missing : list
        More cells that mean missing, such as [-200]. A model of this frame keeps them.
    footer : int
        How many of the last rows are no data. 0 keeps all that look like totals or notes.
    quote : "double", "single" or "none"
        The mark around a cell that holds the separator.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tabgrove import read_table
    >>> _ = Path("prices.csv").write_text("item;price\\ntea;1,50\\ncake;2,25\\n")
    >>> read_table("prices.csv")
       item  price
    0   tea   1.50
    1  cake   2.25
    """
    options = ReadOptions(
        as_text,
        sheet,
        table,
        header,
        separator,
        encoding,
        decimal,
        dates,
        missing,
        footer,
        quote,
        query,
    )
    return read_with(path, options).to_pandas()


def read_with(source: Any, options: ReadOptions) -> Reading:
    path = shown(os.fspath(source)) if isinstance(source, str | os.PathLike) else "The connection"
    if format_of(source) is not None:
        found = read_database(source, options)
    elif not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A {type(source).__name__} cannot be read. Give a path, a postgresql:// URL, or a "
            "connection of sqlite3, DuckDB or ADBC."
        )
    elif os.path.exists(source) and (isinstance(options.table, str) or options.query):
        raise InputError(f"{path} is no database, so it has no named tables and takes no query.")
    elif os.path.isdir(path := os.fspath(source)):
        found = Reading(
            pd.concat(parquet_parts(path, options), ignore_index=True), format="Parquet"
        )
    else:
        found = _read_content(read_whole(path), "standard input" if path == "-" else path, options)
    found = without_codes(found, options)
    if not options.expected:
        notify_of_codes(found.frame, path)
    return found


def binary_format(start: bytes, path: str) -> str | None:
    if start.startswith(_LFS_POINTER):
        raise InputError(f"{path} only points to a file in Git LFS. Fetch that with git lfs pull.")
    if kind := format_by_start(start):
        raise InputError(
            f"{path} holds a {kind} database, which is read only as a plain file. Unpack it."
        )
    if kind := next((name for name, (mark, _) in FORMATS.items() if mark.match(start)), None):
        return kind
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "workbook"
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return "Arrow"
    is_parquet = start.startswith(b"PAR1") and (b"\0" in start[:4096] or start[4:5] == b"\x15")
    return "Parquet" if is_parquet or path.lower().endswith(PARQUET_SUFFIXES) else None


def text_format(start: bytes) -> str:
    patterns = {"JSON": JSON, "ARFF": ARFF, "LibSVM": LIBSVM}
    return next(
        (name for name, pattern in patterns.items() if pattern.match(start[: 2**16])),
        "delimited text",
    )


def _read_content(content: bytes, path: str, options: ReadOptions) -> Reading:
    kind = binary_format(content, path)
    if kind == "workbook":
        return replace(read_workbook(content, path, options), format=kind)
    if options.sheet is not None:
        raise InputError(f"{path} is not a workbook, so it has no sheet {options.sheet!r}.")
    if kind in FORMATS:
        return Reading(read_statistical(content, kind, path, options), format=kind)
    if kind is not None:
        return Reading(read_columnar(content, kind, path), format=kind)
    ((content, encoding),) = utf8_pieces([content], options.encoding, path)
    if content[:200].lstrip().lower().startswith(_DOCUMENT_STARTS):
        raise InputError(f"{path} is a page or a document, not a table. Save it as CSV or Excel.")
    readers = {"JSON": read_json, "ARFF": read_arff, "LibSVM": read_libsvm}
    found = readers.get(kind := text_format(content), read_delimited)(content, path, options)
    return replace(found, format=kind, encoding=encoding)
