"""Signs in a finished table that its file was misread. Each gets a notice with the remedy."""

import re
from collections import Counter
from itertools import islice

import pandas as pd

from tabgrove.reading.options import ReadOptions, notify, option
from tabgrove.reading.separators import SEPARATORS
from tabgrove.reading.totals import SUMMED_COLUMNS, SUMMED_ROWS, subtotal_rows, total_near_an_end
from tabgrove.reading.typing import is_value
from tabgrove.table.cells import is_missing_word, level_key

_SAMPLED_CELLS, _JUDGED_COLUMNS = 50, 200
_EDGE_ROWS, _FEWEST_VALUES = 4, 4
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
    any(_notify_of_stray_edge(name, cells, path) for name, cells in texts)
    if options.quote is None:
        any(_notify_of_quotes(name, cells, path) for name, cells in texts)
    numbers = [(name, cells) for name, cells in columns if cells.dtype.kind in "if"]
    _notify_of_subtotals([cells for _, cells in numbers], path)
    if options.footer is None and len(frame) <= SUMMED_ROWS:
        any(_notify_of_total(name, cells, path) for name, cells in numbers[:SUMMED_COLUMNS])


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


def _notify_of_quotes(name: str, cells: pd.Series, path: str) -> bool:
    sample = _sample(cells)
    for quote, mark in (("single", "'"), ("double", '"')):
        is_wrapped = sample and all(re.fullmatch(f"(?s){mark}.*{mark}", cell) for cell in sample)
        if is_wrapped:
            notify(
                path,
                f"the cells of column {name!r} keep their quotes, as in {sample[0][:40]!r}. If "
                f"those are not part of the text, give {option('quote', quote)} or remove them.",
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


def _notify_of_subtotals(numbers: list[pd.Series], path: str) -> None:
    found = [subtotal_rows(cells.to_numpy(float)) for cells in numbers[:SUMMED_COLUMNS]]
    votes = Counter(row for rows in found for row in rows)
    if rows := sorted(row for row, count in votes.items() if 2 * count >= len(found)):
        notify(
            path,
            f"{len(rows):,} row(s) each add up the rows before them, first row {rows[0] + 1} of "
            "the data, and are read as data. If they are subtotals, delete them.",
        )
