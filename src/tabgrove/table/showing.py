"""Cells and numbers in few characters, for people."""

import math
from datetime import datetime
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.table.cells import is_missing

_MOST_CHARACTERS = 60


def show_number(value: float, digits: int = 4) -> str:
    """That many significant digits, without an exponent for everyday sizes."""
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def show_change(value: float) -> str:
    return "+" * bool(value >= 0) + show_number(value, 2)


def show_cell(cell: Any, most: int = _MOST_CHARACTERS) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return f"({np.size(cell)} numbers)"
    if is_missing(cell):
        return "(missing)"
    if isinstance(cell, datetime | np.datetime64):
        return str(pd.Timestamp(cell)).removesuffix(" 00:00:00")
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        text = show_number(float(cell)).replace(",", "")
        return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text
    text = " ".join(str(cell).split())
    return text if len(text) <= most else text[: most - 1] + "…"
