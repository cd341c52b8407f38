"""Signs in a finished table that its file was misread. Each gets a notice with the remedy."""

import re
from collections import Counter
from itertools import islice

import numpy as np
import pandas as pd

from tabgrove.reading.options import ReadOptions, notify, option
from tabgrove.reading.separators import SEPARATORS
from tabgrove.reading.totals import (
    SUMMED_COLUMNS,
    SUMMED_ROWS,
    ends_in_means,
    subtotal_rows,
    total_near_an_end,
)
from tabgrove.reading.typing import is_value
from tabgrove.table.cells import is_missing_word, level_key, look_like_codes

_SAMPLED_CELLS, _JUDGED_COLUMNS = 50, 200
_EDGE_ROWS, _FEWEST_VALUES = 4, 4
_VALUES_SHARE, _MOST_FORMS, _MOST_STRAY_FORMS = 0.9, 200, 3
_LETTERED_CODE = r"[A-Z][\d.]*"  # as the grade U or the diagnosis V57 among numbered ones
# With the value of the option `quote` that removes them, where there is one.
_WRAPPINGS = {
    "'.*'": "single",
    '".*"': "double",
    "[\u201c\u201e\u2018].*[\u201c\u201d\u2019]": None,
}
_RARE_SEPARATORS = ":^~#!¦§\x01\x1f"


def notify_of_doubts(frame: pd.DataFrame, options: ReadOptions, path: str) -> None:
    as_text = set(map(level_key, options.as_text))
    columns = [(str(name), cells) for name, cells in islice(frame.items(), _JUDGED_COLUMNS)]
    texts = [
        (name, cells)
        for name, cells in columns
        if cells.dtype.kind in "OUT" and level_key(name) not in as_text
    ]
    if len(columns) == len(texts) == 1 and options.separator is None:
        _notify_of_one_column(*texts[0], path)
    # One stray row shows in many columns, so each kind of notice is given once.
    is_told = any(_notify_of_stray_edge(name, cells, path) for name, cells in texts)
    if not (is_told or _notify_of_headings(columns, path)):
        any(_notify_of_stray_cells(name, cells, path) for name, cells in texts)
    if options.quote is None:
        any(_notify_of_quotes(name, cells, path) for name, cells in texts)
    numbers = [(name, cells) for name, cells in columns if cells.dtype.kind in "if"]
    _notify_of_subtotals([cells for _, cells in numbers], path)
    if options.footer is None and len(frame) <= SUMMED_ROWS:
        summed = numbers[:SUMMED_COLUMNS]
        if not any(_notify_of_total(name, cells, path) for name, cells in summed):
            _notify_of_means([cells for _, cells in summed], path)


