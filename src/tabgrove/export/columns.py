"""The part of an ONNX graph that turns the raw columns into what a `Table` holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.export.dates import date_parts
from tabgrove.export.graph import ML, Graph, Value
from tabgrove.limits import LARGEST_NUMBER
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.cells import code_number
from tabgrove.table.columns import NumberColumn
from tabgrove.table.dates import DateColumn
from tabgrove.table.frames import raw_column
from tabgrove.table.schema import Schema
from tabgrove.table.table import MISSING_CODE, UNKNOWN_CODE, Layout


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

    @classmethod
    def read(cls, graph: Graph, schema: Schema, names: list[str]) -> Self:
        numbers, codes = [], []
        for column, name in zip(schema.columns, names, strict=True):
            if isinstance(column, NumberColumn):
                scaled = (_numbers(graph, name, schema) - column.centre) / column.scale
                scaled = scaled * np.nan if column.was_empty else scaled
                clipped = scaled.clip(-LARGEST_NUMBER, LARGEST_NUMBER).unless(
                    scaled.is_nan(), np.nan
                )
                numbers.append(clipped.to(np.float32).reshape(1))
            elif isinstance(column, DateColumn):
                is_text = not column.is_number
                cells = graph.input(name, object) if is_text else _numbers(graph, name, schema)
                numbers.append(date_parts(cells, column, schema.missing))
            elif isinstance(column, CategoryColumn):
                codes.append(_codes(graph.input(name, object), column, schema.missing))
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


def _numbers(graph: Graph, name: str, schema: Schema) -> Value:
    """Add an input of numbers, in which the codes for missing become NaN."""
    cells = graph.input(name, np.float64)
    for code in map(code_number, schema.missing):
        cells = cells if np.isnan(code) else cells.unless(cells.equals(code), np.nan)
    return cells


def _codes(cells: Value, column: CategoryColumn, missing: Sequence[str]) -> Value:
    """A graph cannot fold case, so it knows each level in the usual ways of writing it."""
    codes = dict.fromkeys(["", *missing], MISSING_CODE)
    spellings = (str.title, str.capitalize, str.upper, str.lower, str)
    texts = np.array([spell(level) for spell in spellings for level in column.levels], object)
    codes |= dict(zip(texts, column.encode(raw_column(texts, column.name)).tolist(), strict=True))
    return cells(
        "LabelEncoder", domain=ML, dtype=np.int64, keys_strings=list(codes),
        values_int64s=list(codes.values()), default_int64=UNKNOWN_CODE,
    )  # fmt: skip
