"""The course of one fit, from its rows and a family to a `Fitted`."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from tabgrove.arrays import Floats, flatten_single
from tabgrove.errors import InputError
from tabgrove.fitting import bagging
from tabgrove.fitting.baselines import forecaster_of, held_out_forecasts
from tabgrove.fitting.constraints import directions_of, has_any
from tabgrove.fitting.family import Family, FitPlan
from tabgrove.fitting.jobs import BagJob, Resources, seed_of
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import RowArguments, TrainingRows, read_rows, with_copies
from tabgrove.fitting.totals import balanced, seconds_to_balance
from tabgrove.fitting.validation import Validation
from tabgrove.model.bags import Model
from tabgrove.model.drift import Profile
from tabgrove.model.explanation import choose_background
from tabgrove.model.fitted import Fitted
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import monitoring
from tabgrove.runtime.threads import count_threads, thread_budget
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.targets.naive import Forecasts
from tabgrove.targets.samples import Sample
from tabgrove.targets.scoring import held_out_score, make_stopping_score

PILOT_SHARE = 0.4  # of the time, at most, for the work that all bags share
_ROWS_AT_ONCE = 100_000
_SECONDS_PER_OUTPUT = 1e-7  # for the out-of-fold predictions and their score


class Trained(NamedTuple, Generic[Model]):
    """The model, and what was predicted for each training row while it was held out."""

    fitted: Fitted[Model]
    predictions: Floats  # NaN for a row that never was
    forecasts: Forecasts  # the naive ones


def begin(family: Family[Model], options: FitOptions) -> Deadline:
    """Do the one-off work that a time limit does not count, and then start the clock."""
    if has_any(options.monotonic_cst) and not family.can_be_monotone:
        raise InputError(
            f"{options.name} cannot keep to monotonic_cst for every input. Use the blend, NODE or "
            "the linear model, which can."
        )
    family.prepare(options)
    if options.time_limit is not None:
        family.warm_up()
    return family.start_clock(options.time_limit)


def train(
    rows: TrainingRows,
    family: Family[Model],
    options: FitOptions,
    deadline: Deadline,
    previous: Fitted[Model] | None = None,
) -> Trained[Model]:
    """Fit a model to the rows. A warm start continues `previous`."""
    threads = count_threads(options.n_jobs)
    if options.cluster is None:
        threads = min(threads, family.most_threads() or threads)
    on_gpu = options.cluster is not None and family.trains_on_gpu()
    with (
        _open_checkpoint(rows, options, previous) as checkpoint,
        thread_budget(threads),
        cluster.connected(options.cluster, threads, on_gpu=on_gpu),
    ):
        seed = previous.seed if previous else _draw_seed(options, deadline, checkpoint)
        n_outputs = len(rows.everything) * rows.task.n_outputs
        closing = options.goal.seconds_to_finish + _SECONDS_PER_OUTPUT * n_outputs
        closing += seconds_to_balance(rows.task, len(rows.everything))
        kept_back = min(closing, 0.1 * (options.time_limit or 0))
        jobs = _plan_jobs(rows, family, options, previous, seed, checkpoint)
        with monitoring(options.name, len(jobs), verbose=options.verbose) as monitor:
            resources = Resources(threads, deadline.earlier(kept_back), monitor, checkpoint)
            fitted, raw = _fit_model(rows, family, options, jobs, resources, previous, seed)
        season, are_own = options.goal.season, rows.valid is None
        splits = [(job.train.rows, job.valid.rows) for job in jobs if job.valid and are_own]
        forecasts = held_out_forecasts(rows, season, splits)
        fitted = replace(fitted, history=monitor.history(), naive=forecaster_of(rows, season))
        fitted = _finished(fitted, rows, raw, forecasts)
    if not deadline.cancelled:
        checkpoint.remove()
    if rows.valid is not None:  # then no training row was held out
        raw = np.full((len(rows.everything), rows.task.n_outputs), np.nan)
    predictions = np.empty((len(raw), len(rows.task.baseline)))
    for start in range(0, len(raw), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        predictions[part] = rows.task.respond(raw[part] / fitted.temperature)
    if rows.exposures is not None:
        for each in (predictions, *forecasts.values()):
            each *= rows.exposures[:, None]
    return Trained(fitted, flatten_single(predictions), forecasts)


def fit_tiny(family: Family[Model]) -> None:
    """Fit and predict a few made-up rows, which loads the family's kernels."""
    x, options = np.arange(32.0).reshape(16, 2), FitOptions(n_bags=1, random_state=0)
    rows = with_copies(read_rows(RowArguments(x, x[:, 0]), family, options))
    fitted = train(rows, family, options, Deadline()).fitted
    fitted.predict(rows.everything.table.take(slice(1)))


def _open_checkpoint(
    rows: TrainingRows, options: FitOptions, previous: Fitted[Model] | None
) -> AbstractContextManager[Checkpoint]:
    if options.checkpoint is None:
        return nullcontext(Checkpoint())
    identity = {**options.identity, "kind": options.name, "before": previous and previous.history}
    arrays = rows.everything.arrays() + (rows.valid.arrays() if rows.valid else [])
    return Checkpoint.opened(options.checkpoint, identity, arrays)


