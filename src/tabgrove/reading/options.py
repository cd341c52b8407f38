"""What settles an ambiguous file, and the notes on how a file was understood."""

import codecs
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from tabgrove.errors import InputError, warn
from tabgrove.table.columns import NumberColumn
from tabgrove.table.conventions import Notation
from tabgrove.table.dates import DateColumn
from tabgrove.table.notation import DATE_ORDERS, DECIMAL_MARKS, EITHER_MARK, POSIX_FIRST_YEAR
from tabgrove.table.schema import Schema

QUOTES = {"double": '"', "single": "'", "none": ""}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "spaces": " "}


@dataclass(frozen=True)
class ReadOptions:
    """The options of `read_table`, which describes them, and what a model adds to them."""

    as_text: Collection[str] = ()
    sheet: str | int | None = None
    table: int | str | None = None
    header: bool | int | Literal["auto"] = "auto"
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[Any] = ()
    footer: int | None = None
    quote: str | None = None
    query: str | None = None
    learned: Mapping[str, Notation] = field(default_factory=dict)  # by column
    copied: Collection[str] = ()  # these columns also come as they were written
    expected: Sequence[str] = ()  # a model's columns; with them, notices that it has had are spared
    has_typed_numbers: bool = False  # as a sheet has, so that 1.250 is no thousand
    keeps_every_row: bool = False  # even empty ones, so that results stay beside their rows

    def __post_init__(self) -> None:
        for name in ("as_text", "missing"):
            if isinstance(value := getattr(self, name), str | int | float):
                object.__setattr__(self, name, [value])
        object.__setattr__(
            self, "separator", _SEPARATOR_NAMES.get(self.separator or "", self.separator)
        )
        is_ascii = self.separator is None or (len(self.separator) == 1 and self.separator.isascii())
        is_separator = is_ascii and self.separator not in ('"', "\n", "\r")
        is_table = isinstance(self.table, str | None) or (
            type(self.table) is int and self.table > 0
        )
        is_header = self.header == "auto" or (isinstance(self.header, int) and self.header >= 0)
        is_footer = self.footer is None or (type(self.footer) is int and self.footer >= 0)
        for name, is_right, wanted in (
            ("decimal", self.decimal in (None, *DECIMAL_MARKS), "'.' or ','"),
            ("dates", self.dates in (None, *DATE_ORDERS), "'dmy' or 'mdy'"),
            ("separator", is_separator, "one character, 'tab' or 'space'"),
            ("table", is_table, "a name, or a number from 1 on"),
            ("query", isinstance(self.query, str | None), "a SELECT statement"),
            ("header", is_header, "'auto', False or a row's number from 1 on"),
            ("footer", is_footer, "a number of rows from 0 on"),
            ("quote", self.quote in (None, *QUOTES), "'double', 'single' or 'none'"),
            ("encoding", _is_encoding(self.encoding or "utf-8"), "a name such as 'cp1251'"),
        ):
            if not is_right:
                raise InputError(f"{name} must be {wanted}; got {getattr(self, name)!r}.")

    def by(self, schema: Schema) -> Self:
        """Add a model's kinds, so that one row of a later file reads as it would among many."""
        words, learned = list(self.as_text), dict(self.learned)
        for column in schema.columns:
            if isinstance(column, NumberColumn) and column.decimal != EITHER_MARK:
                learned[column.name] = Notation(decimal=column.decimal)
            elif isinstance(column, DateColumn) and "%" not in (column.text_format or ""):
                first_year = column.first_year or POSIX_FIRST_YEAR
                learned[column.name] = Notation(order=column.text_format, first_year=first_year)
            elif column.kind != "vector":  # the model reads these cells itself
                words.append(column.name)
        missing = [*self.missing, *schema.missing]
        return replace(self, as_text=words, learned=learned, missing=missing, expected=schema.names)


class Notes(dict[str, Any]):
    """What `read_table` leaves in a frame's `attrs`. pandas would copy a dict for every column."""

    def __deepcopy__(self, _: Any) -> Self:
        return self


def option(name: str, value: Any) -> str:
    """Show how to give an option, in Python and on the command line."""
    word = "none" if value is False else value[0] if isinstance(value, list) else value
    joint = "=" if isinstance(word, str) and word.startswith("-") else " "  # or it is a flag
    return f"{name}={value!r} (--{name}{joint}{shlex.quote(str(word))})"


def notify(path: str, message: str) -> None:
    warn(f"{path}: {message}")


def _is_encoding(name: str) -> bool:
    try:
        return codecs.lookup(name)._is_text_encoding  # noqa: SLF001 (codecs has no public way)
    except LookupError:
        return False
