"""A rolling backtest: fit up to an origin, forecast what follows, and move the origin on."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import InputError, gathered
from tabgrove.estimator.internals import family_of, options_of
from tabgrove.estimator.supervised import AnyEstimator, Estimator
from tabgrove.fitting.baselines import forecasts_for
from tabgrove.fitting.dependence import read_training_rows
from tabgrove.fitting.leaks import warn_of_leaks
from tabgrove.fitting.rows import RowArguments, TrainingRows
from tabgrove.reading.sources import FileTable
from tabgrove.related.fitting import learn_join
from tabgrove.related.given import Given, Related
from tabgrove.rules import NONE, whole
from tabgrove.runtime.threads import using_cores
from tabgrove.settings import check_settings
from tabgrove.targets.naive import Forecasts
from tabgrove.targets.splits import Split
from tabgrove.targets.tasks import Regression
from tabgrove.tune.folds import Folds, fit_fold

MODEL, CONSTANT, ALL = "model", "a constant", "all"
_TESTED_SHARE = 1 / 3  # of the times, unless a horizon is given


@dataclass(frozen=True, repr=False)
class Backtest:
    """How a model would have done, had it been fitted at each of several moments.

    Attributes
    ----------
    metric : str
        The model's own loss, such as "RMSE". Lower is better.
    scores : frame
        A line for each origin, by the last time that was known, and one for "all". It has the
        number of rows, and the loss of the model and of each baseline.
    predictions : frame
        A line for each tested row, by its position in `X`: its origin and time, and what the model
        predicted. For one numeric target, also the actual value and the baselines' forecasts.

    Examples
    --------
    >>> from tabgrove import LinearRegressor, backtest
    >>> from tabgrove.datasets import make_sales
    >>> X = make_sales(random_state=0)
    >>> y = X.pop("sales")
    >>> model = LinearRegressor(time_column="month", series_column="shop", nested=False)
    >>> len(backtest(model, X, y, n_origins=2).scores)  # a line for each origin, and one for all
    3
    """

    metric: str
    scores: pd.DataFrame
    predictions: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.metric} by origin\n{self.scores.to_string(float_format='{:.4g}'.format)}"


def backtest(
    model: AnyEstimator,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    groups: Any = None,
    n_origins: int = 4,
    horizon: int | None = None,
    related: Mapping[str, Related] | None = None,
) -> Backtest:
    """Fit a model that has a `time_column` once for each origin. The model itself stays as it is.

    Each fit predicts the next `horizon` different times, and the last of those end with the table.
    By default that is the model's own horizon, or else the horizons together are a third of the
    times. The columns of `related` tables are chosen once, on the rows up to the first origin.

    Examples
    --------
    >>> from tabgrove import LinearRegressor, backtest
    >>> from tabgrove.datasets import make_sales
    >>> X = make_sales(random_state=0)
    >>> y = X.pop("sales")
    >>> model = LinearRegressor(time_column="month", series_column="shop", nested=False)
    >>> result = backtest(model, X, y, n_origins=2, horizon=3)
    >>> result.metric, len(result.predictions)  # 2 origins, 3 months and 20 shops
    ('RMSE', 120)
    """
    given = RowArguments(X, y, sample_weight, groups=groups)
    return BacktestPlan.of(model, given, n_origins, horizon, related).run()


@dataclass(frozen=True)
class BacktestPlan:
    """A backtest's folds and naive forecasts, before any model is fitted."""

    model: AnyEstimator
    folds: Folds
    naive: list[Forecasts]  # by origin; NaN for a series that was not known then

    @classmethod
    def of(
        cls,
        model: AnyEstimator,
        given: RowArguments,
        n_origins: int,
        horizon: int | None,
        related: Given,
    ) -> Self:
        has_times = isinstance(model, Estimator) and model.time_column is not None
        if not has_times or isinstance(given.X, FileTable):
            raise InputError("A backtest needs a table in memory, and a model with a time_column.")
        check_settings(model)
        rows = read_training_rows(given, family_of(model), options := options_of(model))
        if rows.task.kind == "ranking":
            raise InputError("A backtest needs a classifier or a regressor, not a ranker.")
        assert rows.times is not None
        horizon = options.goal.horizon if horizon is None else horizon
        splits = _splits(rows.times, rows.everything.weight > 0, n_origins, horizon)
        join = learn_join(given, related, options, allowed=splits[0][0])
        if join.relations is not None:
            with gathered():  # told already
                given, options = join.given, join.applied_to(options)
                rows = join.noted_in(read_training_rows(given, family_of(model), options))
        warn_of_leaks(rows)
        unknown = np.full(len(rows.task.baseline), np.nan)
        naive = [forecasts_for(rows, options.goal.season, split, unknown) for split in splits]
        shared = [name for name in naive[0] if all(name in each for each in naive)]
        naive = [{name: each[name] for name in shared} for each in naive]
        return cls(model, Folds(given, rows, splits), naive)

    @property
    def columns(self) -> list[str]:
        """The columns that the predictions will have, with their index first."""
        rows = self.folds.whole
        no_rows: Floats = np.empty((0, len(rows.task.baseline)))
        forecasts = dict.fromkeys([MODEL, *self.naive[0], CONSTANT], no_rows)
        return ["row", "origin", "time", *_columns(rows, np.empty(0, int), forecasts)]

    def run(self) -> Backtest:
        found = [self._forecasts(number) for number in range(len(self.naive))]
        return _summary(self.folds.whole, self.folds.splits, found)

    def _forecasts(self, number: int) -> Forecasts:
        """Return the predictions of the model and the baselines, for each unit of any exposure."""
        known, tested = self.folds.read(self.model, number)
        fitted = fit_fold(self.model, known)
        with using_cores(self.model.n_jobs):
            found = {MODEL: fitted.predict(tested.table)}
        constant = known.task.baseline
        for name, values in self.naive[number].items():
            found[name] = np.where(np.isnan(values), constant, values)
        if not isinstance(known.task, Regression):  # the folds share the whole table's classes
            y = known.everything.y
            y = y if y.ndim == 2 else np.eye(len(constant))[y]
            constant = np.average(y, axis=0, weights=known.everything.weight)
        return found | {CONSTANT: np.tile(constant, (len(tested), 1))}


