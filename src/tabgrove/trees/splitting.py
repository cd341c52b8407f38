"""Choosing one tree's splits, the best leaf first, on a sample of the rows and the features.

The features come in groups of eight. A row's bins for one group are one word, and the group's
histogram, [bins, 8 features, slope and curvature], fits into the first cache.
"""

from typing import NamedTuple, Self

import numpy as np

from tabgrove.arrays import Array, Floats, Ints, aligned_zeros
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.lanes import after, at_least, clip, skip, splat, tiles
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.trees.routing import ROWS_AT_ONCE, Trees

GROUP = 8
_LINE = 2 * GROUP  # the floats of one bin
_FIRST, _STOP, _SLOT, _FEATURE, _CUT = range(5)  # what `Search.nodes` knows of a leaf
_SLOPE, _CURVATURE, _GAIN, _LOW_SLOPE, _LOW_CURVATURE = range(5)  # and `Search.sums`
_SHARE_BY_CURVATURE = 0.3  # of the drawn rows
_ROWS_FOR_MEANS = 4096


class Rules(NamedTuple):
    penalty: float  # added to each leaf's curvature
    fewest_rows: float  # of the sample, in a leaf


class Search(NamedTuple):
    """One thread's arrays."""

    bins: Array  # uint8 [groups, drawn rows, GROUP]
    statistics: Floats  # [drawn rows, 2]: slopes and curvatures, over the chance of being drawn
    order: Ints  # uint32 [2, drawn rows]: each leaf's rows follow each other; and spare room
    chances: Floats  # [ROWS_AT_ONCE]
    starts: Ints  # [groups + 1]: where each group's bins begin in a histogram
    histograms: Floats  # [leaves, bins of all groups and one more, _LINE]
    nodes: Ints  # [leaves, 5]
    sums: Floats  # [leaves, 5]
    gains: Floats  # [_LINE]

    @classmethod
    def room(cls, n_rows: int, n_groups: int, n_bins: int, n_leaves: int) -> Self:
        return cls(
            bins=np.zeros((n_groups, n_rows, GROUP), np.uint8),
            statistics=aligned_zeros(n_rows, 2),
            order=np.zeros((2, max(n_rows, ROWS_AT_ONCE) + 1), np.uint32),
            chances=aligned_zeros(ROWS_AT_ONCE),
            starts=np.zeros(n_groups + 1, np.int64),
            histograms=aligned_zeros(n_leaves, n_bins + 1, _LINE),
            nodes=np.zeros((n_leaves, 5), np.int64),
            sums=np.zeros((n_leaves, 5), np.float32),
            gains=aligned_zeros(_LINE),
        )


