"""Training the portfolio on shared folds, and blending the best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.auto.blend import Blend, KeptMember, Part, refit
from tabgrove.auto.portfolio import Candidate, Portfolio
from tabgrove.auto.selection import greedy_weights
from tabgrove.auto.turns import Turns
from tabgrove.errors import TrainingError, warn
from tabgrove.fitting import bagging
from tabgrove.fitting.family import Family, FitPlan, Fitter
from tabgrove.fitting.jobs import BagJob, BagResult, FitBag, Resources
from tabgrove.fitting.training import PILOT_SHARE
from tabgrove.model.calibration import fit_temperature
from tabgrove.model.fitted import joined
from tabgrove.runtime.clock import now
from tabgrove.runtime.threads import thread_budget
from tabgrove.storage.modelfile import is_storable
from tabgrove.targets.samples import Sample
from tabgrove.targets.scoring import make_score
from tabgrove.targets.tasks import Classification

_MOST_JUDGED_CELLS = 60_000  # a handful of weights needs no more


@dataclass
class Entry:
    """One line of the leaderboard."""

    candidate: Candidate
    status: str = "out of time"
    seconds: float = 0.0
    score: float = math.nan
    weight: float = 0.0
    temperature: float = 1.0
    bags: list[BagResult[Any]] = field(default_factory=list)
    raw: Floats | None = None  # calibrated, for the judged rows
    fitter: Fitter[Any] | None = None
    error: Exception | None = None


class Search:
    """`family_for` gives a candidate's family, sized for so many seconds of all the cores."""

    def __init__(
        self,
        plan: FitPlan[Blend],
        family_for: Callable[[Candidate, float], Family[Any]],
        scoring: str | Callable[..., float] | None,
        calibrate: bool,
    ) -> None:
        self.plan, self.jobs, self.resources = plan, plan.jobs, plan.resources
        self.family_for, self.calibrate = family_for, calibrate
        self.task, self.entries = plan.pilot.task, list[Entry]()
        most_judged = max(4000, _MOST_JUDGED_CELLS // self.task.n_outputs)
        self.judged = _held_out_rows(plan.jobs).thinned(most_judged)
        self._n_weighed, self._n_lanes = 0, 1
        self.score = make_score(scoring, self.task, self.judged)

    def train(self, portfolio: Portfolio) -> None:
        self.resources.monitor.expect(len(portfolio.all) - len(self.jobs))
        self.entries = [Entry(candidate) for candidate in portfolio.all]
        turns = Turns(portfolio, self.resources, len(self.jobs), self)
        self._n_lanes = 1 + self.resources.deadline.settle(turns.n_lanes - 1)
        turns.take_all(self._try)

    def blend(self) -> tuple[list[BagResult[Blend]], FitBag[Blend]]:
        """Return a blend per fold, and the function that would fit one again on other rows."""
        if not self._weigh():
            raise next(entry.error for entry in self.entries if entry.error is not None)
        for entry in self.entries:
            if entry.error is not None:
                warn(f"{entry.candidate.name} {entry.status} It was left out.")
        kept = [entry for entry in self.entries if entry.weight]
        bags = [_blended(kept, fold) for fold in range(len(kept[0].bags))]
        fitters = [
            (e.candidate.name, e.candidate.family, e.weight / e.temperature, e.fitter.fit_bag)
            for e in kept
            if e.fitter
        ]
        return bags, partial(refit, fitters)

    def kept(self) -> dict[str, KeptMember]:
        return {
            entry.candidate.name: KeptMember(
                entry.candidate.family,
                {k: v for k, v in entry.candidate.settings.items() if is_storable(v)},
                joined(entry.fitter.resolved, entry.fitter.findings),
                entry.temperature,
                bagging.importances_of(entry.bags),
            )
            for entry in self.entries
            if entry.weight and entry.fitter
        }

    def _try(self, candidate: Candidate, own: Resources) -> None:
        """Fill in a copy of the member's entry, as other lanes may be reading the entries."""
        entry, started = Entry(candidate), now()
        is_late = own.deadline.settle(own.deadline.is_over and self._has_members)
        if is_late or (own.deadline.cancelled and self._has_members):
            return
        try:
            bags = self._fit(entry, own)
        except Exception as error:  # whatever it is, the other members may still serve
            entry.status, entry.error = f"failed: {error}", error
        else:
            self._judge(entry, bags)
        entry.seconds = own.deadline.settle(round(1000 * (now() - started))) / 1000
        self.entries[[each.candidate for each in self.entries].index(candidate)] = entry
        self.resources.monitor.finish_job(candidate.name)

    @property
    def _has_members(self) -> bool:
        return any(entry.bags for entry in self.entries)

    def _fit(self, entry: Entry, own: Resources) -> list[BagResult[Any]]:
        candidate = entry.candidate
        family = self.family_for(candidate, own.deadline.seconds_left() / self._n_lanes)
        if own.deadline.end < math.inf:
            family.warm_up()
        threads = min(own.threads, family.most_threads() or own.threads)
        is_capped, monitor = threads < own.threads, own.monitor.of_member(candidate.name)
        own = Resources(threads, own.deadline.apart(), monitor, own.checkpoint)
        jobs = [replace(job, seed=candidate.seed_for(job.seed)) for job in self.jobs]
        pilot = replace(jobs[0], deadline=own.deadline.share(PILOT_SHARE).branch("pilot"))
        plan = replace(self.plan, jobs=jobs, pilot=pilot, resources=own)
        with thread_budget(threads, apart=is_capped):
            entry.fitter, bags = bagging.fit_family(family, plan)
        return bags

    def _judge(self, entry: Entry, bags: list[BagResult[Any]]) -> None:
        if any(bag.raw is not None and not np.isfinite(bag.raw).all() for bag in bags):
            entry.error = TrainingError("its predictions are not finite.")
            entry.status = f"failed: {entry.error}"
            return
        entry.bags, entry.status = bags, "trained"
        if len(bags) < len(self.jobs) or all(bag.raw is None for bag in bags):
            return
        n_rows = len(self.judged.table)
        raw = bagging.out_of_fold(bags, n_rows, self.task.n_outputs)[self.judged.rows]
        if isinstance(self.task, Classification) and self.calibrate:
            entry.temperature = fit_temperature(self.task, raw, self.judged)
        if self.plan.validated:  # or only a forest would have held-out outputs to be weighed by
            entry.raw = raw / entry.temperature
            entry.score = self.score(entry.raw)

    def _weigh(self) -> bool:
        """Weigh the members, alike if no row was held out. Tell whether there are any."""
        trained = [entry for entry in self.entries if entry.bags]
        if len(trained) == self._n_weighed:
            return bool(trained)
        self._n_weighed = len(trained)
        whole = [entry for entry in trained if len(entry.bags) == len(self.jobs)] or trained[:1]
        outputs = [entry.raw for entry in whole if entry.raw is not None]
        weights = greedy_weights(outputs, self.score) if outputs else np.ones(len(whole))
        for entry in trained:
            entry.weight, entry.status = 0.0, "out of time"
        for entry, weight in zip(whole, weights, strict=True):
            entry.weight, entry.status = float(weight / weights.sum()), "trained"
        return bool(whole)

    def most_promising(self, waiting: Sequence[Candidate]) -> Candidate:
        """A family earns more members with its weight; a new one gets a chance if it is cheap."""
        self._weigh()

        def promise(candidate: Candidate) -> float:
            kin = [e for e in self.entries if e.candidate.family == candidate.family and e.bags]
            return (0.05 + sum(each.weight for each in kin)) / (len(kin) or 0.3 * candidate.cost)

        return max(waiting, key=promise)

    def expected_seconds(self, candidate: Candidate) -> float:
        trained = [entry for entry in self.entries if len(entry.bags) == len(self.jobs)]
        known = [e for e in trained if e.candidate.family == candidate.family] or trained
        rates = [entry.seconds / entry.candidate.cost for entry in known]
        return candidate.cost * float(np.mean(rates)) if rates else 0.0

    def leaderboard(self) -> dict[str, list[Any]]:
        ordered = sorted(self.entries, key=lambda e: math.inf if math.isnan(e.score) else -e.score)
        return {
            "member": [entry.candidate.name for entry in ordered],
            "family": [entry.candidate.family for entry in ordered],
            "score": [entry.score for entry in ordered],
            "seconds": [entry.seconds for entry in ordered],
            "weight": [entry.weight for entry in ordered],
            "status": [entry.status for entry in ordered],
        }


def _held_out_rows(jobs: list[BagJob[Blend]]) -> Sample:
    """Return each held-out row once, or the training rows if none was held out."""
    parts = [job.valid for job in jobs if job.valid is not None] or [jobs[0].train]
    rows, first = np.unique(np.concatenate([part.rows for part in parts]), return_index=True)
    y, weight = (
        np.concatenate([getattr(p, name) for p in parts])[first] for name in ("y", "weight")
    )
    return Sample(parts[0].table, rows, y, weight)


def _blended(entries: list[Entry], fold: int) -> BagResult[Blend]:
    parts, raw, effects = [], None, np.zeros_like(entries[0].bags[fold].effects)
    for entry in entries:
        bag, factor = entry.bags[fold], entry.weight / entry.temperature
        parts.append(Part(entry.candidate.name, entry.candidate.family, factor, bag.model))
        effects += entry.weight * bagging.importances_of([bag])
        if bag.job.valid is not None and bag.raw is not None:
            raw = factor * bag.raw + (0 if raw is None else raw)
    return BagResult(entries[0].bags[fold].job, Blend(parts), raw, effects)
