"""Temperature scaling (Guo et al., 2017), fitted on held-out rows."""

import numpy as np
from scipy.optimize import minimize_scalar

from tabgrove.arrays import Floats
from tabgrove.targets.raw_errors import error_of_raw
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Task

_MOST_ROWS, _MOST_CELLS = 50_000, 500_000  # one number needs no more
_PRIOR_STRENGTH = 4.0  # a few separable rows would otherwise drive the temperature to zero


def fit_temperature(task: Task, raw: Floats, sample: Sample) -> float:
    """Find the divisor of the logits that minimises log loss. It never changes the top class."""
    used = np.arange(0, len(sample), 1 + max(len(sample) // _MOST_ROWS, raw.size // _MOST_CELLS))
    raw, error = raw[used], error_of_raw(task, sample.take(used))

    def objective(log_temperature: float) -> float:
        loss = error(raw / np.exp(log_temperature))
        return loss + _PRIOR_STRENGTH * log_temperature**2 / len(used)

    best = minimize_scalar(objective, bounds=(-2.5, 2.5), options={"xatol": 1e-3})
    return float(np.exp(best.x))
