"""Choosing the penalties and the number of columns, once for all bags, on their held-out rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from tabgrove.fitting.family import FitPlan
from tabgrove.fitting.jobs import BagJob
from tabgrove.linear.lasso import MOST_ENTERED
from tabgrove.linear.model import LinearModel
from tabgrove.linear.solver import USUAL_PENALTIES, WEAK_PENALTY, Penalties, Solver
from tabgrove.linear.training import Recipe
from tabgrove.linear.whitening import leftovers
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.threads import map_tasks
from tabgrove.targets.scoring import make_score
from tabgrove.targets.splits import random_splits, time_stretches

_LOWEST, _HIGHEST = 1e-3, 1e7
_LEAPS, _LEAP_GAIN = (WEAK_PENALTY, 1e-5, 1e-8), 0.02
_FACTORS = (6.0, 2.5)  # one for each round
_LEAST_GAIN = 2e-4  # a share of the score
_HOPELESS = 0.25  # a start that is this share behind is not worth tuning
_TOLERANCE = 1e-4
_ENOUGH_HELD_OUT, _MOST_WORK, _MOST_CELLS = 1500, 2e6, 5e7  # over all the trials
_ROWS_PER_COLUMN = 20  # with fewer, some columns may be better left out
_PATIENCE, _QUICK_COUNT = 3, 16  # so few numbers are tried however late it is


class Scored(NamedTuple):
    score: float
    penalties: Penalties


def tune(recipe: Recipe, plan: FitPlan[LinearModel]) -> tuple[Penalties, int | None]:
    """Return the penalties, and how many numbers to keep."""
    settings, deadline = recipe.settings, plan.pilot.deadline
    n_numbers, n_rows = len(recipe.is_cyclic), len(plan.train)
    is_wide = settings.max_columns == "auto" and n_numbers > max(8, n_rows / _ROWS_PER_COLUMN)
    most = None if settings.max_columns == "auto" else settings.max_columns
    usual = dict(USUAL_PENALTIES)
    if settings.penalty != "auto":
        usual = dict.fromkeys(usual, float(settings.penalty))
    jobs = _trial_jobs(plan) if is_wide or settings.penalty == "auto" else []
    if not jobs or deadline.passed:
        return usual, min(n_rows // _ROWS_PER_COLUMN + 1, n_numbers) if is_wide else most
    trials = _Trials(recipe, jobs, 1 if is_wide else most, deadline)
    options = list[tuple[float, Penalties, int | None]]()
    if is_wide:
        count = trials.best_count(usual)
        options.append((*trials.best_penalties(usual, count), count))
        if settings.penalty == "auto":
            usual = usual | {"slopes": n_numbers / 5, "curves": 1000.0}
    if not (options and deadline.passed):
        to_beat = options[0][0] if options else -math.inf
        options.append((*trials.best_penalties(usual, most, to_beat), most))
    return max(options, key=lambda option: option[0])[1:]


class _Trials:
    """A few folds, on which settings are tried side by side."""

    def __init__(
        self,
        recipe: Recipe,
        jobs: Sequence[BagJob[LinearModel]],
        most: int | None,
        deadline: Deadline,
    ) -> None:
        self._recipe, self._deadline = recipe, deadline
        self._n_held_out = sum(len(job.valid or ()) for job in jobs)
        halfway = deadline.share(0.5)

        def start(number: int) -> _Trial | None:
            if number >= 2 and halfway.branch(f"start-{number}").passed:
                return None
            return _Trial(recipe, jobs[number], most, deadline.branch(number))

        self._trials = list(filter(None, map_tasks(start, range(len(jobs)))))

    def best_count(self, penalties: Penalties) -> int:
        best, best_score, n_worse = 1, -math.inf, 0
        most = min(len(self._recipe.is_cyclic), MOST_ENTERED)
        for count in np.unique(np.geomspace(1, most, 16).round().astype(int)).tolist():
            self._keep(count)
            score, n_worse = self._score(penalties), n_worse + 1
            if score > best_score:
                best, best_score, n_worse = count, score, 0
            if n_worse >= _PATIENCE or (count >= _QUICK_COUNT and self._deadline.passed):
                break
        return best

    def best_penalties(
        self, start: Penalties, count: int | None, to_beat: float = -math.inf
    ) -> Scored:
        self._keep(count)
        best = Scored(self._score(start), start)
        if self._recipe.settings.penalty != "auto":
            return best
        if best.score + _HOPELESS * abs(best.score) >= to_beat:
            best = self._stepped(best)
        leapt = self._leapt(best)
        return best if leapt is best else self._stepped(leapt)

    def _stepped(self, best: Scored) -> Scored:
        """Move each penalty in turn, up or else down, for as long as that helps.

        A weaker penalty must gain more than the held-out rows' noise would give it.
        """
        sizes = self._trials[0].solver.basis.sizes
        for factor, kind in product(_FACTORS, filter(sizes.get, best.penalties)):
            start = best.penalties[kind]
            lowest = _LOWEST * (start if start <= WEAK_PENALTY else 1)
            for step in (factor, 1 / factor):
                least_gain = _LEAST_GAIN + (step < 1) / self._n_held_out
                while lowest <= (penalty := best.penalties[kind] * step) <= _HIGHEST:
                    if (better := self._gaining(best, {kind: penalty}, least_gain)) is best:
                        break
                    best = better
                if best.penalties[kind] != start:
                    break
        return best

    def _leapt(self, best: Scored) -> Scored:
        """Try far weaker penalties for the slopes, if they would free close columns' difference.

        Steps would not get there, as the first of them gain nothing.
        """
        if self._deadline.passed or self._trials[0].could_separate:
            return best
        sizes = leftovers(self._trials[0].solver.products)
        for penalty in _LEAPS:
            if np.any((sizes > penalty / 10) & (sizes < 1000 * penalty)):
                best = self._gaining(best, {"slopes": penalty}, _LEAP_GAIN + 3 / self._n_held_out)
        return best

    def _gaining(self, best: Scored, change: Penalties, least_gain: float) -> Scored:
        """Return the changed penalties if they gain that share of the score, and else `best`."""
        if self._deadline.passed:
            return best
        score = self._score(tried := {**best.penalties, **change})
        gains = score > best.score + least_gain * abs(best.score)
        return Scored(score, tried) if gains else best

    def _keep(self, count: int | None) -> None:
        map_tasks(lambda trial: trial.keep(count), self._trials)

    def _score(self, penalties: Penalties) -> float:
        return float(np.mean(map_tasks(lambda trial: trial.score(penalties), self._trials)))


class _Trial:
    def __init__(
        self, recipe: Recipe, job: BagJob[LinearModel], most: int | None, deadline: Deadline
    ) -> None:
        self._recipe, self._job, self._deadline = recipe, job, deadline
        self._sample = recipe.rows_of(job.train)
        self._slots = recipe.ranked_slots(self._sample, most)
        self._crosses = recipe.crosses(self._sample, job.task.n_outputs)

    @property
    def could_separate(self) -> bool:
        """Whether there are so many slopes that free ones would only learn the labels by heart."""
        is_few = _ROWS_PER_COLUMN * len(self.solver.basis.slots) < len(self._sample)
        return self._job.task.kind == "classification" and not is_few

    def keep(self, count: int | None) -> None:
        """Start afresh, with that many numbers."""
        assert self._job.valid is not None
        basis = self._recipe.basis(self._sample, self._slots[:count], self._crosses)
        self.solver = Solver(self._job.task, self._sample, basis)
        self._held_out = basis.terms(self._job.valid.table, self._job.valid.rows)

    def score(self, penalties: Penalties) -> float:
        self.solver.solve(penalties, _TOLERANCE, self._deadline)
        return self._job.score(
            LinearModel(self.solver.basis, self.solver.weights).raw(self._held_out)
        )


def _trial_jobs(plan: FitPlan[LinearModel]) -> list[BagJob[LinearModel]]:
    """Take as many different folds as are needed. A fit that has none gets some for this alone."""
    jobs = [job for job in plan.jobs if job.valid is not None]
    if not jobs:
        train, task, rng = plan.train, plan.pilot.task, np.random.default_rng(plan.pilot.seed)
        strata = task.strata(train.y)
        splits = random_splits(len(train), 5, 0.2, strata=strata, groups=train.group, rng=rng)
        if train.times is not None and (is_late := time_stretches(train.times, 2) > 0).any():
            splits = [(np.flatnonzero(~is_late), np.flatnonzero(is_late))]
        for kept, held_out in splits:
            if len(valid := train.take(held_out)):
                score = make_score(None, task, valid)
                jobs.append(replace(plan.pilot, train=train.take(kept), valid=valid, score=score))
    distinct = list({job.valid.rows[:64].tobytes(): job for job in jobs if job.valid}.values())
    if not distinct:
        return []
    n_needed = math.ceil(_ENOUGH_HELD_OUT / len(distinct[0].valid or ()))
    n_rows, n_columns = len(distinct[0].train), plan.train.table.layout.n_columns
    work = n_rows * min(n_columns, MOST_ENTERED) * plan.pilot.task.n_outputs
    return distinct[
        : max(2, int(min(n_needed, _MOST_WORK / work, _MOST_CELLS / (n_rows * n_columns))))
    ]
