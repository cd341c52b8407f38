"""Estimating how far a model's errors wander off, for rows that lie ever further ahead.

The held-out rows show one course of events, which may have been unusually calm. So simple forecasts
are also made from many earlier moments, and the larger of the two estimates counts.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats, Ints
from tabgrove.fitting.runs import MOST_ROWS, Runs, closest_series, quick_errors
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.model.intervals import Wandering
from tabgrove.table.schema import Schema
from tabgrove.targets.agreement import shared_variance
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Regression

_RUN = 4  # rows, whose mean error is taken for the level
_FEWEST_ROWS = 3 * _RUN
_DEVIATIONS = 2  # by which the shared variance must exceed chance
_DOUBT = 3
_MOST_LUCK = 10  # the held-out rows' variance is taken to be at most this many times too low
_HORIZONS = np.r_[0, np.geomspace(1 / 8, 32, 17)]  # as multiples of the held-out stretch
_USUAL_HORIZON = 0.7  # for rows whose time the model does not read


class Outlook(NamedTuple):
    """What a fit over time knows about the rows that it will be asked for."""

    time_column: int
    train: Sample  # all the rows, with their times
    origin: float  # the last time that the final model learned from
    stretch: float  # how far the held-out rows lay ahead of those that were learned from


def wandering_of(
    fitted: Fitted[BagModel], outlook: Outlook, held_out: Sample, errors: Floats, target: int
) -> tuple[Floats, Wandering | None]:
    """Part one target's held-out errors into each row's own, and a level that wanders."""
    past = outlook.train.take(~np.isnan(_times(outlook.train))).thinned(MOST_ROWS)
    if min(len(past), len(held_out)) < _FEWEST_ROWS or fitted.schema.sparse or outlook.stretch <= 0:
        return errors, None
    quick = quick_errors(fitted.schema, past, past.y[:, [target]], outlook.time_column)
    series = closest_series(past, _times(past), quick, _RUN)
    meant = np.median(errors) if fitted.task.loss.name == "quantile" else 0  # off on purpose
    runs = Runs.of(held_out, _times(held_out), series, _RUN)
    ordered = errors[runs.order] - meant
    level = shared_variance(ordered, runs.numbers)
    noise = max(0.0, float(np.mean(ordered**2)) - level)
    if not level > _DEVIATIONS * noise / np.sqrt(len(errors) * (_RUN - 1) / 2):
        return errors, None

    # Taking this share of its run's mean from each error leaves the variance of the noise.
    share, own_errors = 1 - np.sqrt(noise / (noise + _RUN * level)), errors.copy()
    own_errors[runs.order] -= share * _run_means(ordered, runs)[runs.numbers]

    horizons, past_runs = outlook.stretch * _HORIZONS, Runs.of(past, _times(past), series, _RUN)
    simple = _simple_variances(quick[:, 0], _times(past), past_runs, horizons)
    simple *= min(1, _MOST_LUCK * level / (np.interp(0.5, _HORIZONS, simple) or level))
    # A simple forecast starts from the latest level, which the model may have missed.
    latest, its_series = _latest_rows(past, past_runs, outlook.origin)
    simple += max(0.0, shared_variance(_errors(fitted, latest, target) - meant, its_series))
    own = _own_variances(ordered, _times(held_out)[runs.order], runs, noise)
    return own_errors, _placed(fitted.schema, outlook, past, np.maximum(own, simple))


def _placed(schema: Schema, outlook: Outlook, past: Sample, variances: Floats) -> Wandering:
    """Give each horizon's variance its time, on the scale that a table has for the time column."""
    if schema.columns[outlook.time_column].kind not in ("date", "number"):
        return Wandering(None, np.zeros(1), np.interp([_USUAL_HORIZON], _HORIZONS, variances))
    slot, ends = schema.slots[outlook.time_column], [_times(past).argmin(), _times(past).argmax()]
    times, cells = _times(past)[ends], past.table.numbers[past.rows[ends], slot].astype(np.float64)
    ahead = outlook.origin + outlook.stretch * _HORIZONS - times[0]
    return Wandering(slot, cells[0] + ahead * np.ptp(cells) / np.ptp(times), variances)


