"""A file's rows, whole or in parts, and the part that each of its columns plays."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow.parquet

from tabgrove.commands.related import parse_related
from tabgrove.databases.addresses import is_url, shown
from tabgrove.databases.opening import format_of, opened
from tabgrove.errors import InputError, warn
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.model.relations import HISTORY, Link, Relations
from tabgrove.reading.files import read_with
from tabgrove.reading.options import ReadOptions
from tabgrove.reading.result import Reading
from tabgrove.reading.sources import FileTable
from tabgrove.reading.targets import has_target, with_labels_merged
from tabgrove.related.given import Related
from tabgrove.related.joining import has_aggregates, joined
from tabgrove.runtime.memory import available_bytes
from tabgrove.table.schema import find_column, listing

_MOST_BYTES_TO_FIT = 2**30  # in memory, and no more than an eighth of what is free
_MOST_BYTES_TO_PREDICT = 2**25


@dataclass(frozen=True)
class Data:
    """A file or a database, how to read it, and the tables that are related to it."""

    source: str = field(repr=False)  # a path, or a URL that may hold a password
    options: ReadOptions = field(default_factory=ReadOptions)
    stream: bool | None = None  # None decides by its size
    related: Mapping[str, Related] = field(default_factory=dict)  # as the flags name them
    home: str | None = field(default=None, repr=False)  # the database that has any others

    @classmethod
    def of(
        cls, source: str, options: ReadOptions, stream: bool | None, related: Sequence[str]
    ) -> Self:
        data = cls(source, options, stream, home=source if format_of(source) else None)
        found = parse_related(related, data._tables() if related else ())
        for name, each in found.items():
            own = data.beside(each.table or each.source)
            found[name] = replace(each, source=own.source, options=own.options)
        return replace(data, related=found)

    def __str__(self) -> str:
        return "standard input" if self.source == "-" else shown(self.source)

    @property
    def path(self) -> Path:
        """Of a server, that is only the name of its database."""
        return Path(
            str(self).partition("?")[0].rpartition("/")[2] if is_url(self.source) else self.source
        )

    @property
    def paths(self) -> list[Path]:
        """All the files that are read."""
        sources = [self.source, *(each.source for each in self.related.values())]
        return [Path(each) for each in sources if not is_url(each)]

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))

    def beside(self, name: str | Path) -> Self:
        """Describe another table of the database, or a file, with the options that suit any."""
        other = replace(self, stream=None).with_options(sheet=None, table=None, query=None)
        if self.home is not None and str(name).casefold() in map(str.casefold, self._tables()):
            return replace(other, source=self.home).with_options(table=str(name))
        if self.home is not None and not os.path.exists(name):
            raise InputError(
                f"{name} is no file, and no table of {shown(self.home)}, which has "
                f"{listing(self._tables())}."
            )
        return replace(other, source=os.fspath(name))

    def with_history(self, name: str) -> Self:
        own = self.beside(name)
        history = Related(own.source, table=None if own.options.table is None else name)
        return replace(self, related={**self.related, HISTORY: history})

    def whole(self) -> Reading:
        return read_with(self.source, self.options)

    def to_fit(self) -> tuple[Reading, FileTable | None]:
        """Return all the rows; or, if they are too many, a sample and the file to read in parts."""
        table = self._in_parts(min(_MOST_BYTES_TO_FIT, available_bytes() // 8))
        return (self.whole(), None) if table is None else (table.survey, table)

    def parts_for(
        self, fitted: Fitted[BagModel], as_text: Collection[str] = (), copied: Collection[str] = ()
    ) -> Iterator[Reading]:
        """Read by the kinds learned at fit, so that one row reads as it would among many."""
        data = self.with_options(as_text=[*self.options.as_text, *as_text], copied=copied)
        data = replace(data, options=data.options.by(fitted.schema))
        if (relations := fitted.relations) is None:
            if self.related:
                raise InputError("The model takes no related tables. Leave out --related.")
            return (_named_like(part, fitted) for part in data.parts())
        whole = replace(data, stream=bool(self.stream))  # each part would read all related rows
        return (data.joined(part, relations) for part in whole.parts())

    def parts(self) -> Iterator[Reading]:
        table = self._in_parts(_MOST_BYTES_TO_PREDICT)
        yield from [self.whole()] if table is None else table.readings()

    def _tables(self) -> list[str]:
        if self.home is None:
            return []
        with opened(self.home) as database:
            return database.table_names()

    def joined(self, part: Reading, relations: Relations) -> Reading:
        if not self.related and has_aggregates(relations, part.frame):
            return part
        given: dict[str, Any] = {}
        for link in relations.links:
            if link.step:
                given |= self._history(link, part.frame)
            elif (found := self.related.get(link.name, self.home)) is not None:
                given[link.name] = found
        return replace(part, frame=joined(relations, part.to_pandas(), given, None))

    def _history(self, link: Link, rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Rows that come with their targets are history too, for the later ones among them."""
        place = [*(key.theirs for key in link.keys), str(link.time)]
        targets, parts = list(dict.fromkeys(str(each.column) for each in link.aggregates)), []
        if (own := self.related.get(link.name)) is not None or link.table in self._tables():
            own = own or Related(self.home, table=link.table)
            data = replace(self, source=own.source)
            data = data.with_options(sheet=None, table=own.table, query=own.query)
            with blaming(data):
                frame = data.with_options(copied=(), keeps_every_row=False).whole().frame
                names = [column_named(frame, name, "The history") for name in place + targets]
            parts.append(frame[names].set_axis(place + targets, axis=1))
        if set(place + targets) <= set(rows):
            parts.append(rows.loc[has_target(rows, targets), place + targets])
        if not parts:
            raise InputError(
                "The model has a horizon, so it needs the earlier rows with their targets. Give "
                "--history."
            )
        return {
            link.name: pd.concat(parts, ignore_index=True).drop_duplicates()
            if parts[1:]
            else parts[0]
        }

    def _in_parts(self, most_bytes: int) -> FileTable | None:
        table = FileTable(self.source, self.options)
        if self.stream is False:
            return None
        if table.format not in ("Parquet", "delimited text"):
            if self.stream:
                raise InputError(f"--stream needs a Parquet or CSV file; {self} is {table.format}.")
            return None
        return (
            table if self.stream or _unpacked_size(self.path, table.format) > most_bytes else None
        )


