"""Sampled Shapley values of any function of rows.

A walk starts at a background row and takes on the explained row's cells one at a time, crediting
each with the change that it makes. The changes add up exactly, however few the walks. Each
background row has a fixed order of columns, walked in both directions, so a row's explanation never
depends on the rows beside it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.table.hashing import row_hashes
from tabgrove.table.table import Layout, Table

Predict = Callable[[Table], Floats]

WIDE, _MOST_WALKED = 1000, 300  # columns
_CELLS_AT_ONCE = 5_000_000


def shapley_values(predict: Predict, table: Table, background: Table) -> tuple[Floats, Floats]:
    """Return the values [rows, columns, outputs] and the base value [outputs]."""
    n_columns, n_walks = table.layout.n_columns, 2 * len(background)
    turns, starts = _turns(len(background), n_columns), np.tile(predict(background), (2, 1))
    values = np.zeros((len(table) * n_columns, starts.shape[1]))

    size = max(table.row_size, background.row_size)
    width = size if table.layout.sparse else table.numbers.shape[1] + table.codes.shape[1]
    walks_at_once = max(1, _CELLS_AT_ONCE // (size * max(width, starts.shape[1])))
    for first in range(0, len(table) * n_walks, walks_at_once):
        pairs = np.arange(first, min(first + walks_at_once, len(table) * n_walks))
        rows, walks = np.divmod(pairs, n_walks)
        own, other = table.take(rows), background.take(walks % len(background))
        # A cell that the two rows share changes nothing, so it needs no prediction.
        pair, column = own.differences(other)
        order = np.argsort(pair * np.int64(n_columns) + turns[walks[pair], column])
        pair, column, walk = pair[order], column[order], walks[pair[order]]
        if table.layout.sparse:
            after = predict(_mixed_steps(own, other, turns[walks], pair, column))
        else:
            after = _predict_distinct(predict, _steps(own, other, pair, column))
        is_first = np.diff(pair, prepend=-1) != 0
        before = np.where(is_first[:, None], starts[walk], np.roll(after, 1, axis=0))
        np.add.at(values, rows[pair] * n_columns + column, (after - before) / n_walks)
    return values.reshape(len(table), n_columns, starts.shape[1]), starts.mean(axis=0)


def shapley_values_of_wide(
    predict: Predict, table: Table, background: Table, importances: Floats
) -> tuple[Floats, Floats]:
    """Walk only the main columns one by one. The others go as one, and share what that gets."""
    layout, main = table.layout, np.argsort(-importances, kind="stable")[:_MOST_WALKED]
    groups = np.full(layout.n_columns, len(main), np.int32)
    groups[main] = np.arange(len(main))
    grouped = Layout(
        len(main) + 1, groups[layout.number_sources], groups[layout.code_sources], layout.n_codes
    )
    values, base = shapley_values(
        lambda rows: predict(replace(rows, layout=layout)),
        *(replace(each, layout=grouped) for each in (table, background)),
    )
    shares = importances + np.finfo(np.float32).tiny
    return values[:, groups] * (shares / np.bincount(groups, shares)[groups])[:, None], base


@lru_cache(maxsize=4)
def _turns(n_background: int, n_columns: int) -> Ints:
    """Return the step at which each walk comes to each column."""
    orders = np.random.default_rng(0).random((n_background, n_columns)).argsort(axis=1)
    return np.concatenate([orders, orders[:, ::-1]]).argsort(axis=1)


def _mixed_steps(own: Table, other: Table, turns: Ints, pair: Ints, column: Ints) -> Table:
    """Return the row after each step. This suits any table, and is the twin of `_steps`."""
    turn = turns[pair, column]

    def is_taken(rows: Ints, columns: Ints) -> Array:
        return np.asarray(turns[pair[rows], columns] <= turn[rows])

    return own.take(pair).mixed_with(other.take(pair), is_taken)


def _steps(own: Table, other: Table, pair: Ints, column: Ints) -> Table:
    def walked(new: Array, old: Array, sources: Ints) -> Array:
        out = np.empty((len(pair), len(sources)), np.int32)
        _take_cells(new.view(np.int32), old.view(np.int32), sources, pair, column, out)
        return out.view(new.dtype)

    numbers = walked(own.numbers, other.numbers, own.layout.number_sources)
    return Table(numbers, walked(own.codes, other.codes, own.layout.code_sources), own.layout)


@bare_kernel
def _take_cells(new: Ints, old: Ints, sources: Ints, pair: Ints, column: Ints, out: Ints) -> None:
    """Each step's row is the one before, with one more column's slots from `new`."""
    for step in range(len(out)):
        goes_on = step > 0 and pair[step - 1] == pair[step]
        before, taken = out[step - 1] if goes_on else old[pair[step]], new[pair[step]]
        for slot in range(len(sources)):
            out[step, slot] = taken[slot] if sources[slot] == column[step] else before[slot]


def _predict_distinct(predict: Predict, table: Table) -> Floats:
    """Predict equal rows only once. Walks often meet, above all where there are categories."""
    _, first, index = np.unique(row_hashes(table), return_index=True, return_inverse=True)
    repeats = np.flatnonzero(first[index] != np.arange(len(table)))
    if len(table.take(repeats).differences(table.take(first[index[repeats]]))[0]):
        return predict(table)  # two rows share a hash
    rows = np.sort(first)  # neighbours in a walk take like paths through trees, which is quicker
    return np.asarray(predict(table.take(rows))[np.searchsorted(rows, first)[index]])
