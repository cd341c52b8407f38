"""A layer of soft oblivious trees, forward and backward, fused. `layers.py` has the plain twin.

Rows are processed a tile at a time, one row per SIMD lane, and selectors are sparse lists, as
entmax gives neither weight nor gradient outside its support. From the gates to the leaves there
are two routes with the same result:

- *Spreading* weighs every leaf, for all lanes at once. A leaf's weight is the product of one from
  the upper levels and one from the lower, so two small tables stand in for a large one.
- *Walking* takes each row only to the leaves that it reaches. Once gates are sharp, most are
  exactly 0 or 1, which leaves one or two.

Level `i` is bit `i` of a leaf's index, and an open gate sets the bit.
"""

from typing import Any, NamedTuple

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime import lanes
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import Tiles, after, clip, dot, fma, splat, sqrt, tiles, width_of

TILE = 64
OCTET = 8  # a walk handles this many outputs at once


class SoftTrees(NamedTuple):
    """A layer as the kernels read it. Selector `tree * depth + level` is a slice of a list."""

    starts: Ints  # [selectors] int32
    stops: Ints  # [selectors] int32
    columns: Ints  # [entries] int32
    weights: Floats  # [entries]
    thresholds: Floats  # [selectors]
    sharpness: Floats  # [selectors], 1 / temperature
    leaves: Floats  # [trees, 2**depth, outputs]; for a walk, several are padded to whole octets
    walk: bool
    gate_table: Floats  # [points], the gate on an even grid; empty for entmax 1.5
    gate_reach: float  # the grid spans [-reach, reach]


class Gradients(NamedTuple):
    """Sums that the backward kernel adds to."""

    weights: Floats  # [entries]
    thresholds: Floats  # [selectors]
    log_temperatures: Floats  # [selectors]
    leaves: Floats  # like `SoftTrees.leaves`
    inputs: Floats  # [groups, tiles, columns, TILE], or empty when not needed


class Scratch(NamedTuple):
    """One thread's working space, for one tree and tile at a time."""

    cells: Floats  # tiles: gates, their slopes and gradients, then the route's own tables
    by_row: Floats  # [lanes * padded outputs]: a walk's outputs, or their gradients
    shares: Floats  # [2 * leaves]: one row's weights on the leaves it reaches, then gradients
    reached: Ints  # [leaves + 2] uint32
    forked: Ints  # [lanes] uint32: the rows that reach more than two leaves


# Gates


@helper
def depth_of(trees: SoftTrees) -> int:
    return lanes.lowest_bit(trees.leaves.shape[1])


@helper
def _open_gates(trees: SoftTrees, cells: Floats, gates: Tiles, with_slopes: bool) -> None:
    """Turn the gate inputs in `gates[:depth]` into gates; slopes go to the next `depth` tiles."""
    depth, table = depth_of(trees), trees.gate_table
    if len(table) == 0:
        for level in range(depth):
            z = clip(gates[level], -2.0, 2.0)
            room = 4.0 - z * z
            root = sqrt(room + 4.0)
            gates[level] = fma(z * 0.125, root, 0.5)
            if with_slopes:
                gates[depth + level] = room * 0.25 / root
        return
    count, last = depth * width_of(gates), len(table) - 1
    per_unit = last / (2 * trees.gate_reach)
    for cell in range(count):
        position = (cells[cell] + trees.gate_reach) * per_unit
        if 0 < position < last:
            below = np.uintp(position)
            rise = table[below + np.uintp(1)] - table[below]
            cells[cell] = table[below] + (position - below) * rise
            cells[np.uintp(count + cell)] = rise * per_unit
        else:
            cells[cell] = 1.0 if position > 0 else 0.0 if position <= 0 else np.nan
            cells[np.uintp(count + cell)] = 0.0


# Spreading


@helper
def _lower_levels(trees: SoftTrees) -> int:
    """With many outputs, the work per upper entry outweighs building one full table."""
    return depth_of(trees) if trees.leaves.shape[2] > 4 else (depth_of(trees) + 1) // 2


@helper
def _expand(gates: Tiles, levels: int, paths: Tiles, reached: Ints, at: int) -> int:
    """Weigh all `2**levels` paths; list from `reached[at]` those that some row takes."""
    paths[0] = splat(paths, 1.0)
    for level in range(levels):
        half = 1 << level
        for path in range(half):
            weight = paths[path]
            opened = weight * gates[level]
            paths[path + half] = opened
            paths[path] = weight - opened
    count = 0
    for path in range(1 << levels):
        reached[np.uintp(at + count)] = path
        count += lanes.any_set(paths[path])
    return count


