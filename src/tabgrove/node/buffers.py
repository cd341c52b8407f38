"""Arrays laid out as the kernels want them."""

import math

import numpy as np

from tabgrove.arrays import Floats, Ints, aligned_empty
from tabgrove.node.kernels import OCTET, TILE, Scratch, SoftTrees
from tabgrove.node.packing import pack

NOTHING = np.empty((0, 0, TILE), np.float32)  # for `saved`, when no backward pass follows


def scratch_for(trees: SoftTrees, lanes: int) -> Scratch:
    _, n_leaves, outputs = trees.leaves.shape
    n_tiles = 3 * n_leaves.bit_length() + 2 * (n_leaves + 1) + outputs
    floats = aligned_empty((n_tiles + outputs) * lanes + 2 * n_leaves)
    numbers = np.empty(n_leaves + 2 + lanes, np.uint32)
    a, b = n_tiles * lanes, (n_tiles + outputs) * lanes
    return Scratch(floats[:a], floats[a:b], floats[b:], numbers[lanes:], numbers[:lanes])


def packed_rows(x: Floats) -> Floats:
    """[rows, columns] as [tiles, columns, TILE]."""
    packed = aligned_empty(-(-len(x) // TILE), x.shape[1], TILE)
    pack(x, packed)
    return packed


def unpacked_rows(packed: Floats, n_rows: int) -> Floats:
    """[tiles, ..., TILE] back to [rows, columns]."""
    n_columns = math.prod(packed.shape[1:-1])
    turned = packed.reshape(len(packed), n_columns, TILE).transpose(0, 2, 1)
    return np.ascontiguousarray(turned.reshape(-1, n_columns)[:n_rows])


def walking_pays(sharpness: Floats, reach: float, leaves: Floats) -> bool:
    """Whether rows reach few enough leaves, if inputs spread like a standard normal.

    It depends on the layer alone, so a row takes the same route in any batch.
    """
    n_trees, n_leaves, outputs = leaves.shape
    ajar = np.minimum(1, 0.55 * reach / np.maximum(sharpness, 1e-6))
    reached = float((1 + ajar).reshape(n_trees, -1).prod(axis=1).mean())
    return reached < n_leaves * min(0.03 + 0.02 * outputs, 0.14)  # where they measured level


def padded_for_walking(leaves: Floats) -> Floats:
    n_trees, n_leaves, outputs = leaves.shape
    if outputs == 1:
        return leaves
    padded = aligned_empty(n_trees, n_leaves, -(-outputs // OCTET) * OCTET)
    padded.fill(0)
    padded[:, :, :outputs] = leaves
    return padded


def empty_lists(n_selectors: int, n_columns: int) -> tuple[Ints, Ints, Ints, Floats]:
    """Return the first four parts of `SoftTrees`, with room to list every column."""
    room = n_selectors * n_columns
    starts = np.arange(0, room, n_columns, dtype=np.int32)
    return starts, starts.copy(), np.empty(room, np.int32), np.empty(room, np.float32)


def trees_per_group(n_trees: int) -> int:
    """Return how many trees always go to one thread together, which fixes the order of sums."""
    return max(16, -(-n_trees // 32))
