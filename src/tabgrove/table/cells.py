"""What one cell means. Each reader raises ValueError for a cell that is not of its kind."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.table import notation

# These mean "missing" among numbers and dates only. Among categories, "NA" may be Namibia.
MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "nat", "<na>", "null", "(null)", "none", "nil"}
    | {"missing", "?", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", "\\n"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
    | {"0000-00-00", "0000-00-00 00:00:00"}  # MySQL's
)
# In a file, these are missing among categories too.
_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!")
NEVER_A_LEVEL = (
    "?",
    "N/A",
    "n/a",
    "NaN",
    "nan",
    "NULL",
    "null",
    "<NA>",
    "\\N",
    *_SPREADSHEET_ERRORS,
)
TRUTH_WORDS = dict.fromkeys(
    ["true", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar"], 1.0
)
TRUTH_WORDS |= dict.fromkeys(["false", "falsch", "faux", "falso", "onwaar"], 0.0)
# These stay the user's words, but match each other where a column holds nothing else.
ANSWERS = TRUTH_WORDS | dict.fromkeys(["yes", "y", "t", "1", "ja", "oui", "sí", "是"], 1.0)
ANSWERS |= dict.fromkeys(["no", "n", "f", "0", "nein", "non", "否"], 0.0)

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LEADING_ZERO = re.compile(r"\s*0\d+(\.\d+)?\s*")
_STRIKES = "*#:"  # how instruments, narrow spreadsheet columns and Eurostat write "no value"
_FEW_CODES = 20


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell is pd.NA or bool(cell != cell)


def is_missing_word(cell: Any) -> bool:
    if not isinstance(cell, str):
        return is_missing(cell)
    return (word := cell.strip().lower()) in MISSING_WORDS or not word.strip(_STRIKES)


def look_like_codes(distinct: Sequence[Any]) -> bool:
    """Whether reading these cells as numbers would lose something, as with "007" or "038.10"."""
    texts = [cell for cell in distinct if isinstance(cell, str)]
    if not any(map(_LEADING_ZERO.fullmatch, texts)):
        return False
    # Instruments pad their many readings too, but give each the same number of decimals.
    decimals = {len(text.strip().partition(".")[2]) for text in texts}
    return len(texts) <= _FEW_CODES or len(decimals) > 1 or decimals == {0}


def to_number(cell: Any) -> float:
    """Booleans are 0 and 1, and durations are seconds."""
    if isinstance(cell, float):
        return cell
    if is_missing_word(cell):
        return math.nan
    if isinstance(cell, str) and "_" not in cell:  # float() would read 2020_01 as 202001
        truth = TRUTH_WORDS.get(cell.strip().lower())
        return float(cell.replace("\N{MINUS SIGN}", "-")) if truth is None else truth
    if isinstance(cell, timedelta | np.timedelta64):
        return float(pd.Timedelta(cell) / pd.Timedelta(seconds=1))
    if isinstance(cell, Real | Decimal | np.bool_):
        try:
            return float(cell)
        except OverflowError:
            return -math.inf if cell < 0 else math.inf
    raise ValueError(cell)


def to_written_number(cell: Any, mark: str | None = None) -> float:
    """Like `to_number`, in any notation. `mark` settles such as "1,234"."""
    if not isinstance(cell, str) or is_missing_word(cell):
        return to_number(cell)
    if mark != ",":
        with suppress(ValueError):
            return to_number(cell)
    if mark == notation.EITHER_MARK:
        mark = max(notation.DECIMAL_MARKS, key=cell.rfind)
    found = notation.readings([cell], notation.written_number, notation.DECIMAL_MARKS)
    if len(found) == 1 or mark in found:
        return float((found.get(mark or "") or next(iter(found.values())))[0])
    if (answer := ANSWERS.get(level_key(cell))) is not None:
        return answer
    return notation.clock_seconds(cell) if ":" in cell else to_number(cell)


def number_or_nan(cell: Any, decimal: str | None = None) -> float:
    try:
        return to_written_number(cell, decimal)
    except ValueError:
        return math.nan


def code_number(cell: Any) -> float:
    """Return the number by which a cell may be a code for missing. The word "no" is not 0 here."""
    return number_or_nan(cell) if any(map(str.isdigit, str(cell)[:50])) else math.nan


def to_moment(
    cell: Any, text_format: str | None = None, first_year: int | None = None
) -> datetime | None:
    """None is missing. `text_format` is one of `strptime`, "dmy" or "mdy"; ISO always reads."""
    if is_missing_word(cell):
        return None
    if isinstance(cell, str):
        text, form = cell.strip(), text_format or ""
        if "%" in form and (form.startswith("%Y-") or not _ISO_DATE.match(text)):
            return notation.formatted_date(text, form)
        orders = [form] if form in notation.DATE_ORDERS else notation.DATE_ORDERS
        read = partial(notation.written_date, first_year=first_year)
        if len(found := notation.readings([text], read, orders)) != 1:
            raise ValueError(cell)
        return found.popitem()[1][0]
    if isinstance(cell, np.datetime64):
        cell = pd.Timestamp(cell)
    elif isinstance(cell, pd.Period):
        cell = cell.start_time
    if isinstance(cell, pd.Timestamp):
        return cell.to_pydatetime(warn=False)
    if isinstance(cell, date):
        return cell if isinstance(cell, datetime) else datetime.combine(cell, time())
    raise ValueError(cell)


def to_level(cell: Any) -> str | None:
    """A category's name, or None if missing. 1, 1.0 and "1" are one category."""
    if isinstance(cell, str):
        return cell.strip() or None
    if is_missing(cell):
        return None
    if isinstance(cell, float | np.floating):
        return str(int(cell)) if float(cell).is_integer() else str(float(cell))
    if isinstance(cell, bytes):
        return to_level(cell.decode(errors="backslashreplace"))
    return str(cell)


def name_key(name: str) -> str:
    """What the names of a column share if they differ only in case, spaces or underscores."""
    return level_key(name.replace("_", " ").removeprefix("=").strip('"'))


def level_key(text: str) -> str:
    """What spellings share if they differ only in case, spaces or the form of their letters."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
