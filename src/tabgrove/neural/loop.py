"""The one training loop, for every neural family and device."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from tabgrove.arrays import Floats
from tabgrove.errors import TrainingError
from tabgrove.neural.averaging import Averager
from tabgrove.neural.batches import Batch
from tabgrove.runtime.clock import Deadline

_STEPS_PER_CHECK = 32  # reading the loss makes a GPU wait, so not at every step


class Optimizer(Protocol):
    """Ours, or any of torch's."""

    def zero_grad(self) -> None: ...
    def step(self) -> Any: ...


class Scheduler(Protocol):
    """Stepped after every batch. A schedule by epochs is a callback."""

    def step(self) -> Any: ...


@dataclass(frozen=True)
class Epoch:
    number: int  # 0 is the start, before any step
    train_loss: float
    score: float  # NaN without validation
    since_best: int


Callback = Callable[[Epoch], bool | None]  # returning True stops training


@dataclass(frozen=True)
class Stopping:
    max_epochs: int
    patience: int | None = None
    deadline: Deadline = field(default_factory=Deadline)
    min_gain: float = 0.0  # a share of the score; smaller gains are kept but renew no patience
    steps_per_look: int = 1  # at the deadline


@dataclass
class Progress:
    epochs: list[Epoch]
    best: list[Tensor]
    best_score: float
    best_epoch: int
    score_to_beat: float

    def add(self, train_loss: float, score: float, weights: list[Tensor], min_gain: float) -> Epoch:
        number, since_best = len(self.epochs), self.epochs[-1].since_best + 1
        if score > self.best_score or math.isnan(self.best_score):
            self.best_score, self.best_epoch, self.best = score, number, weights
        if score > self.score_to_beat + min_gain * abs(score) or math.isnan(self.score_to_beat):
            self.score_to_beat, since_best = score, 0
        self.epochs.append(Epoch(number, train_loss, score, since_best))
        return self.epochs[-1]


class Keeper(Protocol):
    """Of the loop's state between epochs."""

    def save(self, progress: Progress) -> None: ...
    def load(self) -> Progress | None: ...


def train(
    network: nn.Module,
    batches: Iterable[Batch],
    *,
    loss: Callable[[Any, Batch], Tensor],
    optimizer: Optimizer,
    stopping: Stopping,
    validate: Callable[[], float] | None = None,
    averager: Averager | None = None,
    scheduler: Scheduler | None = None,
    callbacks: Sequence[Callback] = (),
    keeper: Keeper | None = None,
) -> int:
    """Leave the network with its best averaged weights, and return their epoch.

    `validate` scores the network as it stands; higher is better. The start competes too. Without
    a score, the last epoch counts as the best.
    """
    averager = averager or Averager(network)
    if (progress := keeper.load() if keeper else None) is None:
        score = _score(network, validate)
        progress = Progress([Epoch(0, math.nan, score, 0)], averager.latest(), score, 0, score)
    for epoch, callback in product(progress.epochs, callbacks):
        callback(epoch)

    for number in range(len(progress.epochs), stopping.max_epochs + 1):
        if (
            progress.epochs[-1].since_best >= (stopping.patience or math.inf)
            or stopping.deadline.passed
        ):
            break
        train_loss = _run_epoch(network, batches, loss, optimizer, averager, scheduler, stopping)
        latest, average = averager.latest(), averager.average()
        if not (math.isfinite(train_loss) and all(t.isfinite().all() for t in average)):
            raise TrainingError(
                f"Training diverged in epoch {number}: the loss or the weights are no longer "
                "finite. Lower learning_rate, and keep the inputs scaled."
            )
        averager.install(average)
        score = _score(network, validate)
        averager.install(latest)

        epoch = progress.add(train_loss, score, average, stopping.min_gain)
        if keeper and not stopping.deadline.is_over:  # or the epoch may have been cut short
            keeper.save(progress)
        if True in [callback(epoch) for callback in callbacks]:
            break

    averager.install(progress.best)
    network.eval()
    return progress.best_epoch


@torch.no_grad()
def forward_in_chunks(
    network: Callable[..., Tensor], inputs: Sequence[Tensor], size: int
) -> Floats:
    chunks = zip(*(tensor.split(size) for tensor in inputs), strict=True)
    return torch.cat([network(*chunk) for chunk in chunks]).cpu().numpy()


def _run_epoch(
    network: nn.Module,
    batches: Iterable[Batch],
    loss: Callable[[Any, Batch], Tensor],
    optimizer: Optimizer,
    averager: Averager,
    scheduler: Scheduler | None,
    stopping: Stopping,
) -> float:
    network.train()
    total: Any = 0.0
    n_rows = 0
    for step, batch in enumerate(batches, 1):
        optimizer.zero_grad()
        with torch.enable_grad():
            value = loss(network(*batch.inputs), batch)
            torch.autograd.backward(value)
        optimizer.step()
        averager.after_step()
        if scheduler is not None:
            scheduler.step()
        total, n_rows = total + value.detach() * len(batch), n_rows + len(batch)
        if step % stopping.steps_per_look == 0 and stopping.deadline.passed:
            break
        if step % _STEPS_PER_CHECK == 0 and not total.isfinite():
            break
    return float(total) / n_rows


def _score(network: nn.Module, validate: Callable[[], float] | None) -> float:
    network.eval()
    return math.nan if validate is None else validate()