@helper
def _fold_back(gates: Tiles, levels: int, paths: Tiles, d_paths: Tiles, d_gates: Tiles) -> None:
    """Undo `_expand` level by level, carrying the gradient from the paths to the gates."""
    for level in range(levels - 1, -1, -1):
        half = 1 << level
        d_gate = splat(paths, 0.0)
        for path in range(half):
            weight = paths[path] + paths[path + half]
            rise = d_paths[path + half] - d_paths[path]
            d_gate = fma(weight, rise, d_gate)
            paths[path] = weight
            d_paths[path] = fma(gates[level], rise, d_paths[path])
        d_gates[level] = d_gate


@helper
def _spread(trees: SoftTrees, tree: int, gates: Tiles, reached: Ints, out: Tiles) -> None:
    leaves, depth, n_lower = trees.leaves, depth_of(trees), _lower_levels(trees)
    lower = after(gates, 3 * depth)
    upper = after(lower, 1 << n_lower)
    lows = _expand(gates, n_lower, lower, reached, 0)
    highs = _expand(after(gates, n_lower), depth - n_lower, upper, reached, lows)
    for output in range(leaves.shape[2]):
        for slot in range(highs):
            high = reached[np.uintp(lows + slot)]
            response = splat(gates, 0.0)
            for low_slot in range(lows):
                low = reached[low_slot]
                leaf = np.uintp(high << n_lower | low)
                response = fma(leaves[np.uintp(tree), leaf, output], lower[low], response)
            out[output] = fma(upper[high], response, out[output])


@helper
def _spread_back(
    trees: SoftTrees, tree: int, gates: Tiles, reached: Ints, d_out: Tiles, d_leaves: Floats
) -> None:
    leaves, depth, n_lower, at = trees.leaves, depth_of(trees), _lower_levels(trees), np.uintp(tree)
    outputs, n_upper = leaves.shape[2], depth - n_lower
    d_gates, lower = after(gates, 2 * depth), after(gates, 3 * depth)
    upper = after(lower, 1 << n_lower)
    d_lower = after(upper, 1 << n_upper)
    d_upper = after(d_lower, 1 << n_lower)
    d_responses = after(d_upper, 1 << n_upper)
    lows = _expand(gates, n_lower, lower, reached, 0)
    highs = _expand(after(gates, n_lower), n_upper, upper, reached, lows)
    # An entry that no row reaches lies behind a flat gate, so its gradient is never used.
    for path in range((1 << n_lower) + (1 << n_upper)):
        d_lower[path] = splat(gates, 0.0)

    for slot in range(highs):
        high = reached[np.uintp(lows + slot)]
        for output in range(outputs):
            d_response = d_out[output] * upper[high]
            d_responses[output] = d_response
            for low_slot in range(lows):
                low = reached[low_slot]
                d_leaves[at, np.uintp(high << n_lower | low), output] += dot(d_response, lower[low])
            if n_upper:
                response = splat(gates, 0.0)
                for low_slot in range(lows):
                    low = reached[low_slot]
                    leaf = np.uintp(high << n_lower | low)
                    response = fma(leaves[at, leaf, output], lower[low], response)
                d_upper[high] = fma(d_out[output], response, d_upper[high])
        for low_slot in range(lows):
            low = reached[low_slot]
            total = d_lower[low]
            for output in range(outputs):
                leaf = np.uintp(high << n_lower | low)
                total = fma(leaves[at, leaf, output], d_responses[output], total)
            d_lower[low] = total
    _fold_back(gates, n_lower, lower, d_lower, d_gates)
    _fold_back(after(gates, n_lower), n_upper, upper, d_upper, after(d_gates, n_lower))


# Walking. Here tiles run along the outputs: `span` of them make one leaf, or one row's result.


@helper
def _mark_gates(gates: Tiles, depth: int) -> None:
    """In one tile, a bit for each gate that is open; in the next, for each that is not shut."""
    for bound, offset in ((1.0, 0), (1e-30, 1)):
        bits = splat(gates, 0.0)
        for level in range(depth):
            bits = fma(lanes.at_least(gates[level], bound), 1 << level, bits)
        gates[3 * depth + offset] = bits


