"""Target encoding (Micci-Barreca, 2001), cross-fitted so that no row sees its own target."""

import numpy as np

from tabgrove.arrays import Floats, Ints

_FOLDS = 10
_PRIOR_ROWS = 10.0


def level_means(codes: Ints, n_codes: int, targets: Floats, weight: Floats) -> Floats:
    """[codes, targets]: each level's mean target, less the overall mean, shrunk to zero if rare."""
    weighted = (targets - np.average(targets, axis=0, weights=weight)) * weight[:, None]
    sums = np.stack([np.bincount(codes, column, n_codes) for column in weighted.T], axis=1)
    return sums / (np.bincount(codes, weight, n_codes)[:, None] + _PRIOR_ROWS)


def cross_fitted_means(
    codes: Ints, n_codes: int, targets: Floats, weight: Floats, rng: np.random.Generator
) -> Floats:
    """[rows, targets]: `level_means` for each row, from the other folds only."""
    encoded = np.zeros(targets.shape)
    folds = rng.permutation(len(codes)) % _FOLDS
    for fold in range(min(_FOLDS, len(codes)) if len(codes) > 1 else 0):
        own, rest = folds == fold, folds != fold
        encoded[own] = level_means(codes[rest], n_codes, targets[rest], weight[rest])[codes[own]]
    return encoded
