"""How much worse than the blend another model would score, judged without any labels.

The blend stands in for the truth. It has seen every training row, so the two are compared on rows
that are recombined from them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_expit

from tabgrove.arrays import Floats
from tabgrove.losses.links import Link
from tabgrove.table.table import UNKNOWN_CODE, Table
from tabgrove.targets.samples import MOST_DRAWN_FROM, Sample
from tabgrove.targets.tasks import Classification, Regression, Task
from tabgrove.targets.wild import WILD

_RARE_ROWS, _UNSEEN_SHARE = 2, 0.3
_TINY = 1e-12


def recombined_rows(sample: Sample, count: int, share: float, rng: np.random.Generator) -> Table:
    """Draw rows by their weight, and give each about that share of its cells from another."""
    sample, n_columns = sample.thinned(MOST_DRAWN_FROM), sample.table.layout.n_columns
    own, other = (sample.table.take(sample.draw_rows(count, rng)) for _ in range(2))
    is_own = rng.random((count, n_columns), np.float32) >= share
    is_own[np.arange(count), rng.integers(n_columns, size=count)] = False
    table = own.mixed_with(other, lambda *_: is_own)
    # New rows bring unseen levels about as often as these have levels that occur once.
    for codes, known in zip(table.codes.T, sample.table.codes[sample.rows].T, strict=True):
        is_rare = np.bincount(known)[codes] <= _RARE_ROWS
        codes[is_rare & (rng.random(count) < _UNSEEN_SHARE)] = UNKNOWN_CODE
    return table


@dataclass(frozen=True)
class BlendDistance:
    """The blend's calibrated raw outputs for some rows, as the measure of other outputs."""

    task: Task
    raw: Floats

    def deviations(self, other: Floats) -> Floats:
        """Return a vector that is linear in the difference. Its square is about `divergence`."""
        change, task = other - self.raw, self.task
        if task.loss.link is Link.SOFTMAX:
            chances = task.respond(self.raw)
            change -= (chances * change).sum(axis=1, keepdims=True)
            return (change * np.sqrt(chances / (2 * len(change)))).ravel()
        curvature: Floats | float = np.exp(2 * self.raw) if task.has_log_link else 1.0
        if task.loss.link is Link.LOGIT:
            curvature = np.exp(log_expit(self.raw) + log_expit(-self.raw))
        return (change * np.sqrt(curvature / (2 * change.size))).ravel()

    def divergence(self, other: Floats) -> float:
        """Return the mean Kullback-Leibler divergence, or for numbers half the squared distance."""
        if not isinstance(self.task, Classification):
            return float(np.square(self.deviations(other)).sum())
        own, theirs = (
            self.task.loss.link.log_probabilities(self.raw),
            self.task.loss.link.log_probabilities(other),
        )
        return float((np.exp(own) * (own - theirs)).sum(axis=-1).mean())

    def score(self, other: Floats) -> float:
        return -self.divergence(other)

    def unit(self, held_out: Sample, raw: Floats) -> float:
        """Return the divisor that makes a divergence a share of the loss.

        `raw` has the blend's outputs for the held-out rows.
        """
        if not isinstance(task := self.task, Regression):
            own = self.task.loss.link.log_probabilities(self.raw)
            return max(_TINY, -float((np.exp(own) * own).sum(axis=-1).mean()))
        sizes = np.abs(task.standardise(task.respond(raw)) - held_out.y)
        sizes, power = (np.minimum(sizes, WILD), 1) if task.loss.is_robust else (sizes, 2)
        typical = np.average((sizes**power).mean(axis=1), weights=held_out.weight) ** (1 / power)
        return max(_TINY, float(typical) ** 2)
