"""Rows between the data that are none: subtotals, headings, and sums or means near either end."""

from collections import Counter

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats
from tabgrove.reading import totals
from tabgrove.reading.typing import is_value

_LABELLED_COLUMNS, _JUDGED_COLUMNS = 4, 200
_LONGEST_LABEL, _PEEKED_ROWS, _FEWEST_ROWS = 80, 3000, 4


def find_asides(frame: pd.DataFrame) -> dict[str, Array]:
    """Mark such rows, under a name for each kind that there is."""
    columns = [frame.iloc[:, i] for i in range(min(frame.shape[1], _JUDGED_COLUMNS))]
    numbers = [each for each in columns if each.dtype.kind in "if"][: totals.SUMMED_COLUMNS]
    found = {"heading": _headings(columns)}
    if numbers and len(frame) > _FEWEST_ROWS:
        values = np.column_stack([each.to_numpy(float) for each in numbers])
        found["subtotal"] = _labelled_subtotals(columns, values) | _plain_subtotals(values)
        found["total or mean"] = _ends(values) & ~found["subtotal"]
    return {kind: rows for kind, rows in found.items() if rows.any()}


def _headings(columns: list[pd.Series]) -> Array:
    """Among full rows, a few with words in their first cell and nothing else are headings."""
    if len(columns) < 3 or columns[0].dtype.kind not in "OUT":
        return np.zeros(0, bool)
    is_alone = columns[0].notna().to_numpy(copy=True)
    for cells in columns[1:]:
        if not (is_alone := is_alone & cells.isna().to_numpy()).any():
            return is_alone
    n_others = np.count_nonzero(~is_alone)
    n_full = sum(cells.count() == n_others for cells in columns[1:])
    are_few = n_others >= max(_FEWEST_ROWS, 2 * is_alone.sum())
    are_words = not is_value(columns[0][is_alone].iloc[0])
    return is_alone & (2 * n_full >= len(columns) and are_few and are_words)


def _labelled_subtotals(columns: list[pd.Series], values: Floats) -> Array:
    """A word such as "total" may be data, unless those rows add up the ones between them."""
    found = np.zeros(len(values), bool)
    for cells in (each for each in columns[:_LABELLED_COLUMNS] if each.dtype.kind in "OUT"):
        if _labels_in(cells[:_PEEKED_ROWS]):
            is_marked = cells.isin(labels := _labels_in(cells)).to_numpy()
            if totals.add_up_between(values, is_marked):
                found |= is_marked
            found |= cells.isin(list(filter(totals.SUBTOTAL_LABEL.fullmatch, labels))).to_numpy()
    return found


def _labels_in(cells: pd.Series) -> list[str]:
    short = (cell for cell in cells.dropna().unique().tolist() if len(cell) <= _LONGEST_LABEL)
    return list(filter(totals.TOTAL_WORD.search, short))


def _plain_subtotals(values: Floats) -> Array:
    votes = Counter(row for column in values.T for row in totals.subtotal_rows(column))
    rows = [row for row, count in votes.items() if 2 * count >= np.isfinite(values[row]).sum()]
    return np.isin(np.arange(len(values)), rows)


def _ends(values: Floats) -> Array:
    """What follows a sum near the end, such as a mean or a count, is no data either."""
    found = np.zeros(len(values), bool)
    if len(values) <= totals.SUMMED_ROWS:
        for row in (x for x in map(totals.total_near_an_end, values.T) if x is not None):
            found[row : None if 2 * row > len(values) else row + 1] = True
        found[-1] |= values.shape[1] > 1 and totals.ends_in_means(values)
    return found
