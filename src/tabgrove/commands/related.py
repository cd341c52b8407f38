"""The spelling of --related: [NAME=]SOURCE[:KEY[:TIME]], with a KEY such as a+b or ours=theirs."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

from tabgrove.databases.addresses import shown
from tabgrove.databases.base import Database, ForeignKey
from tabgrove.errors import InputError, gathered
from tabgrove.reading.columnar import from_arrow
from tabgrove.related.given import Related
from tabgrove.table.frames import as_frame
from tabgrove.table.inference import learn_column

TIMELESS = "timeless"
_SPELLING = re.compile(
    r"((?P<name>[^=:/\\]+)=)?(?P<source>([A-Za-z]:[\\/])?[^:]+)(:(?P<key>[^:]+)(:(?P<time>.+))?)?"
)
ADVICE = "each proposed time must say when all the cells of its row became known"
_ROWS_TO_FIND_DATES = 200


def parse_related(flags: Sequence[str], tables: Collection[str]) -> dict[str, Related]:
    """One of the database's `tables` is given as the `table`, and has no source yet."""
    found: dict[str, Related] = {}
    for flag in flags:
        parts = _SPELLING.fullmatch(flag)
        if parts is None or "://" in flag:
            raise InputError(
                "--related takes a table of the database or a file, its key, and any time, such as "
                f"orders:customer:ordered; got {shown(flag)!r}."
            )
        source, time = parts["source"], parts["time"]
        is_table = source.casefold() in map(str.casefold, tables)
        name = parts["name"] or (source if is_table else PureWindowsPath(source).name.split(".")[0])
        if name in found:
            raise InputError(f"--related has {name!r} twice. Name one anew, as in other={flag}.")
        pairs = [part.partition("=") for part in parts["key"].split("+")] if parts["key"] else []
        found[name] = Related(
            None if is_table else source,
            {ours: theirs for ours, _, theirs in pairs},
            None if time == TIMELESS else time,
            timeless=time == TIMELESS,
            table=source if is_table else None,
        )
    return {name: _with_path(each, found.keys() - {name}) for name, each in found.items()}


def _with_path(related: Related, others: Collection[str]) -> Related:
    """Our side of a key may begin with the name of the table that has it."""
    assert isinstance(related.on, dict)
    via = next((x for x in others if any(ours.startswith(f"{x}.") for ours in related.on)), None)
    pairs = [(ours.removeprefix(f"{via}.") if via else ours, x) for ours, x in related.on.items()]
    return replace(related, on={ours: theirs or ours for ours, theirs in pairs}, via=via)


@dataclass(frozen=True)
class Proposals:
    """The --related flags that a database's declared foreign keys suggest."""

    database: Database

    def for_table(self, table: str) -> str:
        keys, flags = self.database.foreign_keys(), dict[str, str]()
        direct = {x: pairs for x, pairs in _reached(table, keys) if not self._are_twins(x, table)}
        for other, pairs in direct.items():
            is_parent = any(key.table == table and key.parent == other for key in keys)
            flags[other] = _flag(other, pairs, None if is_parent else self._time_of(other))
        for key in keys:
            if key.table in direct and key.parent not in (table, *flags):
                pairs = list(zip(key.columns, key.parent_columns, strict=True))
                flags[key.parent] = _flag(key.parent, pairs, None, via=key.table)
        return " ".join(f"--related {shlex.quote(flag)}" for flag in flags.values())

    def _are_twins(self, one: str, other: str) -> bool:
        """Such are the labelled rows and the new ones, which differ only by the target."""
        fewer, more = sorted((set(self.database.columns_of(x)) for x in (one, other)), key=len)
        return one == other or (fewer <= more and len(more - fewer) <= 1 < len(fewer))

    def _time_of(self, table: str) -> str | None:
        """Return the first column of dates. Only the user knows if rows were known by then."""
        rows = self.database.first_rows(self.database.query_for(table), _ROWS_TO_FIND_DATES)
        frame = as_frame(from_arrow(rows))
        for position in range(frame.n_columns if frame.n_rows else 0):
            with suppress(InputError), gathered():
                if learn_column(frame, position, None).kind == "date":
                    return frame.name(position)
        return None


Pairs = list[tuple[str, str]]


def _reached(table: str, keys: list[ForeignKey]) -> Iterator[tuple[str, Pairs]]:
    """Yield its parents, the other children of those, and its own children."""
    for own in (key for key in keys if key.table == table):
        yield own.parent, list(zip(own.columns, own.parent_columns, strict=True))
        for other in keys:
            if (other.parent, other.parent_columns) == (own.parent, own.parent_columns):
                yield other.table, list(zip(own.columns, other.columns, strict=True))
    for key in (key for key in keys if key.parent == table):
        yield key.table, list(zip(key.parent_columns, key.columns, strict=True))


def _flag(table: str, pairs: Pairs, time: str | None, via: str | None = None) -> str:
    start = "" if via is None else f"{via}."
    key = "+".join(start + (a if a == b else f"{a}={b}") for a, b in pairs)
    return ":".join([table, key, *filter(None, [time])])
