"""Densely stacked layers of trees, forward and backward. `layers.TreeStack` is the plain twin.

A tile of rows passes through all the layers with one array of columns: the inputs, their mirrors,
and every tree's outputs. A later layer chooses among thousands of these, of which entmax gives
weight to few. So a block of trees lists, column by column, the selectors that read it. The block's
sums then stay in the first cache, while the columns stream by once.
"""

from typing import Any, NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.neural import entmax_kernels
from tabgrove.neural.noise import stretch_at
from tabgrove.node import kernels
from tabgrove.node.batches import copy_leaves
from tabgrove.node.dense import DenseLayer
from tabgrove.node.kernels import TILE, Scratch, SoftTrees
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import (
    Lanes,
    Tiles,
    after,
    as_matrix,
    dot,
    fma,
    lowest_bit,
    partial_dot,
    set_lanes,
    skip,
    splat,
    tile_sums,
    tiles,
)
from tabgrove.runtime.products import LANES

WAITING_ENTRIES = 64  # whose gradients are summed over the rows together
BLOCK = np.dtype(
    [
        ("layer", np.int64),
        ("first_tree", np.int64),  # counted over all the layers
        ("last_tree", np.int64),
        ("n_options", np.int64),  # the columns that its selectors choose among
        ("n_skipped", np.int64),  # the oldest outputs, for which it has no room
        ("width", np.int64),  # its selectors, padded to whole LANES
        ("logits_at", np.int64),  # where its [options, width] begin, and so do its entries
        ("ends_at", np.int64),
    ]
)


class Stack(NamedTuple):
    """All the layers as the kernels read them. An entry is one selector's share of one option."""

    blocks: Array  # of BLOCK
    n_inputs: int  # with their mirrors
    n_outputs: int  # of a tree, with the extra ones
    alpha: float
    trees: SoftTrees  # without selectors of their own
    ends: Ints  # [options of all blocks] int64: where each one's entries end
    selectors: Ints  # [entries] uint8, counted within the block
    shares: Floats  # [entries]


class Noises(NamedTuple):
    """Tables from `neural.noise`, each empty if it is not in use."""

    inputs: Floats
    logits: Floats
    gates: Floats


class Workspace(NamedTuple):
    """One thread's arrays."""

    trees: Scratch
    dense: Floats  # [2, a block's logits]: with their noise, and their entmax
    d_columns: Floats  # [columns, TILE]
    d_choices: Floats  # [a block's selectors, TILE]
    partials: Floats  # [waiting entries, LANES]


