"""Keys that say who a row is about. They are no inputs, and their rows may belong together."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.table.anonymity import FEWEST_ROWS, count_sharers
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.cells import is_missing_word
from tabgrove.table.columns import Column, IgnoredColumn
from tabgrove.table.frames import Cells, Frame, RawColumn
from tabgrove.table.hints import names_key, names_person
from tabgrove.table.schema import Schema
from tabgrove.table.table import FIRST_LEVEL_CODE
from tabgrove.targets.agreement import agreement, is_beyond_chance

_FEWEST_NAMED, _FEWEST_UNNAMED = 10, 20  # different keys, with a name that says so and without
_FEW_ROWS, _FEW_ROWS_OF_A_PERSON = 10, 30  # per key; a shop or a film has more
# Two rows of one key agree this much if it fixes the target, or if they are not independent.
_CONSTANT, _NEARLY_FIXED, _FIXED_FOR_A_PERSON, _DEPENDENT = 0.999, 0.9, 0.8, 0.1
_SMOOTH = 0.5  # the correlation of neighbouring values' targets, above which a number is a cause
_FEWEST_REPEATED = 0.05  # of the rows, for groups to matter
_MOST_NUMBERS = 100
_CODE = re.compile(r"\S*\d\S*")
_FULL_NAME = re.compile(r"[^\W\d]\S*(,? [^\W\d]\S*){0,2}")


class Outcomes(NamedTuple):
    """The targets as numbers, [rows, columns]."""

    values: Floats
    are_classes: bool


@dataclass(frozen=True)
class Key:
    """One column, looked at as a key, in some of the table's rows."""

    position: int
    column: Column
    raw: RawColumn
    outcomes: Outcomes
    thinning: float  # the table's rows over those that are looked at

    @cached_property
    def numbers(self) -> Ints:
        return key_numbers(self.raw)

    @cached_property
    def agreement(self) -> float:
        return agreement(self.outcomes.values, self.numbers) if self.outcomes.values.size else 0.0

    @cached_property
    def rows_per_key(self) -> float:
        """The number of rows in the whole table that have a typical row's key."""
        others = self._sizes[self.numbers] - 1
        return 1 + self.thinning * float(np.median(others) or np.mean(others > 0))

    @cached_property
    def says_who(self) -> bool:
        """Tell whether the column holds nothing to learn but which rows are one person's."""
        name, rows = self.column.name, self.rows_per_key
        if getattr(self.column, "is_identifier", False):
            return True
        if len(self._sizes) < _FEWEST_NAMED or not self._could_be_key:
            return False
        if names_person(name):
            return rows < _FEW_ROWS_OF_A_PERSON or self._agrees(_FIXED_FOR_A_PERSON)
        fixed = _NEARLY_FIXED if self.outcomes.are_classes else _CONSTANT
        if (names_key(name) and self.column.kind != "text") or self._holds_names:
            return rows < _FEW_ROWS or self._agrees(fixed)
        if self.column.kind in ("number", "text") or self._n_repeated < _FEWEST_UNNAMED:
            return False
        if self._mostly(_CODE):
            return self._agrees(_NEARLY_FIXED if rows < _FEW_ROWS else fixed)
        return rows < _FEW_ROWS_OF_A_PERSON and self._agrees(fixed)

    @property
    def joins_rows(self) -> bool:
        """Tell whether a row would give away the targets of the others with the same key."""
        if not self.repeats:
            return False
        return self._agrees(_DEPENDENT) if self.says_who else self._is_fingerprint

    @property
    def repeats(self) -> bool:
        return self.rows_per_key >= 1 + _FEWEST_REPEATED

    @cached_property
    def _sizes(self) -> Ints:
        return np.bincount(self.numbers)

    @property
    def _n_repeated(self) -> int:
        return int(np.count_nonzero(self._sizes > 1))

    @cached_property
    def _is_beyond_chance(self) -> bool:
        return is_beyond_chance(self.outcomes.values, self.numbers)

    def _agrees(self, least: float) -> bool:
        return self.agreement >= least and self._is_beyond_chance

    @property
    def _could_be_key(self) -> bool:
        if isinstance(self.raw, Cells):
            return self.column.kind != "date"
        known = self.raw[self.raw == self.raw]
        return self.raw.dtype.kind in "iuf" and bool((known == np.round(known)).all())

    @property
    def _holds_names(self) -> bool:
        """A column that is just called "name" may as well describe cars or games."""
        return self.column.name.strip().lower() == "name" and self._mostly(_FULL_NAME)

    def _mostly(self, shape: re.Pattern[str]) -> bool:
        some = self.raw.distinct[:200] if isinstance(self.raw, Cells) else self.raw[:200]
        return sum(shape.fullmatch(str(cell)) is not None for cell in some) > 0.8 * len(some)

    @property
    def _is_fingerprint(self) -> bool:
        """Tell whether a number, such as each customer's income, stands in for an absent key.

        Then equal values share their target, and values that are next to each other do not.
        """
        if isinstance(self.raw, Cells) or self.raw.dtype.kind not in "iuf":
            return False
        is_small = 2 <= self.rows_per_key < _FEW_ROWS_OF_A_PERSON
        if not is_small or self._n_repeated < _FEWEST_UNNAMED or self.agreement < _NEARLY_FIXED:
            return False
        in_order = self.outcomes.values[np.unique(self.numbers, return_index=True)[1]]
        neighbours = agreement(in_order, np.arange(len(in_order)) // 2)
        return neighbours < _SMOOTH and self._is_beyond_chance


def possible_keys(
    schema: Schema, frame: Frame, outcomes: Outcomes | None, n_rows: int, settled: Collection[int]
) -> list[Key]:
    """List the columns that may be keys. The frame has some or all of the table's `n_rows`.

    The `settled` columns are those that the user has given a kind or a role.
    """
    if schema.sparse:
        return []
    keys, n_numbers, positions = [], 0, schema.locate(frame)
    outcomes = outcomes or Outcomes(np.empty((frame.n_rows, 0)), are_classes=False)
    for position, column in enumerate(schema.columns):
        is_named = schema.named and (names_person(column.name) or names_key(column.name))
        n_numbers += column.kind == "number"
        if column.kind == "number" and not is_named:
            is_wanted = n_numbers <= _MOST_NUMBERS and outcomes.values.size > 0
        else:
            is_wanted = column.kind not in ("date", "vector")
        if is_wanted and position not in settled and positions[position] >= 0:
            raw = _cells_or_none(frame, positions[position])
            keys += [] if raw is None else [Key(position, column, raw, outcomes, n_rows / len(raw))]
    return keys


def without_keys(schema: Schema, keys: Collection[Key]) -> Schema:
    """Leave out the inputs that say who a row is about, unless no other input would remain.

    If one does, the other columns lose the levels that fewer than three of its keys share.
    """
    left_out = {key.position for key in keys if key.column.kind != "ignore" and key.says_who}
    columns = [
        IgnoredColumn(column.name, is_identifier=True) if position in left_out else column
        for position, column in enumerate(schema.columns)
    ]
    if repeated := [key for key in keys if key.says_who and key.repeats]:
        people = max(repeated, key=lambda key: key.rows_per_key).numbers
        for key in keys:
            if isinstance(column := columns[key.position], CategoryColumn):
                columns[key.position] = _without_personal_levels(column, key.raw, people)
    has_changed = any(new is not old for new, old in zip(columns, schema.columns, strict=True))
    has_inputs = any(column.kind != "ignore" for column in columns)
    return replace(schema, columns=columns) if has_changed and has_inputs else schema


def _without_personal_levels(
    column: CategoryColumn, raw: RawColumn, people: Ints
) -> CategoryColumn:
    """These may be only some of the rows, so a level must have enough of them to be judged."""
    codes = column.encode(raw)
    is_personal = (np.bincount(codes) >= FEWEST_ROWS) & (count_sharers(codes, people) < FEWEST_ROWS)
    personal = set(np.flatnonzero(is_personal[FIRST_LEVEL_CODE:]).tolist())
    kept = [level for number, level in enumerate(column.levels) if number not in personal]
    return replace(column, levels=kept) if personal else column


def key_numbers(raw: RawColumn) -> Ints:
    """Number the rows so that equal keys share a number. A row without a key has its own."""
    if isinstance(raw, Cells):
        numbers, is_missing = raw.index, raw.map(is_missing_word, bool)
    else:
        numbers, is_missing = np.unique(raw, return_inverse=True)[1], raw != raw
    numbers = np.where(is_missing, numbers.max() + 1 + np.arange(len(numbers)), numbers)
    return np.unique(numbers, return_inverse=True)[1]


def _cells_or_none(frame: Frame, position: int) -> RawColumn | None:
    try:
        return frame.column(position)
    except ValueError:  # the user may have ignored it because it holds lists
        return None
