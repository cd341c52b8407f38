"""Finding a column in whose order the errors run together, so that random folds would flatter."""

from dataclasses import replace

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.fitting.runs import MOST_ROWS, Runs, closest_series, quick_errors
from tabgrove.inputs.target_means import main_targets, target_columns
from tabgrove.table.hints import names_birth, names_time
from tabgrove.table.schema import Schema
from tabgrove.targets.agreement import agreement, is_beyond_chance, shared_variance
from tabgrove.targets.samples import Sample

_FEWEST_ROWS, _MOST_CELLS = 30, 4_000_000
_FEWEST_TIMES = {"date": 8, "number": 54}  # fewer numbers may be the weeks of a year
_FEWEST_DATED = 0.9  # of the rows; a date that many rows lack is not when they came about
_MOST_CANDIDATES, _MOST_TARGETS = 5, 3
_RUN, _PARTS = 8, 5  # rows of a run, and parts of the table
_LEAST_AGREEMENT = 0.05  # later rows' squared errors would be about this share larger
_LEAST_AGREEMENT_IN_NO_ORDER, _FEWEST_ROWS_IN_NO_ORDER = 0.1, 100
_MISFIT = 0.1  # of the target's variance; errors far below it may be the quick model's own


def find_time_column(schema: Schema, sample: Sample) -> int | None:
    """Return the date or count of time along which a quick model's errors agree most, if any."""
    candidates = [
        position
        for position, column in enumerate(schema.columns)
        if column.kind == "date" or (schema.named and column.kind == "number")
        if (column.kind == "date" or names_time(column.name)) and not names_birth(column.name)
    ]
    candidates.sort(key=lambda position: schema.columns[position].kind != "date")
    found = {at: _evidence_for(schema, sample, at) for at in candidates[:_MOST_CANDIDATES]}
    best = max(found, key=found.__getitem__, default=None)
    return best if best is not None and found[best] > 0 else None


def agreement_over_time(
    schema: Schema, sample: Sample, times: Floats, position: int, *, with_trend: bool = False
) -> float:
    """Return how far a quick model's errors agree with their neighbours in time, or 0 by chance.

    The `times` are those of the sample's rows, from the column at that position.
    """
    sample = replace(sample, times=times).take(~np.isnan(times))
    sample = sample.thinned(min(MOST_ROWS, _MOST_CELLS // (1 + sample.table.row_size) + 1000))
    if schema.sparse or len(sample) < _FEWEST_ROWS or (own := sample.times) is None:
        return 0.0
    y = target_columns(sample, main_targets(sample, _MOST_TARGETS))
    errors = quick_errors(schema, sample, y, position, with_trend=with_trend)
    if sample.y.ndim == 2:  # so that a few wild targets hide nothing
        errors = errors.clip(*np.quantile(errors, [0.01, 0.99], axis=0))
    if errors.var() <= 1e-6 * y.var():
        return 0.0
    runs = Runs.of(sample, own, closest_series(sample, own, errors, _RUN), _RUN)
    errors = runs.within_series(errors)
    found = agreement(errors, runs.numbers)
    if with_trend:  # a step that the trend misses shows in one place, and wandering everywhere
        parts = np.array_split(np.arange(len(errors)), _PARTS)
        shared = [
            sum(shared_variance(x, runs.numbers[part]) for x in errors[part].T) for part in parts
        ]
        variance = errors.var(axis=0).sum() + _MISFIT * y.var(axis=0).sum()
        found = min(found, float(np.median(shared) / variance))
    return found if found >= _LEAST_AGREEMENT and is_beyond_chance(errors, runs.numbers) else 0.0


def _evidence_for(schema: Schema, sample: Sample, position: int) -> float:
    """Return the errors' agreement along a column, or 0 if it is not the rows' time."""
    times = np.asarray(sample.table.numbers[sample.rows, schema.slots[position]])
    known, kind = times[~np.isnan(times)], schema.columns[position].kind
    if len(known) < _FEWEST_DATED * len(times) or len(np.unique(known)) < _FEWEST_TIMES[kind]:
        return 0.0
    if _is_sorted(known) or _is_regular(known):
        return agreement_over_time(schema, sample, times, position)
    if kind == "number" or len(known) < _FEWEST_ROWS_IN_NO_ORDER:
        return 0.0
    # It may be a date such as the day of joining, with an effect on independent rows.
    found = agreement_over_time(schema, sample, times, position, with_trend=True)
    return found if found >= _LEAST_AGREEMENT_IN_NO_ORDER else 0.0


def _is_sorted(times: Floats) -> bool:
    """Tell whether nearly all steps from row to row go one way, as they do series by series."""
    steps = np.sign(np.diff(times))
    return bool(abs(steps.sum()) >= 0.8 * np.abs(steps).sum())


def _is_regular(times: Floats) -> bool:
    """Tell whether most times are one step apart and have equally many rows, as with daily ones."""
    distinct, counts = np.unique(times, return_counts=True)
    gaps = np.diff(distinct)
    is_even = np.mean(gaps <= 1.15 * gaps.min()) >= 0.7
    return bool(is_even and np.bincount(counts).max() >= 0.8 * len(counts))
