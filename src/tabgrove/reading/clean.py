"""A short cut for large, clean files: Arrow converts the cells while it splits them.

The careful reader judges the first rows. Whatever does not go on as they began is left to it too,
so both give the same frame.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tabgrove.errors import InputError, InputWarning
from tabgrove.reading.codes import ends_of
from tabgrove.reading.layout import TextLayout
from tabgrove.reading.options import Notes, ReadOptions
from tabgrove.reading.rows import TOTAL, split_rows
from tabgrove.reading.typing import EXACT_INTEGERS, Typer, typed_columns
from tabgrove.table.cells import NEVER_A_LEVEL

FEWEST_BYTES = 2**18
_JUDGED_BYTES, _SCANNED_BYTES, _BLOCK_BYTES = 2**15, 2**17, 2**19


def read_if_clean(
    content: bytes, start: int, layout: TextLayout, options: ReadOptions, path: str
) -> pd.DataFrame | None:
    """The body begins at byte `start`."""
    as_written = options.as_text or options.copied
    is_usual = not (as_written or options.missing or options.table or layout.is_padded)
    if len(content) < FEWEST_BYTES or not is_usual or not all(layout.names) or not layout.valued:
        return None
    head = content[start : content.rfind(b"\n", start, start + _JUDGED_BYTES) + 1]
    try:
        with warnings.catch_warnings(action="error", category=InputWarning):
            first = dict(zip(layout.names, split_rows(head, layout, path).columns, strict=True))
        typer = Typer(first, options, path, layout.separator)
        has_zeros, has_padding = _irregularities(content, start, layout)
        kinds = _kinds(first, typer, has_zeros=has_zeros)
        if (
            has_padding
            or typer.mark == ","
            or set(kinds.values()) <= {pa.string(), pa.large_string()}
        ):
            return None
        table = _parse(content, start, layout, kinds)
    except (pa.ArrowInvalid, InputError, InputWarning):
        return None
    if not _is_all_data(table):
        return None
    others = {name: table[name] for name, kind in kinds.items() if kind == pa.string()}
    marked = replace(options, decimal=typer.mark) if typer.mark == "." else options
    typed, notations = typed_columns(others, marked, path, layout.separator)
    is_ascii = content.isascii()
    words = [name for name, kind in kinds.items() if kind == pa.large_string()]
    typed |= {name: _words(table[name], is_ascii).to_pandas() for name in words}
    converted = table.select([name for name in kinds if name not in typed]).to_pandas(
        split_blocks=True
    )
    numbers = [cells.to_numpy() for _, cells in converted.items() if cells.dtype.kind in "if"]
    if any(np.abs(ends_of(each)).max() > EXACT_INTEGERS for each in numbers):
        return None
    if table.column(0).num_chunks == 1:  # then these are read-only views of Arrow's
        converted = converted.copy()
    frame = pd.DataFrame({name: typed.get(name, converted.get(name)) for name in kinds}, copy=False)
    frame.attrs["tabgrove"] = Notes(notations=notations)
    return frame


def _kinds(first: dict[str, Any], typer: Typer, *, has_zeros: bool) -> dict[str, Any]:
    """A large string is plain words; an ordinary one is left for the careful reader to type."""
    kinds = {}
    for name, cells in first.items():
        known = cells.filter(pc.invert(pc.is_in(cells, pa.array(NEVER_A_LEVEL)))).drop_null()
        kinds[name] = pa.string()
        if len(known) == 0:
            continue
        if (found := typer.converted(name, known)) is not None:
            if not (has_zeros and pa.types.is_integer(found.type)):
                kinds[name] = found.type
        elif typer.are_plain_words(known):
            kinds[name] = pa.large_string()
    return kinds


def _parse(content: bytes, start: int, layout: TextLayout, kinds: dict[str, Any]) -> pa.Table:
    return pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(content)[start:]),
        pyarrow.csv.ReadOptions(column_names=layout.names, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=layout.separator,
            quote_char=layout.quote,
            newlines_in_values=layout.quote.encode() in content,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=kinds,
            null_values=["", *NEVER_A_LEVEL],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )


def _irregularities(content: bytes, start: int, layout: TextLayout) -> tuple[bool, bool]:
    """Whether any cell starts with a zero and a digit or letter, and whether any is padded."""
    every, has_zeros = np.frombuffer(content, np.uint8), False
    separator, quote = ord(layout.separator), ord(layout.quote)
    has_spaces, has_quotes = (content.find(each, start) >= 0 for each in (ord(" "), quote))
    for first in range(max(0, start - 1), len(every), _SCANNED_BYTES):
        part = every[first : first + _SCANNED_BYTES + 2]
        # Without spaces, all up to the comma can pass for an edge, in one comparison.
        is_edge = part <= (31 if has_spaces else ord(","))
        if has_spaces or separator > ord(","):
            is_edge |= part == separator
        if has_spaces and has_quotes:
            is_edge |= part == quote
        if not has_zeros and (found := is_edge[:-2] & (part[1:-1] == ord("0"))).any():
            found &= part[2:] >= ord("0")
            has_zeros = bool((found > is_edge[2:]).any())
        if has_spaces and ((part[1:-1] == ord(" ")) & (is_edge[:-2] | is_edge[2:])).any():
            return has_zeros, True
    is_first_odd = start == 0 and content[:1] in b"0 "  # nothing comes before it
    return has_zeros or is_first_odd, is_first_odd or content.endswith(b" ")


def _is_all_data(table: pa.Table) -> bool:
    """No blank row, and nothing like a note at the end."""
    columns, last = table.columns, [column[-1].as_py() for column in table.columns]
    if all(column.null_count for column in columns):
        is_blank = np.logical_and.reduce([column.is_null().to_numpy() for column in columns])
        if is_blank.any():
            return False
    words = [cell for cell in last if isinstance(cell, str)]
    has_gap = None in last and (not words or 2 * last.count(None) >= len(last))
    is_odd = has_gap or any(TOTAL.fullmatch(cell) or "\n" in cell for cell in words)
    return not is_odd


def _words(cells: pa.ChunkedArray, is_ascii: bool) -> pa.ChunkedArray:
    cells = cells if is_ascii else pc.utf8_trim_whitespace(cells)
    is_absent = pc.equal(cells, "NA") if is_ascii else pc.is_in(cells, pa.array(["", "NA"]))
    return pc.if_else(is_absent, None, cells) if pc.any(is_absent).as_py() else cells
