"""What every loss provides. To add one, subclass `NumberLoss` and list it in `catalogue.py`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np

from tabgrove.arrays import Array, Bools, Floats
from tabgrove.losses.links import Link
from tabgrove.storage.state import State

if TYPE_CHECKING:
    from torch import Tensor as Tensor

Derivatives = tuple[Floats, Floats, Floats]  # the loss, its slope and its curvature


@dataclass(frozen=True)
class LossSettings:
    """The settings by which a user chooses a regression's loss, under their public names."""

    loss: str = "squared_error"
    quantile: float | Sequence[float] = 0.5
    tweedie_power: float = 1.5
    huber_delta: float | Literal["auto"] = "auto"


@dataclass(frozen=True)
class Loss(ABC):
    """What training minimises. A subclass's fields are its parameters, which model files store."""

    name: ClassVar[str]  # in the setting `loss` and in model files
    title: ClassVar[str]  # in messages and in a model's held-out score
    score_name: ClassVar[str]  # among the scores that `evaluate` gives
    meaning: ClassVar[str]  # of that score, for the report
    link: ClassVar[Link] = Link.IDENTITY
    is_robust: ClassVar[bool] = False  # whether a few wild targets hardly move the predictions

    @property
    def parameters(self) -> float | list[float]:
        """The number that `derivatives` and `twin` get: one for all outputs, or one for each."""
        return 0.0

    @abstractmethod
    def values(self, predictions: Floats, y: Array) -> Floats:
        """Return the loss of each row, averaged over the outputs."""

    @staticmethod
    def derivatives(raw: Floats, y: Floats, parameter: float, wants_loss: bool) -> Derivatives:
        """Return the loss of one output and its two derivatives, for a SIMD vector of rows.

        This is a compiled helper. The curvature may be overstated, where that makes a safer step.
        A loss that ties outputs or rows together has a kernel in `objective.py` instead.
        """
        raise NotImplementedError

    def check(self, n_outputs: int) -> None:
        """Raise ValueError if the parameters, as a model file gave them, are impossible."""
        return

    def to_state(self) -> State:
        return {"loss": self.name, **vars(self)}


@dataclass(frozen=True)
class NumberLoss(Loss):
    """A loss for numeric targets, which are centred and scaled before training."""

    predicts: ClassVar[Literal["mean", "median", "quantile"]] = "mean"
    setting: ClassVar[str] = "loss"  # the one of the `LossSettings` that gives the parameters
    targets_wanted: ClassVar[str] = ""  # what `allows` accepts, in words

    @classmethod
    def chosen(cls, settings: LossSettings, units: Floats) -> Self:
        """Return the loss that the settings ask for, for targets that are divided by `units`."""
        return cls()

    @property
    def levels(self) -> float | list[float] | None:
        """The quantile that a model without gradients should predict, or None for the mean."""
        return None

    def allows(self, y: Floats) -> Bools:
        """Tell for each target whether the loss is defined for it."""
        return np.ones(y.shape, bool)

    def alternative_for(self, y: Floats) -> str:
        """Name a loss to use instead, for targets that this one does not allow."""
        return "squared_error"

    def centre_and_scale(self, y: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """Return each target's mean and standard deviation. The weights add up to 1."""
        is_constant = y.min(axis=0) == y.max(axis=0)
        centre = np.where(is_constant, y[0], weight @ y)
        reach = np.where(is_constant, 1, np.abs(y - centre).max(axis=0))  # squares could overflow
        return centre, reach * np.sqrt(weight @ ((y - centre) / reach) ** 2)

    def in_units(self, units: Floats) -> Self:
        """Return the same loss for targets that are no longer divided by `units`."""
        return self

    def error(self, predictions: Floats, y: Floats, weight: Floats, unit: float) -> float:
        """Return the score of these rows. `unit` is a typical deviation of the targets."""
        return float(np.average(self.values(predictions, y), weights=weight))

    @abstractmethod
    def twin(self, raw: Tensor, y: Tensor, parameters: Tensor) -> Tensor:
        """Return in torch the loss that `derivatives` gives, as [rows, outputs]."""
