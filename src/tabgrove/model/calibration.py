"""Temperature scaling (Guo et al., 2017), fitted on held-out rows."""

import numpy as np
from scipy.optimize import minimize_scalar

from tabgrove.arrays import Floats
from tabgrove.losses.links import Link
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Task

_MOST_ROWS, _MOST_CELLS = 50_000, 500_000  # one number needs no more
_PRIOR_STRENGTH = 4.0  # a few separable rows would otherwise drive the temperature to zero
_FEWEST_EVENTS = 0.5  # rows that a class counts as having
_MOST_SWEEPS, _NEGLIGIBLE_STEP = 10, 1e-3


def fit_temperature(
    task: Task, raw: Floats, sample: Sample, *, ignores_rates: bool = False
) -> float:
    """Find the divisor of the logits that minimises log loss. It never changes the top class.

    With `ignores_rates`, it is not asked to make up for classes that are too rare or too common.
    """
    used = np.arange(0, len(sample), 1 + max(len(sample) // _MOST_ROWS, raw.size // _MOST_CELLS))
    raw, sample = raw[used], sample.take(used)
    error, rates = task.error_of_raw(sample), class_rates(task, sample)

    def objective(log_temperature: float) -> float:
        logits = raw / np.exp(log_temperature)
        if ignores_rates:
            logits = logits + shifts_to_rates(task, logits, sample.weight, rates)
        return error(logits) + _PRIOR_STRENGTH * log_temperature**2 / len(used)

    best = minimize_scalar(objective, bounds=(-2.5, 2.5), options={"xatol": 1e-3})
    return float(np.exp(best.x))


def class_rates(task: Task, sample: Sample) -> Floats:
    """Return the weighted share of the rows in the class or label that each raw output is about."""
    if task.loss.link is Link.SOFTMAX:
        counts = np.bincount(sample.y, sample.weight, task.n_outputs)
    else:
        counts = np.einsum("r,ro->o", sample.weight, sample.y.reshape(len(sample), -1), dtype=float)
    total = sample.weight.sum(dtype=np.float64)
    return np.asarray(counts.clip(_FEWEST_EVENTS, total - _FEWEST_EVENTS) / total)


def shifts_to_rates(task: Task, logits: Floats, weight: Floats, rates: Floats) -> Floats:
    """Return what to add to the logits, so that the mean probabilities are those rates."""
    link = task.loss.link
    shifts, weight = np.zeros(len(rates)), weight / weight.sum(dtype=np.float64)
    for _ in range(_MOST_SWEEPS):
        means = np.einsum("r,ro->o", weight, link.to_mean(logits + shifts)).clip(1e-12, 1 - 1e-12)
        shifts += (step := link.to_raw(rates) - link.to_raw(means))
        if np.abs(step).max() < _NEGLIGIBLE_STEP:
            break
    return shifts
