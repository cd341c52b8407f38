"""The usual errors, straight from raw outputs, as kernels. `Task.error` has their twins.

A fit asks for them thousands of times, and NumPy's many small calls would hold Python's lock.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.targets.metrics import PROBABILITY_FLOOR
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Regression, Task

_SOFTMAX, _LOGISTIC, _SQUARED_ERROR = range(3)
_KINDS = {"softmax": _SOFTMAX, "logistic": _LOGISTIC, "squared_error": _SQUARED_ERROR}
_MOST_LOG_LOSS = -math.log(PROBABILITY_FLOOR)


def error_of_raw(task: Task, sample: Sample) -> Callable[[Floats], float]:
    """Return the function that takes the sample's raw outputs to the task's error."""
    if isinstance(task, Regression) and task.n_outputs > 1 and not task.has_several_quantiles:
        task = task.without_units()  # or the target in the largest units would decide alone
    is_plain = not isinstance(task, Regression) or (task.n_outputs == 1 and task.scale[0] > 0)
    if task.loss not in _KINDS or not is_plain:
        return lambda raw: task.error(task.respond(raw), sample)
    kind, y = _KINDS[task.loss], np.array(sample.y.reshape(len(sample), -1), np.float64, order="C")
    weight = sample.weight / sample.weight.sum(dtype=np.float64)
    scale = float(task.scale[0]) if isinstance(task, Regression) else 1.0
    return partial(_error, kind, y, weight, scale)


def _error(kind: int, y: Floats, weight: Floats, scale: float, raw: Floats) -> float:
    """Not a closure, as a cluster would then be sent the kernel itself."""
    mean = _mean_loss(kind, np.array(raw, np.float64, order="C"), y, weight)
    return scale * math.sqrt(mean) if kind == _SQUARED_ERROR else mean


@bare_kernel
def _mean_loss(kind: int, raw: Floats, y: Floats, weight: Floats) -> float:
    total = 0.0
    for row in range(len(raw)):
        own, loss = raw[row], 0.0
        if kind == _SOFTMAX:
            odds = 0.0
            for value in own:
                odds += math.exp(min(value - own[int(y[row, 0])], _MOST_LOG_LOSS))
            loss = min(math.log(odds), _MOST_LOG_LOSS)
        elif kind == _LOGISTIC:
            for label in range(len(own)):
                against = own[label] * (1 - 2 * y[row, label])
                loss += math.log1p(math.exp(min(against, _MOST_LOG_LOSS))) / len(own)
        else:
            loss = (own[0] - y[row, 0]) ** 2
        total += weight[row] * loss
    return total
