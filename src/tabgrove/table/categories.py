"""A column of categories: its levels, and which other spellings and types find each of them."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from tabgrove.arrays import Ints
from tabgrove.errors import warn
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.cells import (
    ANSWERS,
    MISSING_WORDS,
    level_key,
    number_or_nan,
    to_level,
    to_moment,
)
from tabgrove.table.contacts import without_contacts
from tabgrove.table.frames import EXACT_INTEGERS, RawColumn, as_cells
from tabgrove.table.table import FIRST_LEVEL_CODE, MISSING_CODE, UNKNOWN_CODE

_MANY_LEVELS = 1000
_GENOTYPE = re.compile(r"(?i)(([a-z])[/|]?\2 ?)+")  # such as Aa, a/a or AaBb


@dataclass(frozen=True)
class CategoryColumn:
    """Levels by name. A level not seen at fit gets a reserved code, and so does a missing one."""

    name: str
    levels: list[str]
    kind: ClassVar[str] = "category"

    @classmethod
    def learn(
        cls, name: str, raw: RawColumn, *, is_exact: bool = False, keeps_rare_levels: bool = False
    ) -> Self:
        """Spellings of one level are merged, unless the user has declared the levels.

        A level that could point to one person counts as unseen, unless it `keeps_rare_levels`.
        """
        cells = as_cells(raw)
        _warn_of_rounding(name, cells.distinct)
        counts = Counter[str]()
        for cell, count in zip(cells.distinct, np.bincount(cells.index).tolist(), strict=False):
            if count and (level := to_level(cell)) is not None:
                counts[level] += count
        if not (is_exact or cells.declared_category):
            counts = _merged(counts)
        if keeps_rare_levels:  # among very many levels, one seen once would only swell the file
            fewest = 2 if len(counts) > _MANY_LEVELS else 1
            return cls(name, sorted(level for level, count in counts.items() if count >= fewest))
        shared = [level for level, count in counts.items() if count >= FEWEST_ROWS]
        return cls(name, sorted(level for level in shared if without_contacts(level) == level))

    def encode(self, raw: RawColumn) -> Ints:
        cells = as_cells(raw)
        if not isinstance(raw, np.ndarray) or raw.dtype.kind == "f":
            _warn_of_rounding(self.name, cells.distinct)
        return cells.map(self._code, np.int32)

    def _code(self, cell: Any) -> int:
        if _is_rounded(cell):
            return self._codes_by_value.get(float(cell), UNKNOWN_CODE)
        if (code := self._codes.get(level := to_level(cell))) is not None:
            return code
        assert level is not None
        if (code := self._codes_by_key.get(self._key_of(level))) is not None:
            return code
        if level.lower() in MISSING_WORDS and level.lower() != "none":
            return MISSING_CODE
        if isinstance(cell, date):
            return self._codes_by_moment.get(_utc_or_none(cell), UNKNOWN_CODE)
        if not abs(value := number_or_nan(cell)) < EXACT_INTEGERS:
            return UNKNOWN_CODE
        if value in self._codes_by_value or value.is_integer():
            return self._codes_by_value.get(value, UNKNOWN_CODE)
        return self._codes_by_float32.get(np.float32(value), UNKNOWN_CODE)

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        return {None: MISSING_CODE} | self._codes_by(str)

    @cached_property
    def _key_of(self) -> Callable[[str], str]:
        return spelling_key(self.levels)

    @cached_property
    def _codes_by_key(self) -> dict[Hashable, int]:
        return self._codes_by(self._key_of)

    @cached_property
    def _codes_by_value(self) -> dict[Hashable, int]:
        """So that 7 finds "007", and "1.50" finds 1.5."""
        return self._codes_by(number_or_nan)

    @cached_property
    def _codes_by_float32(self) -> dict[Hashable, int]:
        """So that 0.1 finds its level, whichever of the two has been through float32."""
        with np.errstate(over="ignore"):
            return self._codes_by(lambda level: np.float32(number_or_nan(level)))

    @cached_property
    def _codes_by_moment(self) -> dict[Hashable, int]:
        """So that a date finds "2021-07"."""
        return self._codes_by(_utc_or_none)

    def _codes_by(self, key_of: Callable[[str], Hashable]) -> dict[Hashable, int]:
        """A key that two levels share finds neither."""
        codes: dict[Hashable, int] = {}
        for code, key in enumerate(map(key_of, self.levels), FIRST_LEVEL_CODE):
            codes[key] = UNKNOWN_CODE if key in codes else code
        return codes


def _merged(spellings: Counter[str]) -> Counter[str]:
    """Count each level under its commonest spelling."""
    key_of, commonest, counts = spelling_key(spellings), dict[str, str](), Counter[str]()
    for spelling, count in sorted(spellings.items(), key=lambda pair: (-pair[1], pair[0])):
        counts[commonest.setdefault(key_of(spelling), spelling)] += count
    return counts


def spelling_key(spellings: Collection[str]) -> Callable[[str], str]:
    """Return what the spellings of one level share, in a column that has these."""
    if all(level_key(each) in ANSWERS for each in spellings):
        return _answer_key
    return _cased_key if are_genotypes(spellings) else level_key


def are_genotypes(spellings: Collection[str]) -> bool:
    """Tell whether they are pairs of letters, some of which differ only in case."""
    known = [each for each in spellings if each.lower() not in MISSING_WORDS]
    return all(map(_GENOTYPE.fullmatch, known)) and len(set(map(level_key, known))) < len(
        set(map(_cased_key, known))
    )


def _cased_key(level: str) -> str:
    return " ".join(level.split())


def _answer_key(level: str) -> str:
    return str(ANSWERS.get(key := level_key(level), f" {key}"))


def _utc_or_none(cell: object) -> datetime | None:
    try:
        moment = to_moment(cell)
    except ValueError:
        return None
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC)


def _is_rounded(cell: object) -> bool:
    return isinstance(cell, float) and EXACT_INTEGERS < abs(cell) < np.inf


def _warn_of_rounding(name: str, cells: Iterable[object]) -> None:
    if any(map(_is_rounded, cells)):
        warn(
            f"Column {name!r} holds long codes as floats, which have lost their last digits. "
            "pandas does that beside a gap: give the column the type 'Int64' or 'str'."
        )
