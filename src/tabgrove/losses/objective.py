"""A loss as the training kernels see it, with its derivatives for a batch of rows."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit

from tabgrove.arrays import Floats, Ints, aligned_zeros
from tabgrove.losses.base import Loss
from tabgrove.losses.catalogue import DERIVATIVES, derivatives_of
from tabgrove.losses.classes import Logistic, Softmax
from tabgrove.losses.ranking import Listwise
from tabgrove.losses.robust import Pinball
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.lanes import at_least, clip, exp, log, skip, splat, tiles
from tabgrove.runtime.products import padded

_SOFTMAX, _SOFT_CLASSES, _LISTWISE = -1, -2, -3  # these tie outputs or rows together
_LOGISTIC, _PINBALL = (DERIVATIVES.index(loss.derivatives) for loss in (Logistic, Pinball))
_WIDTH = 8  # rows in a SIMD vector


class Objective(NamedTuple):
    kind: int  # a position in `DERIVATIVES`, or one of the negative numbers above
    n_outputs: int
    parameters: Floats  # [outputs] float64

    @classmethod
    def of(cls, loss: Loss, n_outputs: int, *, is_soft: bool = False) -> Self:
        """Soft targets give each class a probability, where others name one class."""
        if isinstance(loss, Softmax):
            kind = _SOFT_CLASSES if is_soft else _SOFTMAX
        else:
            kind = _LISTWISE if isinstance(loss, Listwise) else DERIVATIVES.index(loss.derivatives)
        return cls(kind, int(n_outputs), np.full(n_outputs, loss.parameters, np.float64))

    @property
    def joins_rows(self) -> bool:
        """Tell whether one row's derivatives depend on other rows."""
        return self.kind in (_PINBALL, _LISTWISE)


class Rows(NamedTuple):
    """Training rows as the kernels read them."""

    inputs: Floats  # [rows, inputs]
    targets: Floats  # [rows, outputs], or one column of class numbers
    weight: Floats
    query: Ints  # empty unless the rows are ranked

    def take(self, numbers: Ints) -> "Rows":
        query = self.query[numbers] if len(self.query) else self.query
        return Rows(self.inputs[numbers], self.targets[numbers], self.weight[numbers], query)


class Outputs(NamedTuple):
    """A model's outputs for some rows, and what the loss makes of them. Rows are the last axis."""

    raw: Floats  # [outputs]
    targets: Floats  # [outputs or 1]
    weight: Floats
    query: Ints  # the rows of one query follow each other
    slopes: Floats  # [outputs]
    curvatures: Floats  # [outputs]: the second derivative, or more where that makes a safer step
    losses: Floats  # empty if they are not wanted

    @classmethod
    def room(cls, objective: Objective, n_rows: int) -> "Outputs":
        n_lanes, n_outputs = padded(n_rows), objective.n_outputs
        raw, slopes, curvatures = aligned_zeros(3, n_outputs, n_lanes)
        targets = aligned_zeros(1 if objective.kind == _SOFTMAX else n_outputs, n_lanes)
        (weight, losses), query = aligned_zeros(2, n_lanes), np.zeros(n_lanes, np.int64)
        return cls(raw, targets, weight, query, slopes, curvatures, losses)


def best_constant(objective: Objective, rows: Rows) -> Floats:
    """Return the raw outputs to start from. They are zero for numbers, which the task centres."""
    if objective.kind == _SOFTMAX:
        counts = 0.5 + np.bincount(rows.targets[:, 0].astype(int), rows.weight, objective.n_outputs)
        return np.log(counts / counts.sum()).astype(np.float32)
    if objective.kind == _SOFT_CLASSES:
        counts = 0.5 + np.einsum("r,ro->o", rows.weight, rows.targets, dtype=np.float64)
        return np.log(counts / counts.sum()).astype(np.float32)
    if objective.kind == _LOGISTIC:
        positives = np.einsum("r,ro->o", rows.weight, rows.targets, dtype=np.float64)
        shares = (positives + 0.5) / (rows.weight.sum(dtype=np.float64) + 1)
        return logit(shares.clip(1e-7, 1 - 1e-7)).astype(np.float32)
    return np.zeros(objective.n_outputs, np.float32)


@bare_kernel
def weighted_loss(
    objective: Objective, rows: Rows, numbers: Ints, share: float, outputs: Outputs
) -> float:
    """Return the summed loss of these rows. `outputs.slopes` become those of `share` times it."""
    for lane in range(len(numbers)):
        for column in range(len(outputs.targets)):
            outputs.targets[column, lane] = rows.targets[numbers[lane], column]
        outputs.weight[lane] = rows.weight[numbers[lane]]
        if len(rows.query):
            outputs.query[lane] = rows.query[numbers[lane]]
    differentiate(objective, outputs, 0, len(numbers))
    total, factor = 0.0, np.float32(share)
    for lane in range(len(numbers)):
        total += outputs.weight[lane] * outputs.losses[lane]
    for output in range(len(outputs.slopes)):
        slopes = outputs.slopes[output]
        for lane in range(len(slopes)):
            slopes[lane] = slopes[lane] * factor if lane < len(numbers) else np.float32(0)
    return total


