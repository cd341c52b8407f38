"""The query that computes a recipe's columns, in DuckDB's dialect.

Joining every row to all its earlier related rows would take their product, which a few busy keys
make huge. So each key's time is cut wherever some row's window begins or ends. One as-of join
puts each related row into its piece, and a window is the difference of two running totals.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tabgrove.databases.base import literal, quoted
from tabgrove.model.relations import Aggregate, Key, Link, Relations

_DAY = 86_400_000_000
_ROWS = "r"


@dataclass(frozen=True)
class Joins:
    """The parts of a query that reach the rows and their related rows."""

    relations: Relations
    rows: str  # the main table's name
    tables: Mapping[str, str]  # by link

    def ticks(self, cell: str) -> str:
        clock = self.relations.clock
        assert clock is not None
        if clock.kind == "numbers":
            return f"TRY_CAST(round(CAST({cell} AS DOUBLE) * {clock.ticks!r}::DOUBLE) AS BIGINT)"
        zone = "TZ" if clock.kind == "times with a zone" else ""
        return f"epoch_us(CAST({cell} AS TIMESTAMP{zone}))"

    def alias(self, link: Link) -> str:
        return f"t{self.relations.links.index(link)}"

    def table(self, link: Link) -> str:
        return f"{quoted(self.tables[link.name])} {self.alias(link)}"

    def cell(self, link: Link | None, column: str) -> str:
        return f"{_ROWS if link is None else self.alias(link)}.{quoted(column)}"

    def before(self, link: Link) -> Link | None:
        return None if link.via is None else self.relations.link(link.via)

    def steps(self, link: Link) -> list[Link]:
        """Return the tables whose join is the link's rows. The first meets the main table."""
        before = self.before(link)
        return [link] if before is None or before.is_parent else [before, link]

    def our_keys(self, link: Link) -> list[str]:
        before = self.before(link)
        return [_as_key(self.cell(before, key.own), key) for key in link.keys] or ["0"]

    def their_keys(self, link: Link) -> list[str]:
        return [_as_key(self.cell(link, key.theirs), key) for key in link.keys] or ["0"]

    def on(self, link: Link) -> str:
        pairs = zip(self.our_keys(link), self.their_keys(link), strict=True)
        return " AND ".join(f"{ours} = {theirs}" for ours, theirs in pairs)

    @property
    def rows_with_parents(self) -> str:
        parents = (link for link in self.relations.links if link.is_parent)
        joins = (f"\n  LEFT JOIN {self.table(link)} ON {self.on(link)}" for link in parents)
        return f"{quoted(self.rows)} {_ROWS}{''.join(joins)}"

    def related_rows(self, link: Link) -> str:
        first, *later = self.steps(link)
        return self.table(first) + "".join(f" JOIN {self.table(x)} ON {self.on(x)}" for x in later)

    def has_time(self, link: Link) -> bool:
        return any(each.time for each in self.steps(link))

    def known_at(self, link: Link) -> str:
        """Return the tick at which a related row became known: on a path, the later of both."""
        times = [
            self.ticks(self.cell(each, each.time)) + f" + {_DAY - 1}" * each.by_day
            for each in self.steps(link)
            if each.time
        ]
        if len(times) == 2:  # `greatest` would pass over a missing one
            a, b = times
            return f"CASE WHEN {a} > {b} THEN {a} WHEN {a} <= {b} THEN {b} END"
        return times[0] if times else "0"

    @property
    def now(self) -> str:
        assert self.relations.clock is not None
        return self.ticks(self.cell(None, self.relations.clock.column.name))

    def asked_at(self, link: Link) -> str:
        if not self.has_time(link):
            return "1"
        return f"{self.now} - {link.delay}" if link.delay else self.now


def query(joins: Joins, *, own_columns: str = f"{_ROWS}.*") -> str:
    """Return the query for the rows, each with its aggregates under their names."""
    steps, columns, attached = list[str](), [own_columns], list[str]()
    for link in joins.relations.links:
        if link.is_parent:
            columns += [
                f"{_of_parent(joins, link, x)} AS {quoted(x.name)}" for x in link.aggregates
            ]
        elif link.aggregates:
            own, first = _Aggregation(joins, link), joins.steps(link)[0]
            steps += own.steps()
            alias, cells = f"a{len(attached)}", [*joins.our_keys(first), joins.asked_at(link)]
            pairs = zip([*own.keys, "t"], cells, strict=True)
            on = " AND ".join(f"{alias}.{name} = {cell}" for name, cell in pairs)
            attached.append(f"\n  LEFT JOIN {own.named('found')} {alias} ON {on}")
            columns += [f"{alias}.x{i} AS {quoted(x.name)}" for i, x in enumerate(link.aggregates)]
    start = "WITH\n" + ",\n".join(steps) + "\n" if steps else ""
    return f"{start}SELECT {_lines(columns)}\nFROM {joins.rows_with_parents}{''.join(attached)}"


