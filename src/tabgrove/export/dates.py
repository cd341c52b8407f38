"""The part of an ONNX graph that computes what `DateColumn.encode` does."""

from collections.abc import Sequence

import numpy as np

from tabgrove.export.graph import Value
from tabgrove.table.dates import DAY, DateColumn
from tabgrove.table.zones import AS_WRITTEN, SUMMER_TIME, is_offset, offsets_at

_MISSING = r"|NaT|NaN|nan|None"
_TIME = r"([ T]([01]?\d|2[0-3])(:[0-5]?\d(:[0-5]?\d(\.\d+)?)?)?(Z|[-+]\d\d:\d\d)?)?"
_DATE = rf"\d{{4}}-(0?[1-9]|1[0-2])-(0?[1-9]|[12]\d|3[01]){_TIME}"
_DAYS_BEFORE_1970 = 719_468  # since 1 March of the year 0
_SERIAL_OF_1970 = 25_569  # in a spreadsheet
_DAYS_WITH_RULES, _STEP = 36_525, 900  # a zone's offsets are known up to 2070


def date_parts(cells: Value, column: DateColumn, codes: Sequence[str]) -> Value:
    """Return [rows, parts]. The `codes` are further cells that mean missing."""
    is_missing = cells.is_nan() if column.is_number else cells.matches(_MISSING)
    for code in [] if column.is_number else codes:
        is_missing = is_missing("Or", cells.equals(code))
    if column.is_number:
        seconds = (_day_of_number(cells.unless(is_missing, 0), column.text_format) * DAY)("Round")
    else:
        seconds = _on_clock(*_written(cells.unless(is_missing, "1970-01-01")), column.clock)
    day = (seconds / DAY)("Floor").to(np.int64)
    year, of_month = _year_and_day_of_month(day)
    parts = [
        (seconds - column.centre) / DAY,
        day - _day_number(year, year * 0 + 1, 1),
        of_month,
        (day + 3) % 7,
        (seconds - (day * DAY).to(np.float64)) / 3600,
    ]
    joined = cells.graph.join([each.to(np.float32).reshape(1) for each in parts])
    return joined.unless(is_missing.reshape(1), np.nan)


def _written(cells: Value) -> tuple[Value, Value]:
    """Return the seconds since 1970 as written, and their offsets. Text that is no date fails."""

    def pieces(text: Value, padding: str, delimiter: str, n: int) -> list[Value]:
        padded = text("StringConcat", np.array(padding, object))
        found = padded("StringSplit", delimiter=delimiter, n_outputs=2)
        return [found.take(i) for i in range(n)]

    def in_seconds(time: Value) -> Value:
        hours, minutes, seconds = (each.to(np.float64) for each in pieces(time, ":0:0", ":", 3))
        return hours * 3600 + minutes * 60 + seconds

    # One more row gives the pieces their columns, even in an empty batch.
    cells = cells.graph.join([cells, np.array(["1970-01-01"], object)], axis=0)
    day, time = pieces(cells.unless(cells.matches(_DATE)("Not"), "no-such-date"), "T0", "T", 2)
    day, time = pieces(day("StringConcat", np.array(" ", object))("StringConcat", time), "", " ", 2)
    time, ahead = pieces(pieces(time, "Z", "Z", 1)[0], "+0", "+", 2)
    time, behind = pieces(time, "-0", "-", 2)
    year, month, of_month = (each.to(np.int64) for each in pieces(day, "", "-", 3))
    written = (_day_number(year, month, of_month) * DAY).to(np.float64) + in_seconds(time)
    return written.part(0, -1), (in_seconds(ahead) - in_seconds(behind)).part(0, -1)


def _on_clock(written: Value, offsets: Value, clock: str) -> Value:
    """Do what `on_clock` does, where a moment without an offset is in UTC."""
    if clock == AS_WRITTEN:
        return written
    days = np.arange(_DAYS_WITH_RULES) * float(DAY)
    changing = days[:-1][np.diff(offsets_at(days, clock)) != 0]
    moments = np.r_[0, (changing[:, None] + np.arange(0, DAY + 1, _STEP)).ravel()]
    known, utc = offsets_at(moments, clock), written - offsets
    if len(changes := np.flatnonzero(np.diff(known)) + 1):
        n_passed = (utc.reshape(1) >= moments[changes]).to(np.int64).reduce("Sum", 1)
        return utc + n_passed.look_up(known[np.r_[0, changes]])
    if not is_offset(clock):
        return utc + known[0]
    is_near = (offsets - known[0])("Abs") <= SUMMER_TIME
    return (utc + known[0]).unless(is_near("And", offsets("Abs") > 0), written)


def _day_of_number(cells: Value, form: str | None) -> Value:
    if form is None:
        return cells - _SERIAL_OF_1970
    return _day_of_digits(cells.to(np.int64), form).to(np.float64)


def _day_of_digits(digits: Value, form: str) -> Value:
    if form == "%Y%m%d":
        return _day_number(digits / 10_000, digits / 100 % 100, digits % 100)
    if form == "%Y%m":
        return _day_number(digits / 100, digits % 100, 1)
    fourth = _day_number(digits / 100, digits * 0 + 1, 4)  # of January, which is in the first week
    return fourth - (fourth + 3) % 7 + (digits % 100 - 1) * 7


def _day_number(year: Value, month: Value, day: Value | int) -> Value:
    """Count the days since 1970, in years that start in March so that a leap day comes last."""
    year, month = year - (month < 3).to(np.int64), (month + 9) % 12
    return _days_before(year) + (month * 153 + 2) / 5 + day - 1 - _DAYS_BEFORE_1970


def _days_before(year: Value) -> Value:
    return year * 365 + year / 4 - year / 100 + year / 400


def _year_and_day_of_month(day_number: Value) -> tuple[Value, Value]:
    """Undo `_day_number`. The day counts from 0."""
    days = day_number + _DAYS_BEFORE_1970
    year = (days + 2) * 400 / 146_097  # which may be one too many
    year = year - (_days_before(year) > days).to(np.int64)
    of_year = days - _days_before(year)
    month = (of_year * 5 + 2) / 153
    return year + (month > 9).to(np.int64), of_year - (month * 153 + 2) / 5
