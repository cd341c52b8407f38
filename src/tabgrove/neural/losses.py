"""Training losses on raw outputs [rows, outputs]."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from tabgrove.neural.batches import Batch
from tabgrove.targets.tasks import Task


class Loss(ABC):
    def __call__(self, raw: Tensor, batch: Batch) -> Tensor:
        """Weights average 1 over all rows; dividing by a batch's own sum would bias the steps."""
        return torch.dot(self.per_row(raw, batch), batch.weight) / len(raw)

    @abstractmethod
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor: ...

    @abstractmethod
    def newton(self, raw: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """The unweighted gradient, and a curvature that makes a safe step, both like `raw`."""

    def best_constant(self, batch: Batch, n_outputs: int) -> Tensor:
        """Zero, as the task has centred the targets."""
        return batch.weight.new_zeros(n_outputs)


class Softmax(Loss):
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        return functional.cross_entropy(raw, batch.y, reduction="none")

    def newton(self, raw: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        p = raw.softmax(1)
        curvature = torch.addcmul(p, p, p, value=-1)
        return p.scatter_add_(1, batch.y[:, None], p.new_full((len(p), 1), -1)), curvature

    def best_constant(self, batch: Batch, n_outputs: int) -> Tensor:
        counts = batch.weight.new_full((n_outputs,), 0.5).index_add_(0, batch.y, batch.weight)
        return (counts / counts.sum()).log()


class Logistic(Loss):
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        y = batch.y.view_as(raw).to(raw.dtype)
        return functional.binary_cross_entropy_with_logits(raw, y, reduction="none").sum(1)

    def newton(self, raw: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        p = raw.sigmoid()
        return p - batch.y.view_as(raw), p * (1 - p)

    def best_constant(self, batch: Batch, n_outputs: int) -> Tensor:
        positives = batch.weight @ batch.y.view(-1, n_outputs).to(batch.weight.dtype)
        return ((positives + 0.5) / (batch.weight.sum() + 1)).logit(1e-7)


class SquaredError(Loss):
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        return (raw - batch.y).square().sum(1) / 2

    def newton(self, raw: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        return raw - batch.y, torch.ones_like(raw)


class Pinball(Loss):
    """At the level 0.5, half the absolute error."""

    def __init__(self, quantile: float) -> None:
        self.quantile = quantile

    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        error = batch.y - raw
        return torch.maximum(self.quantile * error, (self.quantile - 1) * error).sum(1)

    def newton(self, raw: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        # The true curvature is the density of the errors at zero; this is a cautious estimate.
        error = raw - batch.y
        sizes = error.abs()
        typical = torch.minimum(sizes, sizes.mean(0)).mean(0).clamp(min=1e-4)
        density = 2 * self.quantile * (1 - self.quantile) / typical
        gradient = (error > 0) * (1 - self.quantile) - (error < 0) * self.quantile
        return gradient, density.expand_as(raw)


class Poisson(Loss):
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        return (raw.exp() - batch.y * raw).sum(1)

    def newton(self, raw: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        mean = raw.exp()
        return mean - batch.y, torch.maximum(mean, (mean + batch.y) / 2)  # damped far below y


class Listwise(Loss):
    """ListNet (Cao et al., 2007): the softmax of a query's scores against its shares of gain.

    Each query counts in proportion to its rows, and one with no relevant row not at all.
    """

    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        log_p, share, size = self._distributions(raw[:, 0], batch)
        return -size * share * log_p

    def newton(self, raw: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        log_p, share, size = self._distributions(raw[:, 0], batch)
        p = log_p.exp()
        return (size * (p - share))[:, None], (size * p * (1 - p))[:, None]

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
    if task.loss in ("absolute_error", "quantile"):
        return Pinball(getattr(task, "quantile", 0.5))
    kinds = {
        "softmax": Softmax,
        "logistic": Logistic,
        "squared_error": SquaredError,
        "poisson": Poisson,
        "listwise": Listwise,
    }
    return kinds[task.loss]()  # type: ignore[abstract]
