"""From the raw columns to what a `Table` holds, and on to a network's inputs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.export.graph import ML, Graph, Value
from tabgrove.neural.encoding import InputEncoder
from tabgrove.neural.lookup import Lookups
from tabgrove.table.columns import LIMIT, CategoryColumn, DateColumn, NumberColumn
from tabgrove.table.schema import Schema
from tabgrove.table.table import FIRST_LEVEL_CODE, MISSING_CODE, UNKNOWN_CODE, Layout

_DAY = 86_400


@dataclass(frozen=True)
class Rows:
    numbers: Value  # [rows, number slots], and one more of zeros
    codes: list[Value]  # [rows] each
    layout: Layout

    @property
    def zeros(self) -> Value:
        """[rows, 1]."""
        return self.numbers.take([-1])

    @classmethod
    def read(cls, graph: Graph, schema: Schema, names: list[str]) -> Rows:
        numbers, codes = [], []
        for column, name in zip(schema.columns, names, strict=True):
            if isinstance(column, NumberColumn):
                scaled = (graph.input(name, np.float64) - column.centre) / column.scale
                clipped = scaled.clip(-LIMIT, LIMIT).unless(scaled.is_nan(), np.nan)
                numbers.append(clipped.to(np.float32).reshape(1))
            elif isinstance(column, DateColumn):
                numbers.append(_date_parts(graph.input(name, object), column.centre))
            elif isinstance(column, CategoryColumn):
                codes.append(_codes(graph.input(name, object), column))
        is_odd = numbers[0].part(0, 1).is_nan() if numbers else codes[0].reshape(1)
        return cls(graph.join([*numbers, is_odd.to(np.float32) * 0]), codes, schema.layout)

    def encoded(self, encoder: InputEncoder) -> Value:
        """What `encoder.transform` gives."""
        parts = []
        if len(encoder.slots):
            x = self.numbers.take(encoder.slots)
            known = x.unless(x.is_nan(), 0)
            parts.append(
                (_along_curves(known, encoder) if len(encoder.heights) else known).unless(
                    x.is_nan(), 0
                )
            )
        if len(encoder.flagged):
            parts.append(self.numbers.take(encoder.flagged).is_nan().to(np.float32))
        for codes, start, width, n in zip(
            self.codes, encoder.offsets, encoder.widths, self.layout.n_codes, strict=True
        ):
            if width:
                parts.append(
                    codes.look_up(encoder.lookups[start : start + n * width].reshape(n, width))
                )
        return self.numbers.graph.join(parts or [self.zeros])


def embedded(inputs: Value, lookups: Lookups, table: Floats) -> Value:
    """What `lookups.apply` gives, as [rows, features]."""
    sources, offsets, gains, shifts, lasts = lookups.places
    x = inputs.take(sources)
    place = (x * gains + shifts).at_least(0).at_most(np.maximum(lasts, 0))
    below = place.to(np.int64)
    low, high = (
        (below + np.maximum(offsets, 0)).look_up(each) for each in (table, np.roll(table, -1))
    )
    return (low + (place - below.to(np.float32)) * (high - low)).unless(offsets < 0, x)


def search(x: Value, edges: Floats, *, or_equal: bool) -> Value:
    """The flat index of each cell's last edge below it, or its first. `edges` is [columns, 256]."""
    found = x.graph.constant(np.arange(len(edges)) * 256, np.int64)
    for step in 2 ** np.arange(7, -1, -1):
        edge = (found + step).look_up(edges.ravel())
        found = found + (edge <= x if or_equal else edge < x).to(np.int64) * step
    return found


def _along_curves(x: Value, encoder: InputEncoder) -> Value:
    below = search(x, encoder.knots, or_equal=False)
    gaps, rises = (
        np.diff(each, axis=1, append=each[:, -1:]).ravel()
        for each in (encoder.knots, encoder.heights)
    )
    along = (x - below.look_up(encoder.knots.ravel())).at_least(0) / below.look_up(
        np.where(gaps > 0, gaps, np.float32(np.inf))
    )
    return below.look_up(encoder.heights.ravel()) + along * below.look_up(rises)


def _codes(cells: Value, column: CategoryColumn) -> Value:
    """A graph cannot fold case, so it knows each level in the usual ways of writing it."""
    codes = {"": MISSING_CODE}
    for spell in (str.title, str.capitalize, str.upper, str.lower, str):
        codes |= {spell(level): code for code, level in enumerate(column.levels, FIRST_LEVEL_CODE)}
    return cells(
        "LabelEncoder", domain=ML, dtype=np.int64, keys_strings=list(codes),
        values_int64s=list(codes.values()), default_int64=UNKNOWN_CODE,
    )  # fmt: skip


def _date_parts(cells: Value, centre: float) -> Value:
    """From YYYY-MM-DD, with any HH:MM or HH:MM:SS after a space or a T."""

    def pieces(text: Value, padding: str, delimiter: str, n: int) -> list[Value]:
        padded = text("StringConcat", np.array(padding, object))
        found = padded("StringSplit", delimiter=delimiter, n_outputs=2)
        return [found.take(i) for i in range(n)]

    is_missing = cells.equals("")
    day, time = pieces(cells.unless(is_missing, "1970-01-01"), "T0", "T", 2)
    day, time = pieces(day("StringConcat", np.array(" ", object))("StringConcat", time), "", " ", 2)
    year, month, of_month = (each.to(np.int64) for each in pieces(day, "", "-", 3))
    hours, minutes, seconds = (each.to(np.float64) for each in pieces(time, ":0:0", ":", 3))
    number, of_day = _day_number(year, month, of_month), hours * 3600 + minutes * 60 + seconds
    new_year = _day_number(year, month * 0 + 1, 1)
    parts = [
        (number.to(np.float64) * _DAY + of_day - centre) / _DAY,
        number - new_year, of_month - 1, (number + 3) % 7, of_day / 3600,
    ]  # fmt: skip
    joined = cells.graph.join([each.to(np.float32).reshape(1) for each in parts])
    return joined.unless(is_missing.reshape(1), np.nan)


def _day_number(year: Value, month: Value, day: Value | int) -> Value:
    """Days since 1970, in years that start in March, so that a leap day comes last."""
    year, month = year - (month < 3).to(np.int64), (month + 9) % 12
    return year * 365 + year / 4 - year / 100 + year / 400 + (month * 153 + 2) / 5 + day - 719_469
