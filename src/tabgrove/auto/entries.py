"""The leaderboard's lines."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tabgrove.arrays import Array, Floats
from tabgrove.auto.blend import KeptMember
from tabgrove.auto.portfolio import Candidate
from tabgrove.estimator.loading import family_named
from tabgrove.fitting import bagging
from tabgrove.fitting.family import Fitter
from tabgrove.fitting.jobs import BagResult
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import joined
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.threads import thread_budget
from tabgrove.storage.modelfile import is_storable, stored_bytes
from tabgrove.table.table import Table

NOT_NEEDED, NOTHING_FOUND, LOST_TRIAL = "not needed", "nothing found", "lost its trial"
_TIMED_ROWS = 512


@dataclass
class Entry:
    """One line of the leaderboard."""

    candidate: Candidate
    status: str = "out of time"
    seconds: float = 0.0
    score: float = math.nan
    weight: float = 0.0
    temperature: float = 1.0
    bags: dict[int, BagResult[Any]] = field(default_factory=dict)  # by fold
    raw: Floats | None = None  # calibrated, for the judged rows; NaN in a fold that it lacks
    fitter: Fitter[Any] | None = None
    error: Exception | None = None
    kept: dict[int, BagModel] = field(default_factory=dict)  # by fold: what the blend holds
    form: int = 0  # of those; see `in_form`
    megabytes: float = math.nan
    microseconds: float = math.nan

    @property
    def stops_early(self) -> bool:
        return family_named(self.candidate.family).stops_early

    def has_finished(self, folds: Sequence[int]) -> bool:
        return self.bags.keys() >= set(folds)

    def outputs_for(self, rows: Array) -> Floats:
        assert self.raw is not None
        return self.raw[rows]

    def measure(self, rows: Table, deadline: Deadline) -> None:
        """Find the size and time of the bags that are kept, or else of all, from one of them."""
        models = list(self.kept.values()) or [bag.model for bag in self.bags.values()]
        rows = rows.take(slice(_TIMED_ROWS))
        with thread_budget(1):
            models[0].predict_raw(rows.take(slice(16)))  # a first call prepares arrays
            started = time.perf_counter_ns()
            models[0].predict_raw(rows)
            nanoseconds = deadline.settle(1 + (time.perf_counter_ns() - started) // len(rows))
        self.microseconds = len(models) * nanoseconds / 1000
        self.megabytes = len(models) * stored_bytes(models[0].to_state()) / 1e6

    def as_kept(self) -> KeptMember:
        assert self.fitter is not None
        return KeptMember(
            self.candidate.family,
            {name: value for name, value in self.candidate.settings.items() if is_storable(value)},
            joined(self.fitter.resolved, self.fitter.findings),
            self.temperature,
            bagging.importances_of(list(self.bags.values())),
        )


def leaderboard(entries: Sequence[Entry]) -> dict[str, list[Any]]:
    ordered = sorted(entries, key=lambda each: math.inf if math.isnan(each.score) else -each.score)
    return {
        "member": [entry.candidate.name for entry in ordered],
        "family": [entry.candidate.family for entry in ordered],
        "score": [entry.score for entry in ordered],
        "seconds": [entry.seconds for entry in ordered],
        "weight": [entry.weight for entry in ordered],
        "status": [entry.status for entry in ordered],
        "bags": [len(entry.kept) for entry in ordered],
        "megabytes": [entry.megabytes for entry in ordered],
        "microseconds": [entry.microseconds for entry in ordered],
    }
