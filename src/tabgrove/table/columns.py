"""The kinds of column: what each learns at fit, and how it turns cells into numbers or codes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError, warn
from tabgrove.limits import LARGEST_NUMBER
from tabgrove.table.anonymity import rounded_median
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.cells import is_missing_word, to_written_number
from tabgrove.table.dates import DateColumn
from tabgrove.table.frames import Cells, RawColumn, as_cells
from tabgrove.table.notation import without_unit
from tabgrove.table.text import TextColumn
from tabgrove.table.vectors import VectorColumn

_SAMPLE = 20_000


@dataclass(frozen=True)
class NumberColumn:
    """Numbers, booleans and durations, shifted and scaled only if float32 could not hold them."""

    name: str
    centre: float = 0.0
    scale: float = 1.0
    decimal: str | None = None  # the mark that its text had
    was_empty: bool = False  # at fit, so that nothing is known of what its cells mean
    unit: str | None = None  # a word in lower case that may follow a number, such as "kg"
    has_words: bool = False  # some cells were no numbers, and any such counts as missing
    kind: ClassVar[str] = "number"
    width: ClassVar[int] = 1

    def learned(self, raw: RawColumn) -> Self:
        """Return this way of reading cells, with the centre and the scale of these."""
        values = self.numbers(raw)
        was_empty, values = bool(np.isnan(values).all()), values[np.isfinite(values)]
        if len(values) == 0:
            return replace(self, was_empty=was_empty)
        distinct = np.unique(values[:: 1 + len(values) // _SAMPLE])
        low, middle, high = (
            distinct.item(round(q * (len(distinct) - 1))) for q in (0.25, 0.5, 0.75)
        )
        spread = (high / 2 - low / 2) or abs(middle) or 1.0
        centre = rounded_median(middle, spread) if abs(middle) / 50 > spread else 0.0
        return replace(self, centre=centre, scale=1.0 if 1e-12 < spread < 1e12 else spread)

    def numbers(self, raw: RawColumn, label: str | None = None) -> Floats:
        """Return the cells as float64, with NaN for missing. `label` starts any error."""
        if not isinstance(raw, Cells) and raw.dtype.kind == "m":
            return np.asarray(raw / np.timedelta64(1, "s"))
        if not isinstance(raw, Cells) and raw.dtype.kind != "M":
            return raw.astype(np.float64, copy=False)
        cells, label = as_cells(raw), label or f"Column {self.name!r}"
        found = cells.read(self._number, label, "numbers", is_lenient=self.has_words)
        return np.array(found, np.float64)[cells.index]

    def _number(self, cell: Any) -> float:
        if self.unit and isinstance(cell, str):
            cell = without_unit(cell, self.unit)
        return to_written_number(cell, self.decimal)

    def encode(self, raw: RawColumn) -> Floats:
        if self.was_empty:
            if not all(map(is_missing_word, as_cells(raw).distinct)):
                warn(
                    f"Column {self.name!r} was empty at fit, so its cells are not used. To use "
                    "them, fit on rows that have them."
                )
            return np.full((len(raw), 1), np.nan)
        return to_float32_range(self.numbers(raw), self.centre, self.scale)[:, None]


def to_float32_range(values: Floats, centre: Floats | float, scale: Floats | float) -> Floats:
    with np.errstate(over="ignore"):
        values = values - centre
        values /= scale
    return np.minimum(np.maximum(values, -LARGEST_NUMBER, out=values), LARGEST_NUMBER, out=values)


@dataclass(frozen=True)
class IgnoredColumn:
    name: str
    is_identifier: bool = False  # it was left out because it only says who or which a row is
    is_contact: bool = False  # and it does so by an e-mail address or a phone number
    kind: ClassVar[str] = "ignore"


Numeric: TypeAlias = NumberColumn | DateColumn | TextColumn | VectorColumn
Column: TypeAlias = Numeric | CategoryColumn | IgnoredColumn
KINDS: dict[str, Callable[..., Column]] = {
    TextColumn.kind: TextColumn.from_state,
    **{
        kind.kind: kind
        for kind in (NumberColumn, DateColumn, CategoryColumn, VectorColumn, IgnoredColumn)
    },
}


def read_numbers(raw: RawColumn, label: str) -> Floats:
    """Return numbers that are no input, such as weights. `label` starts any error."""
    return NumberColumn(label).numbers(raw, label)


def read_times(column: Column, raw: RawColumn) -> tuple[Floats, bool]:
    """Return what orders rows in time, even of an ignored column, and whether it is dates."""
    if isinstance(column, DateColumn):
        return column.seconds(raw), True
    if isinstance(column, NumberColumn):
        return column.numbers(raw), False
    with suppress(InputError):
        return NumberColumn(column.name).numbers(raw), False
    return DateColumn(column.name).seconds(raw, f"The time column {column.name!r}"), True
