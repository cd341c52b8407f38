"""Growing hard oblivious trees on binned columns, a level at a time.

A row's statistics are (gradient, curvature) pairs, one per output, side by side. With several
outputs they are padded with zeros to a multiple of eight floats.
"""

from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.losses.objective import Objective, Outputs, differentiate
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.lanes import tiles
from tabgrove.runtime.teams import Team, claim_part, own_part
from tabgrove.table.anonymity import FEWEST_ROWS

_DRAWN_PER_PART = 1024
_POOLING_SWEEPS = 40


class BinnedRows(NamedTuple):
    """The training rows and the held-out ones, with the outputs of the trees so far."""

    objective: Objective
    bins: Array  # [columns, rows] uint8
    n_bins: Ints  # [columns]
    outputs: Outputs
    nodes: Ints  # uint32: each row's leaf in the latest tree
    held_out_bins: Array
    held_out_raw: Floats  # [outputs, rows]
    held_out_nodes: Ints
    rows_per_part: int


class TreeSearch(NamedTuple):
    """The search for one tree's questions, on a sample of the rows."""

    drawn: Ints  # uint32: the sample's rows, in order
    nodes: Ints  # [drawn] uint32
    statistics: Floats  # [drawn, width]
    gains: Floats  # [candidates]: of each one's best cut
    cuts: Ints  # [candidates]; cut `i` has the bins up to `i` on its low side
    penalty: float
    rate: float


class Limits(NamedTuple):
    """What a tree may ask, and which way its answers may move the output."""

    directions: Ints  # [columns]: 1 if the output may only rise with it, -1 if only fall, or 0
    groups: Ints  # [columns]: those of one group count as one
    partners: Array  # [groups, groups] bool: those that may share a tree; empty for any number
    n_allowed: Ints  # [1]: the candidates that the current level may use


class Draws(NamedTuple):
    rows: Floats  # [trees, rows], uniform
    columns: Ints  # [trees, depth, columns]: the first are a level's candidates
    jitter: Floats  # [trees, depth, candidates]
    places: Floats  # the same: from 0 to 1, where a cut must be; or below 0 for the best one


class Grown(NamedTuple):
    columns: Ints  # [trees, depth]
    cuts: Ints  # [trees, depth]
    leaves: Floats  # [trees, 2**depth, outputs]


