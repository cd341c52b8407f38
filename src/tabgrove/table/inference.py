"""Deciding what kind of column some cells make."""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tabgrove.errors import InputError, InputWarning
from tabgrove.table.cells import is_missing_word, looks_like_code, to_number, to_seconds
from tabgrove.table.columns import (
    CategoryColumn,
    Column,
    DateColumn,
    IgnoredColumn,
    NumberColumn,
)
from tabgrove.table.frames import Cells, Frame, RawColumn

_WRITTEN_DATE = re.compile(r"\s*\d{1,4}([-/.])\d{1,2}\1\d{2,4}\b")
_DAY_FORMATS = ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_DECORATION = re.compile(r"[\s,'%$€£¥()]")
_MANY_DISTINCT = 20


def learn_column(frame: Frame, position: int, kind: str | None) -> Column:
    """Learn a column of the given kind, or of the kind that its cells suggest."""
    name = frame.name(position)
    if kind == "ignore":
        return IgnoredColumn(name)
    raw = frame.column(position)
    if kind is None:
        kind = _guess_kind(name, raw)
    if kind == "number":
        return NumberColumn.learn(name, raw)
    if kind == "category":
        return CategoryColumn.learn(name, raw)
    if kind == "date":
        formats = _date_formats(_known(raw)) if isinstance(raw, Cells) else []
        return DateColumn.learn(name, raw, formats[0] if len(formats) == 1 else None)
    if isinstance(kind, str) and "%" in kind:
        return DateColumn.learn(name, raw, kind)
    raise InputError(
        f"column_kinds gives {kind!r} for {name!r}. Use 'number', 'category', 'date', 'ignore' "
        "or a date format such as '%d/%m/%Y'."
    )


def all_readable(cells: Sequence[Any], read: Callable[[Any], float]) -> bool:
    try:
        for cell in cells:
            read(cell)
    except ValueError:
        return False
    return True


def are_numbers(cells: Sequence[Any]) -> bool:
    return all_readable(cells, to_number) and not any(map(looks_like_code, cells))


def _guess_kind(name: str, raw: RawColumn) -> str:
    if not isinstance(raw, Cells):
        return "date" if raw.dtype.kind == "M" else "number"
    known = _known(raw)
    if raw.declared_category or not known:
        return "category"
    if are_numbers(known):
        return "number"
    if all_readable(known, to_seconds):
        return "date"
    formats = _date_formats(known)
    if len(formats) == 1:
        return formats[0]
    if formats:
        _warn(name, f"could be dates written as {' or '.join(formats)}", repr(formats[0]))
    elif len(known) > _MANY_DISTINCT:
        _warn_of_near_misses(name, known[:: 1 + len(known) // 2000], known)
    return "category"


def _known(raw: Cells) -> list[Any]:
    return [cell for cell in raw.distinct if not is_missing_word(cell)]


def _date_formats(cells: list[Any]) -> list[str]:
    """The usual formats that fit every cell."""
    match = _WRITTEN_DATE.match(cells[0]) if cells and isinstance(cells[0], str) else None
    if match is None or all_readable(cells, to_seconds):
        return []
    formats = [day.replace("/", match[1]) + time for day in _DAY_FORMATS for time in _TIME_FORMATS]
    return [form for form in formats if all_readable(cells, partial(to_seconds, text_format=form))]


def _warn_of_near_misses(name: str, sample: list[Any], cells: list[Any]) -> None:
    """Numbers or dates with a few stray words, or with signs around them, are rarely categories."""
    bare = [_DECORATION.sub("", cell) if isinstance(cell, str) else cell for cell in sample]
    for kind, read, tried in (("number", to_number, bare), ("date", to_seconds, sample)):
        if np.mean([all_readable([cell], read) for cell in tried]) >= 0.9:
            stray = next((cell for cell in cells if not all_readable([cell], read)), None)
            if stray is not None:
                _warn(
                    name, f"looks like {kind}s, but {stray!r} is not a plain {kind}", "'category'"
                )
            return


def _warn(name: str, finding: str, kind: str) -> None:
    warnings.warn(
        f"Column {name!r} {finding}, so it is read as categories. Correct the cells, or settle "
        f"it with column_kinds={{{name!r}: {kind}}}.",
        InputWarning,
        stacklevel=2,
    )
