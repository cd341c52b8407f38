"""Training the portfolio on shared folds, and blending the best of it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tabgrove.auto.blend import Blend
from tabgrove.auto.entries import Entry, blended
from tabgrove.auto.portfolio import Candidate, Portfolio
from tabgrove.auto.turns import Turns
from tabgrove.auto.weighing import Scales
from tabgrove.errors import TrainingError, warn
from tabgrove.fitting import bagging
from tabgrove.fitting.family import Family, FitPlan
from tabgrove.fitting.jobs import BagResult, FitBag, Resources
from tabgrove.fitting.training import PILOT_SHARE
from tabgrove.runtime.clock import now
from tabgrove.runtime.threads import thread_budget


class Search:
    """`family_for` gives a candidate's family, sized for so many seconds of all the cores."""

    def __init__(
        self,
        plan: FitPlan[Blend],
        family_for: Callable[[Candidate, float], Family[Any]],
        scales: Scales,
    ) -> None:
        self._plan, self._family_for, self._scales = plan, family_for, scales
        self.entries, self._n_lanes, self._n_weighed = list[Entry](), 1, 0

    def train(self, portfolio: Portfolio) -> None:
        resources, n_folds = self._plan.resources, len(self._plan.jobs)
        resources.monitor.expect(len(portfolio.all) - n_folds)
        self.entries = [Entry(candidate) for candidate in portfolio.all]
        turns = Turns(portfolio, resources, n_folds, self)
        self._n_lanes = 1 + resources.deadline.settle(turns.n_lanes - 1)
        turns.take_all(self._try)

    def blend(self) -> tuple[list[BagResult[Blend]], FitBag[Blend]]:
        if not self._trained:
            raise next(entry.error for entry in self.entries if entry.error is not None)
        for entry in self.entries:
            if entry.error is not None:
                warn(f"{entry.candidate.name} {entry.status} It was left out.")
        folds, kind = self._scales.weigh(self._trained), self._plan.pilot.task.kind
        return blended(self._trained, folds, follows_trends=kind == "regression")

    def most_promising(self, waiting: Sequence[Candidate]) -> Candidate:
        """A family earns more members with its weight, and a new one has a chance if cheap."""
        if len(trained := self._trained) > self._n_weighed:
            self._scales.weigh(trained)
            self._n_weighed = len(trained)

        def promise(candidate: Candidate) -> float:
            kin = [entry for entry in trained if entry.candidate.family == candidate.family]
            return (0.05 + sum(each.weight for each in kin)) / (len(kin) or candidate.cost)

        return max(waiting, key=promise)

    def expected_seconds(self, candidate: Candidate) -> float:
        kin = [entry for entry in self._trained if entry.candidate.family == candidate.family]
        rates = [entry.seconds / entry.candidate.cost for entry in kin or self._trained]
        return candidate.cost * float(np.mean(rates)) if rates else 0.0

    @property
    def _trained(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.bags]

    def _try(self, candidate: Candidate, own: Resources) -> None:
        """Fill in a new entry for the member, as other lanes may be reading the entries."""
        entry, started = Entry(candidate), now()
        is_late = own.deadline.settle(own.deadline.is_over and bool(self._trained))
        if is_late or (own.deadline.cancelled and self._trained):
            return
        try:
            bags = self._fit(entry, own)
            if any(bag.raw is not None and not np.isfinite(bag.raw).all() for bag in bags):
                raise TrainingError("its predictions are not finite.")
        except Exception as error:  # whatever it is, the other members may still serve
            entry.status, entry.error = f"failed: {error}", error
        else:
            entry.bags = {bag.job.fold: bag for bag in bags}
            self._scales.judge(entry)
        entry.seconds = own.deadline.settle(round(1000 * (now() - started))) / 1000
        self.entries[[each.candidate.name for each in self.entries].index(candidate.name)] = entry
        own.monitor.finish_job(candidate.name)

    def _fit(self, entry: Entry, own: Resources) -> list[BagResult[Any]]:
        candidate = entry.candidate
        family = self._family_for(candidate, own.deadline.seconds_left() / self._n_lanes)
        if own.deadline.end < math.inf:
            family.warm_up()
        threads = min(own.threads, family.most_threads() or own.threads)
        is_capped, monitor = threads < own.threads, own.monitor.of_member(candidate.name)
        own = Resources(threads, own.deadline.apart(), monitor, own.checkpoint)
        jobs = [replace(job, seed=candidate.seed_for(job.seed)) for job in self._plan.jobs]
        pilot = replace(jobs[0], deadline=own.deadline.share(PILOT_SHARE).branch("pilot"))
        plan = replace(self._plan, jobs=jobs, pilot=pilot, resources=own)
        with thread_budget(threads, apart=is_capped):
            entry.fitter, bags = bagging.fit_family(family, plan)
        return bags
