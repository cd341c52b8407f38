"""A file's rows, whole or in parts, and the part that each of its columns plays."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow.parquet

from tabgrove.errors import InputError, warn
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.reading.files import read_with
from tabgrove.reading.options import ReadOptions
from tabgrove.reading.result import Reading
from tabgrove.reading.sources import FileTable
from tabgrove.reading.targets import has_target, with_labels_merged
from tabgrove.runtime.memory import available_bytes
from tabgrove.table.schema import find_column

_MOST_BYTES_TO_FIT = 2**30  # in memory, and no more than an eighth of what is free
_MOST_BYTES_TO_PREDICT = 2**25


@dataclass(frozen=True)
class Data:
    """A file, and how to read it."""

    path: Path
    options: ReadOptions = field(default_factory=ReadOptions)
    stream: bool | None = None  # None decides by its size

    def __str__(self) -> str:
        return "standard input" if str(self.path) == "-" else str(self.path)

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))

    def whole(self) -> Reading:
        return read_with(os.fspath(self.path), self.options)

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
        return (_named_like(part, fitted) for part in data.parts())

    def parts(self) -> Iterator[Reading]:
        table = self._in_parts(_MOST_BYTES_TO_PREDICT)
        yield from [self.whole()] if table is None else table.readings()

    def _in_parts(self, most_bytes: int) -> FileTable | None:
        table = FileTable(os.fspath(self.path), self.options)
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
