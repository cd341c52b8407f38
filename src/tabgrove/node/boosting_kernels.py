"""Growing one hard oblivious tree on binned columns, a level at a time.

A row's statistics are (gradient, curvature) pairs, one per output, side by side. With several
outputs they are padded with zeros to a multiple of eight floats.
"""

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.runtime.kernels import kernel
from tabgrove.runtime.lanes import tiles


def statistics_width(n_outputs: int) -> int:
    return 2 if n_outputs == 1 else -(-n_outputs // 4) * 8


@kernel
def gather_statistics(
    gradient: Floats, curvature: Floats, weight: Floats, rows: Ints, statistics: Floats
) -> None:
    for i, row in enumerate(rows):
        for output in range(gradient.shape[1]):
            statistics[i, 2 * output] = gradient[row, output] * weight[row]
            statistics[i, 2 * output + 1] = curvature[row, output] * weight[row]


@kernel
def score_columns(
    bins: Array,  # [columns, all rows] uint8
    n_bins: Ints,  # [columns]
    candidates: Ints,
    rows: Ints,  # the rows that choose this tree, uint32
    nodes: Ints,  # [all rows] uint32
    n_nodes: int,
    statistics: Floats,  # [rows, width]
    penalty: float,
    histogram: Floats,  # room for [bins, nodes, width]
    gains: Floats,  # [candidates, cuts]; cut `i` has bins up to `i` on its low side
) -> None:
    """The second-order gain of every cut of each candidate, summed over all nodes."""
    width = statistics.shape[1]
    span, l2 = n_nodes * width, np.float32(penalty)
    for candidate, column in enumerate(candidates):
        values = bins[column]
        histogram[: n_bins[column] * span] = 0
        if width == 2:
            sums, pairs = tiles(histogram, 2), tiles(statistics, 2)
            for i in range(len(rows)):
                sums[np.intp(values[rows[i]]) * n_nodes + nodes[rows[i]]] += pairs[i]
        else:
            totals, octets, n_octets = tiles(histogram, 8), tiles(statistics, 8), width // 8
            for i in range(len(rows)):
                cell = (np.intp(values[rows[i]]) * n_nodes + nodes[rows[i]]) * n_octets
                for octet in range(n_octets):
                    totals[cell + octet] += octets[i * n_octets + octet]

        for cut in range(1, n_bins[column]):
            low, high = histogram[(cut - 1) * span :], histogram[cut * span :]
            for cell in range(span):
                high[cell] += low[cell]
        whole = histogram[(n_bins[column] - 1) * span :]
        gains[candidate].fill(-np.inf)
        for cut in range(n_bins[column] - 1):
            low, gain = histogram[cut * span :], np.float32(0)
            for pair in range(np.uintp(span // 2)):
                g, h = pair + pair, pair + pair + np.uintp(1)
                g_low, h_low = low[g], low[h] + l2
                g_high, h_high = whole[g] - low[g], abs(whole[h] - low[h]) + l2
                gain += (g_low * g_low * h_high + g_high * g_high * h_low) / (h_low * h_high)
            gains[candidate, cut] = gain


@kernel
def descend(values: Array, cut: int, level: int, nodes: Ints) -> None:
    """Set bit `level` for the rows above the cut."""
    for row in range(len(nodes)):
        nodes[row] |= np.uint32(values[row] > cut) << np.uint32(level)


@kernel
def fit_leaves(
    gradient: Floats,  # [rows, outputs]
    curvature: Floats,
    weight: Floats,
    nodes: Ints,
    penalty: float,
    rate: float,
    leaves: Floats,  # [leaves, outputs]
) -> None:
    """One shrunken Newton step per leaf."""
    g, h = np.zeros(leaves.shape), np.zeros(leaves.shape)
    for row, node in enumerate(nodes):
        for output in range(leaves.shape[1]):
            g[node, output] += gradient[row, output] * weight[row]
            h[node, output] += curvature[row, output] * weight[row]
    for node in range(len(leaves)):
        for output in range(leaves.shape[1]):
            leaves[node, output] = -rate * g[node, output] / (h[node, output] + penalty)


@kernel
def add_leaves(leaves: Floats, nodes: Ints, raw: Floats) -> None:
    for row, node in enumerate(nodes):
        for output in range(leaves.shape[1]):
            raw[row, output] += leaves[node, output]
