"""From the tables that a fit was given to a recipe with every candidate. No target is looked at."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from tabgrove.databases.base import quoted
from tabgrove.errors import InputError, gathered, warn
from tabgrove.model.relations import HISTORY, Aggregate, Clock, Link
from tabgrove.reading.columnar import from_arrow
from tabgrove.related import candidates
from tabgrove.related.candidates import Contents, Measure, Past
from tabgrove.related.cells import SAMPLE_ROWS, Source
from tabgrove.related.given import Related
from tabgrove.related.tables import Tables, key_names
from tabgrove.related.windows import Window, step_of, windows_for
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.columns import Column, IgnoredColumn, NumberColumn
from tabgrove.table.dates import DateColumn
from tabgrove.table.frames import as_frame
from tabgrove.table.hints import names_key, names_person
from tabgrove.table.inference import learn_column
from tabgrove.targets.naive import LATEST, SEASONAL, Calendar

_MOST_MEASURES, _MOST_CATEGORIES, _MOST_VARIED, _MOST_LEVELS = 40, 12, 3, 6
_LEAST_SHARE = 0.01  # of the rows, for a level to get a column
_MOST_DISTINCT = 0.7  # of the rows; with more, distinct values say what the count says
_FEW_LEVELS, _KEYS_FOR_PACE = 10, 1000
_KEY = "tabgrove: key"


def with_clock(tables: Tables) -> Tables:
    """Read the times, and find the ticks in which they fit."""
    if (clock := tables.relations.clock) is None:
        return tables.typed()
    for link in tables.relations.links:
        if link.time is not None:
            reading = tables.related[link.name].reading_of_times(link.time)
            tables = tables.with_link(replace(link, readings=[reading]))
    tables, name = tables.typed(), clock.column.name
    if (kind := tables.rows.kind_of_times(name)) is None:
        raise InputError(f"The time column {name!r} is empty. Fill it, or choose another.")
    ticks = 1e6
    if kind == "numbers":
        largest = tables.space.one(
            f"SELECT max(abs({quoted(name)}::DOUBLE)) FROM {tables.rows.sql}"
        )
        ticks = 10.0 ** int(np.clip(16 - math.log10(min(largest, 1e300) + 1), -290, 6))
    return replace(
        tables, relations=replace(tables.relations, clock=Clock(clock.column, kind, ticks))
    )


def with_candidates(tables: Tables, given: Mapping[str, Related], taken: Iterable[str]) -> Tables:
    """`taken` are the names of the main table's columns."""
    tables.check_times()
    names = {name.casefold() for name in taken}
    for name in given:
        tables = tables.with_link(_with_role(tables, tables.relations.link(name), given[name]))
        tables.check_rows(link := tables.relations.link(name))
        _check_matches(tables, link)
        link = _of_parent(tables, link) if link.is_parent else _of_events(tables, link)
        tables = tables.with_link(with_unique_names(link, names))
    return tables.typed()


def with_past(
    tables: Tables, targets: list[str], horizon: int, season: int | None, taken: Iterable[str]
) -> Tables:
    """Give the history its lags and means. The step is the usual gap between the rows' times."""
    link, clock, joins = tables.relations.link(HISTORY), tables.relations.clock, tables.joins
    assert clock is not None
    found = tables.space.arrow(f"SELECT DISTINCT {joins.now} FROM {tables.rows.sql} r ORDER BY 1")
    times = found.column(0).drop_null().to_numpy()
    if len(times) <= horizon + 1:
        raise InputError(
            f"horizon={horizon} needs more than {horizon + 1} different times; there are "
            f"{len(times)}."
        )
    step, unit = step_of(clock, float(np.median(np.diff(times))))
    calendar = Calendar.of(times / clock.ticks, are_dates=clock.kind != "numbers", season=season)
    past, readings = Past(horizon, calendar.season, step, unit), list(map(NumberColumn, targets))
    # A quarter of a step allows for months of different lengths, and for summer time.
    link = replace(
        link, step=step, delay=round((horizon - 0.25) * step), readings=link.readings + readings
    )
    tables = tables.with_link(link).typed()
    sample = _sample(tables, link := tables.relations.link(HISTORY))
    measures = [Measure.of(name, sample[name].to_numpy(float, na_value=np.nan)) for name in targets]
    wanted = [each for measure in measures for each in past.of(measure)]
    link = with_unique_names(replace(link, aggregates=wanted), {name.casefold() for name in taken})
    names = {old: new.name for old, new in zip(wanted, link.aggregates, strict=True)}
    naive = {LATEST: [names[past.latest(each)] for each in measures]}
    if past.season:
        naive[SEASONAL] = [names[past.seasonal(each)] for each in measures]
    tables = tables.with_link(link)
    return replace(tables, relations=replace(tables.relations, naive=naive))


