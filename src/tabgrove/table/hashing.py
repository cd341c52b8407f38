"""A number for each row of a dense table, which equal rows share."""

import numpy as np

from tabgrove.arrays import Array, Ints
from tabgrove.runtime.kernels import kernel
from tabgrove.table.table import Table

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(table: Table) -> Array:
    hashes = np.zeros(len(table), np.uint64)
    for cells in (np.asarray(table.numbers).view(np.int32), np.asarray(table.codes)):
        _mix_in(np.ascontiguousarray(cells), hashes)
    return hashes


@kernel
def _mix_in(cells: Ints, hashes: Array) -> None:
    for row in range(len(cells)):
        own = hashes[row]
        for cell in cells[row]:
            own = (own ^ own >> np.uint64(29) ^ np.uint64(cell)) * _MULTIPLIER
        hashes[row] = own
