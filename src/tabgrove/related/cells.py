"""Giving the tables' keys, times and numbers one type, or saying why they cannot have one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tabgrove.databases.base import quoted
from tabgrove.errors import InputError, gathered, warn
from tabgrove.model.relations import KeyType, TimeKind
from tabgrove.reading.columnar import from_arrow
from tabgrove.related.workspace import Workspace, position_in
from tabgrove.table.cells import is_missing_word
from tabgrove.table.columns import Column, NumberColumn
from tabgrove.table.dates import DateColumn
from tabgrove.table.frames import EXACT_INTEGERS, Frame, as_frame, raw_column
from tabgrove.table.inference import learn_column
from tabgrove.table.schema import listing

SAMPLE_ROWS = 20_000
_ISO = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_ISO_WITH_ZONE = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)"
_WHOLE = r"\s*[+-]?\d+(\.0*)?\s*"


@dataclass(frozen=True)
class Source:
    """One table in a workspace."""

    space: Workspace
    view: str
    label: str  # for messages, such as "the related table 'orders'"

    @property
    def sql(self) -> str:
        return quoted(self.view)

    def find(self, column: str) -> str:
        names = list(self.space.types(self.view))
        return names[position_in(self.label, column, names)]

    def with_names(self, columns: Sequence[str]) -> "Source":
        """Return it with these columns spelled as given, and the others as they are."""
        spelled = {self.find(name): name for name in columns}
        if all(found == name for found, name in spelled.items()):
            return self
        own = (f"{quoted(x)} AS {quoted(spelled.get(x, x))}" for x in self.space.types(self.view))
        return replace(self, view=self.space.view(f"SELECT {', '.join(own)} FROM {self.sql}"))

    def type_of(self, column: str) -> KeyType | None:
        """Return the family of the column's type, or None if it has no values."""
        kind = self.space.types(self.view)[column]
        if self.example(column) is None:
            return None
        if kind.startswith(("TIMESTAMP", "DATE")):
            return "TIMESTAMP"
        if kind.endswith(("INT", "INTEGER")) or kind == "BOOLEAN":
            return "BIGINT"
        return "DOUBLE" if kind.startswith(("FLOAT", "DOUBLE", "DECIMAL")) else "VARCHAR"

    def example(self, column: str, condition: str = "true") -> str | None:
        """Return some cell that is not empty and meets the condition, in which it is `cell`."""
        cells = f"SELECT {quoted(column)} AS cell FROM {self.sql}"
        is_there = "trim(CAST(cell AS VARCHAR)) <> ''"
        query = f"SELECT CAST(cell AS VARCHAR) FROM ({cells}) WHERE ({condition}) AND {is_there}"
        return self.space.one(f"{query} LIMIT 1")

    def reading_of_times(self, column: str) -> Column:
        cells = f"SELECT {quoted(column)} FROM {self.sql}"
        some = self.space.arrow(f"{cells} ORDER BY hash({quoted(column)}) LIMIT {SAMPLE_ROWS}")
        if self.type_of(column) != "TIMESTAMP":  # among equal cells, a sample might have only one
            some = self.space.arrow(
                f"FROM (SELECT DISTINCT * FROM ({cells})) c ORDER BY hash(c) LIMIT {SAMPLE_ROWS}"
            )
        return reading_of_times(as_frame(from_arrow(some)), 0, None, self.label)

    def typed(self, reading: Column) -> "Source":
        """Return it with one column as numbers or as moments, read as a model reads cells."""
        name, kind = reading.name, self.type_of(reading.name)
        wanted = "TIMESTAMP" if isinstance(reading, DateColumn) else "DOUBLE"
        if kind is None:
            return self._replaced(name, f"CAST(NULL AS {wanted})")
        if kind == "TIMESTAMP" or (kind != "VARCHAR" and wanted == "DOUBLE"):
            return self
        for target, is_plain in self._plain_forms(reading) if kind == "VARCHAR" else []:
            if (
                self.example(name, f"NOT ({is_plain} AND TRY_CAST(cell AS {target}) IS NOT NULL)")
                is None
            ):
                return self._replaced(name, f"TRY_CAST({quoted(name)} AS {target})")
        cells = self.space.arrow(f"SELECT DISTINCT {quoted(name)} FROM {self.sql}").column(0)
        meanings = pa.table({"cell": cells, "meaning": self._meanings(reading, cells)})
        found = quoted(self.space.add_arrow(meanings))
        query = f"""SELECT s.* REPLACE (m.meaning AS {quoted(name)})
            FROM {self.sql} s LEFT JOIN {found} m ON s.{quoted(name)} = m.cell"""
        return replace(self, view=self.space.view(query))

    def kind_of_times(self, column: str) -> TimeKind | None:
        """Return None if the column has no values."""
        if (kind := self.type_of(column)) != "TIMESTAMP":
            return None if kind is None else "numbers"
        has_zone = any(word in self.space.types(self.view)[column] for word in ("TZ", "ZONE"))
        return "times with a zone" if has_zone else "times without a zone"

    def has_only_dates(self, column: str) -> bool:
        is_plain = self.kind_of_times(column) == "times without a zone"
        return is_plain and self.example(column, "cell <> CAST(cell AS DATE)") is None

    def _replaced(self, name: str, cell: str) -> "Source":
        query = f"SELECT * REPLACE ({cell} AS {quoted(name)}) FROM {self.sql}"
        return replace(self, view=self.space.view(query))

    def _plain_forms(self, reading: Column) -> list[tuple[str, str]]:
        """Return the types that DuckDB can cast such text to, each with its test of a cell."""
        if isinstance(reading, NumberColumn):
            return [] if reading.decimal == "," else [("DOUBLE", "true")]
        forms = {"TIMESTAMP": _ISO, "TIMESTAMPTZ": _ISO_WITH_ZONE}
        return [(kind, f"regexp_full_match(cell, '{form}')") for kind, form in forms.items()]

    def _meanings(self, reading: Column, cells: pa.ChunkedArray) -> pa.Array:
        label = f"Column {reading.name!r} of {self.label}"
        raw = raw_column(from_arrow(pa.table({"cell": cells}))["cell"], label)
        assert isinstance(reading, DateColumn | NumberColumn)
        lenient = replace(reading, has_words=True)  # its own error would count distinct cells
        if isinstance(lenient, NumberColumn):
            numbers = lenient.numbers(raw, label)
            _check_unread(cells.filter(np.isnan(numbers)), reading, label)
            return pa.array(numbers, from_pandas=True)
        seconds, has_zone = lenient.instants(raw, label)
        _check_unread(cells.filter(np.isnan(seconds)), reading, label)
        if 0 < has_zone.sum() < np.count_nonzero(~np.isnan(seconds)):
            raise InputError(f"{label} has times with a zone and others without. Write them alike.")
        ticks = pa.array((seconds * 1e6).round(), from_pandas=True).cast(pa.int64(), safe=False)
        return ticks.cast(pa.timestamp("us", "UTC" if has_zone.any() else None))


