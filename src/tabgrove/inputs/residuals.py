"""What the models so far got wrong, which is what a searched column has to explain."""

from typing import NamedTuple, Self

import numpy as np

from tabgrove.arrays import Bools, Floats, Ints
from tabgrove.losses.objective import Outputs, weighted_loss
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Task

_MOST_OUTPUTS = 4
_MOST_DEVIATIONS = 4  # of a number's residual, so that a few wild rows choose no column


class Residuals(NamedTuple):
    """Rows in the order of the folds that held them out. Any that no fold held out come last."""

    sample: Sample
    starts: Ints  # [folds + 2]: where each fold's rows begin, then the others, and then the end
    slopes: Floats  # [outputs, rows]: of the weighted loss
    variances: Floats  # [outputs, rows]: that the loss's curvature implies for each slope

    @classmethod
    def of(cls, task: Task, sample: Sample, raw: Floats, folds: Ints, n_folds: int) -> Self:
        """`raw` has the sample's outputs. In `folds`, a row of no fold has `n_folds`."""
        order, objective = np.argsort(folds, kind="stable"), task.objective()
        sample, outputs = sample.take(order), Outputs.room(objective, len(order))
        outputs.raw[:, : len(order)] = raw[order].T
        rows = sample.with_inputs(np.zeros((len(order), 0), np.float32))
        weighted_loss(objective, rows, np.arange(len(order)), 1.0, outputs)
        slopes, curvatures = (x[:, : len(order)] for x in (outputs.slopes, outputs.curvatures))
        if task.kind == "regression":
            limits = _MOST_DEVIATIONS * slopes.std(axis=1, keepdims=True)
            slopes = slopes.clip(-limits, limits)
        kept = np.argsort(-slopes.var(axis=1), kind="stable")[:_MOST_OUTPUTS]
        slopes, variances = slopes[kept], curvatures[kept] * sample.weight
        slopes = slopes - slopes.mean(axis=1, keepdims=True)
        variances *= (slopes**2).sum(axis=1, keepdims=True) / (
            variances.sum(axis=1)[:, None] + 1e-30
        )
        return cls(sample, np.searchsorted(folds[order], np.arange(n_folds + 2)), slopes, variances)

    @property
    def n_folds(self) -> int:
        return len(self.starts) - 2

    def take(self, is_kept: Bools) -> Self:
        starts = np.r_[0, np.cumsum(is_kept)][self.starts]
        own = (np.ascontiguousarray(each[:, is_kept]) for each in (self.slopes, self.variances))
        return type(self)(self.sample.take(is_kept), starts, *own)

    def thinned(self, most: int) -> Self:
        n_rows = len(self.sample)
        return self.take(np.random.default_rng(0).permutation(n_rows) < most)

    def for_fold(self, fold: int) -> Self:
        """Return the rows that one fold trains on, as if they were the only fold's."""
        rows = np.arange(len(self.sample))
        own = self.take((rows < self.starts[fold]) | (rows >= self.starts[fold + 1]))
        return own._replace(starts=np.array([0, 0, len(own.sample)]))
