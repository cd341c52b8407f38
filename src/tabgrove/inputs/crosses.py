"""Combinations of two or three categories, as categories of their own."""

import math
from dataclasses import asdict, dataclass
from itertools import accumulate, combinations
from operator import mul
from typing import Self

import numpy as np

from tabgrove.arrays import Ints
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import ML, Value
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.anonymity import count_sharers
from tabgrove.table.table import Layout, Table

_MOST_SLOTS = {2: 14, 3: 8}  # by the size of a combination; those with the most levels


@dataclass(frozen=True)
class Cross:
    """A combination's key has its codes as digits. Its own code is 0 if it is not among `keys`."""

    slots: Ints  # int64, of the codes
    keys: Ints  # int64, rising

    @classmethod
    def learn(
        cls, slots: Ints, table: Table, rows: Ints, fewest_rows: int, people: Ints | None
    ) -> tuple[Self, Ints]:
        """Return the combinations that enough of those rows or people have, and the rows' codes."""
        own = table.codes[rows[:, None], slots] @ _place_values(slots, table.layout)
        keys, index = np.unique(own, return_inverse=True)
        is_kept = count_sharers(index, people) >= fewest_rows
        return cls(slots, keys[is_kept]), np.where(is_kept, np.cumsum(is_kept), 0)[index]

    @property
    def n_codes(self) -> int:
        return 1 + len(self.keys)

    def codes(self, of_categories: Ints, layout: Layout) -> Ints:
        own = of_categories[:, self.slots] @ _place_values(self.slots, layout)
        if len(self.keys) == 0:
            return np.zeros_like(own)
        after = self.keys.searchsorted(own, "right")
        return after * (self.keys[after - 1] == own)

    def to_onnx(self, rows: RowValues) -> Value:
        """Compute what `codes` does."""
        digits = zip(self.slots, _place_values(self.slots, rows.layout), strict=True)
        first, *others = (rows.codes[slot] * value for slot, value in digits)
        keys, codes = [-1, *self.keys.tolist()], list(range(self.n_codes))
        return sum(others, first)(
            "LabelEncoder", domain=ML, keys_int64s=keys, values_int64s=codes, default_int64=0
        )

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        cross = cls(checked(state["slots"], np.int64, None), checked(state["keys"], np.int64, None))
        require_indices(cross.slots, len(layout.n_codes))
        require(len(cross.slots) > 0 and (np.diff(cross.keys) > 0).all(), "a combination is wrong")
        return cross


def _place_values(slots: Ints, layout: Layout) -> Ints:
    return np.array([*accumulate(layout.n_codes[slots[:-1]].tolist(), mul, initial=1)], np.int64)


def slots_to_cross(layout: Layout, largest: int) -> list[Ints]:
    """List the combinations of two up to `largest` categories that are worth a try."""
    order = np.argsort(-layout.n_codes, kind="stable").astype(np.int64)
    return [
        np.array(slots)
        for size in range(2, largest + 1)
        for slots in combinations(order[: _MOST_SLOTS[size]], size)
        if math.prod(layout.n_codes[list(slots)].tolist()) < 2**62
    ]
