"""What a whole column shows of how its numbers and dates are written, where one cell cannot."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from tabgrove.arrays import Array
from tabgrove.table import notation
from tabgrove.table.hints import names_birth, names_time
from tabgrove.table.notation import DATE_ORDERS, DECIMAL_MARKS, EITHER_MARK, readings

FEW_VALUES = 10  # up to so many different cells may be grades, such as "<5", "5" and "6+"
IN_DIGITS = {"%Y%m%d": 8, "%Y%m": 6, "%G%V": 6}  # dates that are whole numbers, by their length

_BOTH_MARKS, _THREE_DECIMALS = re.compile(r"\..*,|,.*\."), re.compile(r"[.,]\d{3}(\D|$)")
_LONGEST_GAP, _FARTHEST_FUTURE = 10, 50  # in years
_NEAR_DAYS = 3653
_FEWEST_UNNAMED_DATES, _MOST_DAYS = 6, 200 * 366
_DIGITS_NAME = re.compile(r"(?i)yyyy|^y_?m$|yearmo|monat|datum")


class Notation(TypedDict, total=False):
    """How a file wrote one column."""

    decimal: str | None
    order: str | None  # of day and month
    first_year: int | None  # of the hundred that two digits stand for


class DateReadings(NamedTuple):
    by_order: dict[str, list[datetime]]  # as from `readings`
    first_year: int | None  # None if no year has only two digits


def number_readings(texts: Sequence[str]) -> dict[str, list[float]]:
    """Return the values under each decimal mark that fits all these different texts."""
    found = readings(texts, _number, DECIMAL_MARKS)
    if not found and len(texts) > FEW_VALUES:
        may_group = any(map(_BOTH_MARKS.search, texts)) and any(map(_THREE_DECIMALS.search, texts))
        found = {} if may_group else readings(texts, _number, [EITHER_MARK])
    digits = [text for text in texts if any(map(str.isdigit, text))] if found else []
    n_bounds = sum(map(notation.is_bound, digits))
    are_grades = n_bounds > 0 and len(texts) - n_bounds <= max(FEW_VALUES, n_bounds)
    return found if found and not are_grades and notation.has_one_unit(digits) else {}


def _number(text: str, mark: str) -> float:
    is_infinite = text.lstrip("+-").lower() in ("inf", "infinity")
    return float(text) if is_infinite else notation.written_number(text, mark)


def date_readings(
    name: str,
    texts: Sequence[str],
    orders: Sequence[str] = DATE_ORDERS,
    first_year: int | None = None,
) -> DateReadings:
    """Read texts as dates in each order that fits. Some may be a sheet's serial numbers."""
    dated = [text for text in texts if not notation.is_serial(text)]
    if not dated or not (found := readings(dated, notation.written_date, orders)):
        return DateReadings({}, None)
    pairs = zip(dated, next(iter(found.values())), strict=True)
    short = {day.year % 100 for text, day in pairs if notation.has_short_year(text, day)}
    first_year = (first_year or _first_year(short, is_past=names_birth(name))) if short else None
    if first_year is None and len(dated) == len(texts):
        return DateReadings(found, None)
    found = readings(texts, partial(notation.sheet_date, first_year=first_year), orders)
    is_serial = np.array([notation.is_serial(text) for text in texts])
    if found and is_serial.any():
        days = np.array([day.toordinal() for day in next(iter(found.values()))])
        gap = np.median(days[is_serial]) - np.median(days[~is_serial])
        if abs(gap) > _NEAR_DAYS + np.ptp(days[~is_serial]):  # then they are other numbers
            return DateReadings({}, None)
    return DateReadings(found, first_year)


def _first_year(short_years: set[int], *, is_past: bool) -> int:
    """Choose the hundred years that two digits stand for.

    They lie in the past, except those that go on from this year without a long gap and then end.
    """
    this_year = date.today().year
    ahead, last = sorted((year - this_year) % 100 for year in short_years), 0
    for years in [] if is_past else ahead:
        last = years if years - last <= _LONGEST_GAP else last
    last = last if last <= _FARTHEST_FUTURE else 0
    earliest = next((years for years in ahead if years > last), 100)
    return this_year - 99 + (0 if is_past else (last + earliest - 1) // 2)


def monthly_order(by_order: Mapping[str, Sequence[datetime]]) -> str | None:
    """Find the order in which all dates start a month, if the other would leave odd gaps."""
    for order, days in by_order.items():
        starts = {(day.year, day.month) for day in days}
        is_long = len({year for year, _ in starts}) > 1 or len(starts) == 12
        if is_long and all((day.day, day.hour, day.minute) == (1, 0, 0) for day in days):
            return order
    return None


def are_serials(values: Array) -> bool:
    """Tell whether a spreadsheet would show all these numbers as days from 1954 to 2064."""
    return len(values) > 0 and 20_000 <= np.fmin.reduce(values) <= np.fmax.reduce(values) <= 60_000


def format_of_digits(name: str, values: Array, *, is_declared: bool) -> str | None:
    """Find the format by which whole numbers such as 202401 are all dates, if there is one."""
    if not len(values) or not 190_000 < np.fmin.reduce(values) <= np.fmax.reduce(values) < 21e6:
        return None
    if len(distinct := np.unique(values[~np.isnan(values)])) > _MOST_DAYS:
        return None
    texts = [f"{value:.10g}" for value in distinct.tolist()]
    is_long = len(texts) >= _FEWEST_UNNAMED_DATES and texts[0][:4] != texts[-1][:4]
    is_named = is_declared or names_time(name) or bool(_DIGITS_NAME.search(name))
    is_weekly = "week" in name.lower() or (is_named and any(text[4:] > "12" for text in texts))
    for form in ("%Y%m%d", "%G%V" if is_weekly else "%Y%m") if is_long or is_named else ():
        if all(len(text) == IN_DIGITS[form] and "19" <= text[:2] <= "20" for text in texts):
            with suppress(ValueError):
                for text in texts:
                    notation.formatted_date(text, form)
                return form
    return None
