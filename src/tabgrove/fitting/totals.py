"""Making a model reproduce the total of its training targets, or the rates of their classes.

Early stopping, and averaging logarithms over bags, both leave it short of that total.
"""

from dataclasses import replace

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.model.bags import Model, predict_raw
from tabgrove.model.calibration import class_rates, shifts_to_rates
from tabgrove.model.fitted import Fitted
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Classification, Regression, Task

_MOST_ROWS, _MOST_CELLS = 100_000, 2_000_000
_SECONDS_PER_ROW = 1.5e-5
_NEGLIGIBLE_GAP = 0.003  # a share of the total


def seconds_to_balance(task: Task, n_rows: int, *, over_time: bool) -> float:
    n_passes = task.predicts_mean if isinstance(task, Regression) else 2 * over_time
    return n_passes * _SECONDS_PER_ROW * min(n_rows, _MOST_ROWS)


def with_rates_met(fitted: Fitted[Model], train: Sample) -> Fitted[Model]:
    """Shift a classifier's logits, so that its mean probabilities are the training rows' rates."""
    task, some = fitted.task, train.thinned(min(_MOST_ROWS, _MOST_CELLS // fitted.task.n_outputs))
    assert isinstance(task, Classification)
    logits = predict_raw(fitted.bags, some.table, some.rows) / fitted.temperature
    shifts = shifts_to_rates(task, logits, some.weight, class_rates(task, train))
    return replace(fitted, task=replace(task, shifts=shifts.tolist()))


def balanced(fitted: Fitted[Model], train: Sample, held_out: Sample, raw: Floats) -> Fitted[Model]:
    """Shift the raw outputs. `raw` has those for the held-out rows."""
    task = fitted.task
    if not (isinstance(task, Regression) and task.predicts_mean):
        return fitted
    task = replace(task, shifts=None)
    if not task.has_log_link and not _may_be_off(task, train, held_out, raw):
        return replace(fitted, task=task)
    some = train.thinned(_MOST_ROWS)
    outputs = predict_raw(fitted.bags, some.table, some.rows)
    wanted = _mean(train.y, train)
    with np.errstate(all="ignore"):  # a target of zeros alone has no logarithm, and needs no shift
        if task.has_log_link:
            shifts = np.log(wanted / _mean(np.exp(outputs), some))
        else:
            shifts = wanted - _mean(outputs, some)
    shifts = np.where(np.isfinite(shifts), shifts, 0)
    return replace(fitted, task=replace(task, shifts=shifts.tolist()))


def _may_be_off(task: Regression, train: Sample, held_out: Sample, raw: Floats) -> bool:
    """Tell whether it is worth predicting the training rows, for the squared error.

    A total means nothing where the signs cancel. And it is nearer for those rows than for others.
    """
    y = task.decode(train.y)
    mean = np.abs(_mean(y, train))
    gap = task.scale * np.abs(_mean(raw - held_out.y, held_out)) if len(held_out) else np.inf
    return bool(((2 * mean > _mean(np.abs(y), train)) & (gap > _NEGLIGIBLE_GAP * mean)).any())


def _mean(values: Floats, sample: Sample) -> Floats:
    return np.asarray(np.average(values, axis=0, weights=sample.weight.astype(np.float64)))
