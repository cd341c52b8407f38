"""Rows and selectors, from their plain layouts to the kernels' and back.

Dense selectors are [columns, selectors]. With `n_mirrored`, that many further columns stand for the
first ones negated, and the lists hold the difference of the two.
"""

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.node.kernels import TILE, SoftTrees
from tabgrove.runtime.kernels import bare_kernel

_BLOCK = 32  # selectors transposed together, so that both sides stay in cache


@bare_kernel
def pack(x: Floats, packed: Floats) -> None:
    """Copy [rows, columns] to [tiles, columns, TILE]. The last tile is padded with zeros."""
    n_tiles, n_columns, _ = packed.shape
    for tile in range(n_tiles):
        filled = min(TILE, len(x) - tile * TILE)
        for lane in range(filled):
            for column in range(n_columns):
                packed[tile, column, lane] = x[np.uintp(tile * TILE + lane), column]
        for column in range(n_columns):
            for lane in range(filled, TILE):
                packed[tile, column, lane] = 0


@bare_kernel
def list_support(dense: Floats, n_mirrored: int, trees: SoftTrees, first: int, last: int) -> None:
    """Fill selectors `first` to `last` of `trees` with the columns that have any weight."""
    starts, stops, columns, weights = trees.starts, trees.stops, trees.columns, trees.weights
    for selector in range(first, last):
        stops[selector] = starts[selector]
    for block in range(first, last, _BLOCK):
        for column in range(len(dense) - n_mirrored):
            plain, mirror = dense[column], dense[column + n_mirrored]
            for selector in range(np.uintp(block), np.uintp(min(block + _BLOCK, last))):
                entry, against = np.uint32(stops[selector]), mirror[selector] * (n_mirrored > 0)
                columns[entry], weights[entry] = column, plain[selector] - against
                stops[selector] = entry + (plain[selector] + against != 0)


@bare_kernel
def spread_support(
    values: Floats, n_mirrored: int, trees: SoftTrees, first: int, last: int, dense: Floats
) -> None:
    """Do the reverse of `list_support`: write one value per entry, and zeros elsewhere."""
    starts, stops, columns = trees.starts, trees.stops, trees.columns
    for column in range(len(dense) - n_mirrored):
        line = dense[column, first:last]
        for selector in range(len(line)):
            line[selector] = 0
    for selector in range(np.uintp(first), np.uintp(last)):
        for entry in range(np.uint32(starts[selector]), np.uint32(stops[selector])):
            dense[np.uint32(columns[entry]), selector] = values[entry]
    for column in range(n_mirrored):
        line, mirror = dense[column, first:last], dense[column + n_mirrored, first:last]
        for selector in range(len(line)):
            mirror[selector] = -line[selector]