def _sample(cells: pd.Series) -> list[str]:
    some = cells.iloc[:: 1 + len(cells) // _SAMPLED_CELLS].tolist()
    return [cell for cell in some if not is_missing_word(cell)]


def _notify_of_one_column(name: str, cells: pd.Series, path: str) -> None:
    sample = _sample(cells)
    for mark in SEPARATORS + _RARE_SEPARATORS:
        counts = Counter(cell.count(mark) for cell in sample if mark in cell)
        count, n_cells = counts.most_common(1)[0] if counts else (0, 0)
        is_like_header = name.count(mark) == count and 2 * n_cells > len(sample)
        is_like_table = mark in SEPARATORS and n_cells > 2 and f"{mark} " not in sample[-1]
        if is_like_header or (is_like_table and sample[-1].count(mark) == count):
            notify(
                path,
                f"it is read as one column. If {mark!r} parts its cells, give "
                f"{option('separator', 'tab' if mark.isspace() else mark)}, with "
                f"{option('quote', 'none')} if whole lines are quoted, or {option('header', 9)} "
                "or another row if notes come first.",
            )
            return


def _notify_of_stray_edge(name: str, cells: pd.Series, path: str) -> bool:
    """Words in only the first or last rows of numbers or dates are seldom data."""
    depth = min(_EDGE_ROWS, len(cells) // 4)
    middle = _sample(cells.iloc[depth : len(cells) - depth])
    if len(middle) < _FEWEST_VALUES or not all(map(is_value, middle)):
        return False
    for edge, where, remedy in (
        (cells.iloc[:depth], "top", f"delete it, or give {option('header', 2)} or another row"),
        (cells.iloc[::-1].iloc[:depth], "end", f"give {option('footer', 1)} or more"),
    ):
        strays = [cell for cell in edge.tolist() if not (is_missing_word(cell) or is_value(cell))]
        if strays and (cells.isin(strays).sum() == len(strays)):
            notify(
                path,
                f"column {name!r} holds numbers or dates, but is read as text for "
                f"{strays[0][:40]!r} at its {where}. If that row is no data, {remedy}. If the "
                f"cell means missing, give {option('missing', [strays[0][:40]])}.",
            )
            return True
    return False


def _notify_of_headings(columns: list[tuple[str, pd.Series]], path: str) -> bool:
    """Among full rows, a few with words in their first cell and nothing else are headings."""
    if len(columns) < 3 or (first := columns[0][1]).dtype.kind not in "OUT":
        return False
    is_alone = first.notna().to_numpy(copy=True)
    for _, cells in columns[1:]:
        is_alone &= cells.isna().to_numpy()
        if not is_alone.any():
            return False
    headings = first[is_alone]
    n_full = sum(cells.count() == len(cells) - len(headings) for _, cells in columns[1:])
    are_few = len(first) - len(headings) >= max(_FEWEST_VALUES, 2 * len(headings))
    if 2 * n_full < len(columns) or not are_few or is_value(headings.iloc[0]):
        return False
    notify(
        path,
        f"{len(headings):,} row(s) hold only their first cell, such as {headings.iloc[0][:40]!r}, "
        "and are read as data. If they are headings, delete them or give them a column.",
    )
    return True


def _notify_of_stray_cells(name: str, cells: pd.Series, path: str) -> bool:
    """A few cells of a few forms keep a column of numbers or dates from being read as such."""
    sample = _sample(cells)
    are_values = sum(map(is_value, sample)) >= max(_FEWEST_VALUES, _VALUES_SHARE * len(sample))
    if not are_values or look_like_codes(sample):
        return False
    # Cells that differ only in their digits are judged together.
    forms = cells.dropna().str.replace(r"\d+", "1", regex=True)
    if len(examples := cells[forms.drop_duplicates().index]) > _MOST_FORMS:
        return False
    strays = examples[[not (is_missing_word(cell) or is_value(cell)) for cell in examples]]
    if strays.str.fullmatch(_LETTERED_CODE).all():
        return False
    n_strays = forms.isin(forms[strays.index]).sum()
    if len(strays) > _MOST_STRAY_FORMS or n_strays > (1 - _VALUES_SHARE) * len(forms):
        return False
    stray = strays.iloc[0][:40]
    notify(
        path,
        f"column {name!r} holds numbers or dates, but is read as text for {n_strays:,} cell(s) "
        f"such as {stray!r}. Correct them, or if they mean missing, give "
        f"{option('missing', [stray])}.",
    )
    return True


def _notify_of_quotes(name: str, cells: pd.Series, path: str) -> bool:
    sample = _sample(cells)
    for wrapping, quote in _WRAPPINGS.items():
        if sample and all(re.fullmatch(wrapping, cell, re.DOTALL) for cell in sample):
            remedy = f"give {option('quote', quote)} or remove them" if quote else "remove them"
            notify(
                path,
                f"the cells of column {name!r} keep their quotes, as in {sample[0][:40]!r}. If "
                f"those are not part of the text, {remedy}.",
            )
            return True
    return False


def _notify_of_total(name: str, cells: pd.Series, path: str) -> bool:
    if (row := total_near_an_end(cells.to_numpy(float))) is None:
        return False
    remedy = f"give {option('footer', len(cells) - row)}" if row > len(cells) / 2 else "delete it"
    notify(
        path,
        f"in column {name!r}, row {row + 1} of the data is the sum of the others, but is read as "
        f"data. If it is a total, {remedy}.",
    )
    return True


def _notify_of_means(numbers: list[pd.Series], path: str) -> None:
    if len(numbers) > 1 and len(numbers[0]) and ends_in_means(np.array(numbers, float).T):
        notify(
            path,
            "the last row has the means of those above it, but is read as data. If it is no "
            f"data, give {option('footer', 1)}.",
        )


def _notify_of_subtotals(numbers: list[pd.Series], path: str) -> None:
    found = [subtotal_rows(cells.to_numpy(float)) for cells in numbers[:SUMMED_COLUMNS]]
    votes = Counter(row for rows in found for row in rows)
    if rows := sorted(row for row, count in votes.items() if 2 * count >= len(found)):
        notify(
            path,
            f"{len(rows):,} row(s) each add up the rows before them, first row {rows[0] + 1} of "
            "the data, and are read as data. If they are subtotals, delete them.",
        )
