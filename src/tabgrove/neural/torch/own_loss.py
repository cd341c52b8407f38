"""A user's `loss_fn`, in training and in validation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.neural.torch.batches import Batch
from tabgrove.neural.torch.devices import serial_torch
from tabgrove.neural.torch.losses import TorchLoss
from tabgrove.targets.samples import Sample
from tabgrove.targets.scoring import RawScoring
from tabgrove.targets.tasks import Regression, Task


class OwnLoss(TorchLoss):
    """The function sees one logit for every class, and targets in the user's units."""

    def __init__(self, function: Callable[..., Tensor], task: Task, sample: Sample) -> None:
        self._function, self._task, self._is_weighted = function, task, np.ptp(sample.weight) > 0

    def per_row(self, raw: Tensor, batch: Batch) -> Tensor:
        found = self._function(*self._arguments(raw, batch))
        if not isinstance(found, Tensor) or (raw.requires_grad and not found.requires_grad):
            raise InputError(
                "loss_fn must return a torch tensor that is computed from its first argument. "
                "Write it with torch's operations, without NumPy, item or detach."
            )
        if found.ndim == 0 and self._is_weighted:
            raise InputError(
                "loss_fn returned one number, but the rows have weights. Return a loss for each "
                "row, as torch's losses do with reduction='none'."
            )
        if found.ndim > 0 and len(found) != len(raw):
            raise InputError(
                f"loss_fn returned the shape {tuple(found.shape)} for {len(raw)} rows. Return a "
                "loss for each row, or their mean."
            )
        losses = found.reshape(len(raw), -1).mean(1) if found.ndim else found.expand(len(raw))
        return losses.to(batch.weight.dtype)

    def _arguments(self, raw: Tensor, batch: Batch) -> list[Tensor]:
        task = self._task
        if not isinstance(task, Regression):
            is_binary = task.n_outputs == 1 and batch.y.ndim == 1
            return [torch.cat([-raw, raw], 1) / 2 if is_binary else raw, batch.y]
        predictions = raw.exp() if task.has_log_link else raw
        zero, one = (task.decode(np.full((1, task.n_outputs), at)) for at in (0.0, 1.0))
        centre, scale = raw.new_tensor(zero), raw.new_tensor(one - zero)
        in_units = [centre + scale * predictions, centre + scale * batch.y]
        return [*in_units, batch.query] if batch.query is not None else in_units


@dataclass(frozen=True)
class OwnLossScoring(RawScoring):
    function: Callable[..., Tensor]

    def on(self, task: Task, sample: Sample) -> Callable[[Floats], float]:
        loss, rows = OwnLoss(self.function, task, sample), Batch.of((), sample, torch.device("cpu"))

        @serial_torch()
        @torch.no_grad()
        def score(raw: Floats) -> float:
            losses = loss.per_row(torch.tensor(raw, dtype=torch.float32), rows)
            return -float(np.average(losses.numpy(), weights=sample.weight))

        return score
