"""The kinds of column: what each learns at fit, and how it turns cells into numbers or codes."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.errors import InputError
from tabgrove.table.cells import (
    ANSWERS,
    is_missing_word,
    level_key,
    to_level,
    to_seconds,
    to_written_number,
)
from tabgrove.table.frames import Cells, RawColumn, as_cells
from tabgrove.table.table import FIRST_LEVEL_CODE, MISSING_CODE, UNKNOWN_CODE
from tabgrove.table.text import TextColumn

LIMIT = 1e30  # infinities are clipped here, where float32 differences still cannot overflow
_MANY_LEVELS = 1000
_SAMPLE = 20_000
_DAY = 86_400


@dataclass(frozen=True)
class NumberColumn:
    """Numbers, booleans and durations, shifted and scaled only if float32 could not hold them."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    decimal: str | None = None  # the mark that its text had
    kind: ClassVar[str] = "number"
    width: ClassVar[int] = 1

    @classmethod
    def learn(cls, name: str, raw: RawColumn, decimal: str | None = None) -> Self:
        values = read_numbers(raw, f"Column {name!r}", decimal)
        values = values[np.isfinite(values)]
        if len(values) == 0:
            return cls(name, decimal=decimal)
        distinct = np.unique(values[:: 1 + len(values) // _SAMPLE])
        low, middle, high = (
            distinct.item(round(q * (len(distinct) - 1))) for q in (0.25, 0.5, 0.75)
        )
        spread = (high / 2 - low / 2) or abs(middle) or 1.0
        centre = middle if abs(middle) / 50 > spread else 0.0
        return cls(name, centre, 1.0 if 1e-12 < spread < 1e12 else spread, decimal)

    def encode(self, raw: RawColumn) -> Floats:
        values = read_numbers(raw, f"Column {self.name!r}", self.decimal)
        return to_float32_range(values, self.centre, self.scale)[:, None]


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
    kind: ClassVar[str] = "date"
    parts: ClassVar[tuple[str, ...]] = ("elapsed", "day of year", "day of month", "weekday", "hour")
    width: ClassVar[int] = len(parts)

    @classmethod
    def learn(cls, name: str, raw: RawColumn, text_format: str | None = None) -> Self:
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
    def learn(cls, name: str, raw: RawColumn) -> Self:
        cells = as_cells(raw)
        spellings = Counter[str]()
        for cell, count in zip(cells.distinct, np.bincount(cells.index).tolist(), strict=False):
            if count and (level := to_level(cell)) is not None:
                spellings[level] += count
        key_of = _answer_key if _are_answers(spellings) else level_key
        commonest, counts = dict[str, str](), Counter[str]()
        for level, count in sorted(spellings.items(), key=lambda pair: (-pair[1], pair[0])):
            counts[commonest.setdefault(key_of(level), level)] += count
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
            if abs(value := number_or_nan(level)) < 2**53:
                codes[value] = UNKNOWN_CODE if value in codes else code
        return codes

    @cached_property
    def _key_of(self) -> Callable[[str], str]:
        return _answer_key if _are_answers(self.levels) else level_key

    @cached_property
    def _codes_by_key(self) -> dict[str, int]:
        return {self._key_of(x): code for code, x in enumerate(self.levels, FIRST_LEVEL_CODE)}

    def _code(self, cell: Any) -> int:
        if (code := self._codes.get(level := to_level(cell))) is not None:
            return code
        if (code := self._codes_by_key.get(self._key_of(level or ""))) is not None:
            return code
        if is_missing_word(cell) and level_key(level or "") != "none":
            return MISSING_CODE
        return self._codes_by_value.get(number_or_nan(cell), UNKNOWN_CODE)


def _are_answers(levels: Iterable[str]) -> bool:
    return all(level_key(level) in ANSWERS for level in levels)


def _answer_key(level: str) -> str:
    return str(ANSWERS.get(key := level_key(level), f" {key}"))


@dataclass(frozen=True)
class IgnoredColumn:
    name: str
    is_identifier: bool = False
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


def number_or_nan(cell: Any, decimal: str | None = None) -> float:
    try:
        return to_written_number(cell, decimal)
    except ValueError:
        return np.nan
