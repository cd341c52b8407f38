"""The typed arrays that every family trains on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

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
    sparse: bool = False


Choice = Callable[[Ints, Ints], Array]  # of cells, by row and original column; it broadcasts


@dataclass(frozen=True)
class Table:
    numbers: Floats  # [rows, number slots] float32; NaN is missing, and the rest is finite
    codes: Ints  # [rows, code slots] int32
    layout: Layout

    is_shared: ClassVar[bool] = True  # a cluster gets it once

    @property
    def is_on_disk(self) -> bool:
        return any(isinstance(part, np.memmap) for part in (self.numbers, self.codes))

    def __len__(self) -> int:
        return len(self.codes)

    def __reduce__(self) -> tuple[Any, ...]:
        """pickle copies a mapped array whole, but sends a plain view of it as it is."""
        if not self.is_on_disk:
            return type(self), (self.numbers, self.codes, self.layout)
        return _as_if_on_disk, (np.asarray(self.numbers), np.asarray(self.codes), self.layout)

    @property
    def row_size(self) -> int:
        """The most cells that a row stores."""
        return self.layout.n_columns

    def take(self, rows: Ints | slice) -> Table:
        if isinstance(rows, np.ndarray) and rows.dtype != bool and not self.layout.sparse:
            numbers, codes = self.numbers.take(rows, axis=0), self.codes.take(rows, axis=0)
        else:  # this is slower for many rows
            numbers, codes = self.numbers[rows], self.codes[rows]
        if self.is_on_disk:  # kernels and model files take plain arrays
            numbers, codes = np.asarray(numbers), np.asarray(codes)
        return type(self)(numbers, codes, self.layout)

    def mixed_with(self, other: Table, keeps: Choice) -> Table:
        """Own cells where `keeps` is true, and the other's elsewhere."""
        own = keeps(np.arange(len(self))[:, None], np.arange(self.layout.n_columns))
        return Table(
            np.where(own[:, self.layout.number_sources], self.numbers, other.numbers),
            np.where(own[:, self.layout.code_sources], self.codes, other.codes),
            self.layout,
        )

    def differences(self, other: Table) -> tuple[Ints, Ints]:
        """The rows and original columns of the cells that differ. Two missing cells are equal."""
        differs = np.zeros((len(self), self.layout.n_columns), bool)
        both_missing = np.isnan(self.numbers) & np.isnan(other.numbers)
        rows, slots = np.nonzero((self.numbers != other.numbers) & ~both_missing)
        differs[rows, self.layout.number_sources[slots]] = True
        differs[:, self.layout.code_sources] = self.codes != other.codes
        rows, columns = np.nonzero(differs)
        return rows, columns


def _as_if_on_disk(numbers: Floats, codes: Ints, layout: Layout) -> Table:
    """So that what is derived from so large a table goes to disk there too."""
    return Table(numbers.view(np.memmap), codes.view(np.memmap), layout)


@dataclass(frozen=True)
class SparseTable(Table):
    """Every column is a number, in the slot of its own position."""

    numbers: Any  # CSR

    @property
    def row_size(self) -> int:
        return 1 + 2 * int(np.diff(self.numbers.indptr).max(initial=0))  # room to mix two rows

    def mixed_with(self, other: Table, keeps: Choice) -> Table:
        own, theirs = (sparse.coo_array(table.numbers, copy=True) for table in (self, other))
        own.data[~keeps(own.row, own.col)] = 0
        theirs.data[keeps(theirs.row, theirs.col)] = 0
        return SparseTable(own.tocsr() + theirs.tocsr(), self.codes, self.layout)

    def differences(self, other: Table) -> tuple[Ints, Ints]:
        rows, columns = (self.numbers != other.numbers).nonzero()
        return rows, columns
