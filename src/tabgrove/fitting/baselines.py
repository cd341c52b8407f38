"""The naive forecasts that a regression over time has to beat."""

from collections.abc import Sequence

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.fitting.rows import TrainingRows
from tabgrove.targets.naive import Forecasts, NaiveForecaster
from tabgrove.targets.splits import Split
from tabgrove.targets.tasks import Regression


def forecaster_of(
    rows: TrainingRows,
    season: int | None,
    known: Ints | slice = slice(None),
    *,
    anonymous: bool = False,
) -> NaiveForecaster | None:
    task, sample = rows.task, rows.everything
    if rows.timeline is None or not isinstance(task, Regression) or task.kind == "ranking":
        return None
    y = task.decode(sample.y[known])
    return NaiveForecaster.learn(
        rows.timeline.take(known), y, sample.weight[known], season, anonymous=anonymous
    )


def held_out_forecasts(
    rows: TrainingRows, season: int | None, splits: Sequence[Split]
) -> Forecasts:
    """Forecast each split's held-out rows from its training rows. Other rows get the constant."""
    found = Forecasts()
    for split in {own[1].tobytes(): own for own in splits}.values():
        for name, values in forecasts_for(rows, season, split, rows.task.baseline).items():
            found.setdefault(name, np.tile(rows.task.baseline, (len(rows.everything), 1)))
            found[name][split[1]] = values
    return found


def forecasts_for(
    rows: TrainingRows, season: int | None, split: Split, constant: Floats
) -> Forecasts:
    """Forecast one split's held-out rows. A new series gets the `constant`."""
    known, held_out = split
    if rows.forecasts is not None:
        per_unit = 1 if rows.exposures is None else rows.exposures[held_out, None]
        found = {name: each[held_out] / per_unit for name, each in rows.forecasts.items()}
        return {name: np.where(np.isnan(each), constant, each) for name, each in found.items()}
    if rows.timeline is None or (forecaster := forecaster_of(rows, season, known)) is None:
        return {}
    return forecaster.predict(rows.timeline.take(held_out), constant)
