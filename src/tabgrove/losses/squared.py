"""The squared error, which is the default loss for numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.losses import base
from tabgrove.losses.base import Derivatives, NumberLoss
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import splat


@dataclass(frozen=True)
class SquaredError(NumberLoss):
    """Training halves the squares, and the score is the root of their mean."""

    name: ClassVar[str] = "squared_error"
    title: ClassVar[str] = "RMSE"
    score_name: ClassVar[str] = "rmse"
    meaning: ClassVar[str] = "Typical error, with large ones weighing more"

    def values(self, predictions: Floats, y: Array) -> Floats:
        return np.asarray(((predictions - y) ** 2).mean(axis=1))

    def error(self, predictions: Floats, y: Floats, weight: Floats, unit: float) -> float:
        squares = (((predictions - y) / unit) ** 2).mean(axis=1)  # in units, they cannot overflow
        return float(unit * np.sqrt(np.average(squares, weights=weight)))

    def error_of_raw(self, y: Floats, weight: Floats, unit: float, raw: Floats) -> float:
        """Return the `error` of one target in a kernel, which does not hold Python's lock."""
        return unit * math.sqrt(_sum_squares(np.array(raw, np.float64, order="C"), y, weight))

    @staticmethod
    @helper
    def derivatives(raw: Floats, y: Floats, parameter: float, wants_loss: bool) -> Derivatives:
        slope = raw - y
        return slope * slope * 0.5, slope, splat(raw, 1)

    def twin(self, raw: base.Tensor, y: base.Tensor, parameters: base.Tensor) -> base.Tensor:
        return (raw - y).square() / 2


@bare_kernel
def _sum_squares(raw: Floats, y: Floats, weight: Floats) -> float:
    total = 0.0
    for row in range(len(raw)):
        total += weight[row] * (raw[row, 0] - y[row, 0]) ** 2
    return total
