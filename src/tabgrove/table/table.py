"""The typed arrays that every family trains on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tabgrove.arrays import Array, Floats, Ints

UNKNOWN_CODE = 0
MISSING_CODE = 1
FIRST_LEVEL_CODE = 2


@dataclass(frozen=True)
class Layout:
    """Which original column each slot of a table came from. A date fills several slots."""

    n_columns: int
    number_sources: Ints  # [number slots]
    code_sources: Ints  # [code slots]
    n_codes: Ints  # [code slots], with the two reserved codes


@dataclass(frozen=True)
class Table:
    numbers: Floats  # [rows, number slots] float32; NaN is missing, and the rest is finite
    codes: Ints  # [rows, code slots] int32
    layout: Layout

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, rows: Ints | slice) -> Table:
        return Table(self.numbers[rows], self.codes[rows], self.layout)

    def mixed_with(self, other: Table, own: Array) -> Table:
        """Own cells where `own` [rows, original columns] is true, and the other's elsewhere."""
        return Table(
            np.where(own[:, self.layout.number_sources], self.numbers, other.numbers),
            np.where(own[:, self.layout.code_sources], self.codes, other.codes),
            self.layout,
        )

    def differs_from(self, other: Table) -> Array:
        """[rows, original columns]: which cells differ. Two missing cells are equal."""
        differs = np.zeros((len(self), self.layout.n_columns), bool)
        both_missing = np.isnan(self.numbers) & np.isnan(other.numbers)
        rows, slots = np.nonzero((self.numbers != other.numbers) & ~both_missing)
        differs[rows, self.layout.number_sources[slots]] = True
        differs[:, self.layout.code_sources] = self.codes != other.codes
        return differs
