"""On many rows, every member first has a short trial on a sample. Only the winners train on all."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabgrove.auto.blend import Blend
from tabgrove.auto.column_search import are_harmless, search_against
from tabgrove.auto.entries import LOST_TRIAL, Entry
from tabgrove.auto.members import FamilyFor, train_member
from tabgrove.auto.portfolio import Candidate, Portfolio
from tabgrove.auto.weighing import MemberWeigher
from tabgrove.fitting.bagging import turns_left
from tabgrove.fitting.family import FitPlan
from tabgrove.fitting.jobs import Resources
from tabgrove.inputs.searched import SearchedColumns
from tabgrove.runtime.progress import Monitor
from tabgrove.runtime.threads import count_idle_cores, map_tasks, thread_budget
from tabgrove.targets.scoring import make_stopping_score

_SHARE_OF_TIME, _FEWEST_CORE_SECONDS = 0.15, 4
_SECONDS_TO_READ_ROW = 2e-6  # on a reference core, as are the next
_SECONDS_PER_ROW, _SECONDS_PER_CELL = 2e-6, 2e-7  # below which a member had better have fewer rows
_SECONDS_PER_SUBSET_ROW, _SHARE_FOR_SUBSETS, _UNTIMED_SECONDS = 1.5e-6, 0.08, 100  # for their means
_ROWS_PER_CORE_SECOND = 350  # of the whole fit, that a trial learns from
_FEWEST_ROWS, _MOST_ROWS, _MOST_UNTIMED_ROWS = 3000, 50_000, 20_000
_MOST_JUDGED_ROWS, _MOST_JUDGED_OUTPUTS = 10_000, 40_000
_PRICE = 0.002  # the share of the score that a member must add, for each NODE's worth of time
_LEAST_CLAIM = 0.1  # added to a winner's weight, for its share of the time
_CLAIM_OF_QUICK = 0.35  # at least, as a sample shows least of what trees can do
_CLAIM_FOR_ALL_ROWS, _ROWS_FOR_LINEAR = 0.7, 20_000  # a linear model needs no more for a side part
_FOR_TRIALS: dict[str, dict[str, object]] = {
    "trees": {"learning_rate": 0.12},
    "mlp": {"max_epochs": 25, "patience": 4, "n_members": 1, "steps_per_epoch": None},
    "node": {"n_trees": 150, "max_epochs": 8, "patience": 2, "steps_per_epoch": None},
    "deep-forest": {"n_trees": 16, "max_levels": 2},
}


class Outcome(NamedTuple):
    portfolio: Portfolio  # of the winners, and later of their families
    losers: list[Entry]
    columns: SearchedColumns | None


class Race:
    """A portfolio's first member is the quick one, which always trains. Its last is linear."""

    def __init__(
        self,
        plan: FitPlan[Blend],
        family_for: FamilyFor,
        weigher: MemberWeigher,
        core_seconds: float,
    ) -> None:
        left = core_seconds - _SECONDS_TO_READ_ROW * len(plan.train)
        core_seconds = max(left, core_seconds / 2)
        self._whole, self._family_for, self._core_seconds = plan, family_for, core_seconds
        most = _MOST_UNTIMED_ROWS if core_seconds == math.inf else _MOST_ROWS
        n_rows = int(min(most, _ROWS_PER_CORE_SECOND * core_seconds, len(plan.train) / 4))
        job, task = plan.jobs[0], plan.pilot.task
        assert job.valid is not None
        n_judged = min(_MOST_JUDGED_ROWS, _MOST_JUDGED_OUTPUTS // task.n_outputs)
        valid = job.valid.thinned_by_class(max(n_judged, 1))
        train = job.train.thinned_by_class(max(n_rows, _FEWEST_ROWS))
        score = make_stopping_score(weigher.scoring, task, valid)
        job = replace(job, train=train, valid=valid, score=score, fold=0)
        own = replace(plan.resources.part("race", _SHARE_OF_TIME), monitor=Monitor(None, "", 0))
        self._plan = replace(plan, train=train, jobs=[job], pilot=job, resources=own)
        self._weigher = weigher.for_plan(self._plan)

    def run(self, portfolio: Portfolio) -> Outcome:
        quick, *others = portfolio.first
        if self._core_seconds < _FEWEST_CORE_SECONDS:
            return self._outcome(portfolio, {quick.name: 1.0}, [], None)
        first, columns = self._trial(quick, self._plan.resources.part(quick.name, 0.3), None), None
        if portfolio.searches and (found := self._search(first)) is not None:
            second = self._trial(quick, self._plan.resources.part("searched", 0.3), found)
            if second.bags and are_harmless(first, second):
                first, columns = second, found
        trials = [first, *self._side_by_side(others, columns)]
        winners = self._winners([each for each in trials if each.raw is not None])
        return self._outcome(portfolio, winners or {quick.name: 1.0}, trials, columns)

    def _trial(self, candidate: Candidate, own: Resources, found: SearchedColumns | None) -> Entry:
        settings = {**candidate.settings, **_FOR_TRIALS.get(candidate.family, {})}
        plan, columns = replace(self._plan, resources=own), None if found is None else [found]
        entry = train_member(
            replace(candidate, settings=settings), self._family_for, plan, columns, 1
        )
        if entry.bags:
            self._weigher.judge(entry)
        return entry

    def _side_by_side(self, waiting: list[Candidate], found: SearchedColumns | None) -> list[Entry]:
        n_at_once = 1 + count_idle_cores()

        def take_turn(number: int) -> Entry:
            share = 1 / turns_left(number, len(waiting), n_at_once)
            own = self._plan.resources.part(waiting[number].name, share)
            with thread_budget(1):
                return self._trial(waiting[number], replace(own, threads=1), found)

        return map_tasks(take_turn, range(len(waiting)))

    def _search(self, scout: Entry) -> SearchedColumns | None:
        """Search on rows that the trial did not learn from, and that no fold holds out."""
        rows = self._whole.jobs[0].train
        is_free = np.ones(len(rows.table), bool)
        for used in (self._plan.train, *(job.valid for job in self._whole.jobs)):
            if used is not None and used.table is rows.table:
                is_free[used.rows] = False
        free = rows.take(is_free[rows.rows])
        if (found := search_against(self._whole, scout, free, self._core_seconds)) is None:
            return None
        seconds = _UNTIMED_SECONDS if self._core_seconds == math.inf else self._core_seconds
        each = _SECONDS_PER_SUBSET_ROW * len(rows) * len(self._whole.jobs)
        return (
            replace(found, subsets=found.subsets[: int(_SHARE_FOR_SUBSETS * seconds / each)])
            or None
        )

    def _winners(self, trials: list[Entry]) -> dict[str, float]:
        """Drop the member that adds least for its time, until each pays. Return their weights.

        The smaller the sample, the more a member must add, as trees gain most from further rows.
        """
        score_of = self._weigher.best_score
        price = _PRICE * math.log2(2 * len(self._whole.train) / len(self._plan.train)) / 3
        while len(trials) > 1:
            score = score_of(trials)
            gains = [score - score_of([x for x in trials if x is not each]) for each in trials]
            worth = np.nan_to_num(gains) / [each.candidate.cost for each in trials]
            if worth.min() > price * abs(score):
                break
            trials = [each for each in trials if each is not trials[int(worth.argmin())]]
        if trials:
            self._weigher.weigh(trials)
        return {each.candidate.name: each.weight for each in trials}

    def _rows_for(self, share: float) -> int | None:
        """Return how many rows a bag can encode and learn from, in that share of the time."""
        plan = self._whole
        per_row = _SECONDS_PER_ROW * math.sqrt(plan.pilot.task.n_outputs)
        per_row += _SECONDS_PER_CELL * plan.schema.layout.n_columns
        n_rows = share * self._core_seconds / (len(plan.jobs) * per_row)
        return None if n_rows >= len(plan.train) else max(int(n_rows), _FEWEST_ROWS)

    def _outcome(
        self,
        portfolio: Portfolio,
        weights: dict[str, float],
        trials: Sequence[Entry],
        columns: SearchedColumns | None,
    ) -> Outcome:
        quick = portfolio.first[0].name
        claims = {name: weight + _LEAST_CLAIM for name, weight in weights.items()}
        claims[quick] = max(claims.get(quick, 0), _CLAIM_OF_QUICK)
        if self._whole.pilot.task.kind == "regression":  # for its trend, whatever its weight
            claims.setdefault("linear", _LEAST_CLAIM)
        first = [
            replace(each, claim=claim, most_rows=self._rows_for(claim / sum(claims.values())))
            for each in portfolio.first
            if (claim := claims.get(each.name))
        ]
        if "linear" in claims and claims["linear"] < _CLAIM_FOR_ALL_ROWS:
            first.insert(0, replace(first.pop(), claim=_LEAST_CLAIM, most_rows=_ROWS_FOR_LINEAR))
        most_rows = {each.family: each.most_rows for each in first}
        later = [x for x in portfolio.later if x.family in most_rows]
        later = [replace(each, most_rows=most_rows[each.family]) for each in later]
        going_on = {each.name for each in first}
        losers = [
            Entry(
                each.candidate,
                each.status if each.error else LOST_TRIAL,
                each.seconds,
                error=each.error,
            )
            for each in trials
            if each.candidate.name not in going_on
        ]
        return Outcome(replace(portfolio, first=first, later=later), losers, columns)
