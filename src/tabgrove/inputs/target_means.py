"""Target encoding (Micci-Barreca, 2001), cross-fitted so that no row sees its own target."""

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.targets.samples import Sample
from tabgrove.targets.splits import CrossFolds

_FOLDS = 10
_PRIOR_ROWS, _PRIOR_ROWS_OVER_TIME = 10.0, 1.0


def prior_rows_for(sample: Sample) -> float:
    """Return how many rows' worth of the overall mean a level's mean is shrunk by.

    Over time a level has ever more earlier rows, so shrinking would make its mean drift.
    """
    return _PRIOR_ROWS if sample.times is None else _PRIOR_ROWS_OVER_TIME


def level_means(
    codes: Ints, n_codes: int, targets: Floats, weight: Floats, prior_rows: float = _PRIOR_ROWS
) -> Floats:
    """Return each level's mean target less the overall mean, shrunk if rare: [codes, targets]."""
    weighted = (targets - np.average(targets, axis=0, weights=weight)) * weight[:, None]
    sums = np.stack([np.bincount(codes, column, n_codes) for column in weighted.T], axis=1)
    return sums / (np.bincount(codes, weight, n_codes)[:, None] + prior_rows)


def cross_fitted_means(
    codes: Ints,
    n_codes: int,
    targets: Floats,
    sample: Sample,
    rng: np.random.Generator,
    prior_rows: float,
) -> Floats:
    """Return `level_means` for each row, from other folds that are no later: [rows, targets]."""
    folds, stages = CrossFolds.of(len(codes), sample.group, sample.times, _FOLDS, rng)
    codes, weight, n_stages = codes.astype(np.int64), sample.weight, stages.max() + 1
    cells = np.unique(codes * (folds.max() + 1) + folds, return_inverse=True)[1]

    def in_other_folds(values: Floats) -> tuple[Array, Array]:
        """For each row, the sums over its level and over all levels."""
        by_stage = np.bincount(codes * n_stages + stages, values, n_codes * n_stages)
        so_far = by_stage.reshape(n_codes, n_stages).cumsum(axis=1)
        of_level = so_far[codes, stages] - np.bincount(cells, values)[cells]
        return of_level, so_far.sum(axis=0)[stages] - np.bincount(folds, values)[folds]

    level_weight, all_weight = in_other_folds(weight)
    encoded = np.empty(targets.shape)
    for column, target in enumerate(targets.T):
        level_sum, all_sum = in_other_folds(target * weight)
        overall = all_sum / np.maximum(all_weight, 1e-9)
        encoded[:, column] = (level_sum - level_weight * overall) / (level_weight + prior_rows)
    return encoded


def main_targets(sample: Sample, most: int) -> Ints:
    """Choose the first target columns, or the commonest classes. Of two classes, one is enough."""
    if sample.y.ndim == 2:
        return np.arange(min(sample.y.shape[1], most), dtype=np.int64)
    classes = np.argsort(-np.bincount(sample.y), kind="stable").astype(np.int64)
    return classes[: most if len(classes) > 2 else 1]


def target_columns(sample: Sample, chosen: Ints) -> Floats:
    return sample.y[:, chosen] if sample.y.ndim == 2 else (sample.y[:, None] == chosen) * 1.0
