"""Scoring a file's rows and their predictions, as a whole and by segment."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.commands.data import Roles, column_named
from tabgrove.errors import InputError
from tabgrove.inputs.bands import as_intervals, band_edges, show_band
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.report.results import Evaluation
from tabgrove.table.cells import to_level
from tabgrove.table.columns import NumberColumn, read_numbers
from tabgrove.table.frames import as_cells, raw_column
from tabgrove.targets.exposure import per_unit
from tabgrove.targets.given import Targets
from tabgrove.targets.naive import Forecasts, hashed_levels
from tabgrove.targets.samples import read_groups, read_weights
from tabgrove.targets.tally import Tally

_MOST_SEGMENTS, _MOST_NUMBERS, _BANDS = 200, 20, 10
_MISSING = "(missing)"


class Predicted(NamedTuple):
    frame: pd.DataFrame
    predictions: Floats  # NaN for a row that is not to be scored
    forecasts: Forecasts


class _Scored(NamedTuple):
    """The arguments of `Tally.add`."""

    predictions: Floats
    y: Array
    weight: Floats
    units: Ints | None
    query: Ints | None
    forecasts: Forecasts

    def add_to(self, tally: Tally, rows: Array) -> None:
        if rows.any():
            units, query = (
                None if each is None else each[rows] for each in (self.units, self.query)
            )
            forecasts = {name: each[rows] for name, each in self.forecasts.items()}
            tally.add(
                self.predictions[rows], self.y[rows], self.weight[rows], units, query, forecasts
            )


def tallied(
    fitted: Fitted[BagModel],
    parts: Iterable[Predicted],
    roles: Roles,
    source: str,
    by: str | None = None,
) -> Evaluation:
    whole, segments, bands = Tally(fitted.task), dict[str, Tally](), None
    if roles.qid is not None:  # a query's rows may lie anywhere
        needed = list({*roles.names(), *filter(None, [by])})
        frames, found = zip(
            *((part.frame[needed], part.predictions) for part in parts), strict=True
        )
        parts = [Predicted(pd.concat(frames), np.concatenate(found), {})]
    for part in parts:
        scored = _scored(fitted, part, roles)
        is_scored = ~np.isnan(scored.predictions[:, 0]) & (scored.weight > 0)
        scored.add_to(whole, is_scored)
        if by is None:
            continue
        names = (bands := bands or _Bands.of(part.frame[by])).names_for(part.frame[by])
        for name in pd.unique(names):
            if name not in segments and len(segments) == _MOST_SEGMENTS:
                raise InputError(
                    f"--by {by} has over {_MOST_SEGMENTS} values. Choose a column with fewer."
                )
            tally = segments.setdefault(name, Tally(fitted.task, 20_000))
            scored.add_to(tally, is_scored & (names == name))
    order = bands.names if bands else []
    order = order or sorted(segments, key=lambda name: (-segments[name].n_rows, name))
    return replace(
        _evaluation(source, whole),
        lift=whole.lift(),
        segments=[_evaluation(name, segments[name]) for name in order if name in segments],
        tenths=whole.tenths(),
        scored=whole.kept,
    )


def exposures_of(fitted: Fitted[BagModel], frame: pd.DataFrame) -> Floats:
    """Return ones for a model that has no exposure."""
    if (position := fitted.task.exposure) is None:
        return np.ones(len(frame))
    column = fitted.schema.columns[position]
    name = column_named(frame, column.name if fitted.schema.named else str(position), "The model")
    assert isinstance(column, NumberColumn)
    return column.numbers(raw_column(frame[name], name))


def _evaluation(source: str, tally: Tally) -> Evaluation:
    found = Evaluation(source, tally.n_rows, tally.scores(), tally.best_baseline())
    return replace(found, totals=tally.totals(), baselines=tally.baselines())


def _scored(fitted: Fitted[BagModel], part: Predicted, roles: Roles) -> _Scored:
    """With an exposure, rates are scored, and weighted by it."""
    frame, n_rows, units = part.frame, len(part.frame), None
    weight: Floats = np.ones(n_rows)
    targets, exposures = (
        Targets.read(roles.y(frame), n_rows, "evaluate"),
        exposures_of(fitted, frame),
    )
    if roles.weight is not None:
        cells = frame[roles.weight]  # in one part of a file, all may be zero
        weight *= read_weights(cells, f"Column {roles.weight!r}", n_rows) if cells.any() else 0
    if fitted.task.exposure is not None:
        targets, weight = per_unit(targets, exposures, weight)
    if name := roles.group or roles.qid:
        units = hashed_levels(raw_column(frame[name], f"Column {name!r}"))
    query = read_groups(frame[roles.qid], f"Column {roles.qid!r}", n_rows) if roles.qid else None

    def as_rates(totals: Floats) -> Floats:
        return totals.reshape(n_rows, -1) / np.where(exposures > 0, exposures, 1)[:, None]

    forecasts = {name: as_rates(each) for name, each in part.forecasts.items()}
    y = fitted.task.encode(targets)
    return _Scored(as_rates(part.predictions), y, weight, units, query, forecasts)


class _Bands(NamedTuple):
    """The bands of a column with many numbers, from a file's first part. Others have none."""

    edges: Floats
    names: list[str]

    @classmethod
    def of(cls, cells: pd.Series) -> "_Bands":
        if cells.dtype.kind not in "iuf" or cells.nunique() <= _MOST_NUMBERS:
            return cls(np.empty(0), [])
        edges = band_edges(cells.to_numpy(float, na_value=np.nan), _BANDS)
        return cls(edges, [*map(show_band, as_intervals(edges)), _MISSING])

    def names_for(self, cells: pd.Series) -> Array:
        raw = raw_column(cells, label := f"Column {cells.name!r}")
        if not self.names:
            return as_cells(raw).map(lambda x: to_level(x) or _MISSING, object)
        values = read_numbers(raw, label)
        places = np.where(np.isnan(values), -1, np.searchsorted(self.edges, values))
        return np.asarray(np.array(self.names, object)[places])
