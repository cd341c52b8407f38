"""The count and the mean target of the rows that agree in some columns, numbers among them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import ML, Value
from tabgrove.inputs.cross_means import CrossInputs
from tabgrove.inputs.derived import once_per_fold
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.anonymity import FEWEST_ROWS, count_sharers
from tabgrove.table.schema import Schema, listing
from tabgrove.table.table import FIRST_LEVEL_CODE, MISSING_CODE, UNKNOWN_CODE, Layout, Table
from tabgrove.targets.samples import Sample


@dataclass(frozen=True)
class Subset:
    """Some columns as categories. A number's levels are the values that three rows share."""

    number_slots: Ints  # int64
    levels: list[Floats]  # float32 and rising, for each of those
    code_slots: Ints  # int64
    n_codes: Ints  # int64, of the numbers and then of the categories

    @classmethod
    def learn(cls, sample: Sample, slots: Sequence[int]) -> Self:
        """Among the `slots`, the codes are counted on from the numbers."""
        layout, own = sample.table.layout, np.array(slots, np.int64)
        n_numbers = len(layout.number_sources)
        numbers, codes = own[own < n_numbers], own[own >= n_numbers] - n_numbers
        return cls.of(numbers, [shared_values(sample, x) for x in numbers.tolist()], codes, layout)

    @classmethod
    def of(cls, numbers: Ints, levels: list[Floats], codes: Ints, layout: Layout) -> Self:
        n_codes = [*(FIRST_LEVEL_CODE + len(own) for own in levels), *layout.n_codes[codes]]
        return cls(numbers, levels, codes, np.array(n_codes, np.int64))

    @cached_property
    def layout(self) -> Layout:
        size = len(self.n_codes)
        return Layout(size, np.zeros(0, np.int64), np.arange(size), self.n_codes)

    def slots(self, layout: Layout) -> Ints:
        return np.r_[self.number_slots, len(layout.number_sources) + self.code_slots]

    def table_of(self, table: Table) -> Table:
        """Return a table of these columns alone, as codes."""
        codes = np.empty((len(table), len(self.n_codes)), np.int32)
        for i, (slot, levels) in enumerate(zip(self.number_slots, self.levels, strict=True)):
            codes[:, i] = codes_of(table.numbers[:, slot], levels)
        codes[:, len(self.levels) :] = table.codes[:, self.code_slots]
        return Table(table.numbers[:, :0], codes, self.layout)

    def sample_of(self, sample: Sample) -> Sample:
        return replace(sample, table=self.table_of(sample.own_table()), rows=np.arange(len(sample)))

    def to_onnx(self, rows: RowValues) -> RowValues:
        codes = []
        for slot, levels in zip(self.number_slots.tolist(), self.levels, strict=True):
            x = rows.numbers.take(slot)
            x = x.unless(x.equals(0), 0)  # a look-up would tell -0 from 0
            found = x(
                "LabelEncoder",
                domain=ML,
                dtype=np.int64,
                keys_floats=[*levels.tolist(), np.inf],  # never empty, and no number is infinite
                values_int64s=list(range(FIRST_LEVEL_CODE, FIRST_LEVEL_CODE + len(levels) + 1)),
                default_int64=UNKNOWN_CODE,
            )
            codes.append(found.unless(x.is_nan(), MISSING_CODE))
        codes += [rows.codes[slot] for slot in self.code_slots]
        return replace(rows, codes=codes, layout=self.layout)


@dataclass(frozen=True)
class SubsetInputs:
    subset: Subset
    means: CrossInputs  # of all the subset's columns together

    @property
    def width(self) -> int:
        return self.means.width

    @property
    def nanoseconds_per_row(self) -> float:
        return 50 * len(self.subset.levels) + self.means.nanoseconds_per_row

    @property
    def number_slots(self) -> Ints:
        return self.subset.number_slots

    def names(self, schema: Schema) -> list[str]:
        sources = np.r_[schema.layout.number_sources, schema.layout.code_sources]
        columns = np.unique(sources[self.subset.slots(schema.layout)])
        return [f"rows with the same {listing([schema.names[i] for i in columns])}"] * self.width

    def fill(self, table: Table, inputs: Floats, first: int) -> None:
        self.means.fill(self.subset.table_of(table), inputs, first)

    def hide_targets(self, sample: Sample, own: Floats, rng: np.random.Generator) -> None:
        self.means.hide_targets(self.subset.sample_of(sample), own, rng)

    def source_slots(self, layout: Layout) -> list[tuple[int, ...]]:
        return [tuple(self.subset.slots(layout).tolist())] * self.width

    def rounded(self) -> Self:
        return replace(self, means=self.means.rounded())

    def to_onnx(self, rows: RowValues) -> list[Value]:
        return self.means.to_onnx(self.subset.to_onnx(rows))

    def to_state(self) -> State:
        own = {
            name: getattr(self.subset, name) for name in ("number_slots", "levels", "code_slots")
        }
        return own | {"means": self.means.to_state()}

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        numbers, codes = (checked(state[k], np.int64, None) for k in ("number_slots", "code_slots"))
        require_indices(numbers, len(layout.number_sources))
        require_indices(codes, len(layout.n_codes))
        levels = [checked(own, np.float32, None) for own in state["levels"]]
        require(len(levels) == len(numbers), "a number's levels are absent")
        subset = Subset.of(numbers, levels, codes, layout)
        return cls(subset, CrossInputs.from_state(state["means"], subset.layout))


@once_per_fold
def learn_subset(sample: Sample, slots: Sequence[int]) -> SubsetInputs:
    subset = Subset.learn(sample, slots)
    return SubsetInputs(subset, CrossInputs.fit(np.arange(len(slots)), subset.sample_of(sample)))


@once_per_fold
def shared_values(sample: Sample, slot: int) -> Floats:
    """Return the values of one number that three rows share, or three people if those are known."""
    distinct, index = np.unique(sample.table.numbers[sample.rows, slot], return_inverse=True)
    is_shared = count_sharers(index, sample.people) >= FEWEST_ROWS
    return np.asarray(distinct[is_shared & ~np.isnan(distinct)] + np.float32(0))  # never -0


def codes_of(numbers: Floats, levels: Floats) -> Ints:
    places = np.searchsorted(levels, numbers)
    codes = np.where(
        np.r_[levels, np.nan][places] == numbers, FIRST_LEVEL_CODE + places, UNKNOWN_CODE
    )
    return np.where(np.isnan(numbers), MISSING_CODE, codes)
