"""A column of dates or moments: how its cells are read, and the five numbers that each becomes."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import warn
from tabgrove.table import notation
from tabgrove.table.anonymity import rounded_median
from tabgrove.table.cells import to_level, to_moment
from tabgrove.table.frames import Cells, RawColumn, as_cells
from tabgrove.table.zones import AS_WRITTEN, UTC, clock_of, on_clock, zone_named

DAY = 86_400
LOCAL, UNIVERSAL, ABSENT = "local", "universal", "absent"  # what zone a column's cells have
_EPOCH = datetime(1970, 1, 1)


class _Written(NamedTuple):
    """The different moments of a column."""

    seconds: Floats  # since 1970, on the clock that each is written by
    offsets: Floats  # from UTC; NaN without a zone
    rows: Ints | slice  # each row's moment
    moments: Array | pd.DatetimeIndex


@dataclass(frozen=True)
class DateColumn:
    """Elapsed days, day of the year, day of the month, weekday and hour."""

    name: str
    centre: float = 0.0  # seconds since 1970
    text_format: str | None = None  # for text that is not ISO
    zone: str | None = None  # that the cells had at fit, if it is known
    clock: str = UTC  # see `clock_of`
    first_year: int | None = None  # of the hundred that two digits stand for; None is POSIX's
    is_number: bool = False  # its cells were such as 202401
    has_words: bool = False  # some cells were no dates, and any such counts as missing
    kind: ClassVar[str] = "date"
    parts: ClassVar[tuple[str, ...]] = ("elapsed", "day of year", "day of month", "weekday", "hour")
    width: ClassVar[int] = len(parts)

    def __post_init__(self) -> None:
        zone_named(self.clock)  # so that a damaged model file fails at once

    def learned(self, raw: RawColumn) -> Self:
        """Return this way of reading cells, with the clock and the centre of these."""
        written, offsets, index, moments = self._written(raw)
        clock = clock_of(moments[~np.isnan(offsets)])
        known = on_clock(written, offsets, clock)[index] / DAY
        known = known[~np.isnan(known)]
        centre = rounded_median(np.median(known), max(1, np.ptp(known) / 10)) if len(known) else 0
        first_year = self.first_year or 1970 + int(centre / 365.25) - 50  # for later short years
        zone = _zone_of(written, offsets)
        return replace(self, centre=centre * DAY, zone=zone, clock=clock, first_year=first_year)

    def seconds(self, raw: RawColumn, label: str | None = None) -> Floats:
        """Return the seconds since 1970 on the column's clock, with NaN for missing."""
        written, offsets, index, _ = self._written(raw, label)
        return on_clock(written, offsets, self.clock)[index]

    def instants(self, raw: RawColumn, label: str) -> tuple[Floats, Array]:
        """Return the seconds since 1970, in UTC for the cells that have a zone, and which do."""
        written, offsets, index, _ = self._written(raw, label)
        return (written - np.nan_to_num(offsets))[index], ~np.isnan(offsets)[index]

    def encode(self, raw: RawColumn) -> Floats:
        written, offsets, index, _ = self._written(raw)
        if {self.zone, _zone_of(written, offsets)} == {LOCAL, ABSENT}:
            self._warn_of_other_zone()
        seconds = on_clock(written, offsets, self.clock)[index]
        missing = np.isnan(seconds)
        day_number = (np.where(missing, 0, seconds) // DAY).astype(np.int64)
        day = day_number.view("datetime64[D]")
        parts = np.empty((len(seconds), self.width))
        parts[:, 0] = (seconds - self.centre) / DAY
        parts[:, 1] = (day - day.astype("datetime64[Y]")).view(np.int64)
        parts[:, 2] = (day - day.astype("datetime64[M]")).view(np.int64)
        parts[:, 3] = (day_number + 3) % 7  # 1970 began on a Thursday
        parts[:, 4] = (seconds - day_number * DAY) / 3600
        parts[missing] = np.nan
        return parts

    def _warn_of_other_zone(self) -> None:
        then, now = ("a", "none") if self.zone == LOCAL else ("no", "one")
        how = "as they are written" if self.clock == AS_WRITTEN else f"to be those of {self.clock}"
        warn(
            f"Column {self.name!r} had {then} time zone at fit, and has {now} now. Its times are "
            f"taken {how}. If they are not, write them as at fit, with tz_localize or tz_convert."
        )

    def _written(self, raw: RawColumn, label: str | None = None) -> _Written:
        if not isinstance(raw, Cells) and raw.dtype.kind == "M":
            return _Written(_since_1970(raw), np.full(len(raw), np.nan), slice(None), raw)
        cells = as_cells(raw)
        if isinstance(zoned := cells.distinct, pd.DatetimeIndex):
            written = _since_1970(zoned.tz_localize(None).to_numpy())
            offsets = (written - _since_1970(zoned.tz_convert(None).to_numpy())).round()
            return _Written(written, offsets, cells.index, zoned)
        wanted = self.text_format or "YYYY-MM-DD, or in an order that --dates names"
        label, wanted = label or f"Column {self.name!r}", f"dates written as {wanted}"
        moments = cells.read(self._moment, label, wanted, is_lenient=self.has_words)
        written, offsets = np.full((2, len(moments)), np.nan)
        for position, moment in enumerate(moments):
            if moment is not None:
                written[position] = (moment.replace(tzinfo=None) - _EPOCH).total_seconds()
                if (offset := moment.utcoffset()) is not None:
                    offsets[position] = offset.total_seconds()
        return _Written(written, offsets, cells.index, np.array(moments, object))

    def _moment(self, cell: Any) -> datetime | None:
        if isinstance(cell, str | int | float | np.number):  # 20240131 is a date under "%Y%m%d"
            cell = to_level(cell)
            if notation.is_serial(cell or "") and "%" not in (self.text_format or ""):
                return notation.sheet_date(cell, "")
        return to_moment(cell, self.text_format, self.first_year)


def _since_1970(moments: Array) -> Floats:
    elapsed = moments.astype("datetime64[us]") - np.datetime64(0, "s")
    return np.asarray(elapsed / np.timedelta64(1, "s"))


def _zone_of(written: Floats, offsets: Floats) -> str | None:
    if not np.isnan(offsets).all():
        return LOCAL if np.nan_to_num(offsets).any() else UNIVERSAL
    return None if np.isnan(written).all() else ABSENT