def statistics_width(n_outputs: int) -> int:
    return 2 if n_outputs == 1 else -(-n_outputs // 4) * 8


@bare_kernel
def grow(
    team: Team,
    rows: BinnedRows,
    search: TreeSearch,
    limits: Limits,
    draws: Draws,
    grown: Grown,
    histogram: Floats,  # this thread's room for [bins, nodes, width]
    sums: Floats,  # and for [leaves, 3], float64
) -> None:
    """Fill `grown` with further trees, and add their outputs to those of the rows."""
    n_rows, n_drawn, size = len(rows.nodes), len(search.drawn), rows.rows_per_part
    for tree in range(len(grown.leaves)):
        columns, cuts = grown.columns[tree], grown.cuts[tree]
        while claim_part(team, 1 + -(-n_rows // size)):
            part = own_part(team)
            if part == 0:
                _draw_rows(draws.rows[tree], search)
            else:
                differentiate(
                    rows.objective, rows.outputs, (part - 1) * size, min(part * size, n_rows)
                )
        while claim_part(team, -(-n_drawn // _DRAWN_PER_PART)):
            first = own_part(team) * _DRAWN_PER_PART
            _gather_statistics(rows, search, first, min(first + _DRAWN_PER_PART, n_drawn))
        for level in range(len(columns)):
            candidates = draws.columns[tree, level]
            while claim_part(team, int(len(limits.partners) > 0)):
                limits.n_allowed[0] = _put_allowed_first(candidates, columns[:level], limits)
            while claim_part(team, len(search.gains)):
                part = own_part(team)
                if part < limits.n_allowed[0]:
                    column = candidates[part]
                    values, n_bins = rows.bins[column], rows.n_bins[column]
                    _sum_by_bin(values, n_bins, search, 1 << level, histogram)
                    direction, place = limits.directions[column], draws.places[tree, level, part]
                    found = _best_cut(n_bins, search, 1 << level, direction, place, histogram)
                    search.gains[part], search.cuts[part] = found
            while claim_part(team, 1):
                gains = search.gains[: limits.n_allowed[0]]
                best = _best_candidate(gains, draws.jitter[tree, level])
                columns[level], cuts[level] = candidates[best], search.cuts[best]
                values, cut = rows.bins[columns[level]], cuts[level]
                for i in range(n_drawn):
                    search.nodes[i] |= np.uint32(values[search.drawn[i]] > cut) << np.uint32(level)
        while claim_part(team, 1):
            _find_leaves(rows.bins, columns, cuts, rows.nodes)
            _find_leaves(rows.held_out_bins, columns, cuts, rows.held_out_nodes)
        while claim_part(team, rows.objective.n_outputs):
            output = own_part(team)
            _fit_leaves(rows, search, output, sums, grown.leaves[tree])
            _make_monotone(grown.leaves[tree, :, output], sums[:, 1], columns, limits.directions)
            _add_leaves(rows, output, grown.leaves[tree])


@bare_kernel
def _put_allowed_first(candidates: Ints, chosen: Ints, limits: Limits) -> int:
    """Return how many columns may join those that a tree has chosen, from two groups at most."""
    first = second = -1
    for column in chosen:
        if first < 0:
            first = limits.groups[column]
        elif limits.groups[column] != first:
            second = limits.groups[column]
    count = 0
    for column in candidates:
        group = limits.groups[column]
        is_partner = limits.partners[group if first < 0 else first, group]
        if is_partner if second < 0 else group in (first, second):
            candidates[count] = column
            count += 1
    return count


@bare_kernel
def _draw_rows(uniform: Floats, search: TreeSearch) -> None:
    """Take each row with the chance that leaves the right number in the end (Knuth's way)."""
    n_taken = 0
    for row in range(len(uniform)):
        if n_taken == len(search.drawn):
            break
        search.drawn[n_taken], search.nodes[n_taken] = row, 0
        n_taken += uniform[row] * (len(uniform) - row) < len(search.drawn) - n_taken


@bare_kernel
def _gather_statistics(rows: BinnedRows, search: TreeSearch, first: int, last: int) -> None:
    drawn, statistics = search.drawn[first:last], search.statistics[first:last]
    for output in range(rows.objective.n_outputs):
        slopes, curvatures = rows.outputs.slopes[output], rows.outputs.curvatures[output]
        for i in range(len(drawn)):
            statistics[i, 2 * output] = slopes[drawn[i]]
            statistics[i, 2 * output + 1] = curvatures[drawn[i]]


@bare_kernel
def _sum_by_bin(
    values: Array, n_bins: int, search: TreeSearch, n_nodes: int, histogram: Floats
) -> None:
    """Sum each node's statistics over the rows that are in each bin or a lower one."""
    drawn, nodes, statistics = search.drawn, search.nodes, search.statistics
    width = statistics.shape[1]
    span = n_nodes * width
    for cell in range(n_bins * span):
        histogram[cell] = 0
    if width == 2:
        sums, pairs = tiles(histogram, 2), tiles(statistics, 2)
        for i in range(len(drawn)):
            sums[np.intp(values[drawn[i]]) * n_nodes + nodes[i]] += pairs[i]
    else:
        totals, octets, n_octets = tiles(histogram, 8), tiles(statistics, 8), width // 8
        for i in range(len(drawn)):
            first = (np.intp(values[drawn[i]]) * n_nodes + nodes[i]) * n_octets
            for octet in range(n_octets):
                totals[first + octet] += octets[i * n_octets + octet]

    for cut in range(1, n_bins):
        low, high = histogram[(cut - 1) * span :], histogram[cut * span :]
        for cell in range(span):
            high[cell] += low[cell]


@bare_kernel
def _best_cut(
    n_bins: int, search: TreeSearch, n_nodes: int, direction: int, place: float, histogram: Floats
) -> tuple[float, int]:
    """Return the highest second-order gain of a column, summed over all nodes, and its cut.

    A node gains nothing from a cut that would move the output against the column's direction.
    """
    span, l2 = n_nodes * search.statistics.shape[1], np.float32(search.penalty)
    whole, best_gain, best_cut = histogram[(n_bins - 1) * span :], np.float32(-np.inf), 0
    first = max(0, int(place * (n_bins - 1)))
    for cut in range(first, n_bins - 1 if place < 0 else first + 1):
        low, gain = histogram[cut * span :], np.float32(0)
        for pair in range(np.uintp(span // 2)):
            g, h = pair + pair, pair + pair + np.uintp(1)
            g_low, h_low = low[g], low[h] + l2
            g_high, h_high = whole[g] - low[g], abs(whole[h] - low[h]) + l2
            if direction and np.float32(direction) * (g_low * h_high - g_high * h_low) < 0:
                gain += whole[g] * whole[g] / (h_low + h_high)
            else:
                gain += (g_low * g_low * h_high + g_high * g_high * h_low) / (h_low * h_high)
        if gain > best_gain:
            best_gain, best_cut = gain, cut
    return float(best_gain), best_cut


@bare_kernel
def _best_candidate(gains: Floats, jitter: Floats) -> int:
    """Add noise in proportion to the gains' spread, so that the trees differ more."""
    mean, variance, best = 0.0, 0.0, 0
    for gain in gains:
        mean += gain / len(gains)
    for gain in gains:
        variance += (gain - mean) ** 2 / len(gains)
    spread = np.sqrt(variance)
    for i in range(len(gains)):
        if gains[i] + spread * jitter[i] > gains[best] + spread * jitter[best]:
            best = i
    return best


@bare_kernel
def _find_leaves(bins: Array, columns: Ints, cuts: Ints, nodes: Ints) -> None:
    for row in range(len(nodes)):
        nodes[row] = 0
    for level in range(len(columns)):
        values, cut, bit = bins[columns[level]], np.uint8(cuts[level]), np.uint32(1 << level)
        for row in range(len(nodes)):
            nodes[row] |= bit if values[row] > cut else np.uint32(0)


@bare_kernel
def _fit_leaves(
    rows: BinnedRows, search: TreeSearch, output: int, sums: Floats, leaves: Floats
) -> None:
    """Take one shrunken Newton step per leaf for one output. A leaf of very few rows takes none."""
    slopes, curvatures = rows.outputs.slopes[output], rows.outputs.curvatures[output]
    for leaf in range(len(leaves)):
        sums[leaf, 0], sums[leaf, 1], sums[leaf, 2] = 0, search.penalty, 0
    for row in range(len(rows.nodes)):
        sums[rows.nodes[row], 0] += slopes[row]
        sums[rows.nodes[row], 1] += curvatures[row]
        sums[rows.nodes[row], 2] += 1
    for leaf in range(len(leaves)):
        step = -search.rate * sums[leaf, 0] / sums[leaf, 1]
        leaves[leaf, output] = step if sums[leaf, 2] >= FEWEST_ROWS else 0


@bare_kernel
def _make_monotone(leaves: Floats, weights: Floats, columns: Ints, directions: Ints) -> None:
    """Put every two leaves in order that differ in one question about a constrained column.

    Those out of order get their weighted mean, again and again. That only nears an order, so the
    last sweep lifts the one that should be higher, which leaves the earlier levels in order.
    """
    for sweep in range(_POOLING_SWEEPS + 1):
        n_wrong = 0
        for level in range(len(columns)):
            direction, bit = directions[columns[level]], 1 << level
            for leaf in range(len(leaves) if direction else 0):
                lower, higher = (leaf ^ bit, leaf) if direction > 0 else (leaf, leaf ^ bit)
                if leaf & bit and leaves[lower] > leaves[higher]:
                    n_wrong += 1
                    if sweep < _POOLING_SWEEPS:
                        total = weights[lower] * leaves[lower] + weights[higher] * leaves[higher]
                        leaves[lower] = total / (weights[lower] + weights[higher])
                    leaves[higher] = leaves[lower]
        if n_wrong == 0:
            break


@bare_kernel
def _add_leaves(rows: BinnedRows, output: int, leaves: Floats) -> None:
    for raw, nodes in (
        (rows.outputs.raw[output], rows.nodes),
        (rows.held_out_raw[output], rows.held_out_nodes),
    ):
        for row in range(len(nodes)):
            raw[row] += leaves[nodes[row], output]