def with_unique_names(link: Link, taken: set[str]) -> Link:
    """Number any name that is taken, and add all to those."""
    found = []
    for each in link.aggregates:
        names = (f"{each.name} ({n})" if n > 1 else each.name for n in range(1, len(taken) + 2))
        found.append(replace(each, name=next(x for x in names if x.casefold() not in taken)))
        taken.add(found[-1].name.casefold())
    return replace(link, aggregates=found)


def _with_role(tables: Tables, link: Link, given: Related) -> Link:
    source, joins = tables.related[link.name], tables.joins
    if link.time is not None:
        if cell := source.space.one(
            f"SELECT count(*) - count({quoted(link.time)}) FROM {source.sql}"
        ):
            warn(f"{cell:,} row(s) of {source.label} have no {link.time!r}, so they never count.")
        return replace(link, by_day=source.has_only_dates(link.time))
    if joins.has_time(link):  # that of the table before it
        return link
    key, is_direct = tables.repeated_key(link), len(joins.steps(link)) == 1
    if key is not None and tables.relations.clock is not None and not given.timeless:
        raise InputError(
            f"The related table {link.name!r} has several rows for one {key_names(link)}, such as "
            f"{key}, and no time, so they might be from a row's future. Name the column that says "
            f"when each became known, with time= (--related {link.name}:KEY:TIME). If all were "
            f"always known, give timeless=True (--related {link.name}:KEY:timeless). If each key "
            "should have one row, remove the repeats."
        )
    return replace(link, is_parent=key is None and is_direct and not given.timeless)


def _check_matches(tables: Tables, link: Link) -> None:
    joins, before = tables.joins, tables.joins.before(link)
    ours = joins.table(before) if before else f"{tables.rows.sql} r"
    if tables.space.one(
        f"SELECT 1 FROM {ours} SEMI JOIN {joins.table(link)} ON {joins.on(link)} LIMIT 1"
    ):
        return
    source, key = tables.related[before.name] if before else tables.rows, link.keys[0]
    raise InputError(
        f"No {key_names(link)} of the related table {link.name!r} occurs in {source.label}. It "
        f"has {tables.related[link.name].example(key.theirs)!r}, where that has "
        f"{source.example(key.own)!r} as {key.own!r}. Check the key, and write it alike in both."
    )


def _of_parent(tables: Tables, link: Link) -> Link:
    """Over time, a date becomes the time since then, as a later one was not known yet."""
    source, clock = tables.related[link.name], tables.relations.clock
    aggregates, readings = list[Aggregate](), list[Column]()
    sample = _sample(tables, link)
    for column in _learned_columns(sample, source, link):
        name = f"{column.name} of {link.name}"
        if isinstance(column, DateColumn) and clock is not None:
            if (kind := source.typed(column).kind_of_times(column.name)) != clock.kind:
                warn(
                    f"Left out {column.name!r} of {source.label}: it has {kind}, which cannot be "
                    f"compared with the rows' {clock.kind}."
                )
                continue
            readings.append(column)
            aggregates.append(Aggregate(f"days since {name}", "age", column.name))
        elif not isinstance(column, IgnoredColumn) and not _names_identity(column.name):
            aggregates.append(Aggregate(name, "cell", column.name))
    by_day = any(source.typed(each).has_only_dates(each.name) for each in readings)
    return replace(link, aggregates=aggregates, readings=readings, by_day=by_day)