@helper
def _marks(cells: Floats, depth: int, width: int, lane: int) -> tuple[Any, Any]:
    """A row's first leaf, and a bit for each of its gates that is ajar."""
    at = np.uintp(3 * depth * width + lane)
    first = np.intp(cells[at])
    return first, first ^ np.intp(cells[at + np.uintp(width)])


@helper
def _reach_leaves(work: Scratch, width: int, lane: int, first: int, ajar: int) -> int:
    """List one row's leaves and its weight on each. Every gate that is ajar doubles them."""
    reached, shares, count = work.reached, work.shares, 1
    reached[0], shares[0] = first, 1.0
    while ajar:
        level = lanes.lowest_bit(ajar)
        gate = work.cells[np.uintp(level * width + lane)]
        for path in range(count):
            twin = np.uintp(count + path)
            reached[twin], shares[twin] = reached[path] | 1 << level, shares[path] * gate
            shares[path] -= shares[twin]
        count, ajar = 2 * count, ajar & (ajar - 1)
    return count


@helper
def _walk(work: Scratch, gates: Tiles, depth: int, leaves: Tiles, span: int, out: Tiles) -> None:
    width, cells, n_forked = width_of(gates), work.cells, 0
    _mark_gates(gates, depth)
    for lane in range(width):  # without branches, which rows would take unpredictably
        first, ajar = _marks(cells, depth, width, lane)
        forks = ajar & (ajar - 1) != 0
        work.forked[np.uintp(n_forked)] = lane
        n_forked += forks
        second = first | ajar * (not forks)
        gate = cells[np.uintp(lanes.lowest_bit(ajar | 1 << depth - 1) * width + lane)]
        for part in range(span):
            low = leaves[first * span + part]
            out[lane * span + part] += fma(gate, leaves[second * span + part] - low, low)
    for slot in range(n_forked):
        lane = np.intp(work.forked[slot])  # type: ignore[assignment]
        first, ajar = _marks(cells, depth, width, lane)
        count = _reach_leaves(work, width, lane, first, ajar)
        work.shares[0] -= np.float32(1)  # the loop above added the first leaf whole
        for part in range(span):
            total = splat(out, 0.0)
            for path in range(count):
                total = fma(work.shares[path], leaves[work.reached[path] * span + part], total)
            out[lane * span + part] += total


@helper
def _walk_back(
    work: Scratch, gates: Tiles, depth: int, leaves: Tiles, span: int, d_out: Tiles, d_leaves: Tiles
) -> None:
    cells, shares, n_forked = work.cells, work.shares, 0
    d_gates_at, d_shares_at = 2 * depth * TILE, len(shares) // 2
    _mark_gates(gates, depth)
    for level in range(depth):
        gates[2 * depth + level] = splat(gates, 0.0)
    for lane in range(TILE):
        first, ajar = _marks(cells, depth, TILE, lane)
        forks = ajar & (ajar - 1) != 0
        work.forked[np.uintp(n_forked)] = lane
        n_forked += forks
        second = first | ajar * (not forks)
        cell = lanes.lowest_bit(ajar | 1 << depth - 1) * TILE + lane
        gate, d_gate = cells[np.uintp(cell)], np.float32(0)
        for part in range(span):
            low, high, d = first * span + part, second * span + part, d_out[lane * span + part]
            d_gate += dot(d, leaves[high] - leaves[low])
            d_leaves[low] += d - d * gate
            d_leaves[high] += d * gate
        cells[np.uintp(d_gates_at + cell)] = d_gate
    for slot in range(n_forked):
        lane = np.intp(work.forked[slot])  # type: ignore[assignment]
        first, ajar = _marks(cells, depth, TILE, lane)
        count = _reach_leaves(work, TILE, lane, first, ajar)
        for path in range(count):
            share, products = shares[path] - np.float32(path == 0), splat(d_out, 0.0)
            for part in range(span):
                leaf, d = work.reached[path] * span + part, d_out[lane * span + part]
                products = fma(d, leaves[leaf], products)
                d_leaves[leaf] = fma(share, d, d_leaves[leaf])
            shares[np.uintp(d_shares_at + path)] = dot(products, splat(d_out, 1.0))
        while count > 1:  # as `_fold_back`, for one row
            count //= 2
            cell = lanes.lowest_bit(work.reached[np.uintp(count)] ^ first) * TILE + lane
            gate, d_gate = cells[np.uintp(cell)], np.float32(0)
            for path in range(count):
                d_path = np.uintp(d_shares_at + path)
                shares[path] += shares[np.uintp(count + path)]
                rise = shares[d_path + np.uintp(count)] - shares[d_path]
                d_gate += shares[path] * rise
                shares[d_path] += gate * rise
            cells[np.uintp(d_gates_at + cell)] = d_gate


