"""A table as one dense matrix of inputs, with every statistic taken from training rows only."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Self

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.inputs.categories import CategoryInputs, Levels, learn_categories
from tabgrove.inputs.cross_means import CrossInputs, learn_crosses
from tabgrove.inputs.derived import DerivedInputs, once_per_fold
from tabgrove.inputs.formulas import FormulaInputs, learn_formulas
from tabgrove.inputs.numbers import NumberInputs, learn_numbers
from tabgrove.inputs.screening import MostColumns
from tabgrove.inputs.searched import SearchedColumns
from tabgrove.inputs.subsets import SubsetInputs, learn_subset
from tabgrove.runtime.threads import map_tasks
from tabgrove.storage.state import State
from tabgrove.table.scratch import room_beside
from tabgrove.table.table import Layout, Table
from tabgrove.targets.samples import Sample

MOST_LEARNED_ROWS, _MOST_SCALED_ROWS = 1_000_000, 150_000
_CHUNK = 8192


@dataclass(frozen=True)
class InputEncoder:
    """Several kinds of derived inputs, side by side in the order of these fields."""

    numbers: NumberInputs
    categories: CategoryInputs
    crosses: Sequence[CrossInputs] = ()
    searched: Sequence[FormulaInputs | SubsetInputs] = ()

    @classmethod
    def fit(
        cls,
        sample: Sample,
        scaling: str | None,
        *,
        levels: Levels = "one-hot",
        max_columns: MostColumns = None,
        largest_cross: int = 0,
        columns: SearchedColumns | None = None,
    ) -> Self:
        if sample.table.is_on_disk:  # one pass over it, and not one for each column
            sample = _at_most(sample, MOST_LEARNED_ROWS)
        return cls(
            learn_numbers(_at_most(sample, _MOST_SCALED_ROWS), scaling, max_columns),
            learn_categories(sample, levels),
            learn_crosses(sample, largest_cross) if largest_cross else (),
            _learn_searched(sample, columns, scaling) if columns else (),
        )

    @cached_property
    def parts(self) -> list[tuple[int, DerivedInputs]]:
        """Each kind of input, after the position of its first column."""
        parts: list[DerivedInputs] = [self.numbers, self.categories, *self.crosses, *self.searched]
        firsts = accumulate((part.width for part in parts), initial=0)
        return list(zip(firsts, parts, strict=False))

    @cached_property
    def n_inputs(self) -> int:
        """A table with nothing to learn from still gives one input, of zeros."""
        return max(1, sum(part.width for _, part in self.parts))

    @property
    def number_slots(self) -> Ints:
        searched = [each.number_slots for each in self.searched]
        return np.unique(np.concatenate([self.numbers.slots, self.numbers.flagged, *searched]))

    @property
    def nanoseconds_per_row(self) -> float:
        return 2 * self.n_inputs + sum(part.nanoseconds_per_row for _, part in self.parts)

    def rounded(self) -> Self:
        crosses = [each.rounded() for each in self.crosses]
        searched = [each.rounded() for each in self.searched]
        return type(self)(self.numbers.rounded(), self.categories.rounded(), crosses, searched)

    def sources(self, layout: Layout) -> Ints:
        """Return the original column of each input. Of several, it is the first."""
        return np.r_[layout.number_sources, layout.code_sources][self.source_slots(layout)]

    def source_slots(self, layout: Layout) -> Ints:
        """Return the first slot of each input, where the codes are counted on from the numbers."""
        firsts = [slots[0] for _, part in self.parts for slots in part.source_slots(layout)]
        return np.array(firsts or [0], np.int64)

    def transform(self, table: Table) -> Floats:
        inputs = np.zeros((len(table), self.n_inputs), np.float32)
        for first, part in self.parts:
            part.fill(table, inputs, first)
        return inputs

    def transform_rows(self, sample: Sample) -> Floats:
        inputs = room_beside(sample.table, (len(sample), self.n_inputs))

        def fill(start: int) -> None:
            rows = sample.rows[start : start + _CHUNK]
            inputs[start : start + _CHUNK] = self.transform(sample.table.take(rows))

        map_tasks(fill, range(0, len(sample), _CHUNK))
        return inputs

    def training_inputs(self, sample: Sample, rng: np.random.Generator) -> Floats:
        """Return what `transform_rows` does, but with no row's own target in its inputs."""
        inputs = self.transform_rows(sample)
        for first, part in self.parts:
            part.hide_targets(sample, inputs[:, first : first + part.width], rng)
        return inputs

    def to_onnx(self, rows: RowValues) -> Value:
        nodes = [node for _, part in self.parts for node in part.to_onnx(rows)]
        return rows.numbers.graph.join(nodes or [rows.zeros])

    def to_state(self) -> State:
        lists = {
            name: [each.to_state() for each in getattr(self, name)]
            for name in ("crosses", "searched")
        }
        return self.numbers.to_state() | self.categories.to_state() | lists

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        return cls(
            NumberInputs.from_state(state, layout),
            CategoryInputs.from_state(state, layout),
            [CrossInputs.from_state(each, layout) for each in state.get("crosses", ())],
            [
                (FormulaInputs if "formulas" in each else SubsetInputs).from_state(each, layout)
                for each in state.get("searched", ())
            ],
        )


def _at_most(sample: Sample, n_rows: int) -> Sample:
    return sample if len(sample) <= n_rows else _copy_of_some(sample, n_rows)


@once_per_fold
def _copy_of_some(sample: Sample, n_rows: int) -> Sample:
    few = sample.thinned(n_rows)
    return replace(few, table=few.own_table(), rows=np.arange(len(few)))


def _learn_searched(
    sample: Sample, columns: SearchedColumns, scaling: str | None
) -> list[FormulaInputs | SubsetInputs]:
    subsets = map_tasks(partial(learn_subset, sample), columns.subsets)
    if not columns.formulas:
        return [*subsets]
    return [
        learn_formulas(
            _at_most(sample, _MOST_SCALED_ROWS), columns.formulas, columns.offsets, scaling
        ),
        *subsets,
    ]
