"""Rows that are no data: headings, subtotals, sums and means. Arithmetic tells in any language."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats
from tabgrove.reading.typing import is_value

_TOTAL = (
    r"totale?s?|sums?|summe|gesamt\w*|insgesamt|somme|suma|totaal|итого|[合总總小][计計]|[합소]계"
)
TOTAL_LABEL = re.compile(
    rf"(?i)((grand|sub|overall)[- ]?)?({_TOTAL}|average|mean|평균)( (général|general|result))?:?"
)
TOTAL_WORD = re.compile(rf"(?i)\b(sub|zwischen)?({_TOTAL})\b")
_SUBTOTAL_LABEL = re.compile(r"(?i)(sub[- ]?totale?s?|sous-total|zwischensumme|小[计計]|소계):?")
_SUMMED_ROWS, _SUMMED_COLUMNS, _LABELLED_COLUMNS, _JUDGED_COLUMNS = 100_000, 8, 4, 200
_LONGEST_LABEL, _LONGEST_GROUP, _END_ROWS = 80, 2000, 4
_FEWEST_ADDENDS, _SURE_ADDENDS, _SMALL = 3, 5, 12  # fewer or smaller ones add up by chance
_TOLERANCE, _ROUNDING, _NEAR_MEAN = 1e-4, 2e-3, 0.005  # the last is of a typical deviation


def find_asides(frame: pd.DataFrame) -> dict[str, Array]:
    """Mark such rows, under a name for each kind that there is."""
    columns = [frame.iloc[:, i] for i in range(min(frame.shape[1], _JUDGED_COLUMNS))]
    numbers = [each for each in columns if each.dtype.kind in "if"][:_SUMMED_COLUMNS]
    found = {"heading": _headings(columns)}
    is_worth_it = len(frame) <= _SUMMED_ROWS or "subtotal" in find_asides(
        frame[: 2 * _LONGEST_GROUP]
    )
    if numbers and len(frame) > _FEWEST_ADDENDS and is_worth_it:
        values = np.column_stack([each.to_numpy(float) for each in numbers])
        values[np.abs(values) > 1e100] = np.nan  # or sums could overflow
        found["subtotal"] = _labelled_subtotals(columns, values) | _plain_subtotals(values)
        found["total or mean"] = np.zeros(len(frame), bool)
        found["total or mean"][~found["subtotal"]] = _ends(values[~found["subtotal"]])
    return {kind: rows for kind, rows in found.items() if rows.any()}


def _headings(columns: list[pd.Series]) -> Array:
    """Among full rows, a few with words in their first cell and nothing else are headings."""
    if len(columns) < 3 or columns[0].dtype.kind not in "OUT":
        return np.zeros(0, bool)
    is_alone = columns[0].notna().to_numpy()
    for cells in columns[1:]:
        if not (is_alone := is_alone & cells.isna().to_numpy()).any():
            return is_alone
    n_others = np.count_nonzero(~is_alone)
    are_full = 2 * sum(cells.count() == n_others for cells in columns[1:]) >= len(columns)
    are_few = n_others >= max(_END_ROWS, 2 * is_alone.sum())
    return is_alone & (are_full and are_few and not is_value(columns[0][is_alone].iloc[0]))


def _labelled_subtotals(columns: list[pd.Series], values: Floats) -> Array:
    """A word such as "total" may be data, unless its rows add up those above or those below."""
    found = np.zeros(len(values), bool)
    for cells in (each for each in columns[:_LABELLED_COLUMNS] if each.dtype.kind in "OUT"):
        short = (x for x in cells.dropna().unique().tolist() if len(x) <= _LONGEST_LABEL)
        labels = list(filter(TOTAL_WORD.search, short))
        found |= cells.isin(list(filter(_SUBTOTAL_LABEL.fullmatch, labels))).to_numpy()
        is_marked = cells.isin(labels).to_numpy()
        for column in np.nan_to_num(values.T) if labels else []:
            own, others, stretch = column[is_marked], column * ~is_marked, np.cumsum(is_marked)
            sums, counts = np.bincount(stretch, others), np.bincount(stretch, others != 0)
            for side in (slice(-1), slice(1, None)):
                is_sum = np.isclose(sums[side], own, _ROUNDING) & (counts[side] > 1)
                found |= is_marked & (np.mean(is_sum & _is_telling(own)) >= 0.5)
    return found


def _plain_subtotals(values: Floats) -> Array:
    """In half the columns, they each add up all rows since the one before, over most rows."""
    votes = Counter[int]()
    for column in np.nan_to_num(values.T):
        rows, total, count, is_telling = list[int](), 0.0, 0, _is_telling(column)
        for row, value in enumerate(column.tolist()):
            if count > 1 and abs(value - total) <= _TOLERANCE * abs(value) and is_telling[row]:
                rows.append(row)
                total, count = 0.0, 0
            elif count > _LONGEST_GROUP:
                break
            else:
                total, count = total + value, count + bool(value)
        votes.update(rows if len(rows) > 1 and 2 * rows[-1] >= len(values) else [])
    rows = [row for row, count in votes.items() if 2 * count >= np.isfinite(values[row]).sum()]
    return np.isin(np.arange(len(values)), rows)


def _ends(values: Floats) -> Array:
    """What follows a sum near the end, such as a mean or a count, is no data either."""
    found, known, rows = np.zeros(len(values), bool), np.nan_to_num(values), range(len(values))
    for row in rows[-_END_ROWS:]:
        found[row:] |= 2 * row >= len(rows) and _adds_up(known[row], known[:row])
    for row in rows[: min(_END_ROWS, len(rows) // 2)]:
        found[row] |= _adds_up(known[row], known[row + 1 :])
    found[-1:] |= len(values) > _SURE_ADDENDS and _has_means(values[-1], values[:-1])
    return found


def _adds_up(row: Floats, others: Floats) -> bool:
    counts = np.count_nonzero(others, axis=0)
    has_both_signs = (others < 0).any(axis=0) & (others > 0).any(axis=0) & _is_telling(row, 99)
    stands_out = has_both_signs | (np.abs(row) > 1.1 * np.abs(others).max(axis=0))
    is_sum = np.isclose(others.sum(axis=0), row, _TOLERANCE) & stands_out
    is_sum &= counts >= max(_FEWEST_ADDENDS, len(others) / 4)
    return bool(counts[is_sum].sum() >= _SURE_ADDENDS and _is_telling(row[is_sum]).any())


def _has_means(row: Floats, others: Floats) -> bool:
    is_judged = np.isfinite(row) & (np.isfinite(others).sum(axis=0) >= _SURE_ADDENDS)
    row, others = row[is_judged], others[:, is_judged]
    means = np.nanmean(others, axis=0)
    is_mean = np.abs(row - means) < _NEAR_MEAN * np.nanmedian(np.abs(others - means), axis=0)
    is_new = ~(others == row).any(axis=0)  # the centre of a designed experiment is a mean too
    return bool(np.count_nonzero(is_mean & is_new) >= max(2, len(row) / 2))


def _is_telling(sums: Floats, small: int = _SMALL) -> Array:
    return np.asarray((np.abs(sums) > small) | (sums % 1 != 0))
