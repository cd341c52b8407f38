"""What the networks' fits share: the schedule, and training one bag by it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tabgrove.arrays import Floats
from tabgrove.core.clock import Deadline
from tabgrove.neural import loop
from tabgrove.neural.averaging import Averager, CheckpointAverage, MovingAverage
from tabgrove.neural.batches import Batch, Batches
from tabgrove.neural.optimizers import QHAdam

_MIN_GAIN = 3e-4


@dataclass(frozen=True)
class Schedule:
    """`NeuralEstimator`'s settings, with every "auto" resolved. A family's recipe extends it."""

    max_epochs: int
    patience: int | None
    batch_size: int
    learning_rate: float
    optimizer: str
    averaging: str | None
    scaling: str | None
    device: str
    fused: bool

    @classmethod
    def resolve(cls, settings: Any, automatic: Mapping[str, Any]) -> Self:
        given = {field.name: getattr(settings, field.name) for field in fields(cls)}
        chosen = {name: value for name, value in automatic.items() if given[name] == "auto"}
        return cls(**given | chosen)

    def new_optimizer(self, groups: list[dict[str, Any]]) -> QHAdam:
        if self.optimizer == "qhadam":
            return QHAdam(groups, nus=(0.7, 1.0), betas=(0.95, 0.998), fused=self.fused)
        return QHAdam(groups, fused=self.fused)

    def new_averager(self, network: nn.Module, steps_per_epoch: int, epochs: float = 1) -> Averager:
        """A moving average remembers about that many epochs."""
        if self.averaging == "ema":
            return MovingAverage(network, max(0.95, 1 - 1 / (epochs * steps_per_epoch)))
        return CheckpointAverage(network) if self.averaging == "checkpoints" else Averager(network)

    def train(
        self,
        network: nn.Module,
        batches: Batches,
        groups: list[dict[str, Any]],
        *,
        loss: Callable[[Any, Batch], Tensor],
        validate: Callable[[], float] | None,
        deadline: Deadline,
        record: Callable[[str, int, float, float], None],
        epochs: int | None = None,
        memory: float = 1,
    ) -> int:
        """Returns the best epoch, whose weights the network is left with."""
        most = self.max_epochs if epochs is None else epochs
        return loop.train(
            network,
            batches,
            loss=loss,
            optimizer=self.new_optimizer(groups),
            stopping=loop.Stopping(most, self.patience, deadline, _MIN_GAIN),
            validate=validate,
            averager=self.new_averager(network, len(batches), memory),
            callbacks=[lambda epoch: record("epoch", epoch.number, epoch.train_loss, epoch.score)],
        )


def arrays_of(network: nn.Module) -> dict[str, Floats]:
    return {name: each.numpy(force=True).copy() for name, each in network.state_dict().items()}


def load_arrays(network: nn.Module, arrays: Mapping[str, Floats], prefix: str = "") -> None:
    """Those under `prefix`. Raises ValueError unless they are exactly the network's."""
    own = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
    if not all(v.dtype == np.float32 and np.isfinite(v).all() for v in own.values()):
        raise ValueError("a weight is not a finite float32")
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in own.items()})
    except RuntimeError as error:
        raise ValueError("the weights do not fit the network") from error
