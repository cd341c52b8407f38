"""Target encoding (Micci-Barreca, 2001), cross-fitted so that no row sees its own target."""

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.targets.samples import Sample

_FOLDS = 10
_PRIOR_ROWS = 10.0


def level_means(codes: Ints, n_codes: int, targets: Floats, weight: Floats) -> Floats:
    """Return each level's mean target less the overall mean, shrunk if rare: [codes, targets]."""
    weighted = (targets - np.average(targets, axis=0, weights=weight)) * weight[:, None]
    sums = np.stack([np.bincount(codes, column, n_codes) for column in weighted.T], axis=1)
    return sums / (np.bincount(codes, weight, n_codes)[:, None] + _PRIOR_ROWS)


def cross_fitted_means(
    codes: Ints, n_codes: int, targets: Floats, sample: Sample, rng: np.random.Generator
) -> Floats:
    """Return `level_means` for each row, from the other folds only: [rows, targets]."""
    encoded, weight = np.zeros(targets.shape), sample.weight
    units = np.arange(len(codes)) if sample.group is None else sample.group
    folds = rng.permutation(units.max() + 1)[units] % _FOLDS
    for fold in range(_FOLDS):
        own, rest = folds == fold, folds != fold
        if own.any() and rest.any():
            means = level_means(codes[rest], n_codes, targets[rest], weight[rest])
            encoded[own] = means[codes[own]]
    return encoded


def main_targets(sample: Sample, most: int) -> Ints:
    """Choose the first target columns, or the commonest classes. Of two classes, one is enough."""
    if sample.y.ndim == 2:
        return np.arange(min(sample.y.shape[1], most), dtype=np.int64)
    classes = np.argsort(-np.bincount(sample.y), kind="stable").astype(np.int64)
    return classes[: most if len(classes) > 2 else 1]


def target_columns(sample: Sample, chosen: Ints) -> Floats:
    return sample.y[:, chosen] if sample.y.ndim == 2 else (sample.y[:, None] == chosen) * 1.0