def _of_parent(joins: Joins, link: Link, aggregate: Aggregate) -> str:
    cell, clock = joins.cell(link, str(aggregate.column)), joins.relations.clock
    if aggregate.kind == "cell" or clock is None:
        return cell
    # A later date, such as that of leaving, was not known yet.
    since, reach = f"{joins.now} - {joins.ticks(cell)}", _DAY - 1 if link.by_day else 0
    return f"CASE WHEN {since} > {reach} THEN ({since}) / {clock.unit!r}::DOUBLE END"


@dataclass
class _Aggregation:
    """One link's steps. The aggregates' formulas note what they need of the earlier steps."""

    joins: Joins
    link: Link
    values: dict[str, str] = field(default_factory=dict)  # these have aliases by expression
    pieces: dict[str, str] = field(default_factory=dict)
    running: dict[str, str] = field(default_factory=dict)
    latest: dict[str, str] = field(default_factory=dict)
    firsts: dict[str, str] = field(default_factory=dict)
    offsets: set[int] = field(default_factory=lambda: {0})

    @property
    def keys(self) -> list[str]:
        return [f"k{i}" for i in range(max(1, len(self.joins.steps(self.link)[0].keys)))]

    def named(self, step: str) -> str:
        return quoted(f"{self.joins.alias(self.link)} {step}")

    def steps(self) -> list[str]:
        joins, link, named = self.joins, self.link, self.named
        formulas = [f"{self._formula(x)} AS x{i}" for i, x in enumerate(link.aggregates)]
        first, keys = joins.steps(link)[0], ", ".join(self.keys)
        ours, theirs = (
            ", ".join(f"{cell} AS {key}" for cell, key in zip(cells, self.keys, strict=True))
            for cells in (joins.our_keys(first), joins.their_keys(first))
        )
        of_bound = ", ".join(f"b.{key}" for key in self.keys)
        in_piece = f"ASOF JOIN {named('bounds')} b ON {self._same('e', 'b')} AND e.t < b.t"
        cells = [theirs, f"{joins.known_at(link)} AS t", *_as(self.values)]
        steps = {
            "asked": f"SELECT DISTINCT {ours}, {joins.asked_at(link)} AS t\n"
            f"  FROM {joins.rows_with_parents}",
            "ends": f"FROM {named('asked')}, unnest({sorted(self.offsets)}) offsets(back)",
            "bounds": f"SELECT DISTINCT {keys}, t - back AS t FROM {named('ends')}",
            "rows": f"SELECT * FROM (SELECT {_lines(cells)}\n  FROM {joins.related_rows(link)}) e "
            f"SEMI JOIN {named('asked')} USING ({keys})",
            "pieces": f"SELECT {_lines([of_bound, 'b.t', *_as(self.pieces)])}\n"
            f"  FROM {named('rows')} e {in_piece} GROUP BY ALL",
        }
        for value, alias in self.firsts.items():
            steps[alias] = (
                f"SELECT {of_bound}, b.t, count(*) AS {alias} FROM (SELECT {keys}, min(t) AS t "
                f"FROM {named('rows')}\n  WHERE {value} IS NOT NULL GROUP BY {keys}, {value}) e "
                f"{in_piece} GROUP BY ALL"
            )
        parts = "".join(
            f"\n  LEFT JOIN {named(x)} USING ({keys}, t)" for x in ["pieces", *self.firsts.values()]
        )
        steps["running"] = (
            f"SELECT {_lines([keys, 't', *_as(self.running)])}\n  FROM {named('bounds')}{parts}\n"
            f"  WINDOW w AS (PARTITION BY {keys} ORDER BY t)"
        )
        at_end = f"{self._same('a', 'b')} AND b.t = a.t - back"
        found = f"{named('ends')} a JOIN {named('running')} b ON {at_end}"
        if self.latest:
            last = self._extreme("max", "e.t", None)
            steps["latest"] = (
                f"SELECT {_lines([keys, 't', *_as(self.latest)])}\n  FROM {named('rows')} SEMI "
                f"JOIN (SELECT {keys}, {last} AS t FROM {named('running')}) USING ({keys}, t) "
                "GROUP BY ALL"
            )
            found += (
                f"\n  LEFT JOIN {named('latest')} l ON {self._same('a', 'l')} AND l.t = b.{last}"
            )
        own = ", ".join(f"a.{key}" for key in [*self.keys, "t"])
        steps["found"] = f"SELECT {_lines([own, *formulas])}\n  FROM {found} GROUP BY {own}"
        # The related rows are read again rather than kept, as they may be larger than the memory.
        kinds = {"rows": "NOT MATERIALIZED ", "running": "MATERIALIZED "}
        return [f"{named(x)} AS {kinds.get(x, '')}(\n  {text})" for x, text in steps.items()]

    def _formula(self, wanted: Aggregate) -> str:
        kind, far, near, clock = wanted.kind, wanted.far, wanted.near, self.joins.relations.clock
        if kind in ("since last", "since first", "gap"):
            first, last = (self._at(0, self._extreme(how, "e.t", None)) for how in ("min", "max"))
            span = {"since last": f"a.t - {last}", "since first": f"a.t - {first}"}.get(kind)
            span = span or f"({last} - {first}) / NULLIF({self._total('count(*)', None)} - 1, 0)"
            return f"({span}) / {clock.unit if clock else 1.0!r}::DOUBLE"
        if wanted.column is None:
            if kind == "trend":
                return (
                    f"{self._total('count(*)', near)} / NULLIF({self._total('count(*)', far)}, 0)"
                )
            return self._total("count(*)", far, near)
        cell = self.joins.cell(self.link, wanted.column)
        if kind == "new":
            alias = _alias(self.firsts, _alias(self.values, cell, "v"), "f")
            return self._between(f"coalesce(sum({alias}) OVER w, 0)", far, near)
        if kind in ("share", "latest level"):
            text = f"CAST({cell} AS VARCHAR)"
            if kind == "latest level":
                return self._latest(f"max({_alias(self.values, text, 'v')})")
            is_level = _alias(self.values, f"{text} = {literal(str(wanted.level))}", "v")
            with_level = self._total(f"count_if({is_level})", far, near)
            return f"{with_level} / NULLIF({self._total('count(*)', far, near)}, 0)"
        number, scale = f"TRY_CAST({cell} AS DOUBLE)", f"{wanted.scale!r}::DOUBLE"
        value = _alias(
            self.values, f"CASE WHEN isfinite({number}) THEN round({number} * {scale}) END", "v"
        )
        if kind in ("min", "max"):
            return f"{self._at(0, self._extreme(kind, value, far))} / {scale}"
        if kind == "latest":
            return f"{self._latest(f'sum({value}) / count({value})')} / {scale}"
        if kind == "sum":
            return f"{self._total(f'sum({value})', far, near)} / {scale}"
        if kind == "mean":
            return f"{self._mean(value, far, near)} / {scale}"
        return f"({self._mean(value, near)} - {self._mean(value, far)}) / {scale}"

    def _mean(self, value: str, far: int | None, near: int = 0) -> str:
        total, count = (self._total(f"{how}({value})", far, near) for how in ("sum", "count"))
        return f"{total} / NULLIF({count}, 0)"

    def _total(self, of_piece: str, far: int | None, near: int = 0) -> str:
        piece = self._piece(f"CAST({of_piece} AS DOUBLE)")
        return self._between(f"coalesce(sum({piece}) OVER w, 0)", far, near)

    def _between(self, running: str, far: int | None, near: int) -> str:
        total = _alias(self.running, running, "c")
        until = self._at(near, total)
        return until if far is None else f"({until} - {self._at(far, total)})"

    def _extreme(self, how: str, value: str, far: int | None) -> str:
        """A piece ends at its bound, so the one that ends where the window begins lies outside."""
        frame = "w" if far is None else f"(w RANGE BETWEEN {far - 1} PRECEDING AND CURRENT ROW)"
        self.offsets.add(far or 0)
        return _alias(self.running, f"{how}({self._piece(f'{how}({value})')}) OVER {frame}", "c")

    def _latest(self, of_rows: str) -> str:
        """Of several rows at the last time, it takes all, so that their order does not matter."""
        self._extreme("max", "e.t", None)
        return self._at(0, _alias(self.latest, of_rows, "l"))

    def _at(self, offset: int, column: str) -> str:
        """Pick one end's value from a row's group. A join for each end would take ages to plan."""
        self.offsets.add(offset)
        return f"max(CASE WHEN back = {offset} THEN {column} END)"

    def _piece(self, expression: str) -> str:
        return _alias(self.pieces, expression, "p")

    def _same(self, one: str, other: str) -> str:
        return " AND ".join(f"{one}.{key} = {other}.{key}" for key in self.keys)


def _as_key(cell: str, key: Key) -> str:
    if key.type == "VARCHAR":
        return f"NULLIF(trim(CAST({cell} AS VARCHAR)), '')"
    return f"TRY_CAST({cell} AS {key.type})"


def _alias(aliases: dict[str, str], expression: str, letter: str) -> str:
    return aliases.setdefault(expression, f"{letter}{len(aliases)}")


def _as(aliases: Mapping[str, str]) -> list[str]:
    return [f"{expression} AS {alias}" for expression, alias in aliases.items()]


def _lines(items: list[str]) -> str:
    return ",\n    ".join(items)
