"""Cutting a column of numbers into bands."""

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.inputs.quantiles import band_ends

_MOST_DIGITS = 8


def band_edges(values: Floats, most_bands: int) -> Floats:
    """Return the upper end of each band but the last. Bands have about as many rows each."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    below = band_ends(counts, most_bands)
    return _roundest_between(distinct[below], distinct[below + 1])


def _roundest_between(lows: Floats, highs: Floats) -> Floats:
    """Return the number with the fewest digits from each low up to just under its high."""
    written, found = lows.astype(str).astype(np.float64), lows.copy()
    exponents = np.floor(np.log10(np.maximum(np.abs(written), 1e-30)))
    for n_digits in range(_MOST_DIGITS, 0, -1):
        unit = 10.0 ** (exponents + 1 - n_digits)
        rounded = (np.ceil(np.round(written / unit, 4)) * unit).astype(lows.dtype) + 0  # never -0
        found = np.where((lows <= rounded) & (rounded < highs), rounded, found)
    return found


def as_intervals(edges: Floats) -> list[pd.Interval]:
    return list(pd.IntervalIndex.from_breaks([-np.inf, *edges, np.inf]))


def show_band(band: pd.Interval) -> str:
    low, high = (f"{edge:.9g}" for edge in (band.left, band.right))
    if np.isinf(band.left):
        return "any" if np.isinf(band.right) else f"up to {high}"
    return f"over {low}" if np.isinf(band.right) else f"over {low} to {high}"
