"""Deciding what kind of column some cells make."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tabgrove.errors import InputError, warn
from tabgrove.table import notation
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.cells import (
    is_missing_word,
    look_like_codes,
    number_or_nan,
    to_number,
    to_seconds,
)
from tabgrove.table.columns import Column, DateColumn, IgnoredColumn, NumberColumn
from tabgrove.table.contacts import are_contacts
from tabgrove.table.frames import Cells, Frame, RawColumn
from tabgrove.table.hints import names_phone
from tabgrove.table.notation import DATE_ORDERS, DECIMAL_MARKS, readings, written_date
from tabgrove.table.text import TextColumn

_MANY_DISTINCT = 20
_FEWEST_IDENTIFIERS = 30
_MANY_LONE_CELLS, _LONE_SHARE = 200, 0.25
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|index|no|nr|number)\.?$|^id[\W_]|^unnamed: 0$)|[a-z]I[dD]$"
)
_WORDS = re.compile(r"[^\W\d]{2}\S* +\S*[^\W\d]{2}|[\u2e80-\ud7ff]{4}")


def learn_column(
    frame: Frame, position: int, kind: str | None, *, keeps_rare_levels: bool = False
) -> Column:
    """Learn a column of the given kind, or of the kind that its cells suggest."""
    name = frame.name(position)
    if kind == "ignore":
        return IgnoredColumn(name)
    raw, written = frame.column(position), frame.notations.get(name)
    distinct = raw.distinct if isinstance(raw, Cells) else []
    known = [cell for cell in distinct if not is_missing_word(cell)]
    is_declared = kind is not None
    if not is_declared and _holds_contacts(name, raw, known):
        return IgnoredColumn(name, is_identifier=True, is_contact=True)
    kind = _guess_kind(name, raw, known) if kind is None else kind
    if kind == "identifier":
        return IgnoredColumn(name, is_identifier=True)
    if kind == "number":
        return NumberColumn.learn(
            name, raw, _decimal_mark(name, known) or (written if written in DECIMAL_MARKS else None)
        )
    if kind in ("category", "exact"):
        return CategoryColumn.learn(
            name, raw, is_exact=kind == "exact", keeps_rare_levels=keeps_rare_levels or is_declared
        )
    if kind == "text":
        return TextColumn.learn(name, raw)
    if kind == "date":
        orders = list(readings(_texts(known), written_date, DATE_ORDERS))
        order = orders[0] if len(orders) == 1 else None
        order = order or (written if written in DATE_ORDERS else None)
        return DateColumn.learn(name, raw, order, frame.zone(position))
    if isinstance(kind, str) and ("%" in kind or kind in DATE_ORDERS):
        return DateColumn.learn(name, raw, kind, frame.zone(position))
    raise InputError(
        f"column_kinds gives {kind!r} for {name!r}. Use 'number', 'category', 'exact', 'text', "
        "'date', 'ignore', or a date format such as 'dmy' or '%d/%m/%Y'."
    )


def all_readable(cells: Sequence[Any], read: Callable[[Any], Any]) -> bool:
    try:
        for cell in cells:
            read(cell)
    except ValueError:
        return False
    return True


def are_numbers(cells: Sequence[Any]) -> bool:
    return all_readable(cells, to_number) and not look_like_codes(cells)


def _holds_contacts(name: str, raw: RawColumn, known: list[Any]) -> bool:
    if isinstance(raw, Cells):
        return are_contacts(name, known)
    is_named = raw.dtype.kind in "iuf" and names_phone(name)  # numbers need the name to say so
    return is_named and are_contacts(name, np.unique(raw).tolist())


def _guess_kind(name: str, raw: RawColumn, known: list[Any]) -> str:
    if not isinstance(raw, Cells):
        if raw.dtype.kind == "M":
            return "date"
        return "identifier" if _numbers_rows(name, raw) else "number"
    if raw.declared_category or not known:
        return "category"
    if are_numbers(known):
        is_identifier = _IDENTIFIER_NAME.search(name) and _numbers_rows(
            name, raw.map(to_number, float)
        )
        return "identifier" if is_identifier else "number"
    texts, others = _texts(known), [cell for cell in known if not isinstance(cell, str)]
    if all_readable(others, to_number) and not look_like_codes(texts):
        is_written = readings(
            texts, notation.written_number, DECIMAL_MARKS
        ) and notation.has_one_unit(texts)
        if is_written or (
            len(known) > _MANY_DISTINCT and all_readable(texts, notation.clock_seconds)
        ):
            return "number"
    if all_readable(others, to_seconds) and (orders := readings(texts, written_date, DATE_ORDERS)):
        if len(orders) == 1:
            return "date"
        finding = f"could be dates with the day or the month first, as in {texts[0]!r}"
        _warn(name, finding, "'dmy'", " or --dates dmy")
        return "category"
    if len(known) > _MANY_DISTINCT and _warn_of_near_misses(
        name, known[:: 1 + len(known) // 1000], known
    ):
        return "category"
    return _kind_of_words(raw, known)


def _kind_of_words(raw: Cells, known: list[Any]) -> str:
    """Cells that hardly repeat are text if they have words, and otherwise name their rows."""
    n_known = np.count_nonzero(~raw.map(is_missing_word, bool))
    n_lone = np.count_nonzero(np.bincount(raw.index) == 1)  # so often will a new cell be unseen
    is_open = n_lone >= max(_MANY_LONE_CELLS, _LONE_SHARE * n_known)
    if len(known) < _FEWEST_IDENTIFIERS or (len(known) < n_known / 2 and not is_open):
        return "category"
    some = _texts(known[:: 1 + len(known) // 500])
    if sum(_WORDS.search(cell) is not None for cell in some) > len(some) / 2:
        return "text"
    return "identifier" if len(known) > 0.95 * n_known else "category"


def _numbers_rows(name: str, values: Any) -> bool:
    """Whole numbers that all differ may well be prices, so the name must say so too."""
    are_many_numbers = len(values) >= _FEWEST_IDENTIFIERS and values.dtype.kind in "iuf"
    if not (are_many_numbers and _IDENTIFIER_NAME.search(name)):
        return False
    return bool((values == np.round(values)).all()) and len(np.unique(values)) == len(values)


def _texts(cells: list[Any]) -> list[str]:
    return [cell.strip() for cell in cells if isinstance(cell, str)]


def _decimal_mark(name: str, known: list[Any]) -> str | None:
    if all_readable(known, to_number):
        return None
    marks = list(readings(_texts(known), notation.written_number, DECIMAL_MARKS))
    if len(marks) > 1:
        warn(
            f"In column {name!r}, the comma or point of {known[0]!r} is read as in English. If "
            "that is wrong, convert the column, or read the file with decimal=','."
        )
    return (marks[0] or None) if marks else None


def _warn_of_near_misses(name: str, sample: list[Any], cells: list[Any]) -> bool:
    """Numbers or dates with a few stray words, or with mixed units, are rarely categories."""

    def is_number(cell: Any) -> bool:
        return not np.isnan(number_or_nan(cell, "."))

    def is_date(cell: Any) -> bool:
        return bool(readings([str(cell).strip()], written_date, DATE_ORDERS))

    def has_unit(cell: Any) -> bool:
        return is_number(re.sub(r"^[<>~]\s*|\s?[^\W\d]{1,4}$", "", str(cell)))

    if look_like_codes(sample):
        return False
    for kind, fits, nearly in (("number", is_number, has_unit), ("date", is_date, is_date)):
        if np.mean([nearly(cell) for cell in sample]) >= 0.9:
            stray = next((cell for cell in cells if not fits(cell)), None)
            finding = (
                "they are not all written alike" if stray is None else f"{stray!r} is not a {kind}"
            )
            _warn(name, f"looks like {kind}s, but {finding}", "'category'")
            return True
    return False


def _warn(name: str, finding: str, kind: str, more: str = "") -> None:
    warn(
        f"Column {name!r} {finding}, so it is read as categories. Correct the cells, or settle "
        f"it with column_kinds={{{name!r}: {kind}}}{more}."
    )
