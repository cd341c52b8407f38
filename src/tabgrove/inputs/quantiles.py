"""The one rule by which a column's values are divided, for bins, bands and the knots of curves.

Each function takes the `counts` of a column's distinct values in rising order, and returns
positions among those values.
"""

import numpy as np

from tabgrove.arrays import Floats, Ints

_TAIL_SHARE = 1 / 3  # of the marks, that are spread by `scale` and not by rank
_CAPPING_ROUNDS = 3


def even_marks(counts: Ints, n_marks: int, scale: Floats | None = None) -> Ints:
    """Return marks from the first value to the last, with about as many rows between any two.

    A value may get several marks. With a rising `scale`, such as the values themselves, some marks
    are spread evenly along that, so that thin tails get marks too.
    """
    mass = counts.astype(np.float64)
    for _ in range(_CAPPING_ROUNDS):  # or one very common value, such as 0, would take most marks
        mass = np.minimum(mass, mass.sum() / (n_marks - 1))
    places = np.cumsum(mass) / mass.sum()
    if scale is not None:
        along = (scale.astype(np.float64) - scale[0]) / (float(scale[-1]) - float(scale[0]))
        places = (1 - _TAIL_SHARE) * places + _TAIL_SHARE * along
    wanted = np.linspace(0, 1, n_marks) - 1e-12  # a place that is met exactly may be rounded down
    return np.searchsorted(places, wanted).clip(max=len(counts) - 1)


def kept_values(counts: Ints, most: int, scale: Floats | None = None) -> Ints:
    """Choose at most so many values to stand for all. If there are no more, all are kept."""
    if len(counts) <= most:
        return np.arange(len(counts))
    return np.unique(even_marks(counts, most, scale))


def band_ends(counts: Ints, most_bands: int, scale: Floats | None = None) -> Ints:
    """Return the last value of each band but the last. A few values get a band each."""
    if len(counts) <= most_bands:
        return np.arange(len(counts) - 1)
    return np.unique(even_marks(counts, most_bands + 1, scale)[1:-1].clip(max=len(counts) - 2))
