"""From the bags' jobs to a calibrated model, with its outputs for the rows that were held out."""

from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.fitting import bagging
from tabgrove.fitting.constraints import directions_of
from tabgrove.fitting.family import PILOT_SHARE, Family, FitPlan
from tabgrove.fitting.jobs import BagJob, Resources
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.planning import will_refit
from tabgrove.fitting.rows import TrainingRows
from tabgrove.fitting.totals import balanced, with_rates_met
from tabgrove.model.bags import Model
from tabgrove.model.calibration import fit_temperature
from tabgrove.model.fitted import Fitted


class Calibrated(NamedTuple, Generic[Model]):
    """A model that lacks only its thresholds, intervals, score and background.

    The outputs are for all the rows, and NaN for those that were not held out. They are already
    divided by the temperature and shifted, so only the link function remains.
    """

    fitted: Fitted[Model]
    outputs: Floats
    widest_outputs: Floats  # the same; but of a compact model the blend's, which cover more rows


def fit_calibrated(
    rows: TrainingRows,
    family: Family[Model],
    options: FitOptions,
    jobs: list[BagJob[Model]],
    resources: Resources,
    seed: int,
    previous: Fitted[Model] | None = None,
    *,
    is_scored: bool = True,
) -> Calibrated[Model]:
    train = rows.grouped.weighted_rows()
    deadline = resources.deadline.share(1 - family.last_share())
    last, resources = resources.part("last"), replace(resources, deadline=deadline)
    validated, refits = any(job.valid is not None for job in jobs), will_refit(rows, options, jobs)
    options.goal.check(rows.task, holds_out=validated or family.validates_itself)
    resources.monitor.expect(len(jobs) if refits else 0)
    pilot = replace(jobs[0], deadline=deadline.share(PILOT_SHARE).branch("pilot"))
    first = resources.part("bag", 0.5 if refits else 1)
    if (directions := directions_of(options.monotonic_cst, rows.schema, rows.task)) is not None:
        directions *= options.goal.sign(rows.task)
    fitter, judges = bagging.fit_family(
        family, FitPlan(rows.schema, train, jobs, pilot, first, previous, directions, is_scored)
    )
    n_judged, bags = len((rows.valid or train).table), judges
    raw = bagging.out_of_fold(fitter.judged or judges, n_judged, rows.task.n_outputs)
    if refits and not deadline.cancelled:
        again = [replace(bag.job, train=train, valid=None, effort=bag.model.effort) for bag in bags]
        refitted = bagging.fit_bags(fitter.fit_bag, family, again, resources.part("refit"))
        bags = judges if deadline.cancelled else refitted
    models = [bag.model for bag in bags] + list(previous.bags[len(bags) :] if previous else [])
    fitted = Fitted(
        schema=rows.schema,
        task=rows.task,
        bags=models,
        temperature=1.0,
        importances=bagging.importances_of(bags),
        background=train.table.take(train.rows[:0]),
        history={},
        resolved={"n_bags": len(models), **fitter.resolved},
        seed=seed,
        findings=fitter.findings,
    )

    # A temperature would also mend the rate of events in the held-out rows, which a refit does not
    # get wrong in the same way. So there the rate is left to shifts, which each model gets anew.
    has_own_rates = bags is not judges and options.goal.calibrates
    held_out, temperature = rows.held_out(raw), 1.0
    if options.goal.calibrates and len(held_out):
        temperature = fit_temperature(
            rows.task, raw[held_out.rows], held_out, ignores_rates=has_own_rates
        )
    fitted, judges_shifts = replace(fitted, temperature=temperature), rows.task.shifts
    if has_own_rates:
        before = replace(fitted, bags=[bag.model for bag in judges])
        judges_shifts = with_rates_met(before, jobs[0].train).task.shifts
    # A warm start's batch may be too small to tell the total by.
    has_total = previous is None and not family.has_own_loss() and not deadline.cancelled

    def shifted(fitted: Fitted[Model], raw: Floats) -> tuple[Fitted[Model], Floats]:
        shifts, held_out = judges_shifts, rows.held_out(raw)
        if has_own_rates:
            fitted = with_rates_met(fitted, train)
        elif has_total:
            fitted = balanced(fitted, train, held_out, raw[held_out.rows])
            if rows.timeline is None:  # or the shift would tell of the latest rows' level
                shifts = fitted.task.shifts
        raw /= temperature
        raw += np.asarray(shifts or 0)
        return fitted, raw

    fitted, outputs = shifted(fitted, raw)
    if fitter.last_step is None or deadline.cancelled:
        return Calibrated(fitted, outputs, outputs)
    if (replaced := fitter.last_step(fitted, last)) is None:
        return Calibrated(fitted, outputs, outputs)
    return Calibrated(*shifted(*replaced), outputs)
