"""From batches of labelled rows to their `Evaluation`, for `evaluate` in Python and the command."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError, warn
from tabgrove.estimator.internals import family_of, fitted_as_set, fitted_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.judging.tallying import Predicted, Truth, tallied
from tabgrove.model.bags import BagModel
from tabgrove.model.drift import rows_checksum
from tabgrove.model.fitted import Fitted
from tabgrove.related.joining import naive_forecasts
from tabgrove.report.results import Evaluation
from tabgrove.table.columns import NumberColumn
from tabgrove.table.table import Table
from tabgrove.targets.naive import Forecasts


def on_new_rows(
    model: AnyEstimator, batches: Iterable[tuple[Any, Table, Floats, Truth]], source: str
) -> Evaluation:
    """A batch has its rows as they were given and as a table, their predictions and the truth."""
    fitted, checksum = as_far_as_set(model), 0

    def predicted() -> Iterator[Predicted]:
        nonlocal checksum
        for X, table, found, truth in batches:
            checksum += rows_checksum(fitted.schema, table, fitted.task.exposure)
            exposures = exposures_of(model, X)
            yield Predicted(found, truth, exposures, _forecasts(model, X, exposures, len(found)))

    evaluation = tallied(fitted.task, predicted(), source)
    is_training = checksum and fitted.profile and fitted.profile.checksum == checksum
    return replace(evaluation, origin="training") if is_training else evaluation


def on_held_out_rows(model: AnyEstimator, batches: Iterable[tuple[Any, int, Truth]]) -> Evaluation:
    """Score what the fit predicted for its own rows. The batches have those, with their number."""
    fitted = as_far_as_set(model)

    def predicted() -> Iterator[Predicted]:
        start, baselines = 0, getattr(model, "oof_baselines_", {})
        for X, n_rows, truth in batches:
            rows = slice(start, start := start + n_rows)
            forecasts = {name: each[rows] for name, each in baselines.items()}
            yield Predicted(model.oof_predictions_[rows], truth, exposures_of(model, X), forecasts)

    source = "out-of-fold rows" if fitted.time_column is None else "the latest rows"
    if fitted.group_column is not None:
        source += f", by {fitted.group_column!r}"
    return replace(tallied(fitted.task, predicted(), source), origin="held out")


def as_far_as_set(model: AnyEstimator) -> Fitted[BagModel]:
    """Without a threshold there is still much to say, and it helps to choose another."""
    try:
        return fitted_as_set(model)
    except InputError as error:
        warn(f"{error} Until then, the decisions here are those of the fit.")
        return fitted_of(model)


def exposures_of(model: AnyEstimator, X: Any) -> Floats | None:
    schema, position = fitted_of(model).schema, fitted_of(model).task.exposure
    if position is None:
        return None
    frame, column = family_of(model).as_frame(X), schema.columns[position]
    assert isinstance(column, NumberColumn)
    return column.numbers(frame.column(schema.locate(frame)[position]))


def _forecasts(model: AnyEstimator, X: Any, exposures: Floats | None, n_rows: int) -> Forecasts:
    """Return the naive forecasts from the training rows, if these rows say when they are."""
    fitted, units = (
        fitted_of(model),
        np.ones((n_rows, 1)) if exposures is None else exposures[:, None],
    )
    if (found := naive_forecasts(fitted.relations, X)) is not None:
        constant = fitted.task.baseline * units
        return {name: np.where(np.isnan(each), constant, each) for name, each in found.items()}
    if fitted.naive is None:
        return {}
    timeline = fitted.naive.timeline_in(family_of(model).as_frame(X), fitted.schema)
    rates = {} if timeline is None else fitted.naive.predict(timeline, fitted.task.baseline)
    return {name: each * units for name, each in rates.items()}
