"""Scoring rows and their predictions, as a whole and by segment."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import InputError
from tabgrove.inputs.bands import as_intervals, band_edges, show_band
from tabgrove.report.results import Evaluation
from tabgrove.table.cells import to_level
from tabgrove.table.columns import read_numbers
from tabgrove.table.frames import as_cells, raw_column, to_pandas
from tabgrove.targets.exposure import per_unit
from tabgrove.targets.given import Targets
from tabgrove.targets.naive import Forecasts, hashed_levels
from tabgrove.targets.samples import read_groups, read_weights
from tabgrove.targets.tally import Tally
from tabgrove.targets.tasks import Classification, Task

_MOST_SEGMENTS, _MOST_NUMBERS, _BANDS = 200, 20, 10
_MISSING = "(missing)"


class Truth(NamedTuple):
    """What some rows are judged by, as the user gave it."""

    y: Any
    weight: Any = None
    groups: Any = None
    qid: Any = None
    segments: Any = None


class Predicted(NamedTuple):
    predictions: Floats  # NaN for a row that is not to be scored
    truth: Truth
    exposures: Floats | None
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


def tallied(task: Task, parts: Iterable[Predicted], source: str) -> Evaluation:
    whole, segments, bands, by = Tally(task), dict[str, Tally](), None, None
    if task.kind == "ranking" and len(parts := list(parts)) > 1:  # a query may lie in several
        vectors = zip(*(part.truth for part in parts), strict=True)
        truth = Truth(*(None if each[0] is None else pd.concat(each) for each in vectors))
        parts = [Predicted(np.concatenate([x.predictions for x in parts]), truth, None, {})]
    for part in parts:
        scored = _scored(task, part)
        is_scored = ~np.isnan(scored.predictions[:, 0]) & (scored.weight > 0)
        scored.add_to(whole, is_scored)
        if part.truth.segments is None:
            continue
        cells = _series(part.truth.segments, "by", len(is_scored))
        names, by = (bands := bands or _Bands.of(cells)).names_for(cells), str(cells.name)
        for name in pd.unique(names):
            if name not in segments and len(segments) == _MOST_SEGMENTS:
                raise InputError(
                    f"--by {by} has over {_MOST_SEGMENTS} values. Choose a column with fewer."
                )
            scored.add_to(
                segments.setdefault(name, Tally(task, 20_000)), is_scored & (names == name)
            )
    order = bands.names if bands else []
    order = order or sorted(segments, key=lambda name: (-segments[name].n_rows, name))
    found = _evaluation(source, whole)
    if isinstance(task, Classification) and "precision" in found.scores:
        found = replace(found, about=str(task.output_names[task.event]))
    return replace(
        found,
        lift=whole.lift(),
        curve=whole.curve(),
        classes=[Evaluation(*each, found.baseline) for each in whole.by_class()],
        by=by,
        segments=[_evaluation(name, segments[name]) for name in order if name in segments],
        tenths=whole.tenths(),
        scored=whole.kept,
    )


def _evaluation(source: str, tally: Tally) -> Evaluation:
    found = Evaluation(source, tally.n_rows, tally.scores(), tally.best_baseline())
    return replace(found, totals=tally.totals(), baselines=tally.baselines())


def _scored(task: Task, part: Predicted) -> _Scored:
    """With an exposure, rates are scored, and weighted by it."""
    truth, n_rows, units, query = part.truth, len(part.predictions), None, None
    targets = Targets.read(truth.y, n_rows, "evaluate")
    weight: Floats = np.ones(n_rows)
    if truth.weight is not None:
        cells = _series(truth.weight, "sample_weight", n_rows)  # in one part, all may be zero
        weight *= read_weights(cells, f"Column {cells.name!r}", n_rows) if cells.any() else 0
    exposures = np.ones(n_rows) if part.exposures is None else part.exposures
    if task.exposure is not None:
        targets, weight = per_unit(targets, exposures, weight)
    if truth.qid is not None:
        query = read_groups(
            cells := _series(truth.qid, "qid", n_rows), f"Column {cells.name!r}", n_rows
        )
    if (groups := truth.qid if truth.groups is None else truth.groups) is not None:
        cells = _series(groups, "groups", n_rows)
        units = hashed_levels(raw_column(cells, f"Column {cells.name!r}"))

    def as_rates(totals: Floats) -> Floats:
        return totals.reshape(n_rows, -1) / np.where(exposures > 0, exposures, 1)[:, None]

    forecasts = {name: as_rates(each) for name, each in part.forecasts.items()}
    return _Scored(
        as_rates(part.predictions), task.encode(targets), weight, units, query, forecasts
    )


def _series(values: Any, name: str, n_rows: int) -> pd.Series:
    if np.shape(values := to_pandas(values)) != (n_rows,):
        raise InputError(f"{name} must have one value for each of the {n_rows:,} rows.")
    return pd.Series(values, name=getattr(values, "name", None) or name)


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
