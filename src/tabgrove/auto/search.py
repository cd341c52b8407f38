"""Training the portfolio on shared folds, and blending the best of it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tabgrove.auto.assembly import BlendFitter, assembled
from tabgrove.auto.blend import Blend
from tabgrove.auto.column_search import ColumnSearch
from tabgrove.auto.distance import BlendDistance, recombined_rows
from tabgrove.auto.entries import NOT_NEEDED, NOTHING_FOUND, Entry
from tabgrove.auto.members import FamilyFor, train_member
from tabgrove.auto.portfolio import Candidate, Portfolio
from tabgrove.auto.pruning import Member, prune
from tabgrove.auto.racing import Race
from tabgrove.auto.scheduling import MemberScheduler
from tabgrove.auto.weighing import MemberWeigher
from tabgrove.errors import warn
from tabgrove.fitting.family import FitPlan
from tabgrove.fitting.jobs import Resources
from tabgrove.table.table import Table

_PATIENCE, _LEAST_GAIN = 3, 0.001  # so many further members must gain this share of the score
_PATIENCE_AFTER_RACE = 1
_SWAPPED_SHARE = 0.1  # of a probe row's cells
_FEWEST_PROBES, _MOST_PROBES, _ENOUGH_OUTPUTS = 256, 1536, 10_000
_MOST_CELLS, _MOST_OUTPUTS = 4_000_000, 100_000  # of all probe rows together
_PROBING_SHARE = 0.008  # of the time limit, for one pass; lighter forms need about two more


class MemberSearch:
    def __init__(
        self,
        plan: FitPlan[Blend],
        family_for: FamilyFor,
        weigher: MemberWeigher,
        *,
        core_seconds: float,
        prunes: bool,
    ) -> None:
        self._plan, self._family_for, self._weigher = plan, family_for, weigher
        self._core_seconds, self._prunes = core_seconds, prunes
        self.entries, self._n_groups = list[Entry](), 1
        self._scores: dict[int, float] = {}  # of the blend, by the number of members trained
        self._columns, self._patience = ColumnSearch(plan, core_seconds), _PATIENCE

    def train(self, portfolio: Portfolio) -> None:
        resources, n_folds = self._plan.resources, len(self._plan.jobs)
        losers = list[Entry]()
        if portfolio.is_raced:
            race = Race(self._plan, self._family_for, self._weigher, self._core_seconds)
            portfolio, losers, found = race.run(portfolio)
            self._columns.settle_on(found)
            self._patience = _PATIENCE_AFTER_RACE
        resources.monitor.expect(len(portfolio.all) - n_folds)
        self.entries = [*map(Entry, portfolio.all), *losers]
        scheduler = MemberScheduler(portfolio, resources, n_folds, self)
        self._n_groups = 1 + resources.deadline.settle(scheduler.n_groups - 1)
        scheduler.take_all(self._take_turn)
        for entry in self.entries:
            entry.status = NOT_NEEDED if entry.candidate in scheduler.not_needed else entry.status
        self.entries = [entry for entry in self.entries if entry.status != NOTHING_FOUND]

    def blend(self, seconds: float) -> BlendFitter:
        """Weigh the members, and keep what is worth its cost. `seconds` is the time limit."""
        if not self._trained:
            raise next(entry.error for entry in self.entries if entry.error is not None)
        for entry in self.entries:
            if entry.error is not None:
                warn(f"{entry.candidate.name} {entry.status} It was left out.")
        folds, task = self._weigher.weigh(self._trained), self._plan.pilot.task
        self._keep(folds, probes := self._probes(seconds))
        deadline = self._plan.resources.deadline.branch("measures")
        for entry in self._trained:
            entry.measure(probes, deadline)
        return assembled(self._trained, folds, follows_trends=task.kind == "regression")

    def most_promising(self, waiting: Sequence[Candidate]) -> Candidate:
        """A family earns more members with its weight, and a new one has a chance if cheap."""
        trained = self._weighed()

        def promise(candidate: Candidate) -> float:
            kin = [entry for entry in trained if entry.candidate.family == candidate.family]
            return (0.05 + sum(each.weight for each in kin)) / (len(kin) or candidate.cost)

        return max(waiting, key=promise)

    def has_stalled(self) -> bool:
        """Tell whether the latest members have added next to nothing to the blend's score."""
        latest = max(self._scores, default=0)
        earlier = [
            score for count, score in self._scores.items() if count <= latest - self._patience
        ]
        if not (self._prunes and earlier):
            return False
        return self._scores[latest] < earlier[-1] + _LEAST_GAIN * abs(earlier[-1])

    def expected_seconds(self, candidate: Candidate) -> float:
        kin = [entry for entry in self._trained if entry.candidate.family == candidate.family]
        rates = [entry.seconds / entry.candidate.cost for entry in kin or self._trained]
        return candidate.cost * float(np.mean(rates)) if rates else 0.0

    @property
    def _trained(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.bags]

    def _weighed(self) -> list[Entry]:
        if (trained := self._trained) and len(trained) not in self._scores:
            self._scores[len(trained)] = self._weigher.best_score(trained)
        return trained

    def _probes(self, seconds: float) -> Table:
        """Return the rows to compare lighter blends on: as many as a little of the time allows."""
        bags = [bag for entry in self._trained if entry.weight for bag in entry.bags.values()]
        per_row = 1e-9 * sum(bag.model.nanoseconds_per_row for bag in bags)
        layout, n_outputs = self._plan.schema.layout, self._plan.pilot.task.n_outputs
        affordable = _PROBING_SHARE * seconds / (per_row or 1e-9)
        wanted = max(_FEWEST_PROBES, min(_MOST_PROBES, _ENOUGH_OUTPUTS / n_outputs, affordable))
        count = math.ceil(min(wanted, _MOST_CELLS / layout.n_columns, _MOST_OUTPUTS / n_outputs))
        rng = np.random.default_rng(self._plan.pilot.seed)
        return recombined_rows(self._plan.train, count, _SWAPPED_SHARE, rng)

    def _keep(self, folds: list[int], probes: Table) -> None:
        """Give each member the bags that the blend is to hold, and its weight among those."""
        chosen = [entry for entry in self._trained if entry.weight]
        for entry in chosen:
            entry.kept = {fold: entry.bags[fold].model for fold in folds}
        if not self._prunes or (held_out := self._weigher.blended(chosen, folds)) is None:
            return
        members = [Member(list(e.kept.values()), e.weight, e.temperature) for e in chosen]
        unit_of = partial(BlendDistance.unit, held_out=held_out.sample, raw=held_out.raw)
        pruned = prune(members, self._plan.pilot.task, probes, unit_of)
        for entry, kept in zip(chosen, pruned, strict=True):
            entry.weight, entry.form = kept.weight, kept.form
            entry.kept = {folds[position]: model for position, model in kept.bags.items()}

    def _take_turn(self, candidate: Candidate, own: Resources) -> None:
        try:
            self._try(candidate, own)
        finally:
            self._columns.note_end(self._entry_of(candidate))

    def _entry_of(self, candidate: Candidate) -> Entry:
        return next(each for each in self.entries if each.candidate.name == candidate.name)

    def _try(self, candidate: Candidate, own: Resources) -> None:
        """Fill in a new entry for the member, as other core groups may be reading the entries."""
        is_late = own.deadline.settle(own.deadline.is_over and bool(self._trained))
        if is_late or (own.deadline.cancelled and self._trained):
            return
        columns = self._columns.columns_for(candidate, own.deadline)
        if columns is None and candidate.searched == "needs them":
            self._entry_of(candidate).status = NOTHING_FOUND
            own.monitor.expect(-1)
            return
        plan = replace(self._plan, resources=own)
        entry = train_member(candidate, self._family_for, plan, columns, 1 / self._n_groups)
        if entry.bags:
            self._weigher.judge(entry)
        self.entries[[each.candidate.name for each in self.entries].index(candidate.name)] = entry
        own.monitor.finish_job(candidate.name)
