"""Reading CSV and Parquet files, and writing results to them."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from tabgrove.atomic import write_atomically
from tabgrove.errors import InputError
from tabgrove.table.delimited import read_delimited

_PARQUET_SUFFIXES = (".parquet", ".pq")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as an Excel workbook or a model",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"ARROW1": "an Arrow file",
}


def read_table(path: str | os.PathLike[str], *, as_text: Collection[str] = ()) -> pd.DataFrame:
    """Read a CSV or Parquet file as a pandas frame.

    Parameters
    ----------
    path : path
        The format is told from the content, not from the suffix.
    as_text : collection of str
        Columns of a CSV file to keep exactly as written, even if they look like numbers.
    """
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder. Give a CSV or Parquet file.")
    with open(path, "rb") as file:
        content = file.read()
    for start, description in _OTHER_FORMATS.items():
        if content.startswith(start):
            raise InputError(f"{path} is {description}. Give the table as CSV or Parquet.")
    is_parquet = content[:4] == b"PAR1" and (content[-4:] == b"PAR1" or b"\0" in content[:4096])
    if is_parquet or Path(path).suffix.lower() in _PARQUET_SUFFIXES:
        return _read_parquet(content, path)
    return read_delimited(content, os.fspath(path), as_text)


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str] | None) -> None:
    """Parquet if the suffix says so, otherwise CSV; with no path, CSV on standard output."""
    if path is None:
        sys.stdout.flush()
        _write_csv(frame, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    with write_atomically(path) as file:
        if Path(path).suffix.lower() in _PARQUET_SUFFIXES:
            frame.to_parquet(file, index=False)
        else:
            _write_csv(frame, file)


def _read_parquet(content: bytes, path: str | os.PathLike[str]) -> pd.DataFrame:
    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
        frame = table.to_pandas(date_as_object=False, integer_object_nulls=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole Parquet file ({error}). Export it again."
        ) from error
    # pandas stores its index too: a named one is a column, and an unnamed one only row numbers.
    is_named = any(name is not None and name not in frame for name in frame.index.names)
    return frame.reset_index(drop=not is_named).rename(columns=str)


def _write_csv(frame: pd.DataFrame, file: Any) -> None:
    safe = frame.rename(columns=_as_spreadsheet_text)
    for name in safe.columns:
        if safe[name].dtype.kind in "OUT":
            cells = [_as_spreadsheet_text(cell) for cell in safe[name].tolist()]
            safe[name] = pd.Series(cells, safe.index, object)
    safe.to_csv(file, index=False, encoding="utf-8")


def _as_spreadsheet_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str) or len(cell) < 2 or not cell.startswith(_FORMULA_STARTS):
        return cell
    return cell if cell[0] in "+-" and cell[1:].replace(".", "", 1).isdecimal() else f"'{cell}"
