"""Which of a wide table's numbers are related to the target, each taken alone."""

from typing import Literal, TypeAlias

import numpy as np
from scipy.special import chdtrc

from tabgrove.arrays import Floats, Ints
from tabgrove.inputs.derived import once_per_fold
from tabgrove.inputs.target_means import main_targets, target_columns
from tabgrove.runtime.kernels import kernel
from tabgrove.targets.samples import Sample

MostColumns: TypeAlias = int | Literal["auto"] | None

_WIDE = 200
_FEWEST_KEPT, _MOST_KEPT = 32, 1000
_FALSE_DISCOVERIES = 0.5  # generous, as a column may matter more together with others
_MOST_TARGETS, _MOST_CELLS = 10, 2e7
_CUTS = (0.67, 0.0, -0.67, -np.inf)  # between four bins by the value, and one for a missing one


@once_per_fold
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
    numbers, y = np.asarray(sample.table.numbers), np.array(y, np.float32, order="C")
    n_known, means, spreads = _moments(numbers, sample.rows)
    sums = _sums(numbers, sample.rows, means, spreads, np.c_[np.ones(len(y), np.float32), y])
    of_slope = (sums[1:, 0].astype(np.float64) ** 2).sum(axis=0) / np.maximum(n_known, 1)
    totals = np.r_[len(y), y.sum(axis=0)][:, None, None]
    bins = np.diff(
        sums[:, 1:], axis=1, prepend=0, append=np.broadcast_to(totals, sums[:, :1].shape)
    )
    of_bins = ((bins[1:] ** 2).sum(axis=0) / np.maximum(bins[0], 1)).sum(axis=0)
    n_bins = np.count_nonzero(bins[0], axis=0)
    freedom = y.shape[1] * np.maximum(n_bins - 1, 1)
    chances = 2 * np.minimum(chdtrc(y.shape[1], of_slope), chdtrc(freedom, of_bins))
    return np.asarray(chances - 1e-300 * of_bins)  # which ranks those that round to zero


@kernel
def _moments(numbers: Floats, rows: Ints) -> tuple[Floats, Floats, Floats]:
    """Return each slot's count of known values, their mean and their standard deviation."""
    n_known, sums, squares = np.zeros((3, numbers.shape[1]))
    for row in rows:
        own = numbers[row]
        for slot in range(len(own)):
            value = 0.0 if np.isnan(own[slot]) else np.float64(own[slot])
            n_known[slot] += not np.isnan(own[slot])
            sums[slot] += value
            squares[slot] += value * value
    for slot in range(len(sums)):
        sums[slot] /= max(n_known[slot], 1)
        variance = squares[slot] / max(n_known[slot], 1) - sums[slot] ** 2
        squares[slot] = np.sqrt(max(variance, 1e-12 * sums[slot] ** 2, 1e-60))  # above rounding
    return n_known, sums, squares


@kernel
def _sums(numbers: Floats, rows: Ints, means: Floats, spreads: Floats, y: Floats) -> Floats:
    """Return [targets, 5, slots]: the sums of y times z, and of y where z is over each cut."""
    sums, z = np.zeros((y.shape[1], 5, len(means)), np.float32), np.empty(len(means), np.float32)
    for i in range(len(rows)):
        own = numbers[rows[i]]
        for slot in range(len(z)):
            z[slot] = (own[slot] - means[slot]) / spreads[slot]
        for target in range(y.shape[1]):
            value, products = y[i, target], sums[target, 0]
            for slot in range(len(z)):
                products[slot] += np.float32(0) if np.isnan(z[slot]) else z[slot] * value
            for number, cut in enumerate(_CUTS):
                over = sums[target, 1 + number]
                for slot in range(len(z)):
                    over[slot] += value if z[slot] > np.float32(cut) else np.float32(0)
    return sums
