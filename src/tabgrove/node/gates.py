"""The gate of any entmax, as a table that the kernels interpolate."""

import math
from functools import lru_cache

import numpy as np

from tabgrove.arrays import Floats

_POINTS = 8193
_SMALLEST_GATE = 1e-8  # beyond this, float32 cannot tell a gate from 0 or 1


@lru_cache(maxsize=16)
def gate_table(alpha: float) -> tuple[Floats, float]:
    """The first entry of entmax([z, 0]) on an even grid over [-reach, reach], and the reach.

    The table is empty for 1.5, whose closed form the kernels know.
    """
    if alpha == 1.5:
        return np.empty(0, np.float32), 2.0
    reach = float(gate_input(np.array(1 - _SMALLEST_GATE), alpha))
    grid = np.linspace(-reach, reach, _POINTS)
    low, high = np.full(_POINTS, 1e-300), np.full(_POINTS, 1 - 1e-16)
    for _ in range(40):
        middle = (low + high) / 2
        below = gate_input(middle, alpha) < grid
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return low.astype(np.float32), reach


def gate_input(gate: Floats, alpha: float) -> Floats:
    """The z at which the gate has this value: the inverse has a closed form for every alpha."""
    if alpha == 1:
        return np.log(gate) - np.log1p(-gate)
    return (gate ** (alpha - 1) - (1 - gate) ** (alpha - 1)) / (alpha - 1)


def count_upper_levels(depth: int, n_outputs: int) -> int:
    """Of a tree: those that are folded one by one, after one matrix product for the rest."""
    return max(0, round((depth - math.log2(n_outputs)) / 2))
