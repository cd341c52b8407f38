"""Wild targets, such as a few of 999,999 among single digits, which a robust loss is to ignore."""

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.targets.tasks import Task

WILD = 20  # typical deviations from the centre
_GAP = 10  # times the next smaller target
_MOST_ROWS, _MOST_SHARE = 10, 0.02


def tamed(task: Task, y: Floats) -> Floats:
    """Move the few encoded targets beyond a wide gap to its near side. A long tail has none."""
    if not task.loss.is_robust or np.abs(y).max(initial=0) <= WILD:
        return y
    most = min(max(_MOST_ROWS, int(_MOST_SHARE * len(y))), len(y) // 4)
    largest = np.maximum(np.sort(np.abs(y), axis=0)[-most - 1 :], 1)
    is_below_gap = largest[1:] > np.maximum(_GAP * largest[:-1], WILD)
    limits = np.where(is_below_gap, largest[:-1], np.inf).min(axis=0, initial=np.inf)
    return np.asarray(y.clip(-limits, limits))
