"""Columns of numbers or dates in which some cells are something else, or carry a unit."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tabgrove.errors import InputError
from tabgrove.table import notation
from tabgrove.table.cells import is_missing_word, number_or_nan
from tabgrove.table.columns import NumberColumn
from tabgrove.table.conventions import FEW_VALUES, date_readings, number_readings
from tabgrove.table.frames import Cells
from tabgrove.table.notation import DATE_ORDERS, DECIMAL_MARKS, readings, without_unit

_FEW_STRAYS, _STRAY_SHARE = 3, 0.1  # of the different cells
_RARE_SHARE = 0.02  # of the rows
_SAMPLED = 200
_LETTERED_CODE = re.compile(r"[A-Z]{1,3}[- ]?\d\d[\d.]*")  # as the diagnosis V57 among numbers
_MULTIPLIER = re.compile(r"[kmb]|bn|mn")
_MEASURE = re.compile(
    r"[mcdkµμ]?[mgl][²³23]?|lbs?|oz|in|ft|mi|miles?|sq ?ft|cc|b?hp|[km]?wh?|[kmg]?hz|[kmgt]b|k|bn"
    r"|mn|°[cf]?|km/h|mph|m?s|secs?|mins?|h|hrs?|(second|minute|hour|day|week|month|year|yr)s?"
)
_WITH_UNIT = re.compile(r"(?P<number>.*?\d)(?P<gap> ?)(?P<unit>[^\W\d]\S{0,9}|°\w?|sq ft)")


class Numbers(NamedTuple):
    texts: list[str]  # of the cells that are numbers, without the unit
    unit: str | None
    has_words: bool


def numbers_among(name: str, texts: Sequence[str]) -> Numbers | None:
    """Find the numbers, if nearly all these different texts are some. Refuse mixed units."""
    if not _are_mostly(texts, lambda text: _unit_of(text) is not None):
        return None
    units = {text: unit for text in texts if (unit := _unit_of(text)) is not None}
    unit, is_optional = _main_unit(Counter(units.values()))
    numbers = {
        text: without_unit(text, own)
        for text, own in units.items()
        if own == unit or (is_optional and not own)
    }
    if len(texts) - len(numbers) > _most_strays(texts):
        by_unit = {own: text for text, own in units.items()}
        if len(by_unit) > 1 and all(map(_MEASURE.fullmatch, filter(None, by_unit))):
            raise _mixed_units(name, by_unit.values())
        return None
    if not notation.has_one_unit(list(numbers.values())):
        raise _mixed_units(name, {notation.unit_in(x): x for x in numbers.values()}.values())
    if not number_readings(list(numbers.values())):  # a few may have the other decimal mark
        numbers = max((_readable(numbers, mark) for mark in DECIMAL_MARKS), key=len)
    strays, found = set(texts) - numbers.keys(), list(numbers.values())
    are_codes = 2 * sum(bool(_LETTERED_CODE.fullmatch(text)) for text in strays) > len(strays)
    are_enough = len(found) > FEW_VALUES and len(strays) <= _most_strays(texts)
    if are_codes or not are_enough or not number_readings(found):
        return None
    return Numbers(found, unit or None, bool(strays))


def few_numbers_among(name: str, cells: Cells) -> NumberColumn | None:
    """A few different numbers and words are grades, unless the words are only in a rare row."""
    if len(cells.distinct) > 2 * FEW_VALUES:
        return None
    values, is_known = cells.map(number_or_nan, float), ~cells.map(is_missing_word, bool)
    is_number = cells.map(lambda cell: not notation.is_bound(str(cell)), bool) & ~np.isnan(values)
    are_rare = 0 < (is_known & ~is_number).sum() <= _RARE_SHARE * is_known.sum()
    if not are_rare or len(np.unique(values[is_number])) < 2:
        return None
    return NumberColumn(name, has_words=bool(np.isnan(values[is_known]).any()))


def _main_unit(counts: Counter[str]) -> tuple[str, bool]:
    """Return the column's unit, and whether a number without it means the same."""
    unit = max(counts, key=counts.__getitem__)
    measures = [x for x in counts if _MEASURE.fullmatch(x) and not _MULTIPLIER.fullmatch(x)]
    unit = unit or max(measures, key=counts.__getitem__, default="")
    return unit, not _MULTIPLIER.fullmatch(unit)


def _readable(numbers: dict[str, str], mark: str) -> dict[str, str]:
    return {k: v for k, v in numbers.items() if readings([v], notation.written_number, [mark])}


def dates_among(name: str, texts: Sequence[str]) -> list[str] | None:
    """Find the dates, if nearly all of these different texts are some."""

    def is_date(text: str) -> bool:
        return bool(readings([text], notation.sheet_date, DATE_ORDERS))

    if not _are_mostly(texts, is_date):
        return None
    dated = [text for text in texts if is_date(text)]
    written = [text for text in dated if not notation.is_serial(text)]
    if not date_readings(name, dated).by_order:
        dated = written
    return dated if len(texts) - len(dated) <= _most_strays(texts) and len(written) > 1 else None


def _most_strays(texts: Sequence[str]) -> float:
    return max(_FEW_STRAYS, _STRAY_SHARE * len(texts))


def _are_mostly(texts: Sequence[str], fits: Callable[[str], bool]) -> bool:
    """Look at a sample, as most columns of words are far from it."""
    some = texts[:: 1 + len(texts) // _SAMPLED]
    return len(texts) > FEW_VALUES and sum(map(fits, some)) > 0.7 * len(some)


def _unit_of(text: str) -> str | None:
    """Return the word after a number in lower case, which may be "". None is no number."""
    if len(text) > 50:
        return None
    if readings([text], notation.written_number, DECIMAL_MARKS):
        return ""
    found = _WITH_UNIT.fullmatch(text)
    if found is None or not readings([found["number"]], notation.written_number, DECIMAL_MARKS):
        return None
    unit = found["unit"].lower()
    is_word = bool(found["gap"]) and len(unit) > 1  # and not the letter of a seat or a flat
    return unit if is_word or _MEASURE.fullmatch(unit) else None


def _mixed_units(name: str, examples: Iterable[str]) -> InputError:
    first, second, *_ = examples
    return InputError(
        f"Column {name!r} has numbers in several units, such as {first!r} and {second!r}. Convert "
        f"them to one, or set column_kinds={{{name!r}: 'category'}}."
    )
