"""The losses in torch, on raw outputs [rows, outputs]. They are the twins of the kernels."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tabgrove.losses.base import Loss, NumberLoss
from tabgrove.losses.classes import Softmax
from tabgrove.losses.ranking import Listwise
from tabgrove.neural.torch.batches import Batch
from tabgrove.neural.torch.devices import Constants, summed_by


class TorchLoss(ABC):
    def __call__(self, raw: Tensor, batch: Batch) -> Tensor:
        """Weights average 1 over all rows; dividing by a batch's own sum would bias the steps."""
        return torch.dot(self.per_row(raw, batch), batch.weight) / len(raw)

    @abstractmethod
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor: ...


class ClassEntropy(TorchLoss):
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        return functional.cross_entropy(raw, batch.y, reduction="none")


class LabelEntropy(TorchLoss):
    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        y = batch.y.view_as(raw).to(raw.dtype)
        return functional.binary_cross_entropy_with_logits(raw, y, reduction="none").sum(1)


class OutputByOutput(TorchLoss):
    """The sum of a numeric loss's twin over the outputs."""

    def __init__(self, loss: NumberLoss) -> None:
        self._loss, self._parameters = loss, Constants(np.array(loss.parameters, np.float32))

    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        return self._loss.twin(raw, batch.y, *self._parameters.like(raw)).sum(1)


class QueryEntropy(TorchLoss):
    """The twin of the listwise loss."""

    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        log_p, share, size = self._distributions(raw[:, 0], batch)
        return -size * share * log_p

    @staticmethod
    def _distributions(scores: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        assert batch.query is not None
        present, query = batch.query.unique(return_inverse=True)

        def sum_of_query(values: Tensor) -> Tensor:
            return summed_by(query, values, len(present))[query]

        def highest_of_query(values: Tensor) -> Tensor:
            empty = values.new_zeros(len(present))
            return empty.scatter_reduce(0, query, values, "amax", include_self=False)[query]

        shifted = scores - highest_of_query(scores.detach())
        log_p = shifted - sum_of_query(shifted.exp()).log()
        highest = highest_of_query(batch.y[:, 0])
        gain = (batch.y[:, 0] - highest).exp2() - (-highest).exp2()
        total = sum_of_query(gain)
        size = sum_of_query(torch.ones_like(gain)) * (total > 0)
        return log_p, gain / total.clamp(min=1e-30), size


def in_torch(loss: Loss) -> TorchLoss:
    if isinstance(loss, Listwise):
        return QueryEntropy()
    if isinstance(loss, NumberLoss):
        return OutputByOutput(loss)
    return ClassEntropy() if isinstance(loss, Softmax) else LabelEntropy()