# Whole trees, by either route


@helper
def begin_sum(trees: SoftTrees, work: Scratch, out: Tiles, outputs: int) -> None:
    for output in range(outputs):
        out[output] = splat(out, 0.0)
    for cell in range(width_of(out) * trees.leaves.shape[2] if trees.walk else 0):
        work.by_row[cell] = 0


@helper
def add_tree(trees: SoftTrees, tree: int, gates: Tiles, work: Scratch, out: Tiles) -> None:
    """`gates` is a view of `work.cells`, and comes with the gates' inputs."""
    leaves, by_row = trees.leaves, work.by_row
    depth, padded = depth_of(trees), leaves.shape[2]
    _open_gates(trees, work.cells, gates, False)
    if not trees.walk:
        _spread(trees, tree, gates, work.reached, out)
    elif padded == 1:
        _walk(work, gates, depth, after(tiles(leaves, 1), tree << depth), 1, tiles(by_row, 1))
    else:
        span = padded // OCTET
        own = after(tiles(leaves, OCTET), (tree << depth) * span)
        _walk(work, gates, depth, own, span, tiles(by_row, OCTET))


@helper
def end_sum(trees: SoftTrees, gates: Tiles, work: Scratch, out: Tiles, outputs: int) -> None:
    """Walks have summed by row, so turn their results into tiles."""
    for output in range(outputs if trees.walk else 0):
        for lane in range(width_of(out)):
            work.cells[lane] = work.by_row[np.uintp(lane * trees.leaves.shape[2] + output)]
        out[output] = gates[0]


@helper
def tree_back(
    trees: SoftTrees,
    tree: int,
    z: Tiles,  # the gates' inputs
    d_out: Floats,  # [outputs, TILE]
    is_new: bool,  # whether `d_out` differs from that of the last call
    work: Scratch,
    d_leaves: Floats,
) -> None:
    """Add to `d_leaves`. The gates, their slopes and their gradients are left in `work.cells`."""
    leaves, by_row, gates = trees.leaves, work.by_row, tiles(work.cells, TILE)
    depth, padded = depth_of(trees), leaves.shape[2]
    for level in range(depth):
        gates[level] = z[level]
    _open_gates(trees, work.cells, gates, True)
    if not trees.walk:
        _spread_back(trees, tree, gates, work.reached, tiles(d_out, TILE), d_leaves)
        return
    for lane in range(TILE if is_new else 0):
        for output in range(padded):
            by_row[np.uintp(lane * padded + output)] = (
                d_out[output, lane] if output < len(d_out) else 0
            )
    if padded == 1:
        own, d_own = (
            after(tiles(leaves, 1), tree << depth),
            after(tiles(d_leaves, 1), tree << depth),
        )
        _walk_back(work, gates, depth, own, 1, tiles(by_row, 1), d_own)
    else:
        span = padded // OCTET
        at = (tree << depth) * span
        wide, d_wide = after(tiles(leaves, OCTET), at), after(tiles(d_leaves, OCTET), at)
        _walk_back(work, gates, depth, wide, span, tiles(by_row, OCTET), d_wide)


# Whole layers


@helper
def _forward_tile(
    x: Tiles,  # [columns]
    trees: SoftTrees,
    first: int,
    last: int,
    noisy: bool,  # whether `saved` comes filled with noise for the gate inputs
    saving: bool,
    saved: Tiles,  # [selectors], the gate inputs
    work: Scratch,
    gates: Tiles,  # a view of `work.cells`
    out: Tiles,  # [outputs], summed over the trees
    outputs: int,
) -> None:
    columns, weights, depth = trees.columns, trees.weights, depth_of(trees)
    begin_sum(trees, work, out, outputs)
    for tree in range(first, last):
        for level in range(depth):
            selector = np.uintp(tree * depth + level)
            z = splat(x, -trees.thresholds[selector])
            for entry in range(np.uint32(trees.starts[selector]), np.uint32(trees.stops[selector])):
                z = fma(weights[entry], x[columns[entry]], z)
            z *= trees.sharpness[selector]
            if noisy:
                z += saved[selector]
            if saving:
                saved[selector] = z
            gates[level] = z
        add_tree(trees, tree, gates, work, out)
    end_sum(trees, gates, work, out, outputs)


