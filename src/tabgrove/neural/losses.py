"""Training losses in torch, on raw outputs [rows, outputs]. `objective.py` has their kernels."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from tabgrove.neural.batches import Batch
from tabgrove.neural.devices import Constants
from tabgrove.targets.tasks import Regression, Task


class Loss(ABC):
    def __call__(self, raw: Tensor, batch: Batch) -> Tensor:
        """Weights average 1 over all rows; dividing by a batch's own sum would bias the steps."""
        return torch.dot(self.per_row(raw, batch), batch.weight) / len(raw)

    @abstractmethod
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor: ...


class Softmax(Loss):
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        return functional.cross_entropy(raw, batch.y, reduction="none")


class Logistic(Loss):
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        y = batch.y.view_as(raw).to(raw.dtype)
        return functional.binary_cross_entropy_with_logits(raw, y, reduction="none").sum(1)


class SquaredError(Loss):
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        return (raw - batch.y).square().sum(1) / 2


class Pinball(Loss):
    """At the level 0.5, half the absolute error."""

    def __init__(self, quantile: float | list[float]) -> None:
        self._levels = Constants(quantile)

    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        error, (level,) = batch.y - raw, self._levels.like(raw)
        return torch.maximum(level * error, (level - 1) * error).sum(1)


class Huber(Loss):
    def __init__(self, deltas: list[float]) -> None:
        self._deltas = Constants(deltas)

    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        size = (raw - batch.y).abs()
        within = size.minimum(*self._deltas.like(raw))
        return (within * (size - within / 2)).sum(1)


class Tweedie(Loss):
    """Half the deviance, less what depends on the targets alone. The power is above 1, up to 2."""

    def __init__(self, power: float) -> None:
        self.power = power

    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        low, high = 1 - self.power, 2 - self.power
        of_mean = (high * raw).exp() / high if high else raw
        return (of_mean - batch.y * (low * raw).exp() / low).sum(1)


class Poisson(Loss):
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        return (raw.exp() - batch.y * raw).sum(1)


class Listwise(Loss):
    """ListNet (Cao et al., 2007): the softmax of a query's scores against its shares of gain.

    Each query counts in proportion to its rows, and one with no relevant row not at all.
    """

    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        log_p, share, size = self._distributions(raw[:, 0], batch)
        return -size * share * log_p

    @staticmethod
    def _distributions(scores: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        assert batch.query is not None
        present, query = batch.query.unique(return_inverse=True)

        def over_query(values: Tensor, how: str) -> Tensor:
            empty = values.new_zeros(len(present))
            return empty.scatter_reduce(0, query, values, how, include_self=False)[query]

        shifted = scores - over_query(scores.detach(), "amax")
        log_p = shifted - over_query(shifted.exp(), "sum").log()
        highest = over_query(batch.y[:, 0], "amax")
        gain = (batch.y[:, 0] - highest).exp2() - (-highest).exp2()
        total = over_query(gain, "sum")
        size = over_query(torch.ones_like(gain), "sum") * (total > 0)
        return log_p, gain / total.clamp(min=1e-30), size


def loss_for(task: Task) -> Loss:
    if isinstance(task, Regression):
        parameters = task.loss_parameters.tolist()
        if task.loss in ("absolute_error", "quantile"):
            return Pinball(parameters)
        if task.loss == "huber":
            return Huber(parameters)
        if task.loss in ("tweedie", "gamma"):
            return Tweedie(task.power)
    kinds = {
        "softmax": Softmax,
        "logistic": Logistic,
        "squared_error": SquaredError,
        "poisson": Poisson,
        "listwise": Listwise,
    }
    return kinds[task.loss]()  # type: ignore[abstract]
