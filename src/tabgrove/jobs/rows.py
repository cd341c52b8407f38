"""A file's labelled rows, and the part that each of its columns plays."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from tabgrove.errors import InputError, InputWarning
from tabgrove.table.cells import is_missing
from tabgrove.table.files import read_table
from tabgrove.table.schema import find_column


@dataclass(frozen=True)
class Roles:
    """Columns that are not inputs. A model remembers them, so that `evaluate` needs no flags."""

    target: list[str]
    weight: str | None = None
    qid: str | None = None
    group: str | None = None

    def flags(self) -> dict[str, list[str]]:
        single = {"--weight": self.weight, "--qid": self.qid, "--group": self.group}
        return {"--target": self.target} | {k: [v] for k, v in single.items() if v is not None}

    def names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.flags().values() for name in names))

    def y(self, frame: pd.DataFrame) -> Any:
        return frame[self.target if len(self.target) > 1 else self.target[0]]


def column_or_none(frame: pd.DataFrame, name: str | None) -> pd.Series | None:
    return None if name is None else frame[name]


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the file in any error about its content."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error


def require_columns(frame: pd.DataFrame, names: Collection[str], flag: str) -> None:
    for name in names:
        find_column(name, list(frame.columns), flag)


def labelled(frame: pd.DataFrame, roles: Roles, path: Path) -> pd.DataFrame:
    """The rows that have a target. The others are counted in a warning."""
    for flag, names in roles.flags().items():
        require_columns(frame, names, flag)
    absent = frame[roles.target].astype(object).map(is_missing).any(axis=1).to_numpy(bool)
    if absent.all():
        raise InputError(f"no row has a value for {', '.join(map(repr, roles.target))}.")
    if absent.any():
        message = f"{path}: left out {absent.sum():,} row(s) that have no target."
        warnings.warn(message, InputWarning, stacklevel=2)
    return frame[~absent]


def read_for(model: Any, path: Path, as_text: Collection[str] = ()) -> pd.DataFrame:
    """Read a file by the kinds learned at fit, so that one row reads as it would among many."""
    kept = [name for name, kind in model.column_kinds_.items() if kind != "number"]
    return read_table(path, as_text=[*kept, *as_text])
