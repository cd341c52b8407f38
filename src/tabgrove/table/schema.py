"""The kinds learned at fit, which decide how every later table is read."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from tabgrove.arrays import Array
from tabgrove.errors import InputError, InputWarning
from tabgrove.table.columns import KINDS, CategoryColumn, Column, DateColumn, NumberColumn
from tabgrove.table.frames import Frame
from tabgrove.table.inference import learn_column
from tabgrove.table.table import FIRST_LEVEL_CODE, Layout, Table


@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    named: bool

    @classmethod
    def learn(cls, frame: Frame, kinds: Mapping[str | int, str] | None = None) -> Schema:
        shape = (frame.n_rows, frame.n_columns)
        if frame.n_columns == 0 or frame.n_rows == 0:
            lacking = "sample" if frame.n_rows == 0 else "feature"
            raise InputError(
                f"Found 0 {lacking}(s) (shape={shape}) while a minimum of 1 is required."
            )
        names = [frame.name(position) for position in range(frame.n_columns)]
        given = {
            find_column(key, names, "column_kinds"): kind for key, kind in (kinds or {}).items()
        }
        columns = [learn_column(frame, i, given.get(i)) for i in range(frame.n_columns)]
        if all(column.kind == "ignore" for column in columns):
            raise InputError("column_kinds ignores every column. Leave at least one to learn from.")
        return cls(columns, named=frame.names is not None)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def layout(self) -> Layout:
        number_sources, code_sources, n_codes = [], [], []
        for position, column in enumerate(self.columns):
            if isinstance(column, NumberColumn | DateColumn):
                number_sources += [position] * column.width
            elif isinstance(column, CategoryColumn):
                code_sources.append(position)
                n_codes.append(FIRST_LEVEL_CODE + len(column.levels))
        arrays = (np.array(part, np.int32) for part in (number_sources, code_sources, n_codes))
        return Layout(len(self.columns), *arrays)

    def encode(self, frame: Frame, owner: str = "the model") -> Table:
        """Column by column, so that no float64 copy of the whole table is ever made."""
        numbers = np.empty((frame.n_rows, len(self.layout.number_sources)), np.float32)
        codes = np.empty((frame.n_rows, len(self.layout.code_sources)), np.int32)
        number_slot = code_slot = 0
        for column, position in zip(self.columns, self.locate(frame, owner), strict=True):
            if isinstance(column, NumberColumn | DateColumn):
                slots = slice(number_slot, number_slot + column.width)
                numbers[:, slots] = column.encode(frame.column(position))
                number_slot += column.width
            elif isinstance(column, CategoryColumn):
                codes[:, code_slot] = column.encode(frame.column(position))
                code_slot += 1
        return Table(numbers, codes, self.layout)

    def cells(self, frame: Frame) -> Array:
        """The frame's own cells as objects, in the order of the columns at fit."""
        cells = np.full((frame.n_rows, len(self.columns)), None, object)
        for column, position in enumerate(self.locate(frame)):
            if position >= 0:
                cells[:, column] = np.fromiter(frame.values(position), object, frame.n_rows)
        return cells

    def locate(self, frame: Frame, owner: str = "the model") -> Sequence[int]:
        """Where each column is in the frame; -1 for an ignored one that is absent."""
        if frame.names is not None:
            positions = {name: position for position, name in enumerate(frame.names)}
            keys = self.names if self.named else [str(i) for i in range(len(self.columns))]
            pairs = zip(keys, self.columns, strict=True)
            absent = [
                key for key, column in pairs if key not in positions and column.kind != "ignore"
            ]
            if not absent:
                return [positions.get(key, -1) for key in keys]
            if self.named:
                raise InputError(
                    f"The table lacks {len(absent)} column(s) that the model was fitted on: "
                    f"{listing(absent)}.{_suggestion(absent[0], set(positions) - set(keys))} "
                    "Add them; their cells may be empty."
                )
        if frame.n_columns != len(self.columns):
            raise InputError(
                f"X has {frame.n_columns} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        if self.named != (frame.names is not None):
            warnings.warn(
                f"Columns are read by position, as {'X has' if self.named else 'the fit had'} "
                "no column names. Use names in both to match by name.",
                InputWarning,
                stacklevel=2,
            )
        return range(len(self.columns))

    def to_state(self) -> dict[str, Any]:
        columns = [{"kind": column.kind, **asdict(column)} for column in self.columns]
        return {"named": self.named, "columns": columns}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Schema:
        fields = [dict(column) for column in state["columns"]]
        return cls([KINDS[column.pop("kind")](**column) for column in fields], state["named"])


def find_column(key: str | int, names: Sequence[str], setting: str) -> int:
    """The position of a column that `setting` gives by name or position."""
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return int(key)
    if key not in names:
        raise InputError(
            f"{setting} names the column {key!r}, which the table lacks."
            f"{_suggestion(str(key), names)} The columns are {listing(names)}."
        )
    return names.index(key)


def listing(names: Sequence[Any], most: int = 25) -> str:
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def _suggestion(wanted: str, present: Sequence[str] | set[str]) -> str:
    by_lower = {name.lower(): name for name in present}
    close = get_close_matches(wanted.lower(), by_lower, n=1, cutoff=0.75)
    return f" Is {by_lower[close[0]]!r} meant to be {wanted!r}?" if close else ""
