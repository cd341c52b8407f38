"""A recipe's tables in one workspace, checked against each other, and the columns they give."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from tabgrove.arrays import Ints
from tabgrove.databases.base import from_decimals, quoted
from tabgrove.errors import InputError
from tabgrove.model.relations import Link, Relations
from tabgrove.reading.columnar import from_arrow
from tabgrove.related.cells import Side, Source, common_type
from tabgrove.related.given import Related
from tabgrove.related.sql import Joins, query
from tabgrove.related.workspace import Workspace, as_arrow
from tabgrove.table.frames import Frame

POSITION = "tabgrove: position"
_MOST_GROWTH, _FEW_ROWS = 20, 1_000_000  # of a path's join, over the rows of its two tables


@dataclass(frozen=True)
class Tables:
    relations: Relations
    rows: Source  # the main table's keys and time, and each row's position
    related: Mapping[str, Source]

    @classmethod
    def open(
        cls,
        space: Workspace,
        relations: Relations,
        frame: Frame,
        given: Mapping[str, Related],
        *,
        is_whole: bool = False,
    ) -> Self:
        """Open the columns that the recipe needs, or all. Their cells are as they were given."""
        own = _columns_used(relations, None)
        cells = as_arrow(frame, "the main table", own)
        cells = cells.append_column(POSITION, pa.array(np.arange(frame.n_rows)))
        rows, related = Source(space, space.add_arrow(cells), "the main table"), {}
        for link in relations.links:
            used = _columns_used(relations, link)
            view = space.add(given[link.name], link.name, None if is_whole else used)
            source = Source(space, view, f"the related table {link.name!r}")
            related[link.name] = source.with_names(used)
        return cls(relations, rows.with_names(own), related)

    @property
    def space(self) -> Workspace:
        return self.rows.space

    @property
    def joins(self) -> Joins:
        views = {name: source.view for name, source in self.related.items()}
        return Joins(self.relations, self.rows.view, views)

    def with_link(self, link: Link) -> Self:
        links = [link if each.name == link.name else each for each in self.relations.links]
        return replace(self, relations=replace(self.relations, links=links))

    def typed(self) -> Self:
        """Read the times and numbers, and settle how the keys are compared."""
        related, rows, clock = dict(self.related), self.rows, self.relations.clock
        if clock is not None:
            rows = rows.typed(clock.column)
        for link in self.relations.links:
            for reading in link.readings:
                related[link.name] = related[link.name].typed(reading)
        tables = replace(self, rows=rows, related=related)
        for link in self.relations.links:
            ours, theirs = rows if link.via is None else related[link.via], related[link.name]
            keys = [
                replace(key, type=common_type(Side(ours, key.own), Side(theirs, key.theirs)))
                for key in link.keys
            ]
            tables = tables.with_link(replace(link, keys=keys))
        return tables

    def check_times(self) -> None:
        if (clock := self.relations.clock) is None:
            return
        sides = [Side(self.rows, clock.column.name)]
        for link in self.relations.links:
            ages = [each.column for each in link.aggregates if each.kind == "age"]
            sides += [Side(self.related[link.name], x) for x in [link.time, *ages] if x is not None]
        for side in sides:
            if (kind := side.source.kind_of_times(side.column)) not in (None, clock.kind):
                raise InputError(
                    f"Column {side} has {kind}, but the fit's time column {clock.column.name!r} "
                    f"has {clock.kind}, so it is not known which came first. Convert one of them, "
                    "with tz_localize or pd.to_datetime, or in a query."
                )

    def check_rows(self, link: Link) -> None:
        """Refuse a parent with several rows for a key, and a path that multiplies its rows."""
        if link.is_parent and (key := self.repeated_key(link)) is not None:
            raise InputError(
                f"The related table {link.name!r} had one row for each {key_names(link)} at fit, "
                f"but now has several for {key}. Remove the repeats, or fit again."
            )
        if len(steps := self.joins.steps(link)) == 2:
            self._check_growth(*steps)

    def check_reach(self, link: Link, *, is_old: bool) -> None:
        """Refuse rows that lie too far beyond a history, or beyond a table of the fit."""
        if (
            not (link.step or is_old)
            or not self.joins.has_time(link)
            or (lead := self._lead(link)) is None
        ):
            return
        if link.step and lead > link.step:
            horizon = round(link.delay / link.step)
            raise InputError(
                f"Some rows are {horizon + lead // link.step} steps after the last of "
                f"{link.name!r}, but the model has a horizon of {horizon}. Give the history up to "
                "then, or fit with a longer horizon."
            )
        if not link.step and lead > min((x.far for x in link.aggregates if x.far), default=lead):
            raise InputError(
                f"Some rows are long after the last of the related table {link.name!r} that the "
                "fit was given, so it may be out of date. Pass the tables as they are now, with "
                "related=."
            )

    def repeated_key(self, link: Link) -> str | None:
        keys = ", ".join(self.joins.their_keys(link))
        cells = f"FROM (SELECT {keys} FROM {self.joins.table(link)}) WHERE COLUMNS(*) IS NOT NULL"
        found = self.space.rows(f"SELECT * FROM ({cells}) GROUP BY ALL HAVING count(*) > 1 LIMIT 1")
        return ", ".join(map(repr, found[0])) if found else None

    def _lead(self, link: Link) -> int | None:
        """Return the ticks from the link's last row to the last moment that is asked about."""
        joins = self.joins
        asked = self.space.one(f"SELECT max({joins.asked_at(link)}) FROM {joins.rows_with_parents}")
        known = self.space.one(
            f"SELECT max({joins.known_at(link)}) FROM {joins.related_rows(link)}"
        )
        return None if asked is None or known is None else asked - known

    def computed(self, positions: Ints | None = None) -> pd.DataFrame:
        """Return the aggregates of all the rows, or of those at these rising positions."""
        tables = self
        if positions is not None:
            wanted = quoted(self.space.add_arrow(pa.table({POSITION: positions})))
            some = f"FROM {self.rows.sql} SEMI JOIN {wanted} USING ({quoted(POSITION)})"
            tables = replace(self, rows=replace(self.rows, view=self.space.view(some)))
        found = self.space.arrow(query(tables.joins, own_columns=f"r.{quoted(POSITION)}"))
        found = found.sort_by(POSITION).drop_columns(POSITION)
        columns = [from_decimals(x) if pa.types.is_decimal(x.type) else x for x in found.columns]
        return from_arrow(pa.table(columns, self.relations.names))

    def _check_growth(self, first: Link, second: Link) -> None:
        joins = self.joins

        def sizes(keys: list[str], link: Link) -> str:
            is_known = " AND ".join(f"{key} IS NOT NULL" for key in keys)
            return f"""SELECT row({", ".join(keys)}) AS key, count(*) AS n
                FROM {joins.table(link)} WHERE {is_known} GROUP BY ALL"""

        ours, theirs = sizes(joins.our_keys(second), first), sizes(joins.their_keys(second), second)
        query = (
            f"SELECT sum(a.n * b.n), sum(a.n + b.n) FROM ({ours}) a JOIN ({theirs}) b USING (key)"
        )
        n_pairs, n_rows = (each or 0 for each in self.space.rows(query)[0])
        if n_pairs > max(_MOST_GROWTH * n_rows, _FEW_ROWS):
            raise InputError(
                f"The related tables {first.name!r} and {second.name!r} both have many rows for "
                f"each {key_names(second)}, which makes {n_pairs:,} pairs. Check that key."
            )


def key_names(link: Link) -> str:
    return " and ".join(repr(key.theirs) for key in link.keys)


def _columns_used(relations: Relations, link: Link | None) -> list[str]:
    """Return what the recipe reads of one link's table, or with None of the main one."""
    name, clock = link and link.name, relations.clock
    used = [key.own for each in relations.links if each.via == name for key in each.keys]
    if link is None:
        return list(dict.fromkeys(used + ([clock.column.name] if clock else [])))
    own = [*(key.theirs for key in link.keys), link.time, *(x.column for x in link.aggregates)]
    return list(dict.fromkeys(each for each in [*own, *used] if each is not None))
