"""The kinds learned at fit, which decide how every later table is read."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from tabgrove import limits
from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import InputError, warn
from tabgrove.storage.state import State, require
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.cells import name_key
from tabgrove.table.columns import (
    KINDS,
    Column,
    IgnoredColumn,
    NumberColumn,
    Numeric,
    to_float32_range,
)
from tabgrove.table.encoders import Encoder
from tabgrove.table.frames import Frame
from tabgrove.table.inference import learn_column
from tabgrove.table.table import FIRST_LEVEL_CODE, Layout, SparseTable, Table
from tabgrove.table.text import TextColumn

_CELLS_AT_ONCE = 50_000
_WHY_LEFT_OUT = {False: "differs in every row", True: "holds e-mail addresses or phone numbers"}


class _PlainNumbers(NamedTuple):
    columns: Ints
    slots: Ints
    centres: Floats
    scales: Floats
    others: dict[int, int]  # the slots of the other columns


@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    named: bool
    sparse: bool = False
    missing: Sequence[str] = ()  # further cells that mean missing, as the training file was read
    needs_every_key: bool = False  # of each dict in a list, as no training row lacked one

    @classmethod
    def of_sparse(cls, frame: Frame) -> Self:
        """Plain numbers that stay sparse, for a family that can read them so."""
        return cls([NumberColumn(frame.name(i)) for i in range(frame.n_columns)], False, True)

    @classmethod
    def learn(
        cls,
        frame: Frame,
        kinds: Mapping[str | int, str] | None = None,
        *,
        is_for_model: bool = True,
    ) -> Self:
        """A schema that only describes a table to its owner may have rare levels, and no inputs."""
        shape = (frame.n_rows, frame.n_columns)
        if frame.n_columns == 0 or frame.n_rows == 0:
            lacking = "sample" if frame.n_rows == 0 else "feature"
            raise InputError(
                f"Found 0 {lacking}(s) (shape={shape}) while a minimum of 1 is required."
            )
        if frame.n_columns > limits.MOST_COLUMNS:
            raise InputError(
                f"X has {frame.n_columns:,} columns, over {limits.MOST_COLUMNS:,}. Select some, or "
                "give Deep Forest a sparse matrix."
            )
        names = [frame.name(position) for position in range(frame.n_columns)]
        given = {
            find_column(key, names, "column_kinds"): kind for key, kind in (kinds or {}).items()
        }
        columns = [
            learn_column(frame, i, given.get(i), keeps_rare_levels=not is_for_model)
            for i in range(frame.n_columns)
        ]
        is_empty = is_for_model and all(column.kind == "ignore" for column in columns)
        left_out = [x for x in columns if isinstance(x, IgnoredColumn) and x.is_identifier]
        for is_contact, reason in _WHY_LEFT_OUT.items():
            if not (found := [each.name for each in left_out if each.is_contact == is_contact]):
                continue
            if is_empty:
                raise InputError(
                    f"Only {listing(found)} is left to learn from, and it {reason}. Add columns, "
                    f"or set column_kinds={{{found[0]!r}: 'text'}}."
                )
            warn(
                f"Left out {listing(found)}: an identifier, as it {reason}. To use one, set "
                f"column_kinds={{{found[0]!r}: 'number'}}, 'category' or 'text'."
            )
        if is_empty:
            raise InputError("column_kinds ignores every column. Leave at least one to learn from.")
        named, is_whole = frame.names is not None, not frame.incomplete
        return cls(columns, named, missing=list(frame.missing), needs_every_key=is_whole)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def encoders(self) -> list[Encoder]:
        texts = (each for each in self.columns if isinstance(each, TextColumn))
        return list(dict.fromkeys(each.meaning.encoder for each in texts if each.meaning))

    @cached_property
    def layout(self) -> Layout:
        number_sources, code_sources, n_codes = [], [], []
        for position, column in enumerate(self.columns):
            if isinstance(column, Numeric):
                number_sources += [position] * column.width
            elif isinstance(column, CategoryColumn):
                code_sources.append(position)
                n_codes.append(FIRST_LEVEL_CODE + len(column.levels))
        as_array = partial(np.array, dtype=np.int32)
        numbers, codes, sizes = map(as_array, (number_sources, code_sources, n_codes))
        return Layout(len(self.columns), numbers, codes, sizes, self.sparse)

    def encode(self, frame: Frame, owner: str = "the model") -> Table:
        if not self.sparse:
            return self._encode_dense(frame, owner)
        if sparse.issparse(frame.matrix) and frame.matrix.dtype.kind in "biuf":
            self.locate(frame, owner)
            numbers = frame.matrix.astype(np.float64)
            numbers.sum_duplicates()
            numbers.data = to_float32_range(numbers.data, 0, 1).astype(np.float32)
        else:
            numbers = sparse.csr_array(self._encode_dense(frame, owner).numbers)
        return SparseTable(numbers, np.empty((frame.n_rows, 0), np.int32), self.layout)

    def _encode_dense(self, frame: Frame, owner: str) -> Table:
        """In parts, so that no float64 copy of the whole table is ever made."""
        frame = replace(frame, missing=self.missing) if self.missing else frame
        numbers = np.empty((frame.n_rows, len(self.layout.number_sources)), np.float32)
        codes = np.empty((frame.n_rows, len(self.layout.code_sources)), np.int32)
        positions, plain = np.asarray(self.locate(frame, owner)), self._plain_numbers
        sources, remaining = positions[plain.columns], self.slots
        if frame.holds_plain_numbers(sources):  # far quicker than column by column
            step = 1 + _CELLS_AT_ONCE // len(self.columns)
            for start in range(0, frame.n_rows, step):
                values = frame.block(slice(start, start + step))[:, sources].astype(np.float64)
                numbers[start : start + step, plain.slots] = to_float32_range(
                    values, plain.centres, plain.scales
                )
            remaining = plain.others
        for number, slot in remaining.items():
            column, position = self.columns[number], int(positions[number])
            raw = (frame.values if column.kind == "vector" else frame.column)(position)
            if isinstance(column, Numeric):
                numbers[:, slot : slot + column.width] = column.encode(raw)
            elif isinstance(column, CategoryColumn):
                codes[:, slot] = column.encode(raw)
        return Table(numbers, codes, self.layout)

    @cached_property
    def slots(self) -> dict[int, int]:
        """Each used column's first slot, among the numbers or among the codes."""
        sources = (self.layout.number_sources.tolist(), self.layout.code_sources.tolist())
        pairs = [(column, slot) for each in sources for slot, column in enumerate(each)]
        return dict(sorted(dict(reversed(pairs)).items()))

    @cached_property
    def _plain_numbers(self) -> _PlainNumbers:
        found = {
            i: each
            for i, each in enumerate(self.columns)
            if isinstance(each, NumberColumn) and not each.was_empty
        }
        return _PlainNumbers(
            columns=np.array(list(found), np.intp),
            slots=np.array([self.slots[i] for i in found], np.intp),
            centres=np.array([column.centre for column in found.values()]),
            scales=np.array([column.scale for column in found.values()]),
            others={i: slot for i, slot in self.slots.items() if i not in found},
        )

    def cells(self, frame: Frame) -> Array:
        """The frame's own cells, in the order of the columns at fit."""
        if sparse.issparse(frame.matrix):
            return frame.block(slice(None))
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
            if not positions.keys() >= set(keys):
                positions |= {k: positions[v] for k, v in loose_matches(keys, frame.names).items()}
            if self.needs_every_key and self.named and frame.incomplete:
                positions = {
                    k: v for k, v in positions.items() if frame.names[v] not in frame.incomplete
                }
            pairs = zip(keys, self.columns, strict=True)
            absent = [
                key for key, column in pairs if key not in positions and column.kind != "ignore"
            ]
            if not absent:
                return [positions.get(key, -1) for key in keys]
            if self.named:
                lacking = "A row" if set(absent) & set(frame.incomplete) else "The table"
                raise InputError(
                    f"{lacking} lacks {len(absent)} column(s) that the model was fitted on: "
                    f"{listing(absent)}.{_suggestion(absent[0], set(frame.names) - set(keys))} "
                    "Add them; their cells may be empty."
                )
        if frame.n_columns != len(self.columns):
            raise InputError(
                f"X has {frame.n_columns} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        if self.named != (frame.names is not None):
            warn(
                f"Columns are read by position, as {'X has' if self.named else 'the fit had'} "
                "no column names. Use names in both to match by name."
            )
        return range(len(self.columns))

    def to_state(self) -> State:
        columns = [
            {
                "kind": each.kind,
                **(each.to_state() if isinstance(each, TextColumn) else asdict(each)),
            }
            for each in self.columns
        ]
        own = {name: getattr(self, name) for name in ("named", "sparse", "needs_every_key")}
        return own | {"missing": list(self.missing), "columns": columns}

    @classmethod
    def from_state(cls, state: State) -> Self:
        fields = [dict(column) for column in state["columns"]]
        columns = [KINDS[column.pop("kind")](**column) for column in fields]
        for column in columns:
            centre, scale = (getattr(column, name, 1.0) for name in ("centre", "scale"))
            ways = (getattr(column, name, None) for name in ("text_format", "decimal", "unit"))
            words = [column.name, *(way for way in ways if way is not None)]
            words += getattr(column, "levels", [])
            are_numbers = math.isfinite(centre) and math.isfinite(scale) and scale
            require(are_numbers and all(type(x) is str for x in words), "a column is wrong")
            require(type(getattr(column, "was_empty", False)) is bool, "a column is wrong")
            require(isinstance(getattr(column, "first_year", 0), int | None), "a year is wrong")
        missing = list(state.get("missing", []))
        require(all(type(code) is str for code in missing), "a code for missing is no text")
        sparse, needs_every_key = (bool(state.get(x)) for x in ("sparse", "needs_every_key"))
        return cls(columns, bool(state["named"]), sparse, missing, needs_every_key)


def find_column(key: str | int, names: Sequence[str], setting: str) -> int:
    """The position of a column that `setting` gives by name or position."""
    if isinstance(key, int | np.integer) and 0 <= key < len(names):
        return int(key)
    key = key if key in names else loose_matches([str(key)], names).get(str(key), key)
    if key not in names:
        raise InputError(
            f"{setting} names the column {key!r}, which the table lacks."
            f"{_suggestion(str(key), names)} The columns are {listing(names)}."
        )
    return names.index(key)


def loose_matches(wanted: Sequence[str], present: Sequence[str]) -> dict[str, str]:
    """For absent names, the one other name that differs only in case, spaces or underscores."""
    by_key: dict[str, list[str]] = {}
    for name in set(present) - set(wanted):
        by_key.setdefault(name_key(name), []).append(name)
    found = {name: by_key.get(name_key(name), []) for name in set(wanted) - set(present)}
    keys = Counter(map(name_key, found))
    return {k: v[0] for k, v in found.items() if len(v) == keys[name_key(k)] == 1}


def listing(names: Sequence[Any], most: int = 25) -> str:
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def _suggestion(wanted: str, present: Sequence[str] | set[str]) -> str:
    by_lower = {name.lower(): name for name in present}
    close = get_close_matches(wanted.lower(), by_lower, n=1, cutoff=0.75)
    return f" Is {by_lower[close[0]]!r} meant to be {wanted!r}?" if close else ""
