"""Time zones. A column's moments are read on its own clock, so that summer time shifts no habit."""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from itertools import chain
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats

UTC, AS_WRITTEN = "UTC", "as written"  # any other clock is a zone's name, or an offset
_SAMPLED_MOMENTS = 500

# Many zones have the same offsets, so the best known are tried first.
_USUAL_ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
)
SUMMER_TIME = 3600
_YEARS_WITH_RULES = (-2.2e9, 7.2e9)  # in seconds: from 1900 to 2198


def clock_of(moments: Sequence[datetime] | Array) -> str:
    """Name the zone that the moments are in. If they are in several, that is UTC."""
    zoned = [each for each in moments[:: 1 + len(moments) // _SAMPLED_MOMENTS] if each.tzinfo]
    if not zoned:
        return AS_WRITTEN
    names = {getattr(x.tzinfo, "key", None) or getattr(x.tzinfo, "zone", None) for x in zoned}
    if len(names) == 1 and (name := names.pop()):
        return str(name)
    if len({each.utcoffset() for each in zoned}) == 1:
        return zoned[0].strftime("%z") if zoned[0].utcoffset() else UTC

    def fits(name: str) -> bool:
        dated = (each for each in zoned if 1 < each.year < 9999)
        return all(x.astimezone(ZoneInfo(name)).utcoffset() == x.utcoffset() for x in dated)

    return next(filter(fits, chain(_USUAL_ZONES, sorted(available_timezones()))), UTC)


def is_offset(clock: str) -> bool:
    return clock.startswith(("+", "-"))


def zone_named(clock: str) -> tzinfo:
    if is_offset(clock):
        return timezone(datetime.strptime(clock, "%z").utcoffset() or timedelta())
    return timezone(timedelta()) if clock in (UTC, AS_WRITTEN) else ZoneInfo(clock)


def offsets_at(utc_seconds: Floats, clock: str) -> Floats:
    """Return the seconds by which the clock is ahead of UTC at those moments."""
    if isinstance(zone := zone_named(clock), timezone):
        return np.full(len(utc_seconds), zone.utcoffset(None).total_seconds())
    known = np.nan_to_num(utc_seconds).clip(*_YEARS_WITH_RULES)
    moments = pd.DatetimeIndex(known.astype("datetime64[s]"))
    shown = moments.tz_localize(UTC).tz_convert(zone).tz_localize(None)
    return np.asarray((shown - moments).total_seconds())


def on_clock(written: Floats, offsets: Floats, clock: str) -> Floats:
    """Move seconds, as written with those offsets, to a clock. One without an offset stays."""
    has_zone = ~np.isnan(offsets)
    if clock == AS_WRITTEN or not has_zone.any():
        return written
    shifts = offsets_at(written - offsets, clock) - offsets
    if is_offset(clock):  # a fit that saw one offset has yet to meet summer time
        shifts[(offsets != 0) & (np.abs(shifts) <= SUMMER_TIME)] = 0
    return np.where(has_zone, written + shifts, written)


def as_dates(moments: list[datetime], index: Array) -> pd.Series:
    """Return the rows' moments by their `index`, where -1 is missing, in the zone that fits."""
    if (clock := clock_of([each for each in moments if each.tzinfo])) == AS_WRITTEN:
        return pd.Series(np.array([*moments, None], "datetime64[us]")[index])
    zone = zone_named(clock)
    zoned = [each.replace(tzinfo=each.tzinfo or zone) for each in moments]
    in_utc = np.array([*(x.replace(tzinfo=None) for x in zoned), None], "datetime64[us]")
    in_utc[:-1] -= np.array([each.utcoffset() for each in zoned], "timedelta64[us]")
    return pd.Series(in_utc[index]).dt.tz_localize("UTC").dt.tz_convert(zone)