def _draw_seed(options: FitOptions, deadline: Deadline, checkpoint: Checkpoint) -> int:
    seed = int(check_random_state(options.random_state).randint(2**31))
    seed = seed if deadline.ledger is None else deadline.ledger.settle_seed(seed)
    return checkpoint.branch("seed").kept(seed)


def _plan_jobs(
    rows: TrainingRows,
    family: Family[Model],
    options: FitOptions,
    previous: Fitted[Model] | None,
    seed: int,
    checkpoint: Checkpoint,
) -> list[BagJob[Model]]:
    n_rows, task = int(np.count_nonzero(rows.everything.weight)), rows.task
    n_bags = family.default_bags(n_rows) if options.n_bags == "auto" else options.n_bags
    is_inside = family.validates_itself and options.validation == "auto" and rows.times is None
    validation = Validation(
        None if is_inside else options.validation,
        n_bags=len(previous.bags) if previous else n_bags,
        bags_are_free=options.n_bags == "auto",
        times=rows.times,
        time_column=options.time_column,
    )
    validation = family.adjust_folds(validation, n_rows, checkpoint.branch("folds"))
    folds = validation.folds(rows, seed)
    jobs: list[BagJob[Model]] = []
    for number, (part, held_out) in enumerate(folds):
        score = make_stopping_score(options.scoring, task, held_out or part)
        jobs.append(BagJob(task, part, held_out, score, seed_of(seed, number), number))
    if previous is None:
        return jobs
    return [replace(job, previous=bag) for job, bag in zip(jobs, previous.bags, strict=False)]


def _fit_model(
    rows: TrainingRows,
    family: Family[Model],
    options: FitOptions,
    jobs: list[BagJob[Model]],
    resources: Resources,
    previous: Fitted[Model] | None,
    seed: int,
) -> tuple[Fitted[Model], Floats]:
    """Return the calibrated model, and the raw outputs for the held-out rows."""
    train = rows.grouped.weighted_rows()
    deadline = resources.deadline.share(1 - family.last_share())
    last, resources = resources.part("last"), replace(resources, deadline=deadline)
    validated = any(job.valid is not None for job in jobs)
    options.goal.check(rows.task, holds_out=validated or family.validates_itself)
    refits = options.refit and validated and rows.valid is None
    resources.monitor.expect(len(jobs) if refits else 0)
    pilot = replace(jobs[0], deadline=deadline.share(PILOT_SHARE).branch("pilot"))
    first = resources.part("bag", 0.5 if refits else 1)
    if (directions := directions_of(options.monotonic_cst, rows.schema, rows.task)) is not None:
        directions *= options.goal.sign(rows.task)
    fitter, bags = bagging.fit_family(
        family, FitPlan(rows.schema, train, jobs, pilot, first, previous, directions)
    )
    n_judged = len((rows.valid or train).table)
    raw = bagging.out_of_fold(fitter.judged or bags, n_judged, rows.task.n_outputs)
    if refits and not deadline.cancelled:
        again = [replace(bag.job, train=train, valid=None, effort=bag.model.effort) for bag in bags]
        refitted = bagging.fit_bags(fitter.fit_bag, family, again, resources.part("refit"))
        bags = bags if deadline.cancelled else refitted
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
        profile=_profile_of(rows),
    )
    held_out = _held_out(rows, raw)
    # A warm start's batch may be too small to tell the total by.
    has_total = previous is None and not family.has_own_loss()
    if has_total and not deadline.cancelled:
        fitted = balanced(fitted, train, held_out, raw[held_out.rows])
    fitted = options.goal.finish(fitted, held_out, raw[held_out.rows])
    if fitter.last_step is None or deadline.cancelled:
        return fitted, raw
    if (replaced := fitter.last_step(fitted, last)) is None:
        return fitted, raw
    (fitted, raw), held_out = replaced, _held_out(rows, replaced[1])
    return balanced(fitted, train, held_out, raw[held_out.rows]) if has_total else fitted, raw


def _profile_of(rows: TrainingRows) -> Profile | None:
    profile, position = Profile.of(rows.everything.table), rows.task.exposure
    if profile is None or position is None or rows.exposures is None:
        return profile
    return profile.with_range(rows.schema.slots[position], rows.exposures)


def _held_out(rows: TrainingRows, raw: Floats) -> Sample:
    judged = rows.valid or rows.everything
    return judged.take(~np.isnan(raw[:, 0])[judged.rows]).weighted_rows()


def _finished(
    fitted: Fitted[Model], rows: TrainingRows, raw: Floats, forecasts: Forecasts
) -> Fitted[Model]:
    """Add the held-out score, and the rows that explanations compare with."""
    held_out = _held_out(rows, raw)
    score = held_out_score(
        fitted.task, raw[held_out.rows] / fitted.temperature, held_out, forecasts
    )
    rng = np.random.default_rng(fitted.seed)
    background = choose_background(fitted.predict, rows.everything.weighted_rows(), rng)
    return replace(fitted, score=score, background=background)
