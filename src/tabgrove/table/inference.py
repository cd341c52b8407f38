"""Deciding what kind of column some cells make."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tabgrove.errors import InputError, warn
from tabgrove.table import notation
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.cells import is_missing_word, look_like_codes, to_level, to_moment, to_number
from tabgrove.table.columns import Column, IgnoredColumn, NumberColumn
from tabgrove.table.contacts import are_contacts
from tabgrove.table.conventions import (
    Notation,
    are_serials,
    date_readings,
    format_of_digits,
    monthly_order,
    number_readings,
)
from tabgrove.table.dates import DateColumn
from tabgrove.table.frames import Cells, Frame, RawColumn, are_moments
from tabgrove.table.hints import names_date, names_phone
from tabgrove.table.notation import DATE_ORDERS
from tabgrove.table.strays import dates_among, few_numbers_among, numbers_among
from tabgrove.table.text import TextColumn
from tabgrove.table.vectors import VectorColumn

_MANY_DISTINCT, _MOST_STAND_INS = 20, 1000
_FEWEST_IDENTIFIERS = 30
_MANY_LONE_CELLS, _LONE_SHARE = 200, 0.25
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|index|no|nr|number)\.?$|^id[\W_]|^unnamed: 0$)|[a-z]I[dD]$"
)
_LETTER = r"(?:[^\W\d]|[\u0300-\u1dff])"  # Python counts no vowel sign as part of a word
_UNSPACED = r"[\u2e80-\ud7ff]{4}|[\u0e00-\u109f\u1200-\u137f\u1780-\u17ff\u200b]{12}"
_WORDS = re.compile(rf"{_LETTER}{{2}}\S* +\S*{_LETTER}{{2}}|{_UNSPACED}")


def learn_column(
    frame: Frame, position: int, kind: str | None, *, keeps_rare_levels: bool = False
) -> Column:
    """Learn a column of the given kind, or of the kind that its cells suggest."""
    name = frame.name(position)
    if kind == "ignore":
        return IgnoredColumn(name)
    if kind is None and (vectors := VectorColumn.among(name, frame.values(position))):
        return vectors
    raw, written = frame.column(position), frame.notations.get(name, {})
    known = _known_cells(raw)
    if kind is None:
        return _guessed(name, raw, known, written, keeps_rare_levels=keeps_rare_levels)
    if kind == "number":
        return _learned(_as_numbers(name, known, written) or NumberColumn(name), raw)
    if kind in ("category", "exact"):
        return CategoryColumn.learn(name, raw, is_exact=kind == "exact", keeps_rare_levels=True)
    if kind == "text":
        return TextColumn.learn(name, raw)
    if kind == "date":
        found = _as_digit_dates(name, raw, known, is_declared=True)
        return _learned(found or _as_dates(name, known, written) or DateColumn(name), raw)
    if isinstance(kind, str) and (kind in DATE_ORDERS or "%" in kind):
        found = _as_dates(name, known, written, [kind]) if kind in DATE_ORDERS else None
        return _learned(found or DateColumn(name, text_format=kind), raw)
    raise InputError(
        f"column_kinds gives {kind!r} for {name!r}. Use 'number', 'category', 'exact', 'text', "
        "'date', 'ignore', or a date format such as 'dmy' or '%d/%m/%Y'."
    )


def all_readable(cells: Sequence[Any], read: Callable[[Any], Any]) -> bool:
    try:
        for cell in cells:
            read(cell)
    except ValueError:
        return False
    return True


def are_numbers(cells: Sequence[Any]) -> bool:
    return all_readable(cells, to_number) and not look_like_codes(cells)


def _known_cells(raw: RawColumn) -> list[Any]:
    """Return the different cells that need reading, which those of a typed column do not."""
    if not isinstance(raw, Cells) or are_moments(raw):
        return []
    return [cell for cell in raw.distinct if not is_missing_word(cell)]


def _guessed(
    name: str, raw: RawColumn, known: list[Any], written: Notation, *, keeps_rare_levels: bool
) -> Column:
    if _holds_contacts(name, raw, known):
        return IgnoredColumn(name, is_identifier=True, is_contact=True)
    if are_moments(raw):
        return _learned(_as_dates(name, known, written) or DateColumn(name), raw)
    if isinstance(raw, Cells) and (raw.declared_category or not known):
        return CategoryColumn.learn(name, raw, keeps_rare_levels=keeps_rare_levels)
    if not isinstance(raw, Cells) or are_numbers(known):
        if _numbers_rows(name, raw):
            return IgnoredColumn(name, is_identifier=True)
        plain = NumberColumn(name, decimal=written.get("decimal"))
        return _learned(_as_digit_dates(name, raw, known) or plain, raw)
    numbers = None
    if not look_like_codes(known):
        numbers = _as_numbers(name, known, written) or few_numbers_among(name, raw)
    dates = _as_dates(name, known, written) if numbers is None or numbers.has_words else None
    if (found := dates or numbers) is not None:
        return _learned(found, raw)
    if (kind := _kind_of_words(raw, known)) == "identifier":
        return IgnoredColumn(name, is_identifier=True)
    if kind == "text":
        return TextColumn.learn(name, raw)
    return CategoryColumn.learn(name, raw, keeps_rare_levels=keeps_rare_levels)


def _learned(reading: NumberColumn | DateColumn, raw: RawColumn) -> Column:
    """Fit a way of reading to the cells, and tell of those that it takes for missing."""
    column = reading.learned(raw)
    if not (column.has_words and isinstance(raw, Cells)):
        return column
    is_stray = np.isnan(column.encode(raw)[:, 0]) & ~raw.map(is_missing_word, bool)
    if is_stray.any():
        example = str(raw.distinct[raw.index[np.argmax(is_stray)]])[:40]
        warn(
            f"Column {column.name!r} holds {column.kind}s, so {is_stray.sum():,} other cell(s), "
            f"such as {example!r}, count as missing. If all its cells are labels, set "
            f"column_kinds={{{column.name!r}: 'category'}}."
        )
    return column


def _holds_contacts(name: str, raw: RawColumn, known: list[Any]) -> bool:
    if isinstance(raw, Cells):
        return are_contacts(name, known)
    is_named = raw.dtype.kind in "iuf" and names_phone(name)  # numbers need the name to say so
    return is_named and are_contacts(name, np.unique(raw).tolist())


def _as_numbers(name: str, known: list[Any], written: Notation) -> NumberColumn | None:
    """Find the way to read these cells as numbers, if nearly all are."""
    column, texts = NumberColumn(name, decimal=written.get("decimal")), _texts(known)
    if all_readable(known, to_number):
        return column
    if not all_readable([cell for cell in known if not isinstance(cell, str)], to_number):
        return None
    if len(known) > _MANY_DISTINCT and all_readable(texts, notation.clock_seconds):
        return column
    unit, has_words = None, False
    if not (marks := list(number_readings(_written(known, texts)))):
        if (found := numbers_among(name, _written(known, texts))) is None:
            return None
        texts, unit, has_words = found
        marks = list(number_readings(texts))
    if len(marks) > 1 and not column.decimal:
        warn(
            f"In column {name!r}, the comma or point of {texts[0]!r} is read as in English. If "
            "that is wrong, convert the column, or read the file with decimal=','."
        )
    mark = (column.decimal or ".") if len(marks) > 1 else marks[0] or column.decimal
    return NumberColumn(name, decimal=mark, unit=unit, has_words=has_words)


def _as_dates(
    name: str, known: list[Any], written: Notation, orders: Sequence[str] = DATE_ORDERS
) -> DateColumn | None:
    """Find the way to read these cells as dates, if nearly all are. An open order is refused."""
    order, first_year = written.get("order"), written.get("first_year")
    if len(orders) == 1:
        order = orders[0]
    texts = [_as_iso(cell) for cell in known]
    found, has_words = date_readings(name, texts, orders, first_year), False
    if known and not found.by_order:
        if (dated := dates_among(name, texts)) is None:
            return None
        found, has_words = date_readings(name, dated, orders, first_year), True
        if not found.by_order:
            raise InputError(
                f"Column {name!r} has dates with the day first and others with the month first. "
                f"Write them all alike, or set column_kinds={{{name!r}: 'category'}}."
            )
    if len(found.by_order) == 1:
        order = next(iter(found.by_order)) or order
    elif found.by_order and not (order := order or monthly_order(found.by_order)):
        if len(known) == 1:  # a constant, which says nothing either way
            return None
        raise InputError(
            f"Column {name!r} could be dates with the day or the month first, as in "
            f"{texts[0]!r}. Settle it with column_kinds={{{name!r}: 'dmy'}} or 'mdy' (--dates dmy)."
        )
    first_year = found.first_year or first_year
    return DateColumn(name, text_format=order, first_year=first_year, has_words=has_words)


def _as_digit_dates(
    name: str, raw: RawColumn, known: list[Any], *, is_declared: bool = False
) -> DateColumn | None:
    if isinstance(raw, Cells):
        values = np.array([to_number(cell) for cell in known] if are_numbers(known) else [])
    else:
        values = raw if raw.dtype.kind in "iuf" else np.empty(0)
    form = format_of_digits(name, values, is_declared=is_declared)
    if form is None and not ((is_declared or names_date(name)) and are_serials(values)):
        return None
    return DateColumn(name, text_format=form, is_number=not _texts(known))


def _kind_of_words(raw: Cells, known: list[Any]) -> str:
    """Cells that hardly repeat are text if they have words, and otherwise name their rows."""
    n_known = np.count_nonzero(~raw.map(is_missing_word, bool))
    n_lone = np.count_nonzero(np.bincount(raw.index) == 1)  # so often will a new cell be unseen
    is_open = n_lone >= max(_MANY_LONE_CELLS, _LONE_SHARE * n_known)
    if len(known) < _FEWEST_IDENTIFIERS or (len(known) < n_known / 2 and not is_open):
        return "category"
    some = _texts(known[:: 1 + len(known) // 500])
    if sum(_WORDS.search(cell) is not None for cell in some) > len(some) / 2:
        return "text"
    return "identifier" if len(known) > 0.95 * n_known else "category"


def _numbers_rows(name: str, raw: RawColumn) -> bool:
    """Whole numbers that all differ may well be prices, so the name must say so too."""
    if len(raw) < _FEWEST_IDENTIFIERS or not _IDENTIFIER_NAME.search(name):
        return False
    values = raw.map(to_number, float) if isinstance(raw, Cells) else raw
    are_whole = values.dtype.kind in "iuf" and bool((values == np.round(values)).all())
    return are_whole and len(np.unique(values)) == len(values)


def _texts(cells: list[Any]) -> list[str]:
    return [cell.strip() for cell in cells if isinstance(cell, str)]


def _written(known: list[Any], texts: list[str]) -> list[str]:
    """Return the texts, and a stand-in that fits any notation for each cell that is a number."""
    return [*texts, *map(str, range(min(len(known) - len(texts), _MOST_STAND_INS)))]


def _as_iso(cell: Any) -> str:
    """Write a cell as text, so that the dates among a column's objects count as written ones."""
    if isinstance(cell, str) or not all_readable([cell], to_moment):
        return to_level(cell) or ""
    return str(to_moment(cell))
