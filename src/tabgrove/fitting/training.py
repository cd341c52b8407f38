"""The course of one fit, from its rows and a family to a `Fitted`."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Generic, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from tabgrove.arrays import Floats, flatten_single
from tabgrove.errors import InputError
from tabgrove.fitting import nesting
from tabgrove.fitting.baselines import forecaster_of, held_out_forecasts
from tabgrove.fitting.calibrated import Calibrated, FitRequest, fit_calibrated
from tabgrove.fitting.constraints import has_any
from tabgrove.fitting.continuing import has_lasting_folds, refuse_learned_rows
from tabgrove.fitting.describing import distributions_of, profile_of
from tabgrove.fitting.family import Family
from tabgrove.fitting.goals import Evidence
from tabgrove.fitting.jobs import BagJob, Resources
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.planning import plan_jobs, will_refit
from tabgrove.fitting.rows import RowArguments, TrainingRows, read_rows, with_copies
from tabgrove.fitting.totals import seconds_to_balance
from tabgrove.fitting.wandering import Outlook
from tabgrove.model.bags import Model
from tabgrove.model.explanation import choose_background
from tabgrove.model.fitted import Fitted
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import monitoring
from tabgrove.runtime.threads import count_threads, thread_budget
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.targets.naive import Forecasts
from tabgrove.targets.scoring import held_out_score
from tabgrove.targets.splits import Split
from tabgrove.targets.tasks import Regression

_ROWS_AT_ONCE = 100_000
_REACH, _REACH_OVER_TIME = 2, 16  # times the largest target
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
    if previous is not None:
        options.goal.check_unchanged(previous.task)
    rows, threads = _with_ceilings(rows), count_threads(options.n_jobs)
    if options.cluster is None:
        threads = min(threads, family.most_threads() or threads)
    on_gpu = options.cluster is not None and family.trains_on_gpu()
    with (
        _open_checkpoint(rows, options, previous) as checkpoint,
        thread_budget(threads),
        cluster.connected(options.cluster, threads, on_gpu=on_gpu),
    ):
        deadline = cluster.warm_up(family.warm_up, family.start_device, deadline)
        seed = previous.seed if previous else _draw_seed(options, deadline, checkpoint)
        n_outputs = len(rows.everything) * rows.task.n_outputs
        closing = options.goal.seconds_to_finish + _SECONDS_PER_OUTPUT * n_outputs
        closing += seconds_to_balance(
            rows.task, len(rows.everything), over_time=rows.timeline is not None
        )
        kept_back = min(closing, 0.1 * (options.time_limit or 0))
        jobs = plan_jobs(rows, family, options, seed, checkpoint, previous)
        if previous is not None:
            refuse_learned_rows(rows, options, jobs, previous)
        outer = nesting.outer_splits(rows, family, options, jobs)
        with monitoring(options.name, len(jobs), verbose=options.verbose) as monitor:
            resources = Resources(threads, deadline.earlier(kept_back), monitor, checkpoint)
            own = replace(
                resources, deadline=resources.deadline.share(nesting.MAIN_SHARE if outer else 1)
            )
            request = FitRequest(rows, family, options, jobs, seed, previous)
            calibrated = fit_calibrated(request, own)
            nested = (
                nesting.nested_outputs(rows, family, options, jobs, outer, resources)
                if outer
                else None
            )
            if nested is not None:
                calibrated = Calibrated(calibrated.fitted, nested, nested)
        forecasts = held_out_forecasts(rows, options.goal.season, _splits(rows, jobs))
        fitted = _finished(calibrated, rows, options, jobs, forecasts, is_nested=nested is not None)
        is_lasting, outputs = has_lasting_folds(rows, options, previous), calibrated.outputs
        fitted = replace(fitted, history=monitor.history(), has_lasting_folds=is_lasting)
    if not deadline.cancelled:
        checkpoint.remove()
    if rows.valid is not None:  # then no training row was held out
        outputs = np.full((len(rows.everything), rows.task.n_outputs), np.nan)
    predictions = np.full((len(outputs), len(rows.task.baseline)), np.nan)
    known = np.flatnonzero(~np.isnan(outputs[:, 0]))
    for start in range(0, len(known), _ROWS_AT_ONCE):
        part = known[start : start + _ROWS_AT_ONCE]
        predictions[part] = rows.task.unshifted().respond(outputs[part])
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


def _with_ceilings(rows: TrainingRows) -> TrainingRows:
    if not (isinstance(task := rows.task, Regression) and task.has_log_link):
        return rows
    may_grow = rows.timeline is not None or any(x.kind == "date" for x in rows.schema.columns)
    y = rows.everything.weighted_rows().y
    return replace(rows, task=task.with_ceilings(y, _REACH_OVER_TIME if may_grow else _REACH))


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


def _outlook(rows: TrainingRows, options: FitOptions, jobs: list[BagJob[Model]]) -> Outlook | None:
    """Return None unless rows were held out by their time."""
    if rows.timeline is None or rows.valid is not None:
        return None
    times, train = rows.timeline.times, rows.everything.weighted_rows()
    ends = [[np.fmax.reduce(times[part]) for part in split] for split in _splits(rows, jobs)]
    if not ends:
        return None
    origin = np.nanmax(times[train.rows]) if will_refit(rows, options, jobs) else max(ends)[0]
    return Outlook(rows.timeline.columns[0], train, float(origin), float(np.diff(ends).mean()))


def _splits(rows: TrainingRows, jobs: list[BagJob[Model]]) -> list[Split]:
    return [(job.train.rows, job.valid.rows) for job in jobs if job.valid and rows.valid is None]


def _finished(
    calibrated: Calibrated[Model],
    rows: TrainingRows,
    options: FitOptions,
    jobs: list[BagJob[Model]],
    forecasts: Forecasts,
    *,
    is_nested: bool,
) -> Fitted[Model]:
    """Add what the goal learns from held-out rows, their score, and what describes the rows."""
    fitted, outputs, widest = calibrated
    held_out, was_refitted = rows.held_out(widest), will_refit(rows, options, jobs)
    n_held_out = sum(len(valid) for _, valid in _splits(rows, jobs))
    is_once = 0 < n_held_out < 2 * len(held_out) and not is_nested and len(fitted.bags) > 1
    evidence = Evidence(
        held_out, widest[held_out.rows], was_refitted, _outlook(rows, options, jobs), is_once
    )
    fitted, scored = options.goal.finish(fitted, evidence), rows.held_out(outputs)
    rng = np.random.default_rng(fitted.seed)
    return replace(
        fitted,
        score=held_out_score(fitted.task.unshifted(), outputs[scored.rows], scored, forecasts),
        background=choose_background(fitted.predict, rows.everything.weighted_rows(), rng),
        profile=profile_of(rows),
        distributions=distributions_of(fitted, rows, outputs[scored.rows]),
        naive=forecaster_of(rows, options.goal.season, anonymous=True),
        group_column=None if rows.key_column is None else rows.schema.names[rows.key_column],
        time_column=rows.time_name,
        relations=rows.relations,
    )
