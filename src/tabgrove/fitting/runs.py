"""Runs of rows that follow each other in time, and a quick model whose errors can be read on them.

The families' own errors would come too late, as the folds depend on what the errors show.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats, Ints
from tabgrove.inputs.bands import band_edges
from tabgrove.inputs.target_means import level_means
from tabgrove.table.dates import DateColumn
from tabgrove.table.schema import Schema
from tabgrove.targets.agreement import agreement
from tabgrove.targets.samples import Sample

MOST_ROWS = 20_000  # that are looked at
_MOST_NUMBERS, _MOST_CATEGORIES, _MOST_SERIES_COLUMNS = 20, 20, 10
_ROWS_PER_BAND, _MOST_BANDS, _SWEEPS = 40, 12, 2
_FEWEST_ROWS_PER_SERIES = 16
_YEAR, _HARMONICS = 365.25, 3  # days, and the waves that make up its seasons

SeriesSlots = tuple[int, ...]  # that name a row's series; codes are counted on from the numbers


class Runs(NamedTuple):
    """Rows in the order of their series and time, cut into runs of a few rows."""

    order: Ints
    series: Ints  # of the rows in that order, rising
    numbers: Ints  # of their runs, rising

    @classmethod
    def of(cls, sample: Sample, times: Floats, slots: SeriesSlots, size: int) -> "Runs":
        series = np.zeros(len(sample), np.int64)
        for slot in slots:
            own = pd.factorize(_cells(sample, slot), use_na_sentinel=False)[0]
            series = pd.factorize(series * (own.max() + 1) + own)[0]
        # Rows of one moment are shuffled, as a file may be sorted by its target too.
        order = np.lexsort((np.random.default_rng(0).random(len(times)), times, series))
        series = series[order]
        places = np.arange(len(order)) - np.searchsorted(series, series)
        return cls(order, series, np.cumsum(places % size == 0) - 1)

    def within_series(self, errors: Floats) -> Floats:
        """Return the errors in this order, less their series' mean, which is no effect of time."""
        ordered = errors[self.order]
        return ordered - pd.DataFrame(ordered).groupby(self.series).transform("mean").to_numpy()


def closest_series(sample: Sample, times: Floats, errors: Floats, size: int) -> SeriesSlots:
    """Return the series within which errors run together most. No slots means all the rows."""

    def closeness(slots: SeriesSlots) -> float:
        runs = Runs.of(sample, times, slots, size)
        is_long = len(sample) >= _FEWEST_ROWS_PER_SERIES * (runs.series[-1] + 1)
        return agreement(runs.within_series(errors), runs.numbers) if is_long else -1

    n_numbers = sample.table.numbers.shape[1]
    categories = range(n_numbers, n_numbers + min(sample.table.codes.shape[1], _MOST_CATEGORIES))
    sources = sample.table.layout.number_sources
    numbers = np.flatnonzero(np.bincount(sources)[sources] == 1)[:_MOST_NUMBERS].tolist()
    few_valued = [
        slot
        for slot in (*categories, *numbers)
        if 1 < len(np.unique(_cells(sample, slot))) <= len(sample) / _FEWEST_ROWS_PER_SERIES
    ][:_MOST_SERIES_COLUMNS]
    together = tuple(slot for slot in few_valued if slot in categories)[:2]
    return max([(), *((slot,) for slot in few_valued), together], key=closeness)


def quick_errors(
    schema: Schema, sample: Sample, y: Floats, time_column: int, *, with_trend: bool = False
) -> Floats:
    """Return what an additive model leaves of `y`, which is [rows, targets].

    Of the time column it knows only the parts that come round again, unless it is `with_trend`.
    """
    sources = schema.layout.number_sources
    cells = sample.table.numbers[sample.rows]
    numbers, own = _standardised(cells[:, sources != time_column]), cells[:, sources == time_column]
    errors = y - y.mean(axis=0)
    strengths = np.abs(np.einsum("rn,rt->nt", numbers, errors)).sum(axis=1)
    numbers = numbers[:, np.argsort(-strengths)[: min(_MOST_NUMBERS, len(sample) // 10)]]
    n_bands = int(np.clip(len(sample) // _ROWS_PER_BAND, 2, _MOST_BANDS))
    trend = own[:, :0]
    if with_trend:  # a line that bends at the edge of each band
        trend = np.maximum(
            own[:, :1] - np.r_[np.nanmin(own[:, 0]), band_edges(own[:, 0], n_bands)], 0
        )
    is_date = isinstance(schema.columns[time_column], DateColumn)
    waves, seasons = _seasons(own) if is_date else (np.empty((len(y), 0)), [])
    sloped = np.c_[numbers, _standardised(np.c_[waves, trend])]
    products = np.einsum("ra,rb->ab", sloped, sloped) + 1e-3 * np.eye(sloped.shape[1])

    levels = [np.searchsorted(band_edges(each, n_bands), each) for each in numbers.T]
    levels += list(sample.table.codes[sample.rows, :_MOST_CATEGORIES].T)
    levels += seasons
    for _ in range(_SWEEPS):
        slopes = np.linalg.solve(products, np.einsum("rn,rt->nt", sloped, errors))
        errors = errors - np.einsum("rn,nt->rt", sloped, slopes)
        for codes in levels:
            errors = errors - level_means(codes, codes.max() + 1, errors, np.ones(len(y)))[codes]
    return errors


def _cells(sample: Sample, slot: int) -> Floats:
    table, n_numbers = sample.table, sample.table.numbers.shape[1]
    cells = table.numbers[:, slot] if slot < n_numbers else table.codes[:, slot - n_numbers]
    return np.asarray(cells[sample.rows])


def _standardised(numbers: Floats) -> Floats:
    """Missing numbers become 0."""
    frame = pd.DataFrame(numbers, dtype=np.float64)
    return np.asarray(((frame - frame.mean()) / frame.std()).fillna(0).to_numpy())


def _seasons(dates: Floats) -> tuple[Floats, list[Ints]]:
    """Return the year as waves, and the hour and weekday as codes, if they come round twice."""
    parts = dict(zip(DateColumn.parts, np.nan_to_num(dates).T, strict=True))
    days = np.ptp(parts["elapsed"])
    angles = np.outer(parts["day of year"], np.arange(1, 1 + _HARMONICS * (days >= 2 * _YEAR)))
    angles = 2 * np.pi * angles / _YEAR
    codes = [parts[name] for name, period in (("hour", 1), ("weekday", 7)) if days >= 2 * period]
    return np.c_[np.sin(angles), np.cos(angles)], [each.astype(np.int64) for each in codes]
