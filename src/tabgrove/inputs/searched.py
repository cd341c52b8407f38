"""The search for further columns, of which each fold gets those that its own training rows favour.

A fold's held-out rows have no say in its choice, so their score owes nothing to the search's luck.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.inputs.formula_search import search_formulas
from tabgrove.inputs.formulas import Formula
from tabgrove.inputs.residuals import Residuals
from tabgrove.inputs.subset_search import search_subsets
from tabgrove.table.columns import NumberColumn
from tabgrove.table.dates import DateColumn
from tabgrove.table.schema import Schema

_SECONDS_PER_DAY = 86_400
_FORMULAS_SHARE = 0.6  # of the work

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class SearchedColumns:
    """What one fold's bags are to derive, beside their usual inputs."""

    formulas: tuple[Formula, ...] = ()
    subsets: tuple[tuple[int, ...], ...] = ()  # slots, with the codes counted on from the numbers
    offsets: tuple[float, ...] = ()  # by number slot: what gives the user's number when added

    @classmethod
    def commonest(cls, of_folds: Sequence[Self]) -> Self:
        """Return those that most folds chose: half as many again as any one fold has."""
        if not of_folds:
            return cls()
        formulas = _commonest([each.formulas for each in of_folds])
        return cls(formulas, _commonest([each.subsets for each in of_folds]), of_folds[0].offsets)

    def __bool__(self) -> bool:
        return bool(self.formulas or self.subsets)


def search_columns(
    schema: Schema, residuals: Residuals, most_cells: float
) -> list[SearchedColumns]:
    """Return each fold's columns. `most_cells` limits the work, as candidates times rows."""
    numbers, dates, offsets = _operands(schema)
    some = residuals.sample.thinned(1000).own_table().numbers
    varied = numbers[[len(np.unique(some[:, slot])) > 3 for slot in numbers]]
    formulas = search_formulas(residuals, varied, dates, offsets, _FORMULAS_SHARE * most_cells)
    codes = len(offsets) + np.arange(len(schema.layout.n_codes))
    subsets = search_subsets(
        residuals, np.r_[numbers, dates, codes], (1 - _FORMULAS_SHARE) * most_cells
    )
    return [
        SearchedColumns(tuple(own), tuple(others), tuple(offsets.tolist()))
        for own, others in zip(formulas, subsets, strict=True)
    ]


def _commonest(of_folds: Sequence[tuple[Choice, ...]]) -> tuple[Choice, ...]:
    counts = Counter(each for own in of_folds for each in own)
    return tuple(each for each, _ in counts.most_common(3 * max(map(len, of_folds)) // 2))


def _operands(schema: Schema) -> tuple[Ints, Ints, Floats]:
    """Return the slots of plain numbers, those of dates in days, and every slot's offset."""
    numbers, dates, offsets = [], [], np.zeros(len(schema.layout.number_sources))
    for position, column in enumerate(schema.columns):
        if isinstance(column, NumberColumn) and column.scale == 1:
            numbers.append(slot := schema.slots[position])
            offsets[slot] = column.centre
        elif isinstance(column, DateColumn):
            dates.append(slot := schema.slots[position])
            offsets[slot] = column.centre / _SECONDS_PER_DAY
    return np.array(numbers, np.int64), np.array(dates, np.int64), offsets
