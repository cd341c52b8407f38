"""Training a network by a schedule, with its validation, callbacks and checkpoints."""

import math
from collections.abc import Callable

import numpy as np

from tabgrove.arrays import Arrays
from tabgrove.fitting.jobs import BagJob
from tabgrove.neural import loop
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.loop import Learner, Scores
from tabgrove.neural.model import Net
from tabgrove.neural.resuming import Resumer
from tabgrove.neural.settings import Schedule
from tabgrove.neural.watching import EpochReport, metric_columns
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import Record

_MIN_GAIN = 3e-4
_CHECKPOINTS_IN_MEAN = 5


def train_bag(
    schedule: Schedule, learner: Learner, rows: BagRows, job: BagJob[Net]
) -> tuple[Arrays, int]:
    """Train as the job asks. Return the best weights and their epoch."""
    can_resume = job.checkpoint and isinstance(schedule.optimizer, str)  # torch's has its own state
    return train(
        schedule,
        learner,
        validate=_validator(schedule, learner, rows, job),
        deadline=job.deadline,
        record=job.record,
        epochs=(job.effort or {}).get("epochs"),
        keeper=Resumer(job.checkpoint.branch("loop"), learner, rows.rng) if can_resume else None,
        bag=job.fold,
    )


def _validator(
    schedule: Schedule, learner: Learner, rows: BagRows, job: BagJob[Net]
) -> Callable[[Arrays], Scores] | None:
    """Without held-out rows nothing decides when to stop, and metrics are of the training rows."""
    is_held_out = rows.held_out is not None
    if not (is_held_out or schedule.metrics):
        return None
    inputs = rows.train.inputs if rows.held_out is None else rows.held_out
    prefix = "val" if is_held_out else "train"
    metrics = metric_columns(schedule.metrics, job.task, job.valid or job.train, prefix)

    @np.errstate(over="ignore", invalid="ignore")  # the loop will report that it diverged
    def validate(weights: Arrays) -> Scores:
        raw = learner.predict(weights, inputs)
        others = {name: score(raw) for name, score in metrics.items()}
        return Scores(job.score(raw) if is_held_out else math.nan, others)

    return validate


def train(
    schedule: Schedule,
    learner: Learner,
    *,
    validate: Callable[[Arrays], Scores] | None,
    deadline: Deadline,
    record: Record,
    epochs: int | None = None,
    keeper: loop.Keeper | None = None,
    bag: int = 0,
) -> tuple[Arrays, int]:
    """Train by the schedule, or for a refit's `epochs`. Return the best weights and their epoch."""

    def scores_of(weights: Arrays) -> Scores:
        score, others = validate(weights) if validate else Scores()
        if schedule.lr_schedule is not None:
            others = {**others, "learning_rate": schedule.learning_rate * learner.rate_factor}
        return Scores(_agreed(schedule, score), others)

    def wants_to_stop(epoch: loop.Epoch, weights: Arrays) -> bool:
        if not schedule.callbacks:
            return False
        report = EpochReport(
            bag=bag,
            refit=epochs is not None,
            epoch=epoch.number,
            train_loss=epoch.train_loss,
            val_score=epoch.score,
            metrics=dict(epoch.others),
            weights={name: array.copy() for name, array in weights.items()},
        )
        return bool(_agreed(schedule, schedule.callbacks.want_to_stop(report)))

    most = schedule.max_epochs if epochs is None else epochs
    return loop.train(
        learner,
        loop.Stopping(most, schedule.patience, deadline, _MIN_GAIN),
        validate=scores_of,
        epochs_in_mean=_CHECKPOINTS_IN_MEAN if schedule.averaging == "checkpoints" else 1,
        record=lambda each: record("epoch", each.number, each.train_loss, each.score, each.others),
        wants_to_stop=wants_to_stop,
        keeper=keeper,
    )


def _agreed(schedule: Schedule, value: float) -> float:
    """Processes differ a little in their batch-norm statistics, so all follow the first."""
    if not schedule.data_parallel:
        return value
    from tabgrove.neural.torch.parallel import of_first

    return of_first(value)
