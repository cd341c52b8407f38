"""What the networks' fits share: the schedule, and training one bag by it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tabgrove.arrays import Floats
from tabgrove.fitting.jobs import BagJob
from tabgrove.neural import loop, parallel
from tabgrove.neural.averaging import Averager, CheckpointAverage, MovingAverage
from tabgrove.neural.batches import Batch, Batches
from tabgrove.neural.devices import resolve_device
from tabgrove.neural.encoding import InputEncoder
from tabgrove.neural.family import Net
from tabgrove.neural.optimizers import QHAdam
from tabgrove.neural.resuming import Resumer
from tabgrove.neural.settings import TrainingSettings
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import Record
from tabgrove.settings import picked
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.storage.state import State

_MIN_GAIN = 3e-4


@dataclass(frozen=True)
class Schedule:
    """`TrainingSettings`, with every "auto" resolved. A family's recipe extends it."""

    max_epochs: int
    patience: int | None
    batch_size: int
    learning_rate: float
    optimizer: str
    averaging: str | None
    scaling: str | None
    device: str
    fused: bool
    mixed_precision: bool
    data_parallel: bool
    resolved: State  # the settings that may be "auto", with what they came to

    @classmethod
    def resolve(cls, settings: TrainingSettings, automatic: State) -> Self:
        given = {name: getattr(settings, name) for name in automatic}
        resolved = {name: automatic[name] if own == "auto" else own for name, own in given.items()}
        fused = settings.fused and not settings.mixed_precision  # the kernels are float32
        return picked(cls, settings, **resolved, fused=fused, resolved=resolved)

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
        record: Record,
        epochs: int | None = None,
        memory: float = 1,
        checkpoint: Checkpoint | None = None,
    ) -> int:
        """Returns the best epoch, whose weights the network is left with."""
        most = self.max_epochs if epochs is None else epochs
        batches.device = next(network.parameters()).device
        trained = _InBfloat16(network) if self.mixed_precision else network
        steps_per_look = parallel.STEPS_PER_LOOK if self.data_parallel else 1
        if self.data_parallel:
            trained, batches.place = parallel.replicated(trained), parallel.place()
            validate = validate and parallel.scored_by_first(validate)
        optimizer = self.new_optimizer(groups)
        averager = self.new_averager(network, len(batches), memory)
        generator = getattr(network, "generator", None)
        return loop.train(
            trained,
            batches,
            loss=loss,
            optimizer=optimizer,
            stopping=loop.Stopping(most, self.patience, deadline, _MIN_GAIN, steps_per_look),
            validate=validate,
            averager=averager,
            callbacks=[lambda epoch: record("epoch", epoch.number, epoch.train_loss, epoch.score)],
            keeper=Resumer(checkpoint, optimizer, averager, batches.rng, generator)
            if checkpoint
            else None,
        )

    def train_bag(
        self,
        network: nn.Module,
        rows: BagRows,
        job: BagJob[Net],
        groups: list[dict[str, Any]],
        *,
        loss: Callable[[Any, Batch], Tensor],
        memory: float,
        predict: Callable[[Tensor], Tensor] | None = None,
        rows_at_once: int = 4096,
    ) -> int:
        """`train`, as the job asks. `predict` gives raw outputs where the network gives more."""
        validate = None
        if job.valid is not None:
            inputs = torch.from_numpy(rows.encoder.transform_rows(job.valid))
            held_out = [inputs.clamp(-1e6, 1e6).to(rows.device)]

            def validate() -> float:
                return job.score(loop.forward_in_chunks(predict or network, held_out, rows_at_once))

        return self.train(
            network,
            Batches(rows.batch, self.batch_size, rows.rng, in_blocks=job.train.table.is_on_disk),
            groups,
            loss=loss,
            validate=validate,
            deadline=job.deadline,
            record=job.record,
            epochs=(job.effort or {}).get("epochs"),
            memory=memory,
            checkpoint=job.checkpoint,
        )


@dataclass(frozen=True)
class BagRows:
    """A job's training rows, as a network with embeddings reads them."""

    encoder: InputEncoder
    inputs: Floats
    batch: Batch  # all of them
    device: torch.device
    rng: np.random.Generator

    @classmethod
    def of(cls, schedule: Schedule, job: BagJob[Net], start: Net | None) -> BagRows:
        """`start` is a member to go on from, or None."""
        encoder = (
            start.encoder if start else InputEncoder.fit(job.train, schedule.scaling, as_codes=True)
        )
        inputs, device = encoder.transform_rows(job.train), resolve_device(schedule.device)
        batch = Batch.of((inputs,), job.train, device)
        return cls(encoder, inputs, batch, device, np.random.default_rng(job.seed))


class _InBfloat16(nn.Module):
    """bfloat16 has the range of float32, so the loss needs no scaling."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> Any:
        with torch.autocast(inputs[0].device.type, torch.bfloat16):
            out = self.network(*inputs)
        return tuple(each.float() for each in out) if isinstance(out, tuple) else out.float()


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
