"""Writing results, part by part, as CSV, JSON or Parquet."""

import csv
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet

from tabgrove.errors import InputError
from tabgrove.reading.columnar import PARQUET_SUFFIXES, common_schema
from tabgrove.runtime.messages import inert
from tabgrove.storage.atomic import write_atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_MOST_HEADER_CHARACTERS = 2**22


def check_suffix(path: str | os.PathLike[str]) -> None:
    if os.fspath(path).lower().endswith((".xlsx", ".xls", ".ods", ".gz", ".zip")):
        raise InputError(
            f"{path}: results are written as .csv, .json or .parquet. Choose one of those."
        )


def write_table(
    parts: Iterable[pd.DataFrame], path: str | os.PathLike[str] | None, *, as_json: bool = False
) -> int:
    """By the suffix, and without a path to standard output. Returns the number of rows."""
    name, n_rows, writer = "" if path is None else os.fspath(path).lower(), 0, None
    as_json = as_json or name.endswith(".json")
    with ExitStack() as stack:
        sys.stdout.flush()
        file = sys.stdout.buffer if path is None else stack.enter_context(write_atomically(path))
        file.write(b"[" * as_json)
        for number, part in enumerate(parts):
            if as_json:
                records = part.to_json(orient="records", date_format="iso", double_precision=15)
                file.write(b"," * bool(n_rows and len(part)) + records[1:-1].encode())
            elif name.endswith(PARQUET_SUFFIXES):
                table = pa.Table.from_pandas(part, preserve_index=False)
                writer = writer or stack.enter_context(ParquetParts(file))
                writer.add(table)
            else:
                _write_csv(part, file, with_header=number == 0)
            n_rows += len(part)
        file.write(b"]\n" * as_json)
        file.flush()
    return n_rows


def has_columns(path: Path, columns: Sequence[str]) -> bool:
    """Tell whether the file starts as `write_table` would start it for exactly these columns."""
    name, columns = path.name.lower(), list(columns)
    try:
        if name.endswith(PARQUET_SUFFIXES):
            return bool(pyarrow.parquet.read_schema(path).names == columns)
        with open(path, encoding="utf-8-sig", newline="") as file:
            if not name.endswith(".json"):
                return next(csv.reader(file), None) == list(map(_as_spreadsheet_text, columns))
            bracket, start = file.read(1), file.read(_MOST_HEADER_CHARACTERS).strip()
        if bracket != "[" or start == "]":
            return bracket == "["  # a list of no rows has no columns to compare
        first = json.JSONDecoder().raw_decode(start)[0]
        return isinstance(first, dict) and list(first) == columns
    except (ValueError, csv.Error, pa.ArrowException):
        return False


class ParquetParts(ExitStack):
    """A later part may need wider types than the first had, so all wait on disk until the end."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__()
        self._file, self._schemas = file, list[pa.Schema]()
        self._waiting = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self.push(lambda error, *_: None if error else self._write())

    def add(self, table: pa.Table) -> None:
        self._schemas.append(table.schema.remove_metadata())
        with pyarrow.ipc.new_stream(self._waiting, table.schema) as stream:
            stream.write_table(table)

    def _write(self) -> None:
        schema = common_schema(self._schemas)
        self._waiting.seek(0)
        with pyarrow.parquet.ParquetWriter(self._file, schema) as writer:
            for _ in self._schemas:
                writer.write_table(
                    pyarrow.ipc.open_stream(self._waiting).read_all().cast(schema, safe=False)
                )


def _write_csv(frame: pd.DataFrame, file: IO[bytes], *, with_header: bool) -> None:
    safe = frame.rename(columns=_as_spreadsheet_text)
    for name in safe.columns:
        if safe[name].dtype.kind in "OUT":
            cells = [_as_spreadsheet_text(cell) for cell in safe[name].tolist()]
            safe[name] = pd.Series(cells, safe.index, object)
    if file.isatty():
        text = safe.to_csv(index=False, header=with_header, lineterminator="\n")
        file.write(inert(text).encode())
    else:
        safe.to_csv(file, index=False, header=with_header, encoding="utf-8")


def _as_spreadsheet_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str) or len(cell) < 2 or not cell.startswith(_FORMULA_STARTS):
        return cell
    return cell if cell[0] in "+-" and cell[1:].replace(".", "", 1).isdecimal() else f"'{cell}"
