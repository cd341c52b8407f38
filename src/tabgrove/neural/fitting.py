"""What the networks' fits share: a bag's rows, and training by a schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from tabgrove.arrays import Arrays, Floats
from tabgrove.fitting.jobs import BagJob
from tabgrove.neural import loop
from tabgrove.neural.encoding import InputEncoder
from tabgrove.neural.family import Net
from tabgrove.neural.loop import Learner
from tabgrove.neural.objective import Objective, Rows, best_constant
from tabgrove.neural.resuming import Resumer
from tabgrove.neural.settings import Schedule
from tabgrove.neural.shuffling import Shuffler
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import Record
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Task

_MIN_GAIN = 3e-4
_CHECKPOINTS_IN_MEAN = 5


@dataclass(frozen=True)
class BagRows:
    """A job's rows, as a network reads them."""

    task: Task
    sample: Sample
    encoder: InputEncoder
    train: Rows
    held_out: Floats | None  # the inputs of the validation rows
    shuffler: Shuffler

    @classmethod
    def of(
        cls,
        schedule: Schedule,
        job: BagJob[Net],
        start: Net | None,
        *,
        as_codes: bool = True,
        largest_cross: int = 0,
    ) -> Self:
        """`start` is a model to go on from, or None. `as_codes` suits a network with embeddings."""
        train, rng = job.train, np.random.default_rng(job.seed)
        if start is None:
            encoder = InputEncoder.fit(
                train,
                schedule.scaling,
                as_codes=as_codes,
                max_columns=schedule.max_columns,
                largest_cross=largest_cross,
            )
        else:
            encoder = start.encoder
        rows = Rows.of(encoder.training_inputs(train, rng), train)
        held_out = None if job.valid is None else encoder.transform_rows(job.valid)
        query = train.query if job.task.loss == "listwise" else None
        shuffler = Shuffler(len(train), schedule.batch_size, rng, query, train.table.is_on_disk)
        return cls(job.task, train, encoder, rows, held_out, shuffler)

    @property
    def rng(self) -> np.random.Generator:
        return self.shuffler.rng

    @property
    def objective(self) -> Objective:
        return Objective.of(self.task, is_soft=self.sample.y.ndim == 2)

    def best_constant(self) -> Floats:
        return best_constant(self.objective, self.train)


def train_bag(
    schedule: Schedule, learner: Learner, rows: BagRows, job: BagJob[Net]
) -> tuple[Arrays, int]:
    """Train as the job asks. Return the best weights and their epoch."""
    validate = None
    if (held_out := rows.held_out) is not None:

        @np.errstate(over="ignore", invalid="ignore")  # the loop will report that it diverged
        def validate(weights: Arrays) -> float:
            return job.score(learner.predict(weights, held_out))

    return train(
        schedule,
        learner,
        validate=validate,
        deadline=job.deadline,
        record=job.record,
        epochs=(job.effort or {}).get("epochs"),
        keeper=Resumer(job.checkpoint.branch("loop"), learner, rows.rng)
        if job.checkpoint
        else None,
    )


def train(
    schedule: Schedule,
    learner: Learner,
    *,
    validate: Callable[[Arrays], float] | None,
    deadline: Deadline,
    record: Record,
    epochs: int | None = None,
    keeper: loop.Keeper | None = None,
) -> tuple[Arrays, int]:
    """Train by the schedule, or for `epochs` at most. Return the best weights and their epoch."""
    if schedule.data_parallel and validate is not None:
        from tabgrove.neural.parallel import scored_by_first

        validate = scored_by_first(validate)
    most = schedule.max_epochs if epochs is None else epochs
    return loop.train(
        learner,
        loop.Stopping(most, schedule.patience, deadline, _MIN_GAIN),
        validate=validate,
        epochs_in_mean=_CHECKPOINTS_IN_MEAN if schedule.averaging == "checkpoints" else 1,
        callbacks=[lambda epoch: record("epoch", epoch.number, epoch.train_loss, epoch.score)],
        keeper=keeper,
    )
