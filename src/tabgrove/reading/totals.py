"""Rows that add up other rows. Their arithmetic gives them away, in whatever language."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabgrove.arrays import Array, Floats
from tabgrove.table.cells import number_or_nan

_TOTAL = r"totale?s?|sums?|summe|gesamt\w*|insgesamt|somme|suma|totaal|итого|[合总總小][计計]|합계"
TOTAL_LABEL = re.compile(
    rf"(?i)((grand|sub|overall)[- ]?)?({_TOTAL}|average|mean|평균)( (général|general|result))?:?"
)
TOTAL_WORD = re.compile(rf"(?i)\b(sub|zwischen)?({_TOTAL}|소계)\b")
SUBTOTAL_LABEL = re.compile(r"(?i)(sub[- ]?totale?s?|sous-total|zwischensumme|小[计計]|소계):?")
SUMMED_ROWS, SUMMED_COLUMNS = 100_000, 8
SURE_ADDENDS = 5  # fewer may add up by chance
_FEWEST_ADDENDS, _LONGEST_GROUP = 3, 2000
_LAST_ROWS, _TOLERANCE, _ROUNDING = 20, 1e-4, 2e-3
_END_ROWS = 4
_NEAR_MEAN = 0.005  # of a typical cell's distance from the mean
_SMALL = 12  # whole numbers up to here often add up by chance


def count_addends(cells: Sequence[str], above: Sequence[pa.ChunkedArray]) -> int:
    """Count the numbers above that a row adds up, or return 0 if most of its own are no sums."""
    counts = [
        _addends(cell, column)
        for cell, column in zip(cells, above, strict=True)
        if np.isfinite(number := number_or_nan(cell)) and number
    ]
    share = np.count_nonzero(counts) / max(1, len(counts))
    return sum(counts) if share > 0.5 or (share == 0.5 and sum(counts) >= SURE_ADDENDS) else 0


def _addends(cell: str, column: pa.ChunkedArray) -> int:
    is_open = re.search(r"\d[.,]\d{3}(\D|$)", "\n".join([cell, *_last_cells(column)]))
    for mark in ".," if is_open else ".":
        total, last = number_or_nan(cell, mark), _numbers(column[-_LAST_ROWS:], mark)
        if (last >= 0).all() and last.sum() > 2 * abs(total) * (1 + _TOLERANCE):
            continue  # which spares nearly every file the reading of the whole column
        values = _numbers(column, mark)
        # Small whole numbers of both signs often add up to one of their kind.
        is_chance = total.is_integer() and abs(total) <= min(99, np.abs(values).max(initial=0))
        # Subtotals among the rows double the sum.
        is_sum = np.isclose(values.sum(), total, _TOLERANCE) or (
            np.isclose(values.sum(), 2 * total, _TOLERANCE) and subtotal_rows(values)
        )
        if is_sum and not is_chance and (count := np.count_nonzero(values)) >= _FEWEST_ADDENDS:
            return int(count)
    return 0


def subtotal_rows(values: Floats) -> list[int]:
    """Find the rows that each add up all those since the one before, if they span most rows."""
    rows, total, count = list[int](), 0.0, 0
    for row, value in enumerate(np.nan_to_num(values[:SUMMED_ROWS]).tolist()):
        is_telling = count > 1 and (abs(value) > _SMALL or not value.is_integer())
        if is_telling and abs(value - total) <= _TOLERANCE * abs(value):
            rows.append(row)
            total, count = 0.0, 0
        elif count > _LONGEST_GROUP:
            break
        else:
            total, count = total + value, count + bool(value)
    return rows if len(rows) > 1 and 2 * rows[-1] >= len(values) else []


def add_up_between(values: Floats, is_marked: Array) -> bool:
    """Tell whether, in some column, most marked rows add up the rows above them or those below."""
    values, marks = np.nan_to_num(values, posinf=0, neginf=0), np.flatnonzero(is_marked)
    others, stretch = values * ~is_marked[:, None], np.cumsum(is_marked)
    for own, column in zip(values[marks].T, others.T, strict=True):
        sums, counts = (np.bincount(stretch, each) for each in (column, column != 0))
        for side in (slice(-1), slice(1, None)):
            is_telling = (counts[side] > 1) & ((np.abs(own) > _SMALL) | (own % 1 != 0))
            if 2 * (is_telling & np.isclose(sums[side], own, _ROUNDING)).sum() >= len(marks):
                return True
    return False


def _last_cells(column: pa.ChunkedArray) -> list[str]:
    return [cell or "" for cell in column[-_LAST_ROWS:].to_pylist()]


def _numbers(column: pa.ChunkedArray, mark: str) -> Floats:
    """Anything else counts as 0."""
    try:
        if mark == ".":
            return np.nan_to_num(column.cast(pa.float64()).to_numpy(), posinf=0, neginf=0)
    except pa.ArrowInvalid:
        pass
    distinct = pc.unique(column)
    values = np.array([number_or_nan(cell, mark) for cell in distinct.to_pylist()])
    return np.nan_to_num(values, posinf=0, neginf=0)[pc.index_in(column, distinct).to_numpy()]


def ends_in_means(values: Floats) -> bool:
    """Tell whether the last of [rows, columns] has the means of those above, however rounded."""
    above, last = values[:-1], values[-1]
    is_telling = np.isfinite(last) & (np.isfinite(above).sum(axis=0) >= SURE_ADDENDS)
    above, last = above[:, is_telling], last[is_telling]
    with np.errstate(over="ignore", invalid="ignore"):
        means = np.nanmean(above, axis=0)
        is_mean = np.abs(last - means) < _NEAR_MEAN * np.nanmedian(np.abs(above - means), axis=0)
    is_new = ~(above == last).any(axis=0)  # the centre of a designed experiment is a mean too
    return bool(np.count_nonzero(is_mean & is_new) >= max(2, len(last) / 2))


def total_near_an_end(values: Floats) -> int | None:
    """Find one of the first or last rows that adds up all those after it, or all those before."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    splits = [(row, values[:row]) for row in range(len(values))[-_END_ROWS:]]
    splits += [(row, values[row + 1 :]) for row in range(len(values))[:_END_ROWS]]
    for row, others in splits:
        is_telling = np.count_nonzero(others) >= max(SURE_ADDENDS, len(values) / 2)
        if is_telling and abs(values[row]) > max(_SMALL, 1.1 * np.abs(others).max()):
            with np.errstate(over="ignore", invalid="ignore"):
                if np.isclose(others.sum(), values[row], _TOLERANCE):
                    return row
    return None
