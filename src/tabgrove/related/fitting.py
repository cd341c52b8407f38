"""Learning which columns a fit takes from its related tables, and from the rows' own past."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats, Ints
from tabgrove.errors import InputError, gathered, needing
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import RowArguments, TrainingRows, refuse_other_order
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.model.relations import HISTORY, Clock, Key, Link, Relations
from tabgrove.related import choosing
from tabgrove.related.given import Given, Related, described
from tabgrove.related.joining import beside, joined, naive_forecasts, named_frame
from tabgrove.runtime.threads import count_threads
from tabgrove.table.columns import read_times
from tabgrove.table.frames import Frame
from tabgrove.table.schema import find_column
from tabgrove.targets import splits
from tabgrove.targets.given import Targets
from tabgrove.targets.samples import read_weights

_MOST_CHOOSING_ROWS = 20_000
_NO_ROWS = RowArguments(None)


@dataclass(frozen=True)
class Join:
    """A fit's rows with their aggregates, and the tables that those came from."""

    given: RowArguments
    valid: RowArguments = _NO_ROWS
    relations: Relations | None = None
    sources: Mapping[str, Related] = field(default_factory=dict)

    def applied_to(self, options: FitOptions) -> FitOptions:
        """Say that the aggregates are numbers, or one could be taken for a date or a key."""
        if self.relations is None:
            return options
        kinds: dict[str | int, str] = {
            each.name: "number" for each in self.relations.aggregates if each.is_number
        }
        keys = [key.own for link in self.relations.links for key in link.keys if not link.via]
        return replace(
            options, column_kinds={**kinds, **(options.column_kinds or {})}, join_keys=keys
        )

    def noted_in(self, rows: TrainingRows) -> TrainingRows:
        if self.relations is not None and not {*self.relations.names} <= {*rows.schema.names}:
            raise InputError(
                "The pretrainer has settled the columns, so no related table can add any."
            )
        forecasts = naive_forecasts(self.relations, self.given.X)
        return replace(rows, relations=self.relations, forecasts=forecasts)


def warm_up_joining(related: Given, options: FitOptions) -> None:
    """Import and compile, which a time limit does not count."""
    if related or options.goal.horizon:
        with needing("databases", "A related table or a horizon"):
            import_module("tabgrove.related.planning")
        choosing.warm_up()


def join_for_fit(
    given: RowArguments,
    valid: RowArguments,
    related: Given,
    options: FitOptions,
    previous: Fitted[BagModel] | None = None,
) -> Join:
    """Learn a recipe and apply it. A model that is continued keeps the one that it has."""
    if previous is None:
        join = learn_join(given, related, options, valid)
    elif (relations := previous.relations) is not None:
        sources = _with_history(related, [given, valid], options)
        X = joined(relations, given.X, sources, options.n_jobs)
        join = Join(replace(given, X=X), valid, relations, sources)
    elif related or options.goal.horizon:
        raise InputError("warm_start cannot add related tables or a horizon. Fit anew.")
    else:
        return Join(given, valid)
    if join.relations is None or valid.X is None:
        return replace(join, valid=valid)
    X = joined(join.relations, valid.X, join.sources, options.n_jobs)
    return replace(join, valid=replace(valid, X=X))


def learn_join(
    given: RowArguments,
    related: Given,
    options: FitOptions,
    valid: RowArguments = _NO_ROWS,
    allowed: Ints | None = None,
) -> Join:
    """Choose the aggregates on the `allowed` rows, apart from the latest, which are held out."""
    if not (sources := _with_history(related, [given, valid], options)):
        return Join(given)
    warm_up_joining(sources, options)
    from tabgrove.related import planning
    from tabgrove.related.tables import Tables
    from tabgrove.related.workspace import new_workspace

    frame, horizon = named_frame(given.X), options.goal.horizon
    refuse_other_order(given)
    targets = Targets.read(given.y, frame.n_rows, options.name)
    weight = read_weights(given.weight, "sample_weight", frame.n_rows)
    others = {name: each for name, each in sources.items() if not (horizon and name == HISTORY)}
    clock = _clock_of(frame, options)
    plan = Relations(_links_of(sources, others, frame, clock), clock)
    with new_workspace(count_threads(options.n_jobs)) as space:
        tables = planning.with_clock(Tables.open(space, plan, frame, sources, is_whole=True))
        tables = planning.with_candidates(tables, others, frame.names or [])
        if horizon is not None:
            taken = [*(frame.names or []), *tables.relations.names]
            names = _target_names(targets)
            tables = planning.with_past(tables, names, horizon, options.goal.season, taken)
        if not tables.relations.aggregates:
            raise InputError(
                "The related tables hold nothing but keys and identifiers. Leave them out."
            )
        rows = _rows_to_choose_on(frame, clock, weight, allowed, options)
        some = frame.take(rows), replace(targets, values=targets.values[rows]), weight[rows]
        relations = choosing.chosen(tables.relations, tables.computed(rows), *some, options)
        found = replace(tables, relations=relations).computed()
    return Join(replace(given, X=beside(given.X, frame, found)), valid, relations, sources)