@bare_kernel
def forward(
    x: Floats,  # [tiles, columns, TILE]
    trees: SoftTrees,
    first: int,  # a multiple of `group`
    last: int,
    group: int,  # consecutive trees whose outputs are summed
    noisy: bool,
    saved: Floats,  # [tiles, selectors, TILE], or empty when no backward pass follows
    work: Scratch,
    out: Floats,  # [tiles, groups, outputs, TILE]
) -> None:
    """Run trees `first` to `last` on every tile."""
    n_tiles, n_groups, outputs, _ = out.shape
    for tile in range(n_tiles):
        for start in range(first, last, group):
            _forward_tile(
                after(tiles(x, TILE), tile * x.shape[1]), trees, start, min(start + group, last),
                noisy, saved.size > 0, after(tiles(saved, TILE), tile * saved.shape[1]),
                work, tiles(work.cells, TILE),
                after(tiles(out, TILE), (tile * n_groups + start // group) * outputs), outputs,
            )  # fmt: skip


@bare_kernel
def forward_rows(
    x: Floats,  # [rows, columns]
    trees: SoftTrees,
    group: int,  # a divisor of the number of trees
    work: Scratch,
    out: Floats,  # [rows, groups, outputs]
) -> None:
    """`forward` one row at a time: the same bits, and quicker for a handful of rows."""
    n_rows, n_groups, outputs = out.shape
    gates = tiles(work.cells, 1)
    for row in range(n_rows):
        for number in range(n_groups):
            _forward_tile(
                after(tiles(x, 1), row * x.shape[1]), trees, number * group, (number + 1) * group,
                False, False, gates, work, gates,
                after(tiles(out, 1), (row * n_groups + number) * outputs), outputs,
            )  # fmt: skip


@bare_kernel
def backward(
    x: Floats,  # [tiles, columns, TILE]
    trees: SoftTrees,
    first: int,
    last: int,
    group: int,  # consecutive trees that share a slice of `gradients.inputs`
    saved: Floats,  # [tiles, selectors, TILE], the gate inputs
    clean: Floats,  # the same without noise
    d_out: Floats,  # [tiles, trees or 1, outputs, TILE]
    work: Scratch,
    gradients: Gradients,
) -> None:
    """Add the gradients of trees `first` to `last`, recomputing their gates and leaf weights."""
    columns, weights, d_weights = trees.columns, trees.weights, gradients.weights
    (n_tiles, n_columns, _), n_slices = x.shape, d_out.shape[1]
    depth, gates = depth_of(trees), tiles(work.cells, TILE)
    slopes, d_gates = after(gates, depth), after(gates, 2 * depth)
    for tile in range(n_tiles):
        inputs = after(tiles(x, TILE), tile * n_columns)
        for tree in range(first, last):
            at, d_own = tile * saved.shape[1] + tree * depth, d_out[tile, min(tree, n_slices - 1)]
            z, is_new = after(tiles(saved, TILE), at), tree == first or n_slices > 1
            tree_back(trees, tree, z, d_own, is_new, work, gradients.leaves)
            d_x = after(tiles(gradients.inputs, TILE), (tree // group * n_tiles + tile) * n_columns)
            for level in range(depth):
                selector = np.uintp(tree * depth + level)
                d_z = d_gates[level] * slopes[level]
                gradients.log_temperatures[selector] -= dot(d_z, tiles(clean, TILE)[at + level])
                d_choice = d_z * trees.sharpness[selector]
                gradients.thresholds[selector] -= dot(d_choice, splat(gates, 1.0))
                start, stop = np.uint32(trees.starts[selector]), np.uint32(trees.stops[selector])
                for entry in range(start, stop):
                    d_weights[entry] += dot(d_choice, inputs[columns[entry]])
                if gradients.inputs.size:
                    for entry in range(start, stop):
                        d_x[columns[entry]] = fma(weights[entry], d_choice, d_x[columns[entry]])
