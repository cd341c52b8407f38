"""Losses for counts and amounts, whose variance grows as a power of their mean.

Raw outputs are logarithms. Training minimises half the deviance, less the terms that depend on the
targets alone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from tabgrove.arrays import Array, Bools, Floats
from tabgrove.losses import base
from tabgrove.losses.base import Derivatives, LossSettings, NumberLoss
from tabgrove.losses.links import Link
from tabgrove.runtime.kernels import helper
from tabgrove.runtime.lanes import clip, exp
from tabgrove.storage.state import checked_number

_LEAST_MEAN = 1e-100


@dataclass(frozen=True)
class _Deviance(NumberLoss):
    score_name: ClassVar[str] = "deviance"
    meaning: ClassVar[str] = "Error of the counts or amounts; lower is better"
    link: ClassVar[Link] = Link.LOG
    targets_wanted: ClassVar[str] = "values of 0 or more"

    def allows(self, y: Floats) -> Bools:
        return y >= 0

    def centre_and_scale(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """The targets must keep their sign, so they are only divided by their mean."""
        return np.zeros(y.shape[1]), weight @ y


@dataclass(frozen=True)
class Poisson(_Deviance):
    """For counts. The variance is proportional to the mean."""

    name: ClassVar[str] = "poisson"
    title: ClassVar[str] = "poisson"

    def values(self, predictions: Floats, y: Array) -> Floats:
        mean = np.maximum(predictions, _LEAST_MEAN)
        return np.asarray(2 * (y * np.log(np.where(y > 0, y, 1) / mean) - y + mean).mean(axis=1))

    @staticmethod
    @helper
    def derivatives(raw: Floats, y: Floats, parameter: float, wants_loss: bool) -> Derivatives:
        mean = exp(raw)
        return mean - y * raw, mean - y, clip(mean, (mean + y) * 0.5, np.inf)

    def twin(self, raw: base.Tensor, y: base.Tensor, parameters: base.Tensor) -> base.Tensor:
        return raw.exp() - y * raw


@dataclass(frozen=True)
class Tweedie(_Deviance):
    """For amounts that are often 0. The power lies between Poisson's 1 and the gamma's 2."""

    power: float
    name: ClassVar[str] = "tweedie"
    title: ClassVar[str] = "tweedie deviance"
    setting: ClassVar[str] = "tweedie_power"

    @classmethod
    def chosen(cls, settings: LossSettings, units: Floats) -> Self:
        return cls(float(settings.tweedie_power))

    @property
    def parameters(self) -> float:
        return self.power

    def values(self, predictions: Floats, y: Array) -> Floats:
        mean, low, high = np.maximum(predictions, _LEAST_MEAN), 1 - self.power, 2 - self.power
        halves = y**high / (low * high) - y * mean**low / low + mean**high / high
        return np.asarray(2 * halves.mean(axis=1))

    @staticmethod
    @helper
    def derivatives(raw: Floats, y: Floats, parameter: float, wants_loss: bool) -> Derivatives:
        of_mean, of_y = exp(raw * (2 - parameter)), y * exp(raw * (1 - parameter))
        loss = of_y * (1 / (parameter - 1)) + of_mean * (1 / (2 - parameter))
        curvature = clip(of_mean * (2 - parameter) + of_y * (parameter - 1), of_mean, np.inf)
        return loss, of_mean - of_y, curvature

    def twin(self, raw: base.Tensor, y: base.Tensor, parameters: base.Tensor) -> base.Tensor:
        low, high = 1 - self.power, 2 - self.power
        return (high * raw).exp() / high - y * (low * raw).exp() / low

    def check(self, n_outputs: int) -> None:
        checked_number(self.power, 1, 2)


@dataclass(frozen=True)
class Gamma(_Deviance):
    """For amounts above 0. The variance is proportional to the square of the mean."""

    name: ClassVar[str] = "gamma"
    title: ClassVar[str] = "gamma deviance"
    targets_wanted: ClassVar[str] = "values above 0"

    def allows(self, y: Floats) -> Bools:
        return y > 0

    def alternative_for(self, y: Floats) -> str:
        return Tweedie.name if y.min() == 0 else super().alternative_for(y)

    def values(self, predictions: Floats, y: Array) -> Floats:
        mean = np.maximum(predictions, _LEAST_MEAN)
        return np.asarray(2 * (np.log(mean / y) + y / mean - 1).mean(axis=1))

    @staticmethod
    @helper
    def derivatives(raw: Floats, y: Floats, parameter: float, wants_loss: bool) -> Derivatives:
        ratio = y * exp(0.0 - raw)
        return ratio + raw, 1.0 - ratio, clip(ratio, 1, np.inf)

    def twin(self, raw: base.Tensor, y: base.Tensor, parameters: base.Tensor) -> base.Tensor:
        return raw + y * (-raw).exp()
