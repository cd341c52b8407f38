"""What one cell means. Each reader raises ValueError for a cell that is not of its kind."""

import math
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

# These mean "missing" among numbers and dates only. Among categories, "NA" may be Namibia.
MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "?", "-", "."})
TRUTH_WORDS = {"true": 1.0, "false": 0.0}

_EPOCH = datetime(1970, 1, 1)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LEADING_ZERO = re.compile(r"\s*0\d+\s*")


def is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell is pd.NA or bool(cell != cell)


def is_missing_word(cell: Any) -> bool:
    return cell.strip().lower() in MISSING_WORDS if isinstance(cell, str) else is_missing(cell)


def looks_like_code(cell: Any) -> bool:
    """Whether reading the cell as a number would lose something, as with "007"."""
    return isinstance(cell, str) and _LEADING_ZERO.fullmatch(cell) is not None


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


def to_seconds(cell: Any, text_format: str | None = None) -> float:
    """Seconds since 1970. A moment with a time zone is moved to UTC. ISO text always reads."""
    if is_missing_word(cell):
        return math.nan
    if isinstance(cell, str):
        text = cell.strip()
        if _ISO_DATE.match(text) and not (text_format or "").startswith("%Y-"):
            cell = datetime.fromisoformat(text)
        elif text_format is not None:
            cell = datetime.strptime(text, text_format)
    elif isinstance(cell, np.datetime64):
        cell = pd.Timestamp(cell)
    if isinstance(cell, pd.Timestamp):
        cell = cell.to_pydatetime(warn=False)
    if isinstance(cell, datetime):
        moment = cell.astimezone(UTC).replace(tzinfo=None) if cell.tzinfo else cell
        return (moment - _EPOCH).total_seconds()
    if isinstance(cell, date):
        return (cell - _EPOCH.date()).total_seconds()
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
