"""Ridge or logistic regression on sparse rows of length 1, once for each fold that is left out."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.runtime.kernels import kernel
from tabgrove.runtime.threads import map_tasks
from tabgrove.targets.splits import CrossFolds

FOLDS = 10
_SWEEPS, _INNER_STEPS = 6, 16
_RIDGE_PENALTIES, _LOGISTIC_PENALTIES = (0.3, 1.0, 3.0, 10.0), (0.03, 0.1, 0.3, 1.0)
_TRIAL_FOLDS = 3


@dataclass(frozen=True)
class FoldedRegression:
    """Each target has a model of its own. Its outputs are relative to the target's mean."""

    x: sparse.csr_array
    y: Floats  # [rows, targets]; 0 or 1 if `is_logistic`
    weight: Floats
    folds: CrossFolds
    is_logistic: bool

    def best_penalty(self) -> tuple[float, float]:
        """Return the lowest squared error on the last few folds, and the penalty that has it."""
        numbers = np.unique(self.folds.folds)
        n_tried = min(_TRIAL_FOLDS, max(1, np.count_nonzero(numbers > FOLDS) or len(numbers) - 1))
        is_held_out = self.folds.folds >= numbers[-n_tried]

        def error_with(penalty: float) -> tuple[float, float]:
            raw = self.x[is_held_out] @ self._fit(~is_held_out, penalty)
            raw = raw + self._constants(~is_held_out)
            errors = (expit(raw) if self.is_logistic else raw) - self.y[is_held_out]
            return float(np.einsum("r,ro,ro->", self.weight[is_held_out], errors, errors)), penalty

        return min(
            map_tasks(error_with, _LOGISTIC_PENALTIES if self.is_logistic else _RIDGE_PENALTIES)
        )

    def fit(self, penalty: float, wanted: CrossFolds) -> tuple[Floats, dict[int, Floats]]:
        """Return the weights for new rows, and for each of the `wanted` folds its own."""
        numbers, first = np.unique(wanted.folds, return_index=True)

        def fit_for(i: int) -> Floats:
            is_known = self.folds.stages <= wanted.stages[first[i]]
            return self._fit(is_known & (self.folds.folds != numbers[i]), penalty)

        by_fold = map_tasks(fit_for, range(len(numbers)))
        if wanted.stages.any():  # the early folds have learned from too little to be averaged
            weights = self._fit(np.ones(len(self.y), bool), penalty)
        else:
            weights = np.mean(by_fold, axis=0)
        return np.ascontiguousarray(weights), dict(zip(numbers.tolist(), by_fold, strict=True))

    def _constants(self, is_known: Array) -> Floats:
        rows = is_known if is_known.any() else slice(None)
        means = np.average(self.y[rows], axis=0, weights=self.weight[rows])
        return logit(means.clip(1e-4, 1 - 1e-4)) if self.is_logistic else means

    def _fit(self, is_known: Array, penalty: float) -> Floats:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(is_known))
        x, pulls = (self.x.data, self.x.indices, self.x.indptr), self.weight / np.float64(penalty)
        weights = np.zeros((self.y.shape[1], self.x.shape[1]), np.float32)
        for own, y, constant in zip(weights, self.y.T, self._constants(is_known), strict=True):
            _descend(*x, rows, np.array(y, np.float64), constant, pulls, self.is_logistic, own)
        return weights.T


@kernel
def _descend(
    values: Floats,
    indices: Ints,
    ends: Ints,
    rows: Ints,
    y: Floats,
    constant: float,
    pulls: Floats,  # each row's weight over the penalty
    is_logistic: bool,
    weights: Floats,
) -> None:
    """Coordinate ascent on the dual (Shalev-Shwartz and Zhang, 2013).

    A row's dual is its pull times its error, once that dual itself has moved its output.
    """
    duals = np.zeros(len(y))
    for _ in range(_SWEEPS):
        for row in rows:
            entries, found = range(np.uint32(ends[row]), np.uint32(ends[row + 1])), np.float32(0)
            for entry in entries:
                found += values[entry] * weights[np.uint32(indices[entry])]
            others, dual, pull = constant + found - duals[row], duals[row], pulls[row]
            for _ in range(_INNER_STEPS if is_logistic else 0):  # with the steepest slope, 1 / 4
                chance = 1 / (1 + math.exp(-others - dual))
                dual -= (dual - pull * (y[row] - chance)) / (1 + pull / 4)
            if not is_logistic:
                dual = pull * (y[row] - others) / (1 + pull)
            step, duals[row] = np.float32(dual - duals[row]), dual
            for entry in entries:
                weights[np.uint32(indices[entry])] += step * values[entry]