def _latest_rows(past: Sample, runs: Runs, origin: float) -> tuple[Sample, Ints]:
    """Return each series' last few rows up to the origin, and the numbers of their series."""
    known = pd.Series(runs.series, runs.order)[_times(past)[runs.order] <= origin]
    latest = known.groupby(known.to_numpy()).tail(2 * _RUN)
    return past.take(latest.index.to_numpy()), latest.to_numpy()


def _errors(fitted: Fitted[BagModel], sample: Sample, target: int) -> Floats:
    assert isinstance(fitted.task, Regression)
    found = fitted.task.standardise(fitted.predict(sample.table.take(sample.rows)))
    return np.asarray(sample.y[:, target] - found[:, target])


def _times(sample: Sample) -> Floats:
    assert sample.times is not None
    return sample.times


def _run_means(values: Floats, runs: Runs) -> Floats:
    return np.asarray(np.bincount(runs.numbers, values) / np.bincount(runs.numbers))


def _own_variances(errors: Floats, times: Floats, runs: Runs, noise: float) -> Floats:
    """Follow the model's own errors from the nearer half of the held-out rows to the farther.

    Their mean holds for the nearest rows too, as a model need not start from the latest level.
    """
    is_far = times > np.median(times)
    near, far = (
        max(0.0, shared_variance(errors[rows], runs.numbers[rows])) for rows in (~is_far, is_far)
    )
    mean = (near + far) / 2 if is_far.any() else near
    if far <= near:
        return np.full(len(_HORIZONS), mean)
    # The halves lie about 1/4 and 3/4 of the stretch ahead. A missed trend grows with the square.
    power = min(2, np.log((far + noise) / (near + noise + 1e-12 * far)) / np.log(3))
    return np.asarray(np.maximum(mean, (far + noise) * (_HORIZONS / 0.75) ** power - noise))


def _simple_variances(errors: Floats, times: Floats, runs: Runs, horizons: Floats) -> Floats:
    """Return the squared error in the level, at each horizon, of the best of three forecasts.

    Each starts from every run but the earliest. They are the run's own level, that level with the
    slope so far, and the mean level so far.
    """
    errors = errors[runs.order]
    levels, moments = _run_means(errors, runs), _run_means(times[runs.order], runs)
    sizes = np.bincount(runs.numbers)
    noise = np.sum((errors - levels[runs.numbers]) ** 2) / max(1, len(errors) - len(levels))
    series = runs.series[np.cumsum(sizes) - 1]
    by_series = pd.Series(levels).groupby(series)
    n_before, n_runs = by_series.cumcount().to_numpy(), by_series.transform("size").to_numpy()
    slopes = (levels - by_series.transform("first").to_numpy()) / np.maximum(n_before, 1)
    means = by_series.cumsum().to_numpy() / (n_before + 1)

    gaps, variances = [0.0], [0.0]
    for lag in np.unique(np.geomspace(1, max(1, np.median(n_runs) / 3), 12).astype(int)):
        start = np.flatnonzero((n_before >= n_runs / 4) & (n_before + lag < n_runs))
        if len(start) and (gap := float(np.mean(moments[start + lag] - moments[start]))) > gaps[-1]:
            forecasts = np.array([levels, levels + lag * slopes, means])[:, start]
            least = np.mean((forecasts - levels[start + lag]) ** 2, axis=1).min()
            gaps.append(gap)
            variances.append(max(variances[-1], least - noise * np.mean(1 / sizes[start + lag])))
    if len(gaps) == 1:
        return np.zeros(len(horizons))
    halfway = np.interp(gaps[-1] / 2, gaps, variances)
    beyond = np.maximum(horizons - gaps[-1], 0) * (variances[-1] - halfway) / (gaps[-1] / 2)
    # The history holds only a few stretches of a long horizon. Widen as Student's t would for that.
    doubt = 1 + _DOUBT * np.minimum(horizons / np.ptp(times), 0.5)
    return np.asarray(doubt * (np.interp(horizons, gaps, variances) + beyond))
