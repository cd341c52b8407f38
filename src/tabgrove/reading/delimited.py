"""Delimited text, from its bytes to typed columns."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabgrove.errors import InputError
from tabgrove.reading.asides import find_asides
from tabgrove.reading.layout import TextLayout, find_layout
from tabgrove.reading.options import ReadOptions, notify, option
from tabgrove.reading.result import Reading
from tabgrove.reading.rows import DataRows, split_rows
from tabgrove.reading.separators import (
    SEPARATORS,
    SPACES,
    find_separator,
    first_rows,
    spaces_to_commas,
)
from tabgrove.reading.typing import typed_columns
from tabgrove.table.cells import level_key

_HEAD_BYTES, _SAMPLED_CELLS = 2**22, 50
_RARE_SEPARATORS = ":^~#!¦§\x01\x1f"


def read_delimited(content: bytes, path: str, options: ReadOptions) -> Reading:
    """Read a table from content in UTF-8."""
    content, separator, shown = with_separator(content.rstrip(b"\0\x1a"), options)
    layout, start = find_body(content, separator, options, path)
    layout, body = _chosen_table(content[start:], layout, options, path)
    columns = named_columns(body.columns, layout)
    found = typed_reading(columns, options, path, separator)
    if len(columns) == 1 and not (options.separator or columns.keys() <= {*options.expected}):
        _refuse_unsplit(next(iter(columns)), found.frame.iloc[:, 0], path)
    is_settled = options.footer == 0 or options.keeps_every_row
    if asides := {} if is_settled else find_asides(found.frame):
        for kind, rows in asides.items():
            notify(
                path,
                f"left out {rows.sum():,} row(s) as a {kind}, first row {rows.argmax() + 1} of the "
                f"data. To keep them, give {option('footer', 0)}.",
            )
        is_data = ~np.any(list(asides.values()), axis=0)
        columns = {name: cells.filter(is_data) for name, cells in columns.items()}
        found = typed_reading(columns, options, path, separator)  # their words hid some types
    return replace(found, separator=shown, first_row=layout.skipped + 1)


def _chosen_table(
    content: bytes, layout: TextLayout, options: ReadOptions, path: str
) -> tuple[TextLayout, DataRows]:
    """Find the wanted one of several stacked tables. `content` is the body of the first."""
    body = split_rows(content, layout, path, options)
    if body.next_table is not None and options.table is None:
        notify(
            path,
            f"another table starts in row {layout.skipped + body.next_table + 1}, and only the "
            f"first is read. For that one, give {option('table', 2)}.",
        )
    for number in range(1, int(options.table or 1)):
        if body.next_table is None:
            raise InputError(f"{path} has {number} table(s), so none is number {options.table}.")
        text = content.decode()
        passed = first_rows(text, layout.dialect, body.next_table)
        content = text[passed[-1].end :].encode()
        layout, start = find_body(content, layout.dialect.separator, options, path)
        body = split_rows(content := content[start:], layout, path, options)
    return layout, body


def with_separator(content: bytes, options: ReadOptions) -> tuple[bytes, str, str]:
    """Return the content as it will be split, the separator for that, and the file's own."""
    separator = options.separator
    if declared := re.match(rb'"?sep=(.)"?\r?\n', content):  # Excel's way to name it
        content, separator = content[declared.end() :], separator or declared[1].decode()
    separator = separator or find_separator(_head(content))
    if separator == SPACES:
        return spaces_to_commas(content.decode()).encode(), ",", "spaces"
    return content, separator, separator * (separator.isprintable() or separator == "\t")


def find_body(
    content: bytes, separator: str, options: ReadOptions, path: str
) -> tuple[TextLayout, int]:
    """Return the layout, and the byte at which the rows of data begin."""
    head = _head(content)
    layout = find_layout(head, separator, options, path)
    return layout, len(head[: layout.body_start].encode())


def named_columns(columns: list[pa.ChunkedArray], layout: TextLayout) -> dict[str, pa.ChunkedArray]:
    """Name the columns, leaving out nameless ones that are empty or only count the rows."""
    found = {}
    for position, (name, column) in enumerate(zip(layout.names, columns, strict=True)):
        if name and (layout.header is not None or position < len(columns) - 1):
            found[name] = column
        elif pc.any(pc.match_substring_regex(column, r"\S")).as_py() and (
            position > 0 or name or not _counts_rows(column)
        ):
            found[name or f"column_{position}"] = column
    return found


def typed_reading(
    columns: dict[str, pa.ChunkedArray], options: ReadOptions, path: str, separator: str = ","
) -> Reading:
    typed, notations = typed_columns(columns, options, path, separator)
    copied = set(map(level_key, options.copied))
    as_written = {
        k: cells.to_pandas() for k, cells in columns.items() if copied and level_key(k) in copied
    }
    return Reading(pd.DataFrame(typed, copy=False), notations, as_written)


def _refuse_unsplit(name: str, cells: pd.Series, path: str) -> None:
    """A table of one column, whose name and cells all hold some mark, is split by that."""
    sample = [str(cell) for cell in cells.dropna().iloc[:_SAMPLED_CELLS]]
    for mark in (SEPARATORS + _RARE_SEPARATORS) if cells.dtype.kind in "OUT" else "":
        n_alike = sum(cell.count(mark) == name.count(mark) for cell in sample)
        if mark in name and 2 * n_alike > len(sample):
            raise InputError(
                f"{path} comes out as one column. If {mark!r} parts its cells, give "
                f"{option('separator', 'tab' if mark.isspace() else mark)}, with "
                f"{option('quote', 'none')} if whole lines are quoted."
            )


def as_text(cell: Any) -> str:
    """Write a cell of a workbook or of JSON as a CSV file would have it."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    if hasattr(cell, "total_seconds"):
        return str(cell.total_seconds())
    return "" if cell is None else str(cell)


def _head(content: bytes) -> str:
    """Decode the first few hundred lines, or a few very long ones."""
    size = 2**16
    while size < _HEAD_BYTES and content.count(b"\n", 0, size) < 250:
        size *= 4
    head = content[:size]
    if len(content) > size and (end := max(head.rfind(b"\n"), head.rfind(b"\r"))) > 0:
        head = head[: end + 1]
    return head.decode(errors="ignore")


def _counts_rows(column: pa.ChunkedArray) -> bool:
    """Whether this is the row index that pandas and R write first."""
    is_whole = pc.all(pc.utf8_is_decimal(column)).as_py()
    return bool(is_whole and pc.count_distinct(column).as_py() == len(column))
