"""The part of an ONNX graph that turns the raw columns into what a `Table` holds."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.export.graph import ML, Graph, Value
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.columns import LIMIT, DateColumn, NumberColumn
from tabgrove.table.crosses import Cross, place_values
from tabgrove.table.frames import raw_column
from tabgrove.table.schema import Schema
from tabgrove.table.table import MISSING_CODE, UNKNOWN_CODE, Layout

_DAY = 86_400


@dataclass(frozen=True)
class RowValues:
    """The values in a graph that stand for a `Table`."""

    numbers: Value  # [rows, number slots], and one more of zeros
    codes: list[Value]  # [rows] each
    layout: Layout

    @property
    def zeros(self) -> Value:
        """A column of zeros, [rows, 1]."""
        return self.numbers.take([-1])

    def crossed(self, cross: Cross) -> Value:
        """Compute what `cross.codes` does."""
        digits = zip(cross.slots, place_values(cross.slots, self.layout), strict=True)
        first, *others = (self.codes[slot] * value for slot, value in digits)
        keys, codes = [-1, *cross.keys.tolist()], list(range(cross.n_codes))
        return sum(others, first)(
            "LabelEncoder", domain=ML, keys_int64s=keys, values_int64s=codes, default_int64=0
        )

    @classmethod
    def read(cls, graph: Graph, schema: Schema, names: list[str]) -> Self:
        numbers, codes = [], []
        for column, name in zip(schema.columns, names, strict=True):
            if isinstance(column, NumberColumn):
                scaled = (graph.input(name, np.float64) - column.centre) / column.scale
                scaled = scaled * np.nan if column.was_empty else scaled
                clipped = scaled.clip(-LIMIT, LIMIT).unless(scaled.is_nan(), np.nan)
                numbers.append(clipped.to(np.float32).reshape(1))
            elif isinstance(column, DateColumn):
                numbers.append(_date_parts(graph.input(name, object), column.centre))
            elif isinstance(column, CategoryColumn):
                codes.append(_codes(graph.input(name, object), column))
        is_odd = numbers[0].part(0, 1).is_nan() if numbers else codes[0].reshape(1)
        return cls(graph.join([*numbers, is_odd.to(np.float32) * 0]), codes, schema.layout)


def padded_lines(graph: Graph, lines: Floats) -> Value:
    """Return the lines, laid flat. Where one ends in repeats, the file holds only the first."""
    is_stored = np.logical_or.accumulate(lines[:, ::-1] != lines[:, -1:], axis=1)[:, ::-1]
    is_stored = np.c_[np.ones(len(lines), bool), is_stored[:, :-1]]
    ends = np.cumsum(sizes := is_stored.sum(axis=1, keepdims=True), axis=0, dtype=np.int64)
    places = (graph.constant(ends - sizes) + np.arange(lines.shape[1])).at_most(ends - 1)
    return places.reshape().look_up(lines[is_stored])


def search(x: Value, edges: Floats, *, or_equal: bool) -> Value:
    """Find the flat index of the last of its 256 edges below each cell, or else of the first."""
    found = x.graph.constant(np.arange(len(edges)) * 256, np.int64)
    table = padded_lines(x.graph, edges)
    for step in 2 ** np.arange(7, -1, -1):
        edge = (found + step).look_up(table)
        found = found + (edge <= x if or_equal else edge < x).to(np.int64) * step
    return found


def _codes(cells: Value, column: CategoryColumn) -> Value:
    """A graph cannot fold case, so it knows each level in the usual ways of writing it."""
    codes = {"": MISSING_CODE}
    spellings = (str.title, str.capitalize, str.upper, str.lower, str)
    texts = np.array([spell(level) for spell in spellings for level in column.levels], object)
    codes |= dict(zip(texts, column.encode(raw_column(texts, column.name)).tolist(), strict=True))
    return cells(
        "LabelEncoder", domain=ML, dtype=np.int64, keys_strings=list(codes),
        values_int64s=list(codes.values()), default_int64=UNKNOWN_CODE,
    )  # fmt: skip


def _date_parts(cells: Value, centre: float) -> Value:
    """Compute a date's parts from YYYY-MM-DD, with any HH:MM or HH:MM:SS after a space or a T."""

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
    """Count the days since 1970, in years that start in March so that a leap day comes last."""
    year, month = year - (month < 3).to(np.int64), (month + 9) % 12
    return year * 365 + year / 4 - year / 100 + year / 400 + (month * 153 + 2) / 5 + day - 719_469
