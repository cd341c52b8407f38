"""What passes between a fit and its family: the job of one bag, and what comes of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeAlias

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.inputs.searched import SearchedColumns
from tabgrove.model.bags import Model
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import Monitor, Record
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Task


@dataclass(frozen=True)
class BagJob(Generic[Model]):
    """Everything that a family needs to fit one bag."""

    task: Task
    train: Sample
    valid: Sample | None
    score: Callable[[Floats], float]  # of raw outputs for `valid`, else `train`; higher is better
    seed: int
    fold: int = 0
    previous: Model | None = None  # to continue from
    effort: Mapping[str, Any] | None = None  # for a refit: do exactly this much
    deadline: Deadline = field(default_factory=Deadline)
    record: Record = lambda *_: None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)  # for its work in progress
    columns: SearchedColumns | None = None  # to derive too, for a family that can
    real_rows: Sample | None = None  # if `train` is made up, the rows to learn the inputs from

    def training_inputs(self, encoder: InputEncoder, rng: np.random.Generator) -> Floats:
        """Made-up rows' targets did not go into the encoder, so they need no hiding."""
        if self.real_rows is not None:
            return encoder.transform_rows(self.train)
        return encoder.training_inputs(self.train, rng)


@dataclass(frozen=True)
class SelfValidated(Generic[Model]):
    """A model that holds out rows inside itself, as a forest does, with what it found there."""

    model: Model
    train_raw: Floats  # each training row's output from the parts that never saw it
    effects: Floats | None  # its own importance of each original column


FitBag: TypeAlias = Callable[[BagJob[Model]], Model | SelfValidated[Model]]


@dataclass(frozen=True)
class BagResult(Generic[Model]):
    """A fitted bag, with its outputs for the rows that it held out."""

    job: BagJob[Model]
    model: Model
    raw: Floats | None
    effects: Floats  # [original columns], see `shuffle_effects`

    @property
    def held_out(self) -> Ints:
        """The rows of `raw`. A model that validates itself has outputs for its training rows."""
        return (self.job.valid or self.job.train).rows


@dataclass(frozen=True)
class Resources:
    """The cores, deadline, progress bar and checkpoint that a group of bags shares."""

    threads: int
    deadline: Deadline
    monitor: Monitor
    checkpoint: Checkpoint

    @property
    def n_cores(self) -> int:
        return self.threads if (remote := cluster.current()) is None else remote.n_cores

    def part(self, name: str, share: float = 1) -> Self:
        """Return the resources of a named part of the work, which gets that share of the time."""
        deadline, checkpoint = self.deadline.share(share).branch(name), self.checkpoint.branch(name)
        return replace(self, deadline=deadline, checkpoint=checkpoint)


def seed_of(parent: int, number: int) -> int:
    """Derive a seed that no other number under that parent shares."""
    return int(np.random.SeedSequence([parent, number]).generate_state(1)[0])
