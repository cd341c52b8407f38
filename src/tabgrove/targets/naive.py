"""The forecasts that need no model: a series' latest value, and its value a season earlier."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.cells import to_level
from tabgrove.table.columns import Column, read_times
from tabgrove.table.contacts import are_contacts
from tabgrove.table.frames import Frame, RawColumn, as_cells
from tabgrove.table.hints import names_person
from tabgrove.table.schema import Schema

LATEST, SEASONAL = "the latest value", "the value a season earlier"
Forecasts = dict[str, Floats]  # by those names, [rows, outputs]

_DAY = 86_400
_YEAR = 365.25 * _DAY
_BAND_SHARE = 1 / 8


@dataclass(frozen=True)
class Timeline:
    """When each row is, and which series it belongs to."""

    times: Floats  # seconds since 1970, or the column's own numbers; NaN if unknown
    series: Ints  # a hash of the row's cells in the series columns
    are_dates: bool
    columns: list[int]  # the time column, and then the series columns
    are_people: bool = False  # the series

    @classmethod
    def read(cls, schema: Schema, columns: list[int], cells: Sequence[RawColumn]) -> Self:
        times, are_dates = read_times(schema.columns[columns[0]], cells[0])
        series = np.zeros(len(times), np.uint64)
        for each in cells[1:]:
            series = pd.util.hash_array(series) + hashed_levels(each)
        are_people = any(map(_names_people, (schema.columns[at] for at in columns[1:]), cells[1:]))
        return cls(times, series.view(np.int64), are_dates, columns, are_people)

    def take(self, rows: Array | slice) -> Self:
        return replace(self, times=self.times[rows], series=self.series[rows])


@dataclass(frozen=True)
class Calendar:
    """It counts whole steps from the last known time."""

    last: float
    step: float  # in months if `by_months`, as those differ in length
    by_months: bool
    season: int  # in steps; 0 if there is none

    @classmethod
    def of(cls, distinct: Floats, *, are_dates: bool, season: int | None) -> Self:
        """The step is the usual gap. A season is a day of hours, a week of days, or else a year."""
        gap = float(np.median(np.diff(distinct))) if len(distinct) > 1 else 1.0
        per_season = _DAY if gap < 0.9 * _DAY else 7 * _DAY if gap < 6.5 * _DAY else _YEAR
        usual = round(per_season / gap) if are_dates and len(distinct) > 1 else 0
        by_months = are_dates and gap >= 27 * _DAY
        step = round(12 * gap / _YEAR) if by_months else gap
        return cls(float(distinct[-1]), step, by_months, season or usual * (usual > 1))

    def steps_to(self, times: Floats) -> Ints:
        """Unknown times count as the last one."""
        times = np.r_[self.last, np.where(np.isfinite(times), times, self.last)]
        if self.by_months:
            times = times.astype("datetime64[s]").astype("datetime64[M]").astype(np.float64)
        return np.asarray(np.round((times[1:] - times[0]) / self.step).clip(-1e18, 1e18), np.int64)


@dataclass(frozen=True)
class NaiveForecaster:
    """What it keeps of the known rows. Rows of one series and step count as their mean."""

    calendar: Calendar
    columns: list[int]  # as in `Timeline`
    series: Ints  # rising
    latest: Floats  # [series, outputs]
    recent_keys: Ints  # [values, 2]: a series, and the steps before the last time
    recent: Floats  # [values, outputs]: all of the last season

    @classmethod
    def learn(
        cls,
        known: Timeline,
        y: Floats,
        weight: Floats,
        season: int | None,
        *,
        anonymous: bool = False,
    ) -> Self | None:
        """An `anonymous` one, which is to be stored, has no series of a person or of very few rows.

        Without series a row may be anyone's, so it then rounds the targets of single rows.
        """
        used = np.isfinite(known.times) & (weight > 0)
        if anonymous:
            series = pd.factorize(known.series)[0]
            used &= (np.bincount(series, used)[series] >= FEWEST_ROWS) & (not known.are_people)
        if not used.any():
            return None
        known, y, weight = known.take(used), y[used], weight[used].astype(np.float64)
        calendar = Calendar.of(np.unique(known.times), are_dates=known.are_dates, season=season)
        steps = pd.DataFrame(np.c_[y * weight[:, None], weight]).groupby(
            [known.series, -calendar.steps_to(known.times)]
        )
        sums = steps.sum()
        keys, means = sums.index.to_frame().to_numpy(), sums.to_numpy()
        means = means[:, :-1] / means[:, -1:]
        if anonymous and len(known.columns) == 1:
            is_shared = steps.size().to_numpy()[:, None] >= FEWEST_ROWS
            means = np.where(is_shared, means, _coarsened(means))
        series, newest = np.unique(keys[:, 0], return_index=True)
        is_recent = keys[:, 1] < calendar.season
        return cls(
            calendar, known.columns, series, means[newest], keys[is_recent], means[is_recent]
        )

    def predict(self, new: Timeline, constant: Floats) -> Forecasts:
        """A new series gets the `constant`, and so does a row that is not later than all known."""
        is_later = (new.times > self.calendar.last)[:, None]
        if not is_later.any():
            return {}
        found = pd.Index(self.series).get_indexer(new.series)
        forecasts = {LATEST: np.vstack([self.latest, constant])[found]}
        if self.calendar.season:
            back = -self.calendar.steps_to(new.times) % self.calendar.season
            known = pd.MultiIndex.from_arrays(self.recent_keys.T)
            found = known.get_indexer(pd.MultiIndex.from_arrays([new.series, back]))
            forecasts[SEASONAL] = np.where(
                found[:, None] < 0, forecasts[LATEST], self.recent[found]
            )
        return {name: np.where(is_later, each, constant) for name, each in forecasts.items()}

    def timeline_in(self, frame: Frame, schema: Schema) -> Timeline | None:
        """Read new rows' times and series, unless the frame lacks one of those columns."""
        located = schema.locate(frame)
        if min(positions := [located[each] for each in self.columns]) < 0:
            return None
        return Timeline.read(schema, self.columns, [frame.column(each) for each in positions])

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, n_columns: int, n_outputs: int) -> Self:
        found = replace(cls(**state), calendar=Calendar(**state["calendar"]))
        require(found.calendar.step > 0 and found.calendar.season >= 0, "the calendar is wrong")
        require_indices(np.array(found.columns, np.int64), n_columns)
        checked(found.latest, np.float64, len(checked(found.series, np.int64, None)), n_outputs)
        n_recent = len(checked(found.recent_keys, np.int64, None, 2))
        checked(found.recent, np.float64, n_recent, n_outputs)
        return found


def _names_people(column: Column, raw: RawColumn) -> bool:
    is_known = names_person(column.name) or getattr(column, "is_identifier", False)
    return is_known or are_contacts(column.name, as_cells(raw).distinct)


def _coarsened(values: Floats) -> Floats:
    """Move each of a series' values to the middle of a band that is narrow beside its usual change.

    That adds next to nothing to a naive forecast's error. Signs and zeros stay as they are.
    """
    change = np.abs(np.diff(values, axis=0)).sum(axis=0) / len(values)
    with np.errstate(divide="ignore", invalid="ignore"):
        width = 2.0 ** np.ceil(np.log2(_BAND_SHARE * change))
        middles = (np.floor(values / width) + 0.5) * width
    return np.where(np.isfinite(middles) & (values != 0), middles, values)


def hashed_levels(raw: RawColumn) -> Array:
    """Return a number for each cell that is the same in every table."""
    cells = as_cells(raw)
    levels = np.array([str(to_level(cell)) for cell in cells.distinct], object)
    return np.asarray(pd.util.hash_array(levels)[cells.index])
