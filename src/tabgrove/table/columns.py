"""The kinds of column: what each learns at fit, and how it turns cells into numbers or codes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.errors import InputError
from tabgrove.table.cells import to_level, to_number, to_seconds
from tabgrove.table.frames import Cells, RawColumn, as_cells
from tabgrove.table.table import FIRST_LEVEL_CODE, MISSING_CODE, UNKNOWN_CODE

_LIMIT = 1e30  # infinities are clipped here, where float32 differences still cannot overflow
_MANY_LEVELS = 1000
_SAMPLE = 20_000
_DAY = 86_400


@dataclass(frozen=True)
class NumberColumn:
    """Numbers, booleans and durations, shifted and scaled only if float32 could not hold them."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    kind: ClassVar[str] = "number"
    width: ClassVar[int] = 1

    @classmethod
    def learn(cls, name: str, raw: RawColumn) -> NumberColumn:
        values = read_numbers(raw, f"Column {name!r}")
        values = values[np.isfinite(values)]
        if len(values) == 0:
            return cls(name)
        distinct = np.unique(values[:: 1 + len(values) // _SAMPLE])
        low, middle, high = np.quantile(distinct, [0.25, 0.5, 0.75], method="nearest").tolist()
        spread = (high / 2 - low / 2) or abs(middle) or 1.0
        centre = middle if abs(middle) / 50 > spread else 0.0
        return cls(name, centre, 1.0 if 1e-12 < spread < 1e12 else spread)

    def encode(self, raw: RawColumn) -> Floats:
        values = read_numbers(raw, f"Column {self.name!r}")
        return to_float32_range(values, self.centre, self.scale)[:, None]


def to_float32_range(values: Floats, centre: Floats | float, scale: Floats | float) -> Floats:
    with np.errstate(over="ignore"):
        values = values - centre
        values /= scale
    return np.minimum(np.maximum(values, -_LIMIT, out=values), _LIMIT, out=values)


@dataclass(frozen=True)
class DateColumn:
    """Elapsed days, day of the year, day of the month, weekday and hour."""

    name: str
    centre: float  # seconds since 1970
    text_format: str | None = None  # for text that is not ISO
    kind: ClassVar[str] = "date"
    width: ClassVar[int] = 5

    @classmethod
    def learn(cls, name: str, raw: RawColumn, text_format: str | None = None) -> DateColumn:
        seconds = read_seconds(raw, f"Column {name!r}", text_format)
        known = seconds[~np.isnan(seconds)]
        return cls(name, float(np.median(known)) if len(known) else 0.0, text_format)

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
class CategoryColumn:
    """Levels by name. A level not seen at fit gets a reserved code, and so does a missing one."""

    name: str
    levels: list[str]
    kind: ClassVar[str] = "category"

    @classmethod
    def learn(cls, name: str, raw: RawColumn) -> CategoryColumn:
        cells = as_cells(raw)
        counts: dict[str, int] = {}
        for cell, count in zip(cells.distinct, np.bincount(cells.index).tolist(), strict=False):
            if count and (level := to_level(cell)) is not None:
                counts[level] = counts.get(level, 0) + count
        # Among very many levels, one seen once teaches nothing and would only swell the file.
        fewest = 2 if len(counts) > _MANY_LEVELS else 1
        return cls(name, sorted(level for level, count in counts.items() if count >= fewest))

    def encode(self, raw: RawColumn) -> Ints:
        return as_cells(raw).map(self._code, np.int32)

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {None: MISSING_CODE} | {
            level: code for code, level in enumerate(self.levels, FIRST_LEVEL_CODE)
        }

    @cached_property
    def _codes_by_value(self) -> dict[float, int]:
        """So that 7 finds "007", and "1.50" finds 1.5, unless two levels share the value."""
        codes: dict[float, int] = {}
        for code, level in enumerate(self.levels, FIRST_LEVEL_CODE):
            if abs(value := _number_or_nan(level)) < 2**53:
                codes[value] = UNKNOWN_CODE if value in codes else code
        return codes

    def _code(self, cell: Any) -> int:
        code = self._codes.get(to_level(cell))
        return (
            self._codes_by_value.get(_number_or_nan(cell), UNKNOWN_CODE) if code is None else code
        )


@dataclass(frozen=True)
class IgnoredColumn:
    name: str
    kind: ClassVar[str] = "ignore"


Column: TypeAlias = NumberColumn | DateColumn | CategoryColumn | IgnoredColumn
KINDS: dict[str, Callable[..., Column]] = {
    kind.kind: kind for kind in (NumberColumn, DateColumn, CategoryColumn, IgnoredColumn)
}


def read_numbers(raw: RawColumn, label: str) -> Floats:
    """Float64, with NaN for missing. `label` starts any error."""
    if not isinstance(raw, Cells):
        if raw.dtype.kind == "m":
            return np.asarray(raw / np.timedelta64(1, "s"))
        if raw.dtype.kind != "M":
            return raw.astype(np.float64, copy=False)
    return _read_cells(as_cells(raw), to_number, label, "numbers")


def read_seconds(raw: RawColumn, label: str, text_format: str | None = None) -> Floats:
    if not isinstance(raw, Cells) and raw.dtype.kind == "M":
        return np.asarray(
            (raw.astype("datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        )
    cells = as_cells(raw)
    if text_format is not None:  # 20240131 is a date under "%Y%m%d"
        text = [
            to_level(cell) if isinstance(cell, int | float) else cell for cell in cells.distinct
        ]
        cells = Cells(text, cells.index)
    wanted = f"dates written as {text_format or 'YYYY-MM-DD'}"
    return _read_cells(cells, lambda cell: to_seconds(cell, text_format), label, wanted)


def read_times(column: Column, raw: RawColumn) -> Floats:
    """Anything that orders rows in time: dates or numbers, even in an ignored column."""
    label = f"The time column {column.name!r}"
    if isinstance(column, NumberColumn):
        return read_numbers(raw, label)
    try:
        return read_seconds(raw, label, getattr(column, "text_format", None))
    except InputError as error:
        try:
            return read_numbers(raw, label)
        except InputError:
            raise error from None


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


def _number_or_nan(cell: Any) -> float:
    try:
        return to_number(cell)
    except ValueError:
        return np.nan
