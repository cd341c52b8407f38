"""Nested cross-validation, for tables whose held-out rows are so few that they would flatter.

A bag stops on the rows that it holds out, and the same rows choose any penalties, the blend's
weights and the temperature. Each choice gains a little on them by luck, which counts if they are
few. So each fold's rows are predicted by a whole further fit that never had them.
"""

from dataclasses import replace

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError, TrainingError, gathered
from tabgrove.fitting.calibrated import FitRequest, fit_calibrated
from tabgrove.fitting.family import Family
from tabgrove.fitting.jobs import BagJob, Resources, seed_of
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.planning import plan_jobs
from tabgrove.fitting.rows import TrainingRows
from tabgrove.fitting.time_order import agreement_over_time
from tabgrove.model.bags import Model, predict_raw
from tabgrove.runtime.progress import Monitor
from tabgrove.targets.samples import Sample
from tabgrove.targets.splits import Split, is_splitter, random_splits

MAIN_SHARE = 0.5  # of a time limit, for the model itself
_FEW_ROWS, _STRONG_AGREEMENT = 400, 0.2
_MOST_GROUPED_ROWS = 10_000  # a few larger groups, such as sites, would make it slow
_MOST_INNER_BAGS, _INNER_FRACTION = 4, 0.2
_FOLDS_OF_SELF_VALIDATED = 5


def outer_splits(
    rows: TrainingRows, family: Family[Model], options: FitOptions, jobs: list[BagJob[Model]]
) -> list[Split]:
    """Return the splits that get a fit of their own. There are none unless that is called for."""
    if not options.nested or rows.valid is not None or jobs[0].previous is not None:
        return []
    # The user's own splitter does not hold out copies together, so there each counts as a row.
    train = (rows.everything if is_splitter(options.validation) else rows.grouped).weighted_rows()
    if options.nested == "auto" and not _has_few_independent_rows(rows, train):
        return []
    splits = [(job.train.rows, job.valid.rows) for job in jobs if job.valid is not None]
    if not splits and family.validates_itself:
        strata, rng = rows.task.strata(train.y), np.random.default_rng(jobs[0].seed)
        count = _FOLDS_OF_SELF_VALIDATED
        found = random_splits(
            len(train), count, 1 / count, strata=strata, groups=train.group, rng=rng
        )
        splits = [(train.rows[a], train.rows[b]) for a, b in found if len(b)]
    return list({held_out.tobytes(): (known, held_out) for known, held_out in splits}.values())


def _has_few_independent_rows(rows: TrainingRows, train: Sample) -> bool:
    """Errors that run together make the latest rows one course of events, however many they are."""
    if train.n_groups < _FEW_ROWS and len(train) <= _MOST_GROUPED_ROWS:
        return True
    if rows.timeline is None or train.times is None:
        return False
    found = agreement_over_time(rows.schema, train, train.times, rows.timeline.columns[0])
    return found >= _STRONG_AGREEMENT


def nested_outputs(
    rows: TrainingRows,
    family: Family[Model],
    options: FitOptions,
    jobs: list[BagJob[Model]],
    splits: list[Split],
    resources: Resources,
) -> Floats | None:
    """Return outputs like those of `Calibrated`, or None if the fit is stopped or none succeeds.

    A split whose turn comes too late is left out, as a bag would be.
    """
    is_random = jobs[0].valid is not None and rows.timeline is None
    inner = replace(
        options,
        n_bags=min(len(jobs), _MOST_INNER_BAGS),
        validation=_INNER_FRACTION if is_random else "auto",
    )
    shape = len(rows.everything), rows.task.n_outputs
    total, count = np.zeros(shape), np.zeros((len(rows.everything), 1))
    resources.monitor.expect(len(splits))
    for number, (known, held_out) in enumerate(splits):
        own = resources.part(f"nested-{number}", 1 / (len(splits) - number))
        if own.deadline.cancelled or (number and own.deadline.passed):
            break
        own = replace(own, deadline=own.deadline.apart(), monitor=Monitor(None, "", 0))
        seed = seed_of(jobs[0].seed, number)
        outputs = _outputs_of_fit(rows, family, inner, (known, held_out), own, seed)
        if outputs is not None:
            total[held_out] += outputs
            count[held_out] += 1
        resources.monitor.finish_job("for the score")
    if resources.deadline.cancelled or not count.any():
        return None
    return total / np.where(count > 0, count, np.nan)


def _outputs_of_fit(
    rows: TrainingRows,
    family: Family[Model],
    options: FitOptions,
    split: Split,
    resources: Resources,
    seed: int,
) -> Floats | None:
    known, held_out = split
    weight = rows.everything.weight * np.isin(rows.everything.rows, known)
    rows = rows.with_weights(weight)
    try:
        with gathered():
            jobs = plan_jobs(rows, family, options, seed, resources.checkpoint)
            request = FitRequest(rows, family, options, jobs, seed, is_scored=False)
            fitted = fit_calibrated(request, resources).fitted
    except (InputError, TrainingError):  # such as too few times; the model itself must not be lost
        return None
    raw = predict_raw(fitted.bags, rows.everything.table, held_out)
    return raw / fitted.temperature + np.asarray(fitted.task.shifts or 0)