def _of_events(tables: Tables, link: Link) -> Link:
    sample, source, joins = _sample(tables, link), tables.related[link.name], tables.joins
    contents, readings, frame = Contents(), list(link.readings), as_frame(sample)
    for column in _learned_columns(sample, source, link):
        name = column.name
        if _names_identity(name) or isinstance(column, IgnoredColumn):
            contents.varied.append(name)
        elif isinstance(column, NumberColumn) and len(contents.measures) < _MOST_MEASURES:
            values = column.numbers(frame.column(sample.columns.get_loc(name)))
            if len(np.unique(values[~np.isnan(values)])) > 1:
                contents.measures.append(Measure.of(name, values))
                readings.append(replace(column, has_words=True))  # which the sample may lack
        elif isinstance(column, CategoryColumn) and len(contents.levels) < _MOST_CATEGORIES:
            contents.levels[name] = _common_levels(sample[name], sample[_KEY])
            contents.varied += [name] * (len(column.levels) > _FEW_LEVELS)
    contents.varied = [x for x in contents.varied if _repeats(tables, link, x)][:_MOST_VARIED]
    unit, windows, clock = None, [], tables.relations.clock
    if joins.has_time(link) and clock is not None:
        unit, windows = "time" if clock.kind == "numbers" else "days", _windows(tables, link, clock)
    is_path, has_one = len(joins.steps(link)) == 2, tables.repeated_key(link) is None
    if unit and has_one and not is_path:
        return replace(
            link,
            readings=readings,
            aggregates=list(candidates.of_only_row(link.name, contents, unit)),
        )
    name = f"{link.name} in {link.via}" if link.via else link.name
    found = candidates.of_events(name, contents, windows, unit, counts=not (is_path and has_one))
    return replace(link, readings=readings, aggregates=list(found))


def _sample(tables: Tables, link: Link) -> pd.DataFrame:
    """Return some related rows from before the last row's time, the same ones in any order."""
    joins, alias = tables.joins, tables.joins.alias(link)
    key, where = f"hash({', '.join(joins.their_keys(joins.steps(link)[0]))})", "true"
    if joins.has_time(link):
        where = f"{joins.known_at(link)} < (SELECT max({joins.now}) FROM {tables.rows.sql} r)"
    rows = (
        f"SELECT {alias}.*, {key} AS {quoted(_KEY)} FROM {joins.related_rows(link)} WHERE {where}"
    )
    order = f"hash({', '.join(map(joins.alias, joins.steps(link)))})"
    return from_arrow(tables.space.arrow(f"{rows} ORDER BY {order} LIMIT {SAMPLE_ROWS}"))


def _learned_columns(sample: pd.DataFrame, source: Source, link: Link) -> list[Column]:
    """Return the kinds of the columns that are neither key nor time, as a model would read them."""
    frame, found, own = as_frame(sample), [], {_KEY, link.time, *(key.theirs for key in link.keys)}
    for position, name in enumerate(sample.columns if len(sample) else []):
        try:
            with gathered() as told:
                found += [] if name in own else [learn_column(frame, position, None)]
        except InputError as error:
            warn(f"Left out {name!r} of {source.label}. {error}")
        for each in told:
            warn(f"In {source.label}: {str(each).partition(' If ')[0]}")
    return found


def _names_identity(name: str) -> bool:
    return names_key(name) or names_person(name)


def _common_levels(cells: pd.Series, keys: pd.Series) -> list[str]:
    """A level's name is stored, so several keys must have it. Of two, one says all."""
    groups = keys.groupby(cells.astype(object).map(str, na_action="ignore"))
    sizes = groups.size().sort_values(ascending=False, kind="stable")
    is_kept = (sizes >= _LEAST_SHARE * len(cells)) & (groups.nunique()[sizes.index] >= FEWEST_ROWS)
    n_wanted = min(_MOST_LEVELS, len(sizes) - (len(sizes) <= 2 and bool(cells.notna().all())))
    return list(sizes.index[is_kept][:n_wanted])


def _repeats(tables: Tables, link: Link, column: str) -> bool:
    joins, cell = tables.joins, tables.joins.cell(link, column)
    share = f"SELECT approx_count_distinct({cell}) / count({cell}) FROM {joins.related_rows(link)}"
    return (tables.space.one(share) or 1) < _MOST_DISTINCT


def _windows(tables: Tables, link: Link, clock: Clock) -> list[Window]:
    joins = tables.joins
    key = f"hash({', '.join(joins.their_keys(joins.steps(link)[0]))})"
    rows = f"""SELECT {key} AS key, {joins.known_at(link)} AS t FROM {joins.related_rows(link)}
        WHERE t < (SELECT max({joins.now}) FROM {tables.rows.sql} r)"""
    keys = f"SELECT DISTINCT key FROM ({rows}) ORDER BY key LIMIT {_KEYS_FOR_PACE}"
    gaps = f"""SELECT (max(t) - min(t)) / NULLIF(approx_count_distinct(t) - 1, 0) AS gap,
        min(t) AS first, max(t) AS last FROM ({rows}) SEMI JOIN ({keys}) USING (key) GROUP BY key"""
    ((gap, span),) = tables.space.rows(f"SELECT median(gap), max(last) - min(first) FROM ({gaps})")
    return windows_for(clock, gap, span) if gap else []
