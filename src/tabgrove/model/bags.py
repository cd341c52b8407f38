"""What passes between the core and a family: a job, and the member that comes of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.threads import map_tasks
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.table.schema import Schema
from tabgrove.table.table import Table
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Task

_CHUNK = 2048  # rows predicted at once: enough to hide Python, few enough to stay in cache


class BagModel(Protocol):
    """One fitted model of a family."""

    @property
    def effort(self) -> Mapping[str, Any]:
        """The work that proved best, such as epochs, for a refit to repeat."""

    def predict_raw(self, table: Table) -> Floats:
        """[rows, task.n_outputs], before the task's link function."""

    def to_state(self) -> dict[str, Any]:
        """Plain values and arrays, for the model file."""


@dataclass(frozen=True)
class BagJob:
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
    checkpoint: Checkpoint = field(default_factory=Checkpoint)  # for its work in progress


@dataclass(frozen=True)
class FitPlan:
    """What a family knows before its members are fitted."""

    schema: Schema
    train: Sample  # all rows with any weight
    pilot: BagJob  # the first bag's, for any work that all bags share
    n_bags: int
    validated: bool


@dataclass(frozen=True)
class SelfValidated:
    """A member that holds out rows inside itself, as a forest does, with what it found there."""

    member: BagModel
    train_raw: Floats  # each training row's output from the parts that never saw it
    effects: Floats | None  # its own importance of each original column


FitBag = Callable[[BagJob], BagModel | SelfValidated]


def seed_of(parent: int, number: int) -> int:
    """A job's own seed, which no other number under that parent shares."""
    return int(np.random.SeedSequence([parent, number]).generate_state(1)[0])


def predict_raw(members: Sequence[BagModel], table: Table, rows: Ints | None = None) -> Floats:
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
