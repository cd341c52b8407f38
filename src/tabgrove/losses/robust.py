"""Losses that grow only linearly with the error, so that a few wild targets hardly move a model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.losses import base
from tabgrove.losses.base import Derivatives, LossSettings, NumberLoss
from tabgrove.runtime.kernels import helper
from tabgrove.runtime.lanes import at_least, clip, splat
from tabgrove.storage.state import checked_number, checked_numbers

_USUAL_DELTA = 0.5  # typical deviations


@dataclass(frozen=True)
class _RobustLoss(NumberLoss):
    is_robust: ClassVar[bool] = True
    predicts: ClassVar[Literal["mean", "median", "quantile"]] = "median"

    @property
    def levels(self) -> float | list[float]:
        return 0.5

    def centre_and_scale(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """Return the quantile that is predicted, and a deviation that wild targets cannot raise."""
        centre = np.quantile(y, self.levels, axis=0, weights=weight, method="inverted_cdf").ravel()
        sizes = np.abs(y - centre)
        typical = np.quantile(sizes, 0.7, axis=0, weights=weight, method="inverted_cdf")
        spread = np.where(typical > 0, typical, weight @ sizes)
        return centre, np.where(y.min(axis=0) == y.max(axis=0), 0, spread)


@dataclass(frozen=True)
class Pinball(_RobustLoss):
    """The loss whose minimum is a quantile. Several quantiles are several outputs."""

    quantile: float | list[float] = 0.5
    name: ClassVar[str] = "quantile"
    title: ClassVar[str] = "quantile"
    score_name: ClassVar[str] = "pinball"
    meaning: ClassVar[str] = "Error of the quantile; lower is better"
    predicts: ClassVar[Literal["mean", "median", "quantile"]] = "quantile"
    setting: ClassVar[str] = "quantile"

    @classmethod
    def chosen(cls, settings: LossSettings, units: Floats) -> Self:
        return cls(np.array(settings.quantile, float).tolist())

    @property
    def levels(self) -> float | list[float]:
        return self.quantile

    @property
    def parameters(self) -> float | list[float]:
        return self.quantile

    def values(self, predictions: Floats, y: Array) -> Floats:
        error, level = y - predictions, np.array(self.quantile)
        return np.asarray(np.maximum(level * error, (level - 1) * error).mean(axis=1))

    @staticmethod
    @helper
    def derivatives(raw: Floats, y: Floats, parameter: float, wants_loss: bool) -> Derivatives:
        """The curvature depends on all the rows' errors, so `objective.py` fills it in."""
        is_over, is_under = at_least(raw - y, 1e-30), at_least(y - raw, 1e-30)
        slope = is_over * (1 - parameter) - is_under * parameter
        return slope * (raw - y), slope, splat(raw, 1)

    def twin(self, raw: base.Tensor, y: base.Tensor, parameters: base.Tensor) -> base.Tensor:
        error = y - raw
        return (parameters * error).maximum((parameters - 1) * error)

    def check(self, n_outputs: int) -> None:
        if isinstance(self.quantile, list):
            checked_numbers(self.quantile, n_outputs)
        else:
            checked_number(self.quantile, 0, 1)


@dataclass(frozen=True)
class AbsoluteError(Pinball):
    """Training minimises the pinball loss of the median, which is half the absolute error."""

    name: ClassVar[str] = "absolute_error"
    title: ClassVar[str] = "absolute_error"
    score_name: ClassVar[str] = "mae"
    meaning: ClassVar[str] = "Average error"
    predicts: ClassVar[Literal["mean", "median", "quantile"]] = "median"

    @classmethod
    def chosen(cls, settings: LossSettings, units: Floats) -> Self:
        return cls()

    def values(self, predictions: Floats, y: Array) -> Floats:
        return np.asarray(np.abs(predictions - y).mean(axis=1))


@dataclass(frozen=True)
class Huber(_RobustLoss):
    """Squared for small errors and linear for large ones. Forests give the median in its place."""

    deltas: list[float]  # for each output, the error at which the loss turns linear
    name: ClassVar[str] = "huber"
    title: ClassVar[str] = "huber"
    score_name: ClassVar[str] = "huber"
    meaning: ClassVar[str] = "Error in which wild targets count less; lower is better"
    setting: ClassVar[str] = "huber_delta"

    @classmethod
    def chosen(cls, settings: LossSettings, units: Floats) -> Self:
        if settings.huber_delta == "auto":
            return cls([_USUAL_DELTA] * len(units))
        return cls((float(settings.huber_delta) / units).tolist())

    @property
    def parameters(self) -> list[float]:
        return self.deltas

    def in_units(self, units: Floats) -> Self:
        return replace(self, deltas=(self.deltas * units).tolist())

    def values(self, predictions: Floats, y: Array) -> Floats:
        size = np.abs(y - predictions)
        within = np.minimum(size, self.deltas)
        return np.asarray((within * (size - within / 2)).mean(axis=1))

    @staticmethod
    @helper
    def derivatives(raw: Floats, y: Floats, parameter: float, wants_loss: bool) -> Derivatives:
        size, slope = clip(raw - y, y - raw, np.inf), clip(raw - y, -parameter, parameter)
        curvature = splat(raw, 1) * parameter / clip(size, parameter, np.inf)
        return slope * (raw - y - slope * 0.5), slope, curvature

    def twin(self, raw: base.Tensor, y: base.Tensor, parameters: base.Tensor) -> base.Tensor:
        size = (raw - y).abs()
        within = size.minimum(parameters)
        return within * (size - within / 2)

    def check(self, n_outputs: int) -> None:
        checked_numbers(self.deltas, n_outputs)
