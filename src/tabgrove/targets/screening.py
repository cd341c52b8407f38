"""Which of a wide table's numbers are related to the target, each taken alone."""

from typing import Literal, TypeAlias

import numpy as np
from scipy.special import chdtrc

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime.kernels import kernel
from tabgrove.targets.encoding import main_targets, target_columns
from tabgrove.targets.samples import Sample

MostColumns: TypeAlias = int | Literal["auto"] | None

_WIDE = 200
_FEWEST_KEPT, _MOST_KEPT = 32, 1000
_FALSE_DISCOVERIES = 0.5  # generous, as a column may matter more together with others
_MOST_TARGETS, _MOST_CELLS = 10, 2e7
_N_BINS = 5  # four by the value, and one for a missing one


def screened_slots(sample: Sample, most: MostColumns) -> Ints:
    """Return the number slots to learn from, in their order."""
    n_slots = len(sample.table.layout.number_sources)
    if most is None or n_slots <= (_WIDE if most == "auto" else most) or sample.table.layout.sparse:
        return np.arange(n_slots)
    chances = chances_of_no_relation(sample)
    order = np.argsort(chances, kind="stable")
    if most == "auto":  # by Benjamini and Hochberg's rule
        passes = chances[order] <= _FALSE_DISCOVERIES * np.arange(1, n_slots + 1) / n_slots
        most = int(np.clip(1 + np.flatnonzero(passes).max(initial=0), _FEWEST_KEPT, _MOST_KEPT))
    return np.sort(order[:most])


def chances_of_no_relation(sample: Sample) -> Floats:
    """Return each number slot's p-value, from a test for a slope and one for any other shape."""
    sample = sample.thinned(max(2000, int(_MOST_CELLS / sample.table.numbers.shape[1])))
    y = target_columns(sample, main_targets(sample, _MOST_TARGETS))
    y = y - np.average(y, axis=0, weights=sample.weight)
    y *= sample.weight[:, None]
    y /= np.maximum(np.sqrt((y**2).mean(axis=0)), 1e-30)
    of_slope, of_bins, n_bins = _statistics(np.asarray(sample.table.numbers), sample.rows, y)
    freedom = y.shape[1] * np.maximum(n_bins - 1, 1)
    chances = 2 * np.minimum(chdtrc(y.shape[1], of_slope), chdtrc(freedom, of_bins))
    return np.asarray(chances - 1e-300 * of_bins)  # which ranks those that round to zero


@kernel
def _statistics(numbers: Floats, rows: Ints, y: Floats) -> tuple[Floats, Floats, Ints]:
    """Both are chi-squared if a slot is unrelated to `y`, which is standardised."""
    n_slots, n_targets = numbers.shape[1], y.shape[1]
    n_known, means, spreads = np.zeros(n_slots), np.zeros(n_slots), np.zeros(n_slots)
    for row in rows:
        for slot in range(n_slots):
            value = numbers[row, slot]
            if not np.isnan(value):
                n_known[slot] += 1
                step = value - means[slot]
                means[slot] += step / n_known[slot]
                spreads[slot] += step * (value - means[slot])
    for slot in range(n_slots):
        spreads[slot] = max(np.sqrt(spreads[slot] / max(n_known[slot], 1)), 1e-30)

    counts, sums = np.zeros((n_slots, _N_BINS)), np.zeros((n_slots, _N_BINS, n_targets))
    products = np.zeros((n_slots, n_targets))
    for i in range(len(rows)):
        for slot in range(n_slots):
            z = (numbers[rows[i], slot] - means[slot]) / spreads[slot]
            place = _N_BINS - 1 if np.isnan(z) else (z > -0.67) + (z > 0) + (z > 0.67)
            counts[slot, place] += 1
            for target in range(n_targets):
                sums[slot, place, target] += y[i, target]
                products[slot, target] += 0 if np.isnan(z) else z * y[i, target]

    of_slope, of_bins, n_bins = np.zeros(n_slots), np.zeros(n_slots), np.zeros(n_slots, np.int64)
    for slot in range(n_slots):
        for target in range(n_targets):
            of_slope[slot] += products[slot, target] ** 2 / max(n_known[slot], 1)
        for place in range(_N_BINS):
            n_bins[slot] += counts[slot, place] > 0
            for target in range(n_targets):
                of_bins[slot] += sums[slot, place, target] ** 2 / max(counts[slot, place], 1)
    return of_slope, of_bins, n_bins