def _unpacked_size(path: Path, kind: str) -> int:
    """Estimate the bytes that the table would take in memory."""
    if path.is_dir():
        return 4 * sum(each.stat().st_size for each in path.rglob("*") if each.is_file())
    if kind != "Parquet":
        return path.stat().st_size * (
            5 if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst", ".zip") else 1
        )
    try:
        about = pyarrow.parquet.read_metadata(path)
    except (pyarrow.ArrowException, OSError):
        return 0  # reading it will say what is wrong
    return int(8 * about.num_rows * about.num_columns)


def _named_like(part: Reading, fitted: Fitted[BagModel]) -> Reading:
    """Take the columns of a file without a header in order, if it has only the model's."""
    names, found = fitted.schema.names, list(part.frame)
    if len(found) == len(names) and all(
        re.fullmatch(r"column_\d+", name) for name in names + found
    ):
        return replace(part, frame=part.frame.set_axis(names, axis=1), as_written={})
    return part


@dataclass(frozen=True)
class Roles:
    """Columns that are not inputs. A model remembers them, so that `evaluate` needs no flags."""

    target: list[str]
    weight: str | None = None
    qid: str | None = None
    group: str | None = None

    def names(self) -> list[str]:
        return list(
            dict.fromkeys([*self.target, *filter(None, (self.weight, self.qid, self.group))])
        )

    def found_in(self, frame: pd.DataFrame) -> Self:
        """Spell each name as the frame does."""
        single = {role: getattr(self, role) for role in ("weight", "qid", "group")}
        found: dict[str, Any] = {
            k: v and column_named(frame, v, f"--{k}") for k, v in single.items()
        }
        target = [column_named(frame, name, "--target") for name in self.target]
        return replace(self, target=list(dict.fromkeys(target)), **found)

    def y(self, frame: pd.DataFrame) -> Any:
        return frame[self.target if len(self.target) > 1 else self.target[0]]


def column_named(frame: pd.DataFrame, name: str, flag: str) -> str:
    """Find a column by its name, or else by its position from 0, where -1 is the last."""
    names = list(frame.columns)
    if name not in names and re.fullmatch(r"-?\d+", name) and -len(names) <= int(name) < len(names):
        return str(names[int(name)])
    return str(names[find_column(name, names, flag)])


@contextmanager
def blaming(data: Data) -> Iterator[None]:
    """Name the file in any error about its content."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(data)):
            raise
        raise InputError(f"{data}: {error}") from error


def labelled(frame: pd.DataFrame, roles: Roles, data: Data) -> pd.DataFrame:
    """Keep the rows that have a target, and count the others in a warning."""
    kept = has_target(frame, roles.target)
    report_unlabelled(len(frame), int(kept.sum()), roles, data)
    return with_labels_merged(frame if kept.all() else frame[kept], roles.target)


def report_unlabelled(n_rows: int, n_labelled: int, roles: Roles, data: Data) -> None:
    if n_labelled == 0:
        raise InputError(f"no row has a value for {', '.join(map(repr, roles.target))}.")
    if n_labelled < n_rows:
        warn(f"{data}: left out {n_rows - n_labelled:,} row(s) that have no target.")
