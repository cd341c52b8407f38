"""One model per fold, trained side by side, with predictions for the rows that each held out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.core.clock import Deadline
from tabgrove.core.explanation import shuffle_effects
from tabgrove.core.progress import Monitor
from tabgrove.core.samples import Sample
from tabgrove.core.tasks import Task
from tabgrove.core.threads import map_tasks
from tabgrove.table.table import Table

_CHUNK = 2048  # rows predicted at once: enough to hide Python, few enough to stay in cache


class Member(Protocol):
    """One fitted model of a family."""

    @property
    def effort(self) -> Mapping[str, Any]:
        """The work that proved best, such as epochs, for a refit to repeat."""

    def predict_raw(self, table: Table) -> Floats:
        """[rows, task.n_outputs], before the task's link function."""

    def to_state(self) -> dict[str, Any]:
        """Plain values and arrays, for the model file."""


@dataclass(frozen=True)
class Job:
    """Everything that a family needs to fit one member."""

    task: Task
    train: Sample
    valid: Sample | None
    score: Callable[[Floats], float]  # of raw outputs for `valid`, else `train`; higher is better
    seed: int
    previous: Any = None  # a member to continue from
    effort: Mapping[str, Any] | None = None  # for a refit: do exactly this much
    deadline: Deadline = field(default_factory=Deadline)
    record: Callable[[str, int, float, float], None] = lambda *_: None  # see Monitor.record


@dataclass(frozen=True)
class Appraised:
    """A member that holds out rows inside itself, as a forest does, with what it found there."""

    member: Member
    train_raw: Floats  # each training row's output from the parts that never saw it
    effects: Floats | None  # its own importance of each original column


FitMember = Callable[[Job], Member | Appraised]


@dataclass(frozen=True)
class Bag:
    job: Job
    member: Member
    held_out: tuple[Ints, Floats] | None  # rows, and the raw outputs for them
    effects: Floats  # [original columns], see `shuffle_effects`

    def refit_job(self, train: Sample) -> Job:
        return replace(self.job, train=train, valid=None, effort=self.member.effort)


def fit_bags(
    fit_member: FitMember,
    jobs: Sequence[Job],
    *,
    threads: int,
    deadline: Deadline,
    monitor: Monitor,
) -> list[Bag]:
    """Share the time among the jobs. Those whose turn comes too late are left out."""

    def run(index: int) -> Bag | None:
        if index > 0 and deadline.passed:
            return None
        rounds_left = -(-len(jobs) // threads) - index // threads
        job = jobs[index]
        record = partial(monitor.record, index, job.effort is not None)
        try:
            member = fit_member(
                replace(job, deadline=deadline.share(0.93 / rounds_left), record=record)
            )
            bag = _appraise(job, member, deadline)
        except BaseException:
            deadline.cancelled.set()  # or the other threads would train on to their end
            raise
        monitor.finish_job()
        return bag

    try:
        return [bag for bag in map_tasks(run, range(len(jobs))) if bag is not None]
    except BaseException:
        deadline.cancelled.set()
        raise


def predict_raw(members: Sequence[Member], table: Table, rows: Ints | None = None) -> Floats:
    """The members' mean raw output."""

    def predict(chunk: Table) -> Floats:
        total = members[0].predict_raw(chunk).astype(np.float64)
        for member in members[1:]:
            total += member.predict_raw(chunk)
        return total / len(members)

    return in_chunks(predict, table, rows)


def in_chunks(
    function: Callable[[Table], Floats], table: Table, rows: Ints | None = None
) -> Floats:
    """Apply a function of rows to all of a table, or to some `rows`, on the idle cores."""

    def of_chunk(start: int) -> Floats:
        part = slice(start, start + _CHUNK)
        return function(table.take(part if rows is None else rows[part]))

    n_rows = len(table if rows is None else rows)
    if rows is None and n_rows <= _CHUNK:
        return function(table)
    return np.concatenate(map_tasks(of_chunk, range(0, max(n_rows, 1), _CHUNK)))


def out_of_fold(bags: Sequence[Bag], n_rows: int, n_outputs: int) -> Floats:
    """The mean raw output of the members that held each row out; NaN where none did."""
    total, count = np.zeros((n_rows, n_outputs)), np.zeros((n_rows, 1))
    for bag in bags:
        if bag.held_out is not None:
            rows, raw = bag.held_out
            total[rows] += raw
            count[rows] += 1
    return total / np.where(count > 0, count, np.nan)


def _appraise(job: Job, fitted: Member | Appraised, deadline: Deadline) -> Bag:
    if isinstance(fitted, Appraised):
        member, effects = fitted.member, fitted.effects
        held_out: tuple[Ints, Floats] | None = (job.train.rows, fitted.train_raw)
    else:
        member, effects, held_out = fitted, None, None
    if job.valid is not None:
        held_out = (job.valid.rows, predict_raw([member], job.valid.table, job.valid.rows))
    if effects is None:
        effects = shuffle_effects(
            lambda table: job.task.respond(predict_raw([member], table)),
            job.train if job.valid is None or len(job.valid) < 30 else job.valid,
            np.random.default_rng(job.seed),
            hurry=deadline.passed,
        )
    return Bag(job, member, held_out, effects)