@bare_kernel
def choose(
    stack: Stack, weights: DenseLayer, number: int, noise: Floats, seed: int, work: Workspace
) -> None:
    """Bring one block of the stack up to date with the weights."""
    block, trees = stack.blocks[number], stack.trees
    n_options, width, depth = block.n_options, block.width, kernels.depth_of(trees)
    logits = as_matrix(weights.logits, block.logits_at, n_options, width)
    if len(noise):
        noisy = as_matrix(work.dense[0], 0, n_options, width)
        for option in range(n_options):
            own = skip(tiles(noise, LANES), stretch_at(seed, number, option))
            for t in range(width // LANES):
                tiles(noisy[option], LANES)[t] = tiles(logits[option], LANES)[t] + own[t]
        logits = noisy
    dense = as_matrix(work.dense[1], 0, n_options, width)
    entmax_kernels.solve_for(stack.alpha, logits, dense)

    first, n_selectors = block.first_tree * depth, (block.last_tree - block.first_tree) * depth
    selectors, shares, entry = stack.selectors, stack.shares, np.uintp(block.logits_at)
    for option in range(n_options):
        line = dense[option]
        for start in range(0, n_selectors, 3 * LANES):  # few loops, as each ends unforeseen
            bits = 0
            for offset in range(0, min(3 * LANES, n_selectors - start), LANES):
                bits |= set_lanes(skip(tiles(line, LANES), start + offset)[0]) << offset
            bits &= (1 << min(3 * LANES, n_selectors - start)) - 1
            while bits:
                found = np.uintp(start + lowest_bit(bits))
                selectors[entry], shares[entry] = found, line[found]
                entry, bits = entry + np.uintp(1), bits & (bits - 1)
        stack.ends[block.ends_at + option] = entry
    for selector in range(first, first + n_selectors):
        trees.sharpness[selector] = np.exp(-weights.log_temperatures[selector])
    own_trees = slice(block.first_tree, block.last_tree)
    copy_leaves(weights.leaves[own_trees], trees.leaves[own_trees])


@bare_kernel
def choose_back(
    stack: Stack, d_shares: Floats, number: int, work: Workspace, d_logits: Floats
) -> None:
    """Carry a block's gradients from its entries, [parts, entries], to its logits. Clear them."""
    block, selectors, shares = stack.blocks[number], stack.selectors, stack.shares
    ends = stack.ends[block.ends_at : block.ends_at + block.n_options]
    start, stop, total = np.uintp(block.logits_at), np.uintp(ends[-1]), d_shares[0]
    for part in range(1, len(d_shares)):
        other = d_shares[part]
        for entry in range(start, stop):
            total[entry] += other[entry]
            other[entry] = 0
    entmax_kernels.to_slopes(stack.alpha, shares[block.logits_at : ends[-1]])
    sums, means = work.dense[0], work.dense[1]
    for selector in range(block.width):
        sums[selector] = means[selector] = 0
    for entry in range(start, stop):
        sums[selectors[entry]] += shares[entry]
        means[selectors[entry]] += shares[entry] * total[entry]
    for selector in range(block.width):
        means[selector] /= sums[selector]
    for option in range(len(ends)):
        line, stop = d_logits[block.logits_at + option * block.width :], np.uintp(ends[option])
        for entry in range(start, stop):
            line[selectors[entry]] = shares[entry] * (total[entry] - means[selectors[entry]])
            total[entry] = 0
        start = stop


@bare_kernel
def forward(
    stack: Stack,
    noises: Noises,
    seed: int,
    n_own: int,  # inputs, without their mirrors
    columns: Floats,  # [columns, TILE], of which those are filled
    saved: Floats,  # [selectors, TILE]
    work: Scratch,
    out: Floats,  # [outputs, TILE]: the sum of all the trees
) -> None:
    trees, x, gates = stack.trees, tiles(columns, TILE), tiles(work.cells, TILE)
    depth, selectors, shares = kernels.depth_of(trees), stack.selectors, stack.shares
    for column in range(n_own, stack.n_inputs):
        x[column] = 0.0 - x[column - n_own]
    for output in range(len(out)):
        tiles(out, TILE)[output] = splat(x, 0)
    for number in range(len(stack.blocks)):
        block = stack.blocks[number]
        first, start = block.first_tree * depth, np.uintp(block.logits_at)
        z = after(tiles(saved, TILE), first)
        for selector in range((block.last_tree - block.first_tree) * depth):
            z[selector] = splat(z, -trees.thresholds[first + selector])
        for option in range(block.n_options):
            stop = np.uintp(stack.ends[block.ends_at + option])
            if start < stop:
                value = x[_column_of(stack, block, option)]
                value *= _kept(noises.inputs, seed, block.layer, option)
                for entry in range(start, stop):
                    z[selectors[entry]] = fma(shares[entry], value, z[selectors[entry]])
                start = stop
        for tree in range(block.first_tree, block.last_tree):
            for level in range(depth):
                selector = tree * depth + level
                gate_input = z[selector - first] * trees.sharpness[selector]
                if len(noises.gates):
                    gate_input += _gate_noise(noises.gates, seed, selector)
                z[selector - first] = gates[level] = gate_input
            own = after(x, stack.n_inputs + tree * stack.n_outputs)
            kernels.begin_sum(trees, work, own, stack.n_outputs)
            kernels.add_tree(trees, tree, gates, work, own)
            kernels.end_sum(trees, gates, work, own, stack.n_outputs)
            for output in range(len(out)):
                tiles(out, TILE)[output] += own[output]


@bare_kernel
def backward(
    stack: Stack,
    noises: Noises,
    seed: int,
    columns: Floats,
    saved: Floats,
    d_out: Floats,  # [outputs, TILE]
    work: Workspace,
    d_weights: DenseLayer,  # its `logits` are those of the entries, and its leaves are padded
) -> None:
    """Add one tile's gradients."""
    trees, x, d_x = stack.trees, tiles(columns, TILE), tiles(work.d_columns, TILE)
    depth, selectors, shares = kernels.depth_of(trees), stack.selectors, stack.shares
    gates, d_choices = tiles(work.trees.cells, TILE), tiles(work.d_choices, TILE)
    d_shares, partials = tiles(d_weights.logits, LANES), tiles(work.partials, LANES)
    zero = splat(x, 0)
    for column in range(stack.n_inputs, len(columns), stack.n_outputs):
        for output in range(stack.n_outputs):
            d_x[column + output] = tiles(d_out, TILE)[output] if output < len(d_out) else zero
    for number in range(len(stack.blocks) - 1, -1, -1):
        block = stack.blocks[number]
        for tree in range(block.first_tree, block.last_tree):
            z = after(tiles(saved, TILE), tree * depth)
            own = work.d_columns[stack.n_inputs + tree * stack.n_outputs :][: stack.n_outputs]
            kernels.tree_back(trees, tree, z, own, True, work.trees, d_weights.leaves)
            for level in range(depth):
                selector, d_z = (
                    tree * depth + level,
                    gates[2 * depth + level] * gates[depth + level],
                )
                clean = z[level]
                if len(noises.gates):
                    clean -= _gate_noise(noises.gates, seed, selector)
                d_weights.log_temperatures[selector] -= dot(d_z, clean)
                d_choice = d_z * trees.sharpness[selector]
                d_weights.thresholds[selector] -= dot(d_choice, splat(z, 1))
                d_choices[selector - block.first_tree * depth] = d_choice
        start = summed = np.uintp(block.logits_at)
        for option in range(block.n_options):
            stop = np.uintp(stack.ends[block.ends_at + option])
            if start < stop:
                column = _column_of(stack, block, option)
                kept = _kept(noises.inputs, seed, block.layer, option)
                value, d_value = x[column] * kept, zero
                for entry in range(start, stop):
                    d_choice = d_choices[selectors[entry]]
                    partials[entry - summed] = partial_dot(partials, d_choice, value)
                    d_value = fma(shares[entry], d_choice, d_value)
                if column >= stack.n_inputs:
                    d_x[column] = fma(d_value, kept, d_x[column])
                start = stop
            if stop - summed >= WAITING_ENTRIES or option == block.n_options - 1:
                _add_sums(partials, int(np.intp(stop - summed)), skip(d_shares, summed))
                summed = stop


@helper
def _add_sums(partials: Tiles, count: int, into: Tiles) -> None:
    for spare in range(count, count + -count % LANES):
        partials[spare] = splat(partials, 0)
    for tile in range(-(-count // LANES)):
        into[tile] += tile_sums(after(partials, tile * LANES))


@helper
def _column_of(stack: Stack, block: Any, option: int) -> int:
    return option if option < stack.n_inputs else option + block.n_skipped


@helper
def _kept(factors: Floats, seed: int, layer: int, option: int) -> Lanes:
    table = tiles(factors, TILE)
    return skip(table, stretch_at(seed, layer, option))[0] if len(factors) else splat(table, 1)


@helper
def _gate_noise(noise: Floats, seed: int, selector: int) -> Lanes:
    return skip(tiles(noise, TILE), stretch_at(seed, -1, selector))[0]
