"""What the networks' fits share: their rows as tensors, and training by a schedule."""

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
from tabgrove.neural.settings import Schedule
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import Record
from tabgrove.storage.checkpoints import Checkpoint

_MIN_GAIN = 3e-4


@dataclass(frozen=True)
class BagRows:
    """A job's training rows, as a network with embeddings reads them."""

    encoder: InputEncoder
    inputs: Floats
    batch: Batch  # all of them
    device: torch.device
    rng: np.random.Generator

    @classmethod
    def of(cls, schedule: Schedule, job: BagJob[Net], start: Net | None) -> Self:
        """`start` is a member to go on from, or None."""
        encoder = (
            start.encoder if start else InputEncoder.fit(job.train, schedule.scaling, as_codes=True)
        )
        inputs, device = encoder.transform_rows(job.train), resolve_device(schedule.device)
        batch = Batch.of((inputs,), job.train, device)
        return cls(encoder, inputs, batch, device, np.random.default_rng(job.seed))


def train_bag(
    schedule: Schedule,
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
    """Train as the job asks. `predict` gives raw outputs where the network gives more."""
    validate = None
    if job.valid is not None:
        inputs = torch.from_numpy(rows.encoder.transform_rows(job.valid))
        held_out = [inputs.clamp(-1e6, 1e6).to(rows.device)]

        def validate() -> float:
            return job.score(loop.forward_in_chunks(predict or network, held_out, rows_at_once))

    return train(
        schedule,
        network,
        Batches(rows.batch, schedule.batch_size, rows.rng, in_blocks=job.train.table.is_on_disk),
        groups,
        loss=loss,
        validate=validate,
        deadline=job.deadline,
        record=job.record,
        epochs=(job.effort or {}).get("epochs"),
        memory=memory,
        checkpoint=job.checkpoint,
    )


def train(
    schedule: Schedule,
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
    """Train by the schedule. Return the best epoch, whose weights the network is left with."""
    most = schedule.max_epochs if epochs is None else epochs
    batches.device = next(network.parameters()).device
    trained = _InBfloat16(network) if schedule.mixed_precision else network
    steps_per_look = parallel.STEPS_PER_LOOK if schedule.data_parallel else 1
    if schedule.data_parallel:
        trained, batches.place = parallel.replicated(trained), parallel.place()
        validate = validate and parallel.scored_by_first(validate)
    optimizer = _new_optimizer(schedule, groups)
    averager = _new_averager(schedule, network, len(batches), memory)
    generator = getattr(network, "generator", None)
    keeper = (
        Resumer(checkpoint, optimizer, averager, batches.rng, generator) if checkpoint else None
    )
    return loop.train(
        trained,
        batches,
        loss=loss,
        optimizer=optimizer,
        stopping=loop.Stopping(most, schedule.patience, deadline, _MIN_GAIN, steps_per_look),
        validate=validate,
        averager=averager,
        callbacks=[lambda epoch: record("epoch", epoch.number, epoch.train_loss, epoch.score)],
        keeper=keeper,
    )


def _new_optimizer(schedule: Schedule, groups: list[dict[str, Any]]) -> QHAdam:
    if schedule.optimizer == "qhadam":
        return QHAdam(groups, nus=(0.7, 1.0), betas=(0.95, 0.998), fused=schedule.fused)
    return QHAdam(groups, betas=schedule.adam_betas, fused=schedule.fused)


def _new_averager(
    schedule: Schedule, network: nn.Module, steps_per_epoch: int, epochs: float = 1
) -> Averager:
    """A moving average remembers about that many epochs."""
    if schedule.averaging == "ema":
        return MovingAverage(network, max(0.95, 1 - 1 / (epochs * steps_per_epoch)))
    return CheckpointAverage(network) if schedule.averaging == "checkpoints" else Averager(network)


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
