"""The kinds of column: what each learns at fit, and how it turns cells into numbers or codes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError, warn
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.cells import is_missing_word, to_level, to_seconds, to_written_number
from tabgrove.table.frames import Cells, RawColumn, as_cells
from tabgrove.table.text import TextColumn
from tabgrove.table.zones import ABSENT, LOCAL

LIMIT = 1e30  # infinities are clipped here, where float32 differences still cannot overflow
_SAMPLE = 20_000
_DAY = 86_400


@dataclass(frozen=True)
class NumberColumn:
    """Numbers, booleans and durations, shifted and scaled only if float32 could not hold them."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    decimal: str | None = None  # the mark that its text had
    was_empty: bool = False  # at fit, so that nothing is known of what its cells mean
    kind: ClassVar[str] = "number"
    width: ClassVar[int] = 1

    @classmethod
    def learn(cls, name: str, raw: RawColumn, decimal: str | None = None) -> Self:
        values = read_numbers(raw, f"Column {name!r}", decimal)
        was_empty, values = bool(np.isnan(values).all()), values[np.isfinite(values)]
        if len(values) == 0:
            return cls(name, decimal=decimal, was_empty=was_empty)
        distinct = np.unique(values[:: 1 + len(values) // _SAMPLE])
        low, middle, high = (
            distinct.item(round(q * (len(distinct) - 1))) for q in (0.25, 0.5, 0.75)
        )
        spread = (high / 2 - low / 2) or abs(middle) or 1.0
        centre = _rounded(middle, spread) if abs(middle) / 50 > spread else 0.0
        return cls(name, centre, 1.0 if 1e-12 < spread < 1e12 else spread, decimal)

    def encode(self, raw: RawColumn) -> Floats:
        if self.was_empty:
            if not all(map(is_missing_word, as_cells(raw).distinct)):
                warn(
                    f"Column {self.name!r} was empty at fit, so its cells are not used. To use "
                    "them, fit on rows that have them."
                )
            return np.full((len(raw), 1), np.nan)
        values = read_numbers(raw, f"Column {self.name!r}", self.decimal)
        return to_float32_range(values, self.centre, self.scale)[:, None]


def _rounded(middle: float, spread: float) -> float:
    """Round a median, which is one row's own value, to the power of ten below the spread."""
    return round(middle, -math.floor(math.log10(spread)))


def to_float32_range(values: Floats, centre: Floats | float, scale: Floats | float) -> Floats:
    with np.errstate(over="ignore"):
        values = values - centre
        values /= scale
    return np.minimum(np.maximum(values, -LIMIT, out=values), LIMIT, out=values)


@dataclass(frozen=True)
class DateColumn:
    """Elapsed days, day of the year, day of the month, weekday and hour."""

    name: str
    centre: float  # seconds since 1970
    text_format: str | None = None  # for text that is not ISO
    zone: str | None = None  # one of `ZONES`, if it is known
    kind: ClassVar[str] = "date"
    parts: ClassVar[tuple[str, ...]] = ("elapsed", "day of year", "day of month", "weekday", "hour")
    width: ClassVar[int] = len(parts)

    @classmethod
    def learn(cls, name: str, raw: RawColumn, text_format: str | None, zone: str | None) -> Self:
        seconds = read_seconds(raw, f"Column {name!r}", text_format)
        known = seconds[~np.isnan(seconds)]
        if len(known) == 0:
            return cls(name, 0.0, text_format, zone)
        days = _rounded(float(np.median(known)) / _DAY, max(1, float(np.ptp(known)) / _DAY / 10))
        return cls(name, days * _DAY, text_format, zone)

    def warn_of_other_zone(self, zone: str | None) -> None:
        if {self.zone, zone} == {LOCAL, ABSENT}:
            then, now = ("a", "none") if zone == ABSENT else ("no", "one")
            warn(
                f"Column {self.name!r} had {then} time zone at fit, and has {now} now. Only "
                "moments with a zone are moved to UTC, so the same time of day is read as another. "
                "Write it as at fit, with tz_localize."
            )

    def encode(self, raw: RawColumn) -> Floats:
        seconds = read_seconds(raw, f"Column {self.name!r}", self.text_format)
        missing = np.isnan(seconds)
        day_number = (np.where(missing, 0, seconds) // _DAY).astype(np.int64)
        day = day_number.view("datetime64[D]")
        parts = np.empty((len(seconds), self.width))
        parts[:, 0] = (seconds - self.centre) / _DAY
        parts[:, 1] = (day - day.astype("datetime64[Y]")).view(np.int64)
        parts[:, 2] = (day - day.astype("datetime64[M]")).view(np.int64)
        parts[:, 3] = (day_number + 3) % 7  # 1970 began on a Thursday
        parts[:, 4] = (seconds - day_number * _DAY) / 3600
        parts[missing] = np.nan
        return parts


@dataclass(frozen=True)
class IgnoredColumn:
    name: str
    is_identifier: bool = False  # it was left out because it only says who or which a row is
    is_contact: bool = False  # and it does so by an e-mail address or a phone number
    kind: ClassVar[str] = "ignore"


Numeric: TypeAlias = NumberColumn | DateColumn | TextColumn
Column: TypeAlias = Numeric | CategoryColumn | IgnoredColumn
KINDS: dict[str, Callable[..., Column]] = {
    TextColumn.kind: TextColumn.from_state,
    **{kind.kind: kind for kind in (NumberColumn, DateColumn, CategoryColumn, IgnoredColumn)},
}


def read_numbers(raw: RawColumn, label: str, decimal: str | None = None) -> Floats:
    """Float64, with NaN for missing. `label` starts any error."""
    if not isinstance(raw, Cells):
        if raw.dtype.kind == "m":
            return np.asarray(raw / np.timedelta64(1, "s"))
        if raw.dtype.kind != "M":
            return raw.astype(np.float64, copy=False)
    return _read_cells(
        as_cells(raw), lambda cell: to_written_number(cell, decimal), label, "numbers"
    )


def read_seconds(raw: RawColumn, label: str, text_format: str | None = None) -> Floats:
    if not isinstance(raw, Cells) and raw.dtype.kind == "M":
        return np.asarray(
            (raw.astype("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        )
    cells = as_cells(raw)
    if "%" in (text_format or ""):  # 20240131 is a date under "%Y%m%d"
        text = [
            to_level(cell) if isinstance(cell, int | float) else cell for cell in cells.distinct
        ]
        cells = Cells(text, cells.index)
    wanted = f"dates written as {text_format or 'YYYY-MM-DD, or in an order that --dates names'}"
    return _read_cells(cells, lambda cell: to_seconds(cell, text_format), label, wanted)


def read_times(column: Column, raw: RawColumn) -> Floats:
    """Anything that orders rows in time: dates or numbers, even in an ignored column."""
    label = f"The time column {column.name!r}"
    if isinstance(column, NumberColumn):
        return read_numbers(raw, label, column.decimal)
    try:
        return read_seconds(raw, label, getattr(column, "text_format", None))
    except InputError as error:
        try:
            return read_numbers(raw, label)
        except InputError:
            raise error from None


def holds_dates(column: Column, raw: RawColumn) -> bool:
    """Tell whether `read_times` reads these cells as dates, and not as numbers."""
    if isinstance(column, NumberColumn | DateColumn):
        return isinstance(column, DateColumn)
    try:
        read_seconds(raw, column.name)
    except InputError:
        return False
    return True


def _read_cells(cells: Cells, read: Callable[[Any], float], label: str, wanted: str) -> Floats:
    values = np.full(len(cells.distinct), np.nan)
    for position, cell in enumerate(cells.distinct):
        try:
            values[position] = read(cell)
        except ValueError:
            if len(rows := np.flatnonzero(cells.index == position)):
                raise InputError(
                    f"{label} must hold {wanted}, but row {rows[0]} (counting from 0) has "
                    f"{cell!r}. Correct the cell, or empty it to mark it as missing."
                ) from None
    return values[cells.index]
