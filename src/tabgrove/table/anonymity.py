"""Summaries of a column's numbers that a model may store, because none is one row's own value."""

import math

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime.kernels import bare_kernel

FEWEST_ROWS = 3  # that must share a level, word, value or leaf before a model stores it
_RANGE_DIGITS = 3  # significant digits of the span, to which a range is rounded


def pooled_values(values: Floats) -> tuple[Floats, Ints]:
    """Return rising points that stand for the values, and how many values are nearest to each.

    A value that three rows share is a point itself. The others are sorted, and every three
    neighbours give their mean. The values must not be NaN.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if (is_shared := counts >= FEWEST_ROWS).all():
        return distinct, counts
    rare = distinct[~is_shared].repeat(counts[~is_shared]).astype(np.float64)
    n_pools = max(len(rare) // FEWEST_ROWS, int(not is_shared.any()))
    starts = np.arange(n_pools) * len(rare) // max(n_pools, 1)
    means = np.add.reduceat(rare, starts) / np.diff(starts, append=len(rare))
    points = np.union1d(distinct[is_shared], means.astype(values.dtype))
    nearest = np.searchsorted((points[:-1].astype(np.float64) + points[1:]) / 2, distinct)
    counts = np.bincount(nearest, counts, len(points)).astype(np.int64)
    return points[counts > 0], counts[counts > 0]


def rounded_median(middle: float, spread: float) -> float:
    """Round a median, which is one row's own value, to the power of ten below the spread."""
    return round(float(middle), -math.floor(math.log10(spread)))


def count_sharers(values: Ints, people: Ints | None) -> Ints:
    """Count the rows that have each value from 0 up, or the different people if those are known."""
    if people is not None:
        span = people.max() + 1
        values = np.unique(values.astype(np.int64) * span + people) // span
    return np.bincount(values)


def thinned_with_ends(values: Floats, most: int) -> Floats:
    """Return about `most` of the values, among them one pool's worth from either end."""
    if len(values) <= most:
        return values
    ends, drawn = FEWEST_ROWS, np.random.default_rng(0).choice(len(values), most, replace=False)
    is_kept = np.zeros(len(values), bool)
    is_kept[drawn] = is_kept[:ends] = is_kept[-ends:] = True
    return np.partition(values, [ends, -ends])[is_kept]


def shared_ranges(numbers: Floats, rows: Ints, slots: Ints) -> Floats:
    """Return [2, slots]: the third lowest and third highest value in those rows, rounded outwards.

    A slot with too few values to have both gets NaN.
    """
    extremes = np.full((2, len(slots), FEWEST_ROWS), -np.inf, np.float32)
    _keep_extremes(np.asarray(numbers), rows.astype(np.int64), slots.astype(np.int32), extremes)
    outwards = extremes[..., -1].astype(np.float64)  # the lows are negated
    with np.errstate(all="ignore"):
        span = outwards.sum(axis=0)
        step = 10.0 ** (np.floor(np.log10(span)) + 1 - _RANGE_DIGITS)
        rounded = np.where(span > 0, np.ceil(np.round(outwards / step, 3)) * step, outwards)
    return np.where(span >= 0, rounded * [[-1], [1]] + 0, np.nan).astype(np.float32)


@bare_kernel
def _keep_extremes(numbers: Floats, rows: Ints, slots: Ints, extremes: Floats) -> None:
    """Fill each slot's falling lists of its largest negated values, and of its largest values."""
    for row in rows:
        for i in range(len(slots)):
            for side in range(2):
                value = numbers[row, slots[i]] * np.float32(2 * side - 1)
                if value > extremes[side, i, FEWEST_ROWS - 1]:
                    for place in range(FEWEST_ROWS):
                        known = extremes[side, i, place]
                        extremes[side, i, place], value = max(value, known), min(value, known)
