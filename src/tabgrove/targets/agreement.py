"""How far rows that belong together agree in their targets or errors, and whether that is luck."""

import numpy as np

from tabgrove.arrays import Floats, Ints

_SHUFFLED_CELLS, _FEWEST_SHUFFLES, _MOST_SHUFFLES = 2_000_000, 20, 3000


def agreement(values: Floats, groups: Ints) -> float:
    """Return the correlation between two rows of one group: 0 if independent, and 1 if equal.

    `values` is [rows, columns]. Every group counts alike, so that one huge group, such as that of
    the key "unknown", decides nothing. Groups of one row do not count.
    """
    sizes = np.bincount(groups)
    if np.count_nonzero(is_repeated := sizes > 1) < 2:
        return 0.0
    weight = (is_repeated / np.maximum(sizes, 1))[groups]
    centred = values - np.average(values, axis=0, weights=weight)
    total = float(np.average((centred**2).sum(axis=1), weights=weight))
    shared = sum(shared_variance(column, groups) for column in centred.T)
    return shared / total if total > 1e-12 * np.mean(values**2) else 0.0


def shared_variance(values: Floats, groups: Ints) -> float:
    """Return the mean product of two different rows of one group, as a mean over the groups."""
    sizes, sums, squares = (np.bincount(groups, each) for each in (None, values, values**2))
    n_pairs = sizes * (sizes - 1)
    products = (sums**2 - squares)[n_pairs > 0] / n_pairs[n_pairs > 0]
    return float(products.mean()) if len(products) else 0.0


def is_beyond_chance(values: Floats, groups: Ints) -> bool:
    """Tell whether the groups agree more than in each of many shuffles of the rows."""
    found, rng = agreement(values, groups), np.random.default_rng(0)
    n_shuffles = np.clip(_SHUFFLED_CELLS // values.size, _FEWEST_SHUFFLES, _MOST_SHUFFLES)
    return all(agreement(values, rng.permutation(groups)) < found for _ in range(n_shuffles))
