"""The naive forecasts that a regression over time has to beat."""

from collections.abc import Sequence

import numpy as np

from tabgrove.arrays import Ints
from tabgrove.fitting.rows import TrainingRows
from tabgrove.targets.naive import Forecasts, NaiveForecaster
from tabgrove.targets.splits import Split
from tabgrove.targets.tasks import Regression


def forecaster_of(
    rows: TrainingRows, season: int | None, known: Ints | slice = slice(None)
) -> NaiveForecaster | None:
    task, sample = rows.task, rows.everything
    if rows.timeline is None or not isinstance(task, Regression) or task.kind == "ranking":
        return None
    y = task.decode(sample.y[known])
    return NaiveForecaster.learn(rows.timeline.take(known), y, sample.weight[known], season)


def held_out_forecasts(
    rows: TrainingRows, season: int | None, splits: Sequence[Split]
) -> Forecasts:
    """Forecast each split's held-out rows from its training rows. Other rows get the constant."""
    if rows.timeline is None:
        return {}
    constant, found = rows.task.baseline, Forecasts()
    for known, held_out in {own[1].tobytes(): own for own in splits}.values():
        if (forecaster := forecaster_of(rows, season, known)) is not None:
            for name, values in forecaster.predict(rows.timeline.take(held_out), constant).items():
                found.setdefault(name, np.tile(constant, (len(rows.everything), 1)))
                found[name][held_out] = values
    return found