@bare_kernel
def draw_rows(
    bins: Array,
    features: Ints,
    slopes: Floats,
    curvatures: Floats,
    wanted: int,
    seed: int,
    search: Search,
) -> int:
    """Copy about `wanted` rows into the search, and return how many they are.

    A row's chance follows the size of its slope (Ibragimov and Gusev, 2019), and a little its
    curvature, so that the rows which are predicted well keep some say.
    """
    n_rows, n_drawn, size, bend = bins.shape[1], 0, 1e-30, 1e-30
    step = 1 + n_rows // _ROWS_FOR_MEANS
    for start in range(0, n_rows, step):  # at even steps, a rhythm of the rows would mislead
        row = min(start + int(step * _uniform(np.uint32(start - seed))), n_rows - 1)
        size, bend = size + step * abs(slopes[row]), bend + step * curvatures[row]
    of_size = np.float32((1 - _SHARE_BY_CURVATURE) * wanted / size)
    of_bend = np.float32(_SHARE_BY_CURVATURE * wanted / bend)
    chances, drawn = search.chances, search.order[1]
    n_blocks = -(-n_rows // ROWS_AT_ONCE)
    for block in range(n_blocks):
        first = (block + seed) % n_blocks * ROWS_AT_ONCE  # if room runs out, not for the same rows
        own_slopes, own_curvatures = slopes[first:], curvatures[first:]
        length, offset = min(ROWS_AT_ONCE, n_rows - first), np.uint32(first + seed)
        for i in range(length):
            chance = of_size * abs(own_slopes[i]) + of_bend * own_curvatures[i]
            is_drawn = _uniform(np.uint32(offset + np.uint32(i))) < chance
            chances[i] = min(chance, np.float32(1)) if is_drawn else np.float32(0)
        count = np.uintp(0)
        for i in range(length):
            drawn[count] = i
            count += np.uintp(chances[i] > 0)
        statistics = search.statistics[n_drawn:]
        length = min(int(np.intp(count)), len(statistics))
        for i in range(length):
            statistics[i, 0] = own_slopes[drawn[i]] / chances[drawn[i]]
            statistics[i, 1] = own_curvatures[drawn[i]] / chances[drawn[i]]
        for place in range(len(features)):
            values, copies = bins[features[place], first:], search.bins[place // GROUP, n_drawn:]
            lane = np.uintp(place % GROUP)
            for i in range(length):
                copies[i, lane] = values[drawn[i]]
        n_drawn += length
    return n_drawn


@bare_kernel
def _uniform(number: np.uint32) -> np.float32:
    """Hash a number to one from 0 to 1. Unlike a generator's steps, these can run side by side."""
    mixed = np.uint32(number * np.uint32(0x9E3779B1))
    mixed = np.uint32(np.uint32(mixed ^ mixed >> np.uint32(15)) * np.uint32(0x85EBCA77))
    mixed = np.uint32(np.uint32(mixed ^ mixed >> np.uint32(13)) * np.uint32(0xC2B2AE3D))
    return np.float32(np.int32(mixed >> np.uint32(8))) * np.float32(2**-24)


@bare_kernel
def split_leaves(
    search: Search,
    n_drawn: int,
    features: Ints,
    n_bins: Ints,
    rules: Rules,
    trees: Trees,
    tree: int,
) -> None:
    """Fill in the splits of one tree. Its `features` come with the most bins first."""
    nodes, sums, order = search.nodes, search.sums, search.order[0]
    for group in range(len(search.bins)):
        search.starts[group + 1] = search.starts[group] + n_bins[features[group * GROUP]]
    slope = curvature = 0.0
    for row in range(n_drawn):
        order[row] = row
        slope, curvature = slope + search.statistics[row, 0], curvature + search.statistics[row, 1]
    nodes[0, _FIRST], nodes[0, _STOP], nodes[0, _SLOT] = 0, n_drawn, 0
    sums[0, _SLOPE], sums[0, _CURVATURE] = slope, curvature
    smaller = larger = 0  # the two newest leaves
    for new in range(1, len(nodes)):
        _sum_by_bin(search, order[nodes[smaller, _FIRST] : nodes[smaller, _STOP]], new - 1)
        if new > 1:
            _subtract(search, nodes[larger, _SLOT], new - 1)
        for leaf in range(1 + (new > 1)):
            _find_split(search, larger if leaf else smaller, rules)
        parent, middle = _part_best_leaf(search, new)
        if parent < 0:
            return
        trees.parents[tree, new - 1], trees.cuts[tree, new - 1] = parent, nodes[parent, _CUT]
        trees.features[tree, new - 1] = features[nodes[parent, _FEATURE]]
        is_low_smaller = middle - nodes[parent, _FIRST] < nodes[parent, _STOP] - middle
        smaller, larger = (parent, new) if is_low_smaller else (new, parent)
        nodes[new, _FIRST], nodes[new, _STOP] = middle, nodes[parent, _STOP]
        nodes[larger, _SLOT], nodes[parent, _STOP] = nodes[parent, _SLOT], middle
        nodes[smaller, _SLOT] = new
        for kind in range(2):
            sums[new, kind] = sums[parent, kind] - sums[parent, _LOW_SLOPE + kind]
            sums[parent, kind] = sums[parent, _LOW_SLOPE + kind]


@bare_kernel
def _sum_by_bin(search: Search, rows: Ints, slot: int) -> None:
    lines, pairs = tiles(search.histograms[slot], _LINE), tiles(search.statistics, 2)
    for line in range(search.starts[len(search.bins)]):
        lines[line] = splat(lines, 0)
    for group in range(len(search.bins)):
        bins = search.bins[group]
        sums = after(tiles(search.histograms[slot], 2), search.starts[group] * GROUP)
        for row in rows:
            pair = pairs[row]
            for lane in range(GROUP):
                sums[np.intp(bins[row, lane]) * GROUP + lane] += pair


@bare_kernel
def _subtract(search: Search, whole: int, part: int) -> None:
    """The larger child's histogram is its parent's less its sibling's."""
    lines, known = tiles(search.histograms[whole], _LINE), tiles(search.histograms[part], _LINE)
    for line in range(search.starts[len(search.bins)]):
        lines[line] -= known[line]


@bare_kernel
def _find_split(search: Search, leaf: int, rules: Rules) -> None:
    """Find the best feature, eight at a time, and then its cut. Curvature stands in for rows."""
    node, own, penalty = search.nodes[leaf], search.sums[leaf], np.float32(rules.penalty)
    n_rows, slope, curvature = node[_STOP] - node[_FIRST], own[_SLOPE], own[_CURVATURE]
    own[_GAIN] = 0
    if n_rows < 2 * rules.fewest_rows or not curvature > 0:
        return
    least = np.float32(curvature * rules.fewest_rows / n_rows)
    histogram, best, best_gain = search.histograms[node[_SLOT]], -1, np.float32(0)
    lines = tiles(histogram, _LINE)
    shifted = skip(lines, 1)  # which has the curvatures in the even lanes; the odd are not used
    for group in range(len(search.bins)):
        g = h = top = splat(lines, 0)
        for line in range(search.starts[group], search.starts[group + 1] - 1):
            g, h = g + lines[line], h + shifted[line]
            g_high, h_high = slope - g, curvature - h
            is_allowed = at_least(h, least) * at_least(h_high, least)
            low, high = h + penalty, h_high + penalty
            gain = is_allowed * (g * g * high + g_high * g_high * low) / (low * high)
            top = clip(top, gain, np.inf)
        tiles(search.gains, _LINE)[0] = top
        for lane in range(GROUP):
            if search.gains[2 * lane] > best_gain:
                best, best_gain = group * GROUP + lane, search.gains[2 * lane]
    if best < 0:
        return
    first, at = search.starts[best // GROUP], 2 * (best % GROUP)
    unsplit, g_low, h_low = slope * slope / (curvature + penalty), np.float32(0), np.float32(0)
    for line in range(first, search.starts[best // GROUP + 1] - 1):
        g_low, h_low = g_low + histogram[line, at], h_low + histogram[line, at + 1]
        if least <= h_low <= curvature - least:
            of_high = (slope - g_low) * (slope - g_low) / (curvature - h_low + penalty)
            found = g_low * g_low / (h_low + penalty) + of_high - unsplit
            if found > own[_GAIN]:
                own[_GAIN], own[_LOW_SLOPE], own[_LOW_CURVATURE] = found, g_low, h_low
                node[_FEATURE], node[_CUT] = best, line - first


@bare_kernel
def _part_best_leaf(search: Search, n_leaves: int) -> tuple[int, int]:
    """Put the low rows of the leaf with the best split first. Return it, and where they end.

    A split that would set apart a row or two is passed over. If none is left, the leaf is -1.
    """
    while True:
        best, best_gain = -1, np.float32(0)
        for leaf in range(n_leaves):
            if search.sums[leaf, _GAIN] > best_gain:
                best, best_gain = leaf, search.sums[leaf, _GAIN]
        if best < 0:
            return best, 0
        node, n_low, n_high = search.nodes[best], np.uintp(0), np.uintp(0)
        rows, high = search.order[0, node[_FIRST] : node[_STOP]], search.order[1]
        bins, lane = search.bins[node[_FEATURE] // GROUP], np.uintp(node[_FEATURE] % GROUP)
        cut = np.uint8(node[_CUT])
        for row in rows:
            is_high = np.uintp(bins[row, lane] > cut)
            rows[n_low], high[n_high] = row, row
            n_low, n_high = n_low + np.uintp(1) - is_high, n_high + is_high
        for i in range(n_high):
            rows[n_low + i] = high[i]
        if min(n_low, n_high) >= FEWEST_ROWS:
            return best, node[_FIRST] + np.intp(n_low)
        search.sums[best, _GAIN] = 0
