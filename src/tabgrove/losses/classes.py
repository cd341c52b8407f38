"""The log loss, for several classes and for labels that are true or false."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.losses.base import Derivatives, Loss
from tabgrove.losses.links import Link
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import clip, exp, log

_PROBABILITY_FLOOR = 1e-15
_LARGEST_LOSS = -math.log(_PROBABILITY_FLOOR)


@dataclass(frozen=True)
class ClassLoss(Loss):
    title: ClassVar[str] = "log loss"
    score_name: ClassVar[str] = "log_loss"
    meaning: ClassVar[str] = "Error of the probabilities; lower is better"

    def values(self, predictions: Floats, y: Array) -> Floats:
        """`y` holds class numbers, or 0 and 1 for each of several labels."""
        if y.ndim == 2:
            of_truth = np.where(y == 1, predictions, 1 - predictions)
        else:
            of_truth = np.take_along_axis(predictions, y[:, None], axis=1)
        return np.asarray(-np.log(np.maximum(of_truth, _PROBABILITY_FLOOR)).mean(axis=1))

    @abstractmethod
    def error_of_raw(self, y: Floats, weight: Floats, raw: Floats) -> float:
        """Return the weighted sum of `values`, straight from raw outputs.

        A fit asks for it thousands of times, and NumPy's many small calls would hold Python's lock.
        """


@dataclass(frozen=True)
class Softmax(ClassLoss):
    name: ClassVar[str] = "softmax"
    link: ClassVar[Link] = Link.SOFTMAX

    def error_of_raw(self, y: Floats, weight: Floats, raw: Floats) -> float:
        return _sum_softmax_losses(np.array(raw, np.float64, order="C"), y, weight)


@dataclass(frozen=True)
class Logistic(ClassLoss):
    name: ClassVar[str] = "logistic"
    link: ClassVar[Link] = Link.LOGIT

    def error_of_raw(self, y: Floats, weight: Floats, raw: Floats) -> float:
        return _sum_logistic_losses(np.array(raw, np.float64, order="C"), y, weight)

    @staticmethod
    @helper
    def derivatives(raw: Floats, y: Floats, parameter: float, wants_loss: bool) -> Derivatives:
        p, loss = 1.0 / (1.0 + exp(0.0 - raw)), raw
        if wants_loss:  # the logarithm takes longer than all the rest
            loss = clip(raw, 0, np.inf) - raw * y - log(clip(p, 1.0 - p, 1))
        return loss, p - y, p - p * p


@bare_kernel
def _sum_softmax_losses(raw: Floats, y: Floats, weight: Floats) -> float:
    total = 0.0
    for row in range(len(raw)):
        odds = 0.0
        for value in raw[row]:
            odds += math.exp(min(value - raw[row, int(y[row, 0])], _LARGEST_LOSS))
        total += weight[row] * min(math.log(odds), _LARGEST_LOSS)
    return total


@bare_kernel
def _sum_logistic_losses(raw: Floats, y: Floats, weight: Floats) -> float:
    total, n_labels = 0.0, raw.shape[1]
    for row in range(len(raw)):
        loss = 0.0
        for label in range(n_labels):
            against = raw[row, label] * (1 - 2 * y[row, label])
            loss += math.log1p(math.exp(min(against, _LARGEST_LOSS))) / n_labels
        total += weight[row] * loss
    return total
