"""From columns of text to numbers, booleans and dates, where every cell is one."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabgrove.arrays import Array
from tabgrove.errors import InputError
from tabgrove.reading.options import ReadOptions, notify, option
from tabgrove.table import notation
from tabgrove.table.cells import (
    NEVER_A_LEVEL,
    TRUTH_WORDS,
    is_missing_word,
    level_key,
    look_like_codes,
)
from tabgrove.table.conventions import Notation, date_readings, monthly_order, number_readings
from tabgrove.table.frames import EXACT_INTEGERS
from tabgrove.table.inference import all_readable
from tabgrove.table.notation import DATE_ORDERS, DECIMAL_MARKS, readings, written_number
from tabgrove.table.zones import as_dates

_PEEKED_ROWS = 200
_MANY_COLUMNS, _FEW_ROWS = 500, 300  # in such a table, a call per column costs more than its cells
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d+([eE][-+]?\d\d?)?)?$"
_PROTECTED = r'^="(.*)"$'  # how exports keep Excel from reading 007 as 7
_IN_QUOTES = "^['\u2018\u201c\u201e](.*)['\u2019\u201c\u201d]$"
_OUR_APOSTROPHE = r"(?s)^'([=+\-@\d](.*[^'])?)$"

Texts = Mapping[str, pa.ChunkedArray]


def is_value(cell: str) -> bool:
    """A number or a date, in any notation."""
    if not any(map(str.isdigit, cell)):
        return False
    is_number = all_readable([cell], float) or readings([cell], written_number, DECIMAL_MARKS)
    return bool(is_number or readings([cell], notation.written_date, DATE_ORDERS))


def unwrapped(name: str) -> str:
    return re.sub(_PROTECTED, r"\1", name) if name.startswith("=") else name


def typed_columns(
    columns: Texts, options: ReadOptions, path: str, separator: str
) -> tuple[dict[str, pd.Series | Array], dict[str, Notation]]:
    """And the notation of each column that needed one."""
    typer = _Typer(columns, options, path, separator)
    plain = typer.plain_numbers(columns)
    found = {
        name: plain[name] if name in plain else typer.typed(name, cells)
        for name, cells in columns.items()
    }
    shown = {each.get("order") for each in typer.notations.values()} - {None}
    order = options.dates or (shown.pop() if len(shown) == 1 else None)  # one column settles others
    for name, (index, choices) in typer.open_dates.items():
        known = options.dates or typer.learned(name).get("order") or order
        if own := known or monthly_order(choices):
            found[name], typer.notations[name]["order"] = as_dates(choices[own], index), own
    for name, cells in found.items():  # a fit may yet find numbers or dates among stray words
        if cells.dtype.kind in "OUT" and (typer.mark or order):
            typer.notations[name] = Notation(decimal=typer.mark, order=order)
    return found, typer.notations


class _Typer:
    def __init__(self, columns: Texts, options: ReadOptions, path: str, separator: str) -> None:
        self.options, self.path, self.separator = options, path, separator
        self.notations: dict[str, Notation] = {}
        self.open_dates: dict[str, tuple[Any, dict[str, list[Any]]]] = {}
        self._as_text = set(map(level_key, options.as_text))
        self._learned = {level_key(name): how for name, how in options.learned.items()}
        self._missing = [str(code) for code in options.missing]
        self.mark = options.decimal or _shown_mark(list(columns.values()))

    def learned(self, name: str) -> Notation:
        return self._learned.get(level_key(name), {})

    def plain_numbers(self, columns: Texts) -> dict[str, Array]:
        """Convert all the columns of a wide table at once, where they hold nothing but numbers."""
        is_wide = len(columns) > _MANY_COLUMNS and 0 < len(next(iter(columns.values()))) < _FEW_ROWS
        marks = [self.mark, *(each.get("decimal") for each in self._learned.values())]
        if not is_wide or self._missing or "," in marks:
            return {}
        cells = pa.concat_arrays([chunk for each in columns.values() for chunk in each.chunks])

        def by_column(values: pa.Array) -> Array:
            return np.array(values.to_numpy(zero_copy_only=False)).reshape(len(columns), -1)

        fits = pc.match_substring_regex(cells, _PLAIN_NUMBER)
        values = by_column(pc.if_else(fits, cells, None).cast(pa.float64()))
        is_plain = np.asarray(by_column(fits.fill_null(True)).all(axis=1))
        has_point = by_column(pc.match_substring(cells, ".").fill_null(True))  # or a gap
        is_whole = ~np.asarray(has_point.any(axis=1))
        return {
            name: values[i].astype(np.int64) if is_whole[i] else values[i]
            for i, name in enumerate(columns)
            if is_plain[i] and (is_whole[i] or self.mark)
            if not (self._as_text and level_key(name) in self._as_text)
        }

    def typed(self, name: str, cells: pa.ChunkedArray) -> pd.Series:
        if self._missing:
            cells = pc.if_else(
                pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(self._missing)), None, cells
            )
        is_text = level_key(name) in self._as_text
        if not is_text and (plain := self.converted(name, cells)) is not None:
            return plain.to_pandas().copy()  # or it may be a read-only view of Arrow's
        coded = pc.utf8_trim_whitespace(cells).combine_chunks().dictionary_encode()
        texts, index = coded.dictionary, coded.indices.fill_null(-1).to_numpy()
        for wrapping in (_PROTECTED, _OUR_APOSTROPHE):
            if any(re.match(wrapping, cell) for cell in texts[:_PEEKED_ROWS].to_pylist()):
                texts = pc.replace_substring_regex(texts, wrapping, r"\1")
        is_wrapped = len(texts) > 0 and re.match(_IN_QUOTES, texts[0].as_py())
        bare = pc.replace_substring_regex(texts, _IN_QUOTES, r"\1") if is_wrapped else texts
        if not is_text and (found := self._written(name, bare, index)) is not None:
            return found
        absent = [""] if is_text else ["", *NEVER_A_LEVEL, *["NA"] * (not _are_codes(texts))]
        texts = pc.if_else(pc.is_in(texts, pa.array(absent)), None, texts)
        return texts.take(coded.indices).to_pandas()

    def converted(self, name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """Arrow's own conversions, which are far quicker."""
        start = cells[:_PEEKED_ROWS]
        usual = "," if self.separator == ";" else "."
        known = self.mark or self.learned(name).get("decimal")
        mark = known or usual
        for kind in (pa.int64(), *[pa.float64()] * (mark == "."), pa.timestamp("us")):
            try:
                start.cast(kind)
                found = cells.cast(kind)
            except pa.ArrowInvalid:
                continue
            if kind != pa.timestamp("us") and _could_lose_digits(cells, found):
                return None
            if kind == pa.float64() and not known and _points_group_thousands(cells):
                return None
            return found
        return None

    def _written(self, name: str, texts: pa.Array, index: Any) -> pd.Series | None:
        first = [cell for cell in texts[:_PEEKED_ROWS].to_pylist() if not is_missing_word(cell)]
        if first and not _could_be_typed(first[0]):
            return None
        distinct = texts.to_pylist()
        is_known = np.array([not is_missing_word(cell) for cell in distinct], bool)
        known = [cell for cell, counts in zip(distinct, is_known, strict=True) if counts]
        index = np.r_[np.where(is_known, np.cumsum(is_known) - 1, -1), -1][index]
        if not known or look_like_codes(known) or any(map(_too_long_for_float, known)):
            return None
        if all(cell.lower() in TRUTH_WORDS for cell in known):
            truths = [bool(TRUTH_WORDS[cell.lower()]) for cell in known]
            return pd.Series(pd.array([*truths, None], "boolean")[index])
        if numbers := number_readings(known):
            values = self._chosen(name, known, numbers)
            if values is None:
                return None
            found = np.array([*values, np.nan])[index]
            is_whole = (np.abs(found) < EXACT_INTEGERS).all() and (found == found.round()).all()
            has_mark = any(re.search(r"[.,](\d{0,2}|\d{4,})(\D|$)", cell) for cell in known)
            return pd.Series(found.astype(np.int64) if is_whole and not has_mark else found)
        orders = [self.options.dates] if self.options.dates else DATE_ORDERS
        dates, first_year = date_readings(name, known, orders, self.learned(name).get("first_year"))
        if dates:
            self.notations[name] = Notation(first_year=first_year)
        if len(dates) == 1:
            ((order, moments),) = dates.items()
            self.notations[name]["order"] = order or None
            return as_dates(moments, index)
        if dates:
            self.open_dates[name] = index, dates
        return None

    def _chosen(
        self, name: str, known: list[str], numbers: dict[str, list[float]]
    ) -> list[float] | None:
        if len(numbers) == 1:
            (mark,) = numbers
            # Among decimal points, 1,2 is more likely a list.
            if mark and (mark != (self.options.decimal or mark) or (mark, self.mark) == (",", ".")):
                return None
        elif not (mark := self.mark or self.learned(name).get("decimal") or ""):
            pairs = zip(known, *numbers.values(), strict=True)
            mark = self._likely_mark(name, known, next(cell for cell, a, b in pairs if a != b))
        self.notations[name] = Notation(decimal=mark or self.mark)
        return numbers[mark]

    def _likely_mark(self, name: str, known: list[str], example: str) -> str:
        """No cell shows what the mark in such as 1,234 means, so the separator and sizes must."""
        shown, usual = "," if "," in example else ".", "," if self.separator == ";" else "."
        digits = [re.sub(r"[^\d.]", "", cell.replace(",", ".")) for cell in known]
        is_grouped = _points_group_thousands(pa.chunked_array([digits]))
        if shown == usual == "." and (self.options.has_typed_numbers or not is_grouped):
            return "."
        is_amount = shown == self.separator or notation.unit_in(example) not in (None, "%")
        if is_grouped if shown == usual else not (is_grouped or is_amount):
            raise InputError(
                f"{self.path}: in column {name!r}, the {shown!r} of {example!r} may be a decimal "
                f"mark or group thousands. Give {option('decimal', '.')} or "
                f"{option('decimal', ',')}."
            )
        other, value = DECIMAL_MARKS[usual == "."], written_number(example, usual)
        notify(
            self.path,
            f"in column {name!r}, {example!r} is read as {value:g}. If the decimal mark is "
            f"{other!r}, give {option('decimal', other)}.",
        )
        return usual