def _check_unread(cells: pa.ChunkedArray, reading: DateColumn | NumberColumn, label: str) -> None:
    words = sorted(str(x) for x in cells.drop_null().to_pylist() if not is_missing_word(x))
    wanted = "dates" if isinstance(reading, DateColumn) else "numbers"
    if words and not reading.has_words:
        raise InputError(
            f"{label} must hold {wanted}, but has {words[0]!r}. Correct that cell, or empty it."
        )
    if words:
        warn(f"{label} has cells that are no {wanted}, so they are missing: {listing(words)}.")


def reading_of_times(frame: Frame, position: int, kind: str | None, label: str) -> Column:
    """Learn how a column says when. `kind` is any that the user gave it."""
    name, problem = frame.name(position), ""
    for tried in dict.fromkeys([kind, None, "date", "number"]):
        try:
            with gathered() as told:
                found = learn_column(frame, position, tried)
        except InputError as error:
            problem = problem or str(error)
            if tried in (kind, None):  # dates in an open order, for one
                break
            continue
        if isinstance(found, DateColumn | NumberColumn):
            for each in told:
                warn(f"In {label}: {each}")
            return found
    raise InputError(f"The time column {name!r} of {label} must hold dates or numbers. {problem}")


class Side(NamedTuple):
    """One of the two columns of a key."""

    source: Source
    column: str

    def __str__(self) -> str:
        return f"{self.column!r} of {self.source.label}"


def common_type(ours: Side, theirs: Side) -> KeyType:
    """Return the type in which two keys are equal exactly if they mean the same."""
    kinds = {side: side.source.type_of(side.column) for side in (ours, theirs)}
    known = {kind for kind in kinds.values() if kind is not None}
    order: list[KeyType] = ["TIMESTAMP", "DOUBLE", "BIGINT", "VARCHAR"]
    common: KeyType = next((kind for kind in order if kind in known), "VARCHAR")
    for side, kind in kinds.items():
        if kind is not None and (problem := _unlike(side, kind, common)) is not None:
            if known <= {"BIGINT", "VARCHAR"} and kind == "BIGINT":  # too large for a signed one
                return "VARCHAR"
            raise InputError(
                f"The keys {ours} and {theirs} cannot be matched: {side} {problem}. Give both the "
                "same type, such as text."
            )
    return common


def _unlike(side: Side, kind: KeyType, common: KeyType) -> str | None:
    """Return why a key cannot be compared as that type, if it cannot."""
    source, column = side
    is_lost = f"TRY_CAST(cell AS {common}) IS NULL"
    if common == "BIGINT" and kind == "VARCHAR":
        is_lost += f" OR NOT regexp_full_match(cell, '{_WHOLE}')"
    if common != "VARCHAR" and (cell := source.example(column, is_lost)) is not None:
        return f"has {cell!r}, and the other has {'dates' if common == 'TIMESTAMP' else 'numbers'}"
    is_rounded = f"abs(TRY_CAST(cell AS DOUBLE)) >= {EXACT_INTEGERS}"
    if common == "DOUBLE" and (cell := source.example(column, is_rounded)) is not None:
        return f"has {cell}, which is too long for a floating-point number"
    if kind != "VARCHAR" or common == "VARCHAR":
        return None
    cells = f"SELECT DISTINCT trim({quoted(column)}) AS cell FROM {source.sql} WHERE cell <> ''"
    twins = source.space.one(f"""SELECT list_sort(list(cell)) FROM ({cells})
        GROUP BY TRY_CAST(cell AS {common}) HAVING count(*) > 1 LIMIT 1""")
    return None if twins is None else f"has both {twins[0]!r} and {twins[1]!r}"