@bare_kernel
def differentiate(objective: Objective, outputs: Outputs, first: int, last: int) -> None:
    """Fill in rows `first` to `last`, and spoil up to 7 after them. Only `losses` lack weights."""
    if objective.kind == _LISTWISE:
        start = first
        for stop in range(first + 1, last + 1):
            if stop == last or outputs.query[stop] != outputs.query[start]:
                _listwise(outputs, start, stop)
                start = stop
        return
    if objective.kind in (_SOFTMAX, _SOFT_CLASSES):
        _softmax(outputs, first, last)
    else:
        _output_by_output(objective, outputs, first, last)
    if objective.kind == _PINBALL:
        _pinball_curvatures(objective.parameters, outputs, first, last)
    weight = outputs.weight[first:last]
    for output in range(len(outputs.raw)):
        slopes, curvatures = outputs.slopes[output, first:], outputs.curvatures[output, first:]
        for row in range(len(weight)):
            slopes[row] *= weight[row]
            curvatures[row] *= weight[row]


@bare_kernel
def _softmax(outputs: Outputs, first: int, last: int) -> None:
    n_classes, stride = len(outputs.raw), outputs.raw.shape[1] // _WIDTH
    for row in range(first, last, _WIDTH):
        raw = skip(tiles(outputs.raw, _WIDTH), row)
        slopes = skip(tiles(outputs.slopes, _WIDTH), row)
        curvatures = skip(tiles(outputs.curvatures, _WIDTH), row)
        targets, top = skip(tiles(outputs.targets, _WIDTH), row), raw[0]
        total = own_raw = splat(raw, 0)
        for number in range(n_classes):
            top = clip(top, raw[number * stride], np.inf)
        for number in range(n_classes):
            slopes[number * stride] = odds = exp(raw[number * stride] - top)
            total += odds
        inverse = 1.0 / total
        for number in range(n_classes):
            at = number * stride
            if len(outputs.targets) > 1:
                is_own = targets[at]
            else:
                is_own = at_least(targets[0], number) - at_least(targets[0], number + 1)
            p = slopes[at] * inverse
            slopes[at], curvatures[at] = p - is_own, p - p * p
            own_raw += is_own * raw[at]
        if len(outputs.losses):
            skip(tiles(outputs.losses, _WIDTH), row)[0] = log(total) + (top - own_raw)


@bare_kernel
def _output_by_output(objective: Objective, outputs: Outputs, first: int, last: int) -> None:
    (n_outputs, n_lanes), wants_loss = outputs.raw.shape, len(outputs.losses) > 0
    for row in range(first, last, _WIDTH):
        loss = splat(tiles(outputs.raw, _WIDTH), 0)
        for output in range(n_outputs):
            at, parameter = row + output * n_lanes, objective.parameters[output]
            raw = skip(tiles(outputs.raw, _WIDTH), at)[0]
            y = skip(tiles(outputs.targets, _WIDTH), at)[0]
            own, slope, curvature = derivatives_of(objective.kind, raw, y, parameter, wants_loss)
            loss += own
            skip(tiles(outputs.slopes, _WIDTH), at)[0] = slope
            skip(tiles(outputs.curvatures, _WIDTH), at)[0] = curvature
        if wants_loss:
            skip(tiles(outputs.losses, _WIDTH), row)[0] = loss


@bare_kernel
def _pinball_curvatures(quantiles: Floats, outputs: Outputs, first: int, last: int) -> None:
    """The true curvature is the density of the errors at zero. This is a cautious estimate."""
    for output in range(len(outputs.raw)):
        raw, y = outputs.raw[output, first:last], outputs.targets[output, first:last]
        quantile, mean, typical = quantiles[output], 0.0, 0.0
        for row in range(len(raw)):
            mean += abs(raw[row] - y[row]) / len(raw)
        for row in range(len(raw)):
            typical += min(abs(raw[row] - y[row]), mean) / len(raw)
        for row in range(first, last):
            outputs.curvatures[output, row] = 2 * quantile * (1 - quantile) / max(typical, 1e-4)


@bare_kernel
def _listwise(outputs: Outputs, start: int, stop: int) -> None:
    """Handle one query. Its gains wait in `slopes`, and its odds in `curvatures`."""
    scores, grades = outputs.raw[0], outputs.targets[0]
    slopes, curvatures = outputs.slopes[0], outputs.curvatures[0]
    top, best_grade, all_odds, all_gain = scores[start], grades[start], 0.0, 0.0
    for row in range(start, stop):
        top, best_grade = max(top, scores[row]), max(best_grade, grades[row])
    for row in range(start, stop):
        curvatures[row] = np.exp(scores[row] - top)
        slopes[row] = np.exp2(grades[row] - best_grade) - np.exp2(-best_grade)
        all_odds, all_gain = all_odds + curvatures[row], all_gain + slopes[row]
    size, mean_weight = stop - start if all_gain > 0 else 0, 0.0
    for row in range(start, stop):
        mean_weight += outputs.weight[row] * slopes[row] / max(all_gain, 1e-30)
    for row in range(start, stop):
        p, share = curvatures[row] / all_odds, slopes[row] / max(all_gain, 1e-30)
        slopes[row] = size * (p * mean_weight - share * outputs.weight[row])
        curvatures[row] = size * p * (1 - p) * mean_weight
        if len(outputs.losses):
            outputs.losses[row] = size * share * (np.log(all_odds) + top - scores[row])