def _shown_mark(columns: list[pa.ChunkedArray]) -> str | None:
    """The decimal mark that the file's first rows show, if they agree."""
    shown: list[str] = []
    for column in columns[:500]:
        first = column[:_PEEKED_ROWS].unique().to_pylist()
        cells = [cell for cell in first if cell and ("," in cell or "." in cell)]
        if len(marks := readings(cells[:20], written_number, DECIMAL_MARKS)) == 1:
            shown += marks
    counts = {mark: shown.count(mark) for mark in DECIMAL_MARKS}
    return None if counts["."] == counts[","] else max(counts, key=counts.__getitem__)


def _could_be_typed(cell: str) -> bool:
    return cell.lower() in TRUTH_WORDS or is_value(cell) or all_readable([cell], float)


def _exceeds_floats(numbers: pa.ChunkedArray) -> bool:
    return bool(max(abs(end or 0) for end in pc.min_max(numbers).as_py().values()) > EXACT_INTEGERS)


def _could_lose_digits(cells: pa.ChunkedArray, numbers: pa.ChunkedArray) -> bool:
    """Leading zeros, hexadecimal, or more digits than a float holds."""
    if pa.types.is_floating(numbers.type):
        if pc.any(pc.and_not(pc.starts_with(cells, "0"), pc.less(numbers, 1))).as_py():
            return True
        return _exceeds_floats(numbers) and bool(pc.any(pc.utf8_is_decimal(cells)).as_py())
    is_zero_first = pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 1))
    return bool(pc.any(is_zero_first).as_py()) or _exceeds_floats(numbers)


def _points_group_thousands(cells: pa.ChunkedArray) -> bool:
    """Among 410 and 980, 1.250 is hardly one and a quarter."""
    grouped, whole = r"^-?[1-9]\d{0,2}\.\d{3}$", r"^-?\d{1,3}$"
    for some in (cells[:_PEEKED_ROWS], cells):
        if pc.any(pc.invert(pc.match_substring_regex(some, f"{grouped}|{whole}"))).as_py():
            return False
    sizes = [
        np.abs(cells.filter(pc.match_substring_regex(cells, form)).cast(pa.float64()).to_numpy())
        for form in (grouped, whole)
    ]
    return all(map(len, sizes)) and bool(np.median(sizes[1]) > 5 * np.median(sizes[0]))


def _too_long_for_float(cell: str) -> bool:
    return cell.isdecimal() and (len(cell) > 16 or int(cell) > EXACT_INTEGERS)


def _are_codes(texts: pa.Array) -> bool:
    """Among DE and FR, NA is Namibia."""
    others = [cell for cell in texts[:_PEEKED_ROWS].to_pylist() if cell and cell != "NA"]
    return sum(cell.isupper() and len(cell) > 1 for cell in others) >= len(others) / 2
