"""From the bags' jobs to a calibrated model, with its outputs for the rows that were held out."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.fitting import bagging
from tabgrove.fitting.constraints import directions_of
from tabgrove.fitting.family import PILOT_SHARE, Family, FitPlan, Fitter
from tabgrove.fitting.jobs import BagJob, BagResult, Resources
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.planning import will_refit
from tabgrove.fitting.rows import TrainingRows
from tabgrove.fitting.totals import balanced, with_rates_met
from tabgrove.model.bags import Model
from tabgrove.model.calibration import fit_temperature
from tabgrove.model.fitted import Fitted
from tabgrove.targets.samples import Sample


class Calibrated(NamedTuple, Generic[Model]):
    """A model that lacks only its thresholds, intervals, score and background.

    The outputs are for all the rows, and NaN for those that were not held out. They are already
    divided by the temperature and shifted, so only the link function remains.
    """

    fitted: Fitted[Model]
    outputs: Floats
    widest_outputs: Floats  # the same; but of a compact model the blend's, which cover more rows


@dataclass(frozen=True)
class FitRequest(Generic[Model]):
    """The rows and the folds that one model is to be fitted on."""

    rows: TrainingRows
    family: Family[Model]
    options: FitOptions
    jobs: list[BagJob[Model]]
    seed: int
    previous: Fitted[Model] | None = None  # for a warm start
    is_scored: bool = True  # False if only the model is wanted, and not its held-out outputs

    @cached_property
    def train(self) -> Sample:
        return self.rows.grouped.weighted_rows()

    @cached_property
    def refits(self) -> bool:
        return will_refit(self.rows, self.options, self.jobs)

    def plan(self, resources: Resources) -> FitPlan[Model]:
        """Check the goal, and return what the family is told before it fits its bags."""
        rows, goal, jobs = self.rows, self.options.goal, self.jobs
        is_validated = any(job.valid is not None for job in jobs)
        goal.check(rows.task, holds_out=is_validated or self.family.validates_itself)
        resources.monitor.expect(len(jobs) if self.refits else 0)
        pilot = replace(jobs[0], deadline=resources.deadline.share(PILOT_SHARE).branch("pilot"))
        first = resources.part("bag", 0.5 if self.refits else 1)
        directions = directions_of(self.options.monotonic_cst, rows.schema, rows.task)
        if directions is not None:
            directions *= goal.sign(rows.task)
        return FitPlan(rows.schema, self.train, jobs, pilot, first, self.previous, directions)

    def out_of_fold(self, bags: Sequence[BagResult[Model]]) -> Floats:
        n_rows = len((self.rows.valid or self.train).table)
        return bagging.out_of_fold(bags, n_rows, self.rows.task.n_outputs)


class ComposedFamily(Family[Model]):
    """A family that is made of others, and so takes the steps of `fit_calibrated` itself."""

    @abstractmethod
    def fit_calibrated(
        self, request: FitRequest[Model], resources: Resources
    ) -> Calibrated[Model]: ...


def fit_calibrated(request: FitRequest[Model], resources: Resources) -> Calibrated[Model]:
    """Fit a bag for each fold, and calibrate their mean on the rows that they held out."""
    if isinstance(request.family, ComposedFamily):
        return request.family.fit_calibrated(request, resources)
    fitter, bags = bagging.fit_family(request.family, request.plan(resources))
    raw = request.out_of_fold(bags)
    calibration = Calibration(request, fitter, bags, raw, resources)
    return calibration.shifted(calibration.fitted, raw)


class Calibration(Generic[Model]):
    """Refits the bags if that is asked for, and finds their temperature and shifts.

    `first_bags` are those that held rows out, and `raw` has their outputs for those rows.
    """

    def __init__(
        self,
        request: FitRequest[Model],
        fitter: Fitter[Model],
        first_bags: list[BagResult[Model]],
        raw: Floats,
        resources: Resources,
    ) -> None:
        rows, calibrates, bags = request.rows, request.options.goal.calibrates, first_bags
        if request.refits and not resources.deadline.cancelled:
            refitted = _refitted(request, fitter, first_bags, resources.part("refit"))
            bags = first_bags if resources.deadline.cancelled else refitted
        # A temperature would also mend the rate of events in the held-out rows, which a refit does
        # not get wrong in the same way. So there the rate is left to shifts, for each model anew.
        self._has_own_rates = bags is not first_bags and calibrates
        held_out, temperature = rows.held_out(raw), 1.0
        if calibrates and len(held_out):
            temperature = fit_temperature(
                rows.task, raw[held_out.rows], held_out, ignores_rates=self._has_own_rates
            )
        self.fitted = _assembled(request, fitter, bags, temperature)
        self._request, self._first_shifts = request, rows.task.shifts
        if self._has_own_rates:
            before = replace(self.fitted, bags=[bag.model for bag in first_bags])
            self._first_shifts = with_rates_met(before, request.jobs[0].train).task.shifts
        # A warm start's batch may be too small to tell the total by.
        is_whole = request.previous is None and not resources.deadline.cancelled
        self._meets_total = is_whole and not request.family.has_own_loss()

    def shifted(self, fitted: Fitted[Model], raw: Floats) -> Calibrated[Model]:
        """Give a model its shifts, and calibrate its held-out outputs `raw` in place."""
        rows, train = self._request.rows, self._request.train
        shifts, held_out = self._first_shifts, rows.held_out(raw)
        if self._has_own_rates:
            fitted = with_rates_met(fitted, train)
        elif self._meets_total:
            fitted = balanced(fitted, train, held_out, raw[held_out.rows])
            if rows.timeline is None:  # or the shift would tell of the latest rows' level
                shifts = fitted.task.shifts
        raw /= self.fitted.temperature
        raw += np.asarray(shifts or 0)
        return Calibrated(fitted, raw, raw)


def _refitted(
    request: FitRequest[Model],
    fitter: Fitter[Model],
    bags: list[BagResult[Model]],
    resources: Resources,
) -> list[BagResult[Model]]:
    """Fit each bag again on all the rows, with the effort that proved best for it."""
    jobs = [
        replace(bag.job, train=request.train, valid=None, effort=bag.model.effort) for bag in bags
    ]
    return bagging.fit_bags(fitter.fit_bag, request.family, jobs, resources)


def _assembled(
    request: FitRequest[Model],
    fitter: Fitter[Model],
    bags: list[BagResult[Model]],
    temperature: float,
) -> Fitted[Model]:
    """A warm start keeps the earlier bags that it had no time to continue."""
    earlier, train = request.previous.bags if request.previous else [], request.train
    models = [*(bag.model for bag in bags), *earlier[len(bags) :]]
    return Fitted(
        schema=request.rows.schema,
        task=request.rows.task,
        bags=models,
        temperature=temperature,
        importances=bagging.importances_of(bags),
        background=train.table.take(train.rows[:0]),
        history={},
        resolved={"n_bags": len(models), **fitter.resolved},
        seed=request.seed,
        findings=fitter.findings,
    )