def _splits(times: Floats, is_used: Array, n_origins: int, horizon: int | None) -> list[Split]:
    """Rows without a time take no part, as they may be from any."""
    for name, value, rule in (
        ("n_origins", n_origins, whole(1)),
        ("horizon", horizon, whole(1) | NONE),
    ):
        if not rule.accepts(value):
            raise InputError(f"{name} must be {rule.wanted}; got {value!r}.")
    times = np.where(is_used, times, np.nan)
    distinct = np.unique(times[~np.isnan(times)])
    horizon = horizon or max(1, int(_TESTED_SHARE * len(distinct) / n_origins))
    if (n_first := len(distinct) - n_origins * horizon) < 2:
        raise InputError(
            f"{n_origins} origins with a horizon of {horizon} need {n_origins * horizon + 2} "
            f"different times, and there are {len(distinct)}. Lower one of them."
        )
    ends = distinct[n_first - 1 :: horizon]
    return [
        (np.flatnonzero(times <= origin), np.flatnonzero((times > origin) & (times <= end)))
        for origin, end in pairwise(ends)
    ]


def _summary(rows: TrainingRows, splits: list[Split], found: list[Forecasts]) -> Backtest:
    task, timeline = rows.task, rows.timeline
    assert timeline is not None
    times = (
        pd.to_datetime(timeline.times, unit="s") if timeline.are_dates else pd.Index(timeline.times)
    )
    origins = [times[known].max() for known, _ in splits]
    tested = np.concatenate([each for _, each in splits])
    names = list(found[0])
    together = {name: np.concatenate([each[name] for each in found]) for name in names}

    def losses(which: Ints, forecasts: Forecasts) -> dict[str, float]:
        sample = rows.everything.take(which)
        return {"rows": len(which)} | {name: task.error(forecasts[name], sample) for name in names}

    lines = [losses(which, each) for (_, which), each in zip(splits, found, strict=True)]
    labels = [
        each.date() if timeline.are_dates and each == each.normalize() else each for each in origins
    ]
    scores = pd.DataFrame(
        [*lines, losses(tested, together)], pd.Index([*labels, ALL], name="origin")
    )
    when = {"origin": np.repeat(pd.Index(origins), [len(each) for _, each in splits])}
    predictions = pd.DataFrame(when | {"time": times[tested]}, pd.Index(tested, name="row"))
    metric = "poisson deviance" if task.loss.title == "poisson" else task.loss.title
    return Backtest(metric, scores, predictions.assign(**_columns(rows, tested, together)))


def _columns(rows: TrainingRows, tested: Ints, forecasts: Forecasts) -> dict[str, Floats]:
    task, exposures = rows.task, 1 if rows.exposures is None else rows.exposures[tested]
    if isinstance(task, Regression) and task.n_outputs == 1:
        forecasts = {"actual": task.decode(rows.everything.y[tested])} | forecasts
        return {name: each[:, 0] * exposures for name, each in forecasts.items()}
    outputs = zip(task.output_names, forecasts[MODEL].T, strict=True)
    return {f"{MODEL} {name}": each * exposures for name, each in outputs}
