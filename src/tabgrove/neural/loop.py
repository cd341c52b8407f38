"""The one training loop, for every neural family, whether kernels or torch take the steps."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from tabgrove.arrays import Arrays, Floats
from tabgrove.errors import TrainingError
from tabgrove.runtime.clock import Deadline
from tabgrove.storage.state import State


class Trainee(Protocol):
    """What the loop itself needs of a network."""

    def run_epoch(self, deadline: Deadline) -> float:
        """Return the mean loss. The epoch ends early if time is up, or the loss is not finite."""

    def weights(self) -> Arrays:
        """Return a copy of the moving average if there is one, or else of the latest weights."""


class Learner(Trainee, Protocol):
    """A network with its training rows and its optimiser."""

    @property
    def rate_factor(self) -> float:
        """What the latest step multiplied the learning rate by."""

    def predict(self, weights: Arrays, inputs: Floats) -> Floats:
        """Return the raw outputs that the network would give with those weights."""

    def to_state(self) -> State:
        """Return all that later epochs depend on."""

    def restore(self, state: State) -> None: ...


class Scores(NamedTuple):
    deciding: float = math.nan  # higher is better
    others: Mapping[str, float] = {}  # for the history


@dataclass(frozen=True)
class Epoch:
    number: int  # 0 is the start, before any step
    train_loss: float
    score: float  # NaN without validation
    since_best: int
    others: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Stopping:
    max_epochs: int
    patience: int | None = None
    deadline: Deadline = field(default_factory=Deadline)
    min_gain: float = 0.0  # a share of the score; smaller gains are kept but renew no patience


@dataclass
class Progress:
    epochs: list[Epoch]
    best: Arrays
    best_score: float
    best_epoch: int
    score_to_beat: float
    recent: list[Arrays] = field(default_factory=list)  # the last epochs' weights, for their mean

    def averaged(self, weights: Arrays, n_epochs: int) -> Arrays:
        """Return the mean of these weights and those before them, as in the NODE paper."""
        if n_epochs == 1:
            return weights
        self.recent = [*self.recent, weights][-n_epochs:]
        return {name: np.mean([each[name] for each in self.recent], axis=0) for name in weights}

    def add(self, train_loss: float, scores: Scores, weights: Arrays, min_gain: float) -> Epoch:
        number, since_best, score = (
            len(self.epochs),
            self.epochs[-1].since_best + 1,
            scores.deciding,
        )
        if score > self.best_score or math.isnan(self.best_score):
            self.best_score, self.best_epoch, self.best = score, number, weights
        if score > self.score_to_beat + min_gain * abs(score) or math.isnan(self.score_to_beat):
            self.score_to_beat, since_best = score, 0
        self.epochs.append(Epoch(number, train_loss, score, since_best, scores.others))
        return self.epochs[-1]


class Keeper(Protocol):
    """Something that stores the loop's state between epochs."""

    def save(self, progress: Progress) -> None: ...
    def load(self) -> Progress | None: ...


def train(
    learner: Trainee,
    stopping: Stopping,
    *,
    validate: Callable[[Arrays], Scores] = lambda _: Scores(),
    epochs_in_mean: int = 1,
    record: Callable[[Epoch], None] = lambda _: None,
    wants_to_stop: Callable[[Epoch, Arrays], bool] = lambda *_: False,
    keeper: Keeper | None = None,
) -> tuple[Arrays, int]:
    """Return the best weights and their epoch.

    The start competes too. Without a score, the last epoch counts as the best. `record` also gets
    the start, and the epochs that a resumed fit had already run.
    """
    if (progress := keeper.load() if keeper else None) is None:
        score, others = validate(weights := learner.weights())
        progress = Progress([Epoch(0, math.nan, score, 0, others)], weights, score, 0, score)
    for epoch in progress.epochs:
        record(epoch)

    for number in range(len(progress.epochs), stopping.max_epochs + 1):
        is_patient = progress.epochs[-1].since_best < (stopping.patience or math.inf)
        if not is_patient or stopping.deadline.passed:
            break
        train_loss, weights = learner.run_epoch(stopping.deadline), learner.weights()
        if not (math.isfinite(train_loss) and all(np.isfinite(w).all() for w in weights.values())):
            raise TrainingError(
                f"Training diverged in epoch {number}: the loss or the weights are no longer "
                "finite. Lower learning_rate, and keep the inputs scaled."
            )
        weights = progress.averaged(weights, epochs_in_mean)
        epoch = progress.add(train_loss, validate(weights), weights, stopping.min_gain)
        if keeper and not stopping.deadline.is_over:  # or the epoch may have been cut short
            keeper.save(progress)
        record(epoch)
        if wants_to_stop(epoch, weights):
            break
    return progress.best, progress.best_epoch