def _with_history(
    related: Given, parts: list[RowArguments], options: FitOptions
) -> dict[str, Related]:
    sources = {} if related is None else described(related)
    if options.goal.horizon is None:
        return sources
    if HISTORY in sources:
        raise InputError(
            f"With a horizon, {HISTORY!r} names the rows' own past. Rename that table."
        )
    return sources | {HISTORY: _history_of(parts, options)}


def _history_of(parts: list[RowArguments], options: FitOptions) -> Related:
    """Return the rows' times, series and targets as one more related table."""
    frames, names = [], named_frame(parts[0].X).names or []
    assert options.time_column is not None
    time, *series = (
        names[find_column(x, names, "series_column")]
        for x in (options.time_column, *options.goal.series_columns)
    )
    first = Targets.read(parts[0].y, named_frame(parts[0].X).n_rows, options.name)
    for part in (each for each in parts if each.X is not None):
        frame = named_frame(part.X)
        own = {
            x: pd.Series(frame.values(find_column(x, frame.names or [], "X_val"))).array
            for x in (time, *series)
        }
        targets = Targets.read(part.y, frame.n_rows, options.name).ordered_like(
            first.names, first.values.shape[1]
        )
        frames.append(
            pd.DataFrame(own | dict(zip(_target_names(first), targets.numbers().T, strict=True)))
        )
    return Related(pd.concat(frames, ignore_index=True), series, time)


def _target_names(targets: Targets) -> list[str]:
    n_targets = targets.values.shape[1]
    return targets.names or (
        ["target"] if n_targets == 1 else [f"target {i}" for i in range(n_targets)]
    )


def _clock_of(frame: Frame, options: FitOptions) -> Clock | None:
    """Return a clock whose kind and ticks are still to be found."""
    from tabgrove.related.cells import reading_of_times

    if options.time_column is None:
        return None
    position = find_column(options.time_column, frame.names or [], "time_column")
    kinds = options.column_kinds or {}
    kind = kinds.get(frame.name(position), kinds.get(position))
    with gathered():  # the fit reads this column too
        return Clock(reading_of_times(frame, position, kind, "the main table"), "numbers", 1.0)


def _links_of(
    sources: Mapping[str, Related], others: Mapping[str, Related], frame: Frame, clock: Clock | None
) -> list[Link]:
    links = [each.link(name) for name, each in others.items()]
    if timed := [link.name for link in links if link.time and clock is None]:
        raise InputError(
            f"The related table {timed[0]!r} has a time, but the rows have none to compare it "
            "with. Set time_column (--time), or leave out the table's time if all its rows were "
            "known."
        )
    if HISTORY not in others and (history := sources.get(HISTORY)) is not None:
        links.append(Link(HISTORY, HISTORY, [Key(x, x) for x in history.on], history.time))
    return links


def _rows_to_choose_on(
    frame: Frame, clock: Clock | None, weight: Floats, allowed: Ints | None, options: FitOptions
) -> Ints:
    rows = np.flatnonzero(weight > 0) if allowed is None else allowed[weight[allowed] > 0]
    if clock is not None and options.validation is not None and not options.has_validation_rows:
        raw = frame.column((frame.names or []).index(clock.column.name))
        share = (
            options.validation
            if isinstance(options.validation, float)
            else splits.SINGLE_BAG_FRACTION
        )
        rows = rows[
            splits.time_split(read_times(clock.column, raw)[0][rows], share, clock.column.name)[0]
        ]
    if len(rows) > _MOST_CHOOSING_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MOST_CHOOSING_ROWS, replace=False)
    return np.sort(rows)
