"""The tree predictor.

One row in one tree is a chain of dependent loads and unpredictable branches. So a thousand such
walks take a step each in turn, without a branch, and the finished ones drop out of the list.
"""

from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.runtime.kernels import bare_kernel, helper

_WALKS = 1024
U = np.uintp


class Block(NamedTuple):
    """Some rows. A bin is `cells[feature * stride + row * row_step + position]`."""

    cells: Array  # uint8
    stride: int
    row_step: int
    positions: Ints  # uint32
    pools: Ints  # uint32 [positions]: the part of a row's output that each adds to


def new_walks(n_positions: int) -> Ints:
    return np.empty((4, _WALKS + n_positions + 16), np.int32)


@bare_kernel
def add_leaves(
    block: Block,
    roots: Ints,
    splits: Ints,
    values: Floats,
    n_pure: int,
    wanted: Array,  # [trees, rows] of booleans, or empty for all
    tree_step: int,  # 0 sums the trees, 1 gives each its own part of the output
    walks: Ints,
    out: Floats,  # [rows, parts, outputs], zeroed
) -> None:
    """Leaves are added in the order of the trees, so a row's sum does not depend on the others."""
    node, address, part, n_walks = walks[0], walks[1], walks[2], 0
    for tree in range(len(roots)):
        for row in range(len(out)):
            step = int(wanted[tree, row]) if len(wanted) else 1
            first_part = row * out.shape[1] + tree * tree_step
            for i in range(len(block.positions)):
                node[U(n_walks + i)] = roots[tree]
                address[U(n_walks + i)] = row * block.row_step + block.positions[i]
                part[U(n_walks + i)] = first_part + block.pools[i]
            n_walks += step * len(block.positions)
            if n_walks >= _WALKS:
                _finish(block, splits, values, n_pure, walks, n_walks, out)
                n_walks = 0
    _finish(block, splits, values, n_pure, walks, n_walks, out)


@helper
def _finish(
    block: Block, splits: Ints, values: Floats, n_pure: int, walks: Ints, n_walks: int, out: Floats
) -> None:
    node, address, part, active = walks[0], walks[1], walks[2], walks[3]
    n_active = U(0)
    for walk in range(n_walks):
        active[n_active] = walk
        n_active += U(node[walk] >= 0)
    while n_active:
        still = U(0)
        for i in range(n_active):
            own = np.uint32(active[i])
            at = np.uint32(node[own])
            question = np.uint32(splits[at, 0])
            found = block.cells[U((question >> 8) * block.stride + address[own])]
            node[own] = child = splits[at, U(1) + U(found >= question & 255)]
            active[still] = own
            still += U(child >= 0)
        n_active = still
    sums, n_outputs = out.flat, out.shape[2]
    for walk in range(n_walks):
        leaf, first = ~node[walk], part[walk] * n_outputs
        if leaf < n_pure:
            sums[U(first + leaf)] += 1
        else:
            for output in range(n_outputs):
                sums[U(first + output)] += values[U(leaf - n_pure), output]
