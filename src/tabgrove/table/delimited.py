"""Delimited text: finding its encoding, separator and header, and typing its columns."""

from __future__ import annotations

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tabgrove.errors import InputError, InputWarning
from tabgrove.table.cells import TRUTH_WORDS, is_missing_word, looks_like_code, to_number
from tabgrove.table.inference import all_readable

_SEPARATORS = (",", ";", "\t", "|")
_SNIFFED_ROWS = 200
_COMMA_DECIMAL = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d+)?([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?")
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    body_start: int  # in characters


def read_delimited(content: bytes, path: str, as_text: Collection[str]) -> pd.DataFrame:
    text = _decode(content, path)
    layout = _find_layout(text, path)
    columns = _split(text, layout, path)
    blank = [pc.equal(pc.utf8_trim_whitespace(column), "").to_numpy() for column in columns]
    used_rows = pa.array(~np.logical_and.reduce(blank))
    typed: dict[str, pd.Series] = {}
    for position, (name, column) in enumerate(zip(layout.header, columns, strict=True)):
        if not name and (blank[position].all() or (position == 0 and _counts_rows(column))):
            continue
        name = name or f"column_{position}"
        if name in typed:
            raise InputError(f"{path}: two columns are named {name!r}. Rename one.")
        cells = pc.if_else(pa.array(blank[position]), None, column).filter(used_rows)
        typed[name] = cells.to_pandas() if name in as_text else _typed(cells, layout, name, path)
    return pd.DataFrame(typed)


def _decode(content: bytes, path: str) -> str:
    marked = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if b"\0" in content[:4096] and not marked:
        raise InputError(f"{path} is neither text nor Parquet. Save it as CSV in UTF-8.")
    try:
        return content.decode("utf-16" if marked else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
    # Western text has accents here and there; long runs of them mean another script.
    if marked or re.search(rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]", content):
        raise InputError(f"{path}: line {line} is in an unknown encoding. Save the file as UTF-8.")
    return content.decode("cp1252")


def _find_layout(text: str, path: str) -> _Layout:
    """The separator is the one that gives the most rows the same number of cells, above one."""
    start = 0
    separators: tuple[str, ...] = _SEPARATORS
    if declared := re.match(r"sep=(.)\r?\n", text):  # Excel's way to name it
        start, separators = declared.end(), (declared[1],)
    options = []
    for separator in separators:
        rows = _first_rows(text, start, separator)
        counts = Counter(len(cells) for cells, _ in rows)
        width = max((n for n in counts if n > 1), key=lambda n: (counts[n], n), default=1)
        options.append(((width > 1, counts[width], width), separator, rows))
    (_, _, width), separator, rows = max(options, key=lambda option: option[0])
    if not rows:
        raise InputError(f"{path} is empty. It needs a header line and rows.")

    # A title has one cell with text. Anything else that comes first is the header.
    filled = [sum(bool(cell.strip()) for cell in cells) for cells, _ in rows]
    is_title = [
        n == 1 and (max(filled) > 2 or len(row[0]) < width)
        for n, row in zip(filled, rows, strict=True)
    ]
    cells, end = rows[is_title.index(False) if False in is_title else 0]
    header = [cell.strip() for cell in cells]
    _check_header(header, path)
    return _Layout(separator, header, end)


def _first_rows(text: str, start: int, separator: str) -> list[tuple[list[str], int]]:
    """Rows that are not blank, each with the position at which it ends."""
    lines = io.StringIO(text[start : start + 2**22], newline="")
    rows = []
    try:
        for cells in islice(
            csv.reader(iter(lines.readline, ""), delimiter=separator), _SNIFFED_ROWS
        ):
            if any(cell.strip() for cell in cells):
                rows.append((cells, start + lines.tell()))
    except csv.Error:  # a huge cell; the rows so far will do
        pass
    return rows


def _check_header(header: list[str], path: str) -> None:
    numbers = [
        name for name in header if not is_missing_word(name) and all_readable([name], to_number)
    ]
    if len(numbers) > len(header) / 2 and len(set(header)) < len(header):
        raise InputError(f"{path} starts with data, not with column names. Add a header line.")


def _split(text: str, layout: _Layout, path: str) -> list[pa.ChunkedArray]:
    names = [str(position) for position in range(len(layout.header))]
    body = text[layout.body_start :].encode()
    if not body.strip():
        return [pa.chunked_array([], pa.string()) for _ in names]
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" \t{layout.separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**26),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(
                f"{path} cannot be read as CSV ({error}). Check its quotes."
            ) from error
        row = ragged[0]
        raise InputError(
            f"{path}: row {row.number} below the header has {row.actual_columns} cell(s), but the "
            f"header has {row.expected_columns}: {row.text[:80]!r}. Complete or remove the row, "
            f"and quote any cell that holds {layout.separator!r}."
        ) from None
    _check_last_quote(table, body, path)
    return list(table.columns)


def _check_last_quote(table: pa.Table, body: bytes, path: str) -> None:
    """A quote left open in the last column would swallow the rest of the file unnoticed."""
    last = table.columns[-1][-1].as_py() if table.num_rows else ""
    if "\n" in last.strip() and not body.rstrip().endswith(b'"'):
        raise InputError(f"{path}: row {table.num_rows} opens a quote that never closes. Close it.")


def _counts_rows(column: pa.ChunkedArray) -> bool:
    """Whether this is the row index that pandas and R write first, without a name."""
    if not pc.all(pc.utf8_is_decimal(column)).as_py():
        return False
    return bool(pc.count_distinct(column).as_py() == len(column))


def _typed(cells: pa.ChunkedArray, layout: _Layout, name: str, path: str) -> pd.Series:
    """Numbers or booleans if every cell is one, otherwise text. Dates are found at fit."""
    if not pc.any(pc.match_substring_regex(cells, r"^0[\dxX]|\d{16}")).as_py():
        for kind in (pa.int64(), pa.float64()):
            try:
                return cells.cast(kind).to_pandas()
            except pa.ArrowInvalid:
                pass
    text = cells.to_pandas()
    index, found = pd.factorize(text)
    distinct = ["" if is_missing_word(cell) else cell.strip() for cell in found.tolist()]
    known = [cell for cell in distinct if cell]
    if not known or any(map(looks_like_code, known)) or any(map(_too_long_for_float, known)):
        return text
    if all(cell.lower() in TRUTH_WORDS for cell in known):
        truths = [bool(TRUTH_WORDS[cell.lower()]) if cell else None for cell in distinct]
        return pd.Series(pd.array([*truths, None], "boolean")[index])
    if not all_readable(known, to_number):
        plain = _without_commas(distinct, layout.separator, name, path)
        if plain is None or not all_readable(plain, to_number):
            return text
        distinct = plain
    return pd.Series(np.array([*map(to_number, distinct), np.nan])[index])


def _too_long_for_float(cell: str) -> bool:
    return cell.isdecimal() and (len(cell) > 16 or int(cell) > _EXACT_INTEGERS)


def _without_commas(cells: list[str], separator: str, name: str, path: str) -> list[str] | None:
    """Where 1,234 could be either, the comma is decimal only in a file split by semicolons."""
    decimal = all(_COMMA_DECIMAL.fullmatch(cell) for cell in cells)
    grouped = all(not cell or _GROUPED.fullmatch(cell) for cell in cells)
    if decimal and grouped:
        decimal = separator == ";"
        example = next(cell for cell in cells if "," in cell)
        warnings.warn(
            f"{path}: in column {name!r}, the comma of {example!r} is read as "
            f"{'a decimal mark' if decimal else 'a thousands separator'}. If that is wrong, save "
            "the numbers without commas.",
            InputWarning,
            stacklevel=2,
        )
    if decimal:
        return [cell.replace(".", "").replace(",", ".") for cell in cells]
    return [cell.replace(",", "") for cell in cells] if grouped else None
