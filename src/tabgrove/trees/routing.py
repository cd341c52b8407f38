"""Trees as lists of splits, and finding the rows' leaves.

Split `j` moves those rows of one leaf that lie above a cut into the new leaf `j + 1`. Asking every
row about every split is far more work than walking down the tree. But it is the same few
instructions on neighbouring bytes, which a processor does for 32 or 64 rows at once.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.runtime.kernels import bare_kernel

MOST_LEAVES = 256
NO_SPLIT = 255  # no bin lies above this cut; it ends a tree that has fewer leaves than it may
ROWS_AT_ONCE = 2048
_WIDE, _FEW_ROWS = 512, 32  # that are routed together
_INDEX = ir.IntType(32)


class Trees(NamedTuple):
    parents: Array  # uint8 [trees, splits]: the leaf that is split
    features: Ints  # int32 [trees, splits]
    cuts: Array  # uint8 [trees, splits]: the highest bin that stays
    leaves: Floats  # [trees, outputs, splits + 1]

    @classmethod
    def blank(cls, n_trees: int, n_leaves: int, n_outputs: int) -> Self:
        shape = n_trees, n_leaves - 1
        return cls(
            np.zeros(shape, np.uint8),
            np.zeros(shape, np.int32),
            np.full(shape, NO_SPLIT, np.uint8),
            np.zeros((n_trees, n_outputs, n_leaves), np.float32),
        )

    @classmethod
    def joined(cls, parts: list[Self], n_trees: int | None = None) -> Self:
        return cls(
            *(np.concatenate(arrays)[:n_trees].copy() for arrays in zip(*parts, strict=True))
        )


@bare_kernel
def find_leaves(trees: Trees, tree: int, bins: Array, first: int, leaves: Array) -> None:
    """Fill `leaves` for so many rows from `first` on. `bins` is uint8 [features, rows]."""
    parents, features, cuts = trees.parents[tree], trees.features[tree], trees.cuts[tree]
    n_rows, n_splits = len(leaves), len(cuts)
    while n_splits and cuts[n_splits - 1] == NO_SPLIT:
        n_splits -= 1
    if n_rows < _FEW_ROWS:
        for row in range(n_rows):
            leaves[row] = 0
            for split in range(n_splits):
                if (
                    parents[split] == leaves[row]
                    and bins[features[split], first + row] > cuts[split]
                ):
                    leaves[row] = split + 1
        return
    splits, n_whole = (parents, features, cuts[:n_splits]), n_rows // _WIDE * _WIDE
    for row in range(0, n_whole, _WIDE):
        _route(splits, bins, first + row, leaves[row:], _WIDE)
    for row in range(n_whole, n_rows, _FEW_ROWS):
        start = min(row, n_rows - _FEW_ROWS)  # the last rows overlap with those before them
        _route(splits, bins, first + start, leaves[start:], _FEW_ROWS)


@intrinsic(prefer_literal=True)
def _route(typing: Any, splits: Any, bins: Any, first: Any, leaves: Any, width: Any) -> Any:
    """Do for `width` rows what `find_leaves` does for a few, with their leaves in registers."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    lanes = ir.VectorType(ir.IntType(8), width.literal_value)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def spread(byte: Any) -> Any:
            one = builder.insert_element(lanes(ir.Undefined), byte, _INDEX(0))
            return builder.shuffle_vector(one, one, ir.VectorType(_INDEX, lanes.count)(None))

        def lanes_at(array: Any, place: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [place]), lanes.as_pointer())

        values = [*cgutils.unpack_tuple(builder, args[0]), args[1], args[3]]
        pairs = zip([*splits, bins, leaves], values, strict=True)
        *lists, table, out = (context.make_array(kind)(context, builder, x) for kind, x in pairs)
        n_rows, ones = builder.extract_value(table.shape, 1), lanes([1] * lanes.count)
        found, new = (cgutils.alloca_once_value(builder, x) for x in (lanes(None), ones))
        with cgutils.for_range(builder, lists[2].nitems) as loop:
            parent, feature, cut = (builder.load(builder.gep(x.data, [loop.index])) for x in lists)
            place = builder.add(builder.mul(builder.sext(feature, n_rows.type), n_rows), args[2])
            cells, old = builder.load(lanes_at(table, place), align=1), builder.load(found)
            if_high = builder.select(
                builder.icmp_unsigned(">", cells, spread(cut)), builder.load(new), old
            )
            builder.store(
                builder.select(builder.icmp_unsigned("==", old, spread(parent)), if_high, old),
                found,
            )
            builder.store(builder.add(builder.load(new), ones), new)
        builder.store(builder.load(found), lanes_at(out, n_rows.type(0)), align=1)
        return context.get_dummy_value()

    return types.void(splits, bins, types.intp, leaves, width), build


@bare_kernel
def add_leaves(values: Floats, leaves: Array, first: int, raw: Floats) -> None:
    """Add one tree's `values`, [outputs, leaves], to `raw`, [outputs, rows], from `first` on."""
    for output in range(len(values)):
        own, sums = values[output], raw[output, first:]
        for row in range(len(leaves)):
            sums[row] += own[leaves[row]]


@bare_kernel
def add_trees(trees: Trees, bins: Array, start: int, stop: int, room: Array, raw: Floats) -> None:
    """Add all the trees to some rows' outputs. `room` is for the leaves of a block of rows."""
    for first in range(start, stop, len(room)):
        leaves = room[: min(len(room), stop - first)]
        for tree in range(len(trees.leaves)):
            find_leaves(trees, tree, bins, first, leaves)
            add_leaves(trees.leaves[tree], leaves, first, raw)
