"""Rows that are copies but for a little noise, or but for a few cells such as a time stamp."""

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.targets.samples import Sample

_FEWEST_ROWS, _MOST_ROWS = 100, 30_000
_FEWEST_COLUMNS, _MOST_COLUMNS = 5, 32
_CLOSE, _NEARBY = 0.03, 0.12  # distances between two cells, as shares of their column's rows
_FREE_SHARE = 0.2  # of the columns may differ
_N_ASKED, _FEWEST_COPIED = 100, 0.3  # the rows that are looked at, and a share of them
_N_ASKED_FIRST = 15  # most tables need no more
_MOST_COPIES = 20  # of one row
_MOST_CHANCE_MATCHES = 0.05  # that a row can expect, if it is to count as a copy
_MOST_DISAGREEMENT = 0.1  # between copies' targets, over that between any two rows


def find_near_copies(sample: Sample, by_chance: float) -> Ints | None:
    """Number the rows so that near copies share a number. Return None unless many are such.

    Close rows are normal in a dense table, and new rows will have such neighbours too. So they
    count only if they stand apart from all others, and their targets agree. `by_chance` is the
    disagreement of any two rows' targets.
    """
    layout = sample.table.layout
    if layout.sparse or not _FEWEST_ROWS <= len(sample) <= _MOST_ROWS:
        return None
    places = _places(sample)
    if len(places) < _FEWEST_COLUMNS:
        return None
    asked = np.random.default_rng(0).choice(len(sample), _N_ASKED, replace=False)
    if all(_twin(places, row) is None for row in asked[:_N_ASKED_FIRST]):
        return None
    pairs = np.array([(row, twin) for row in asked if (twin := _twin(places, row)) is not None])
    if len(pairs) < _FEWEST_COPIED * _N_ASKED:
        return None
    rows, twins = pairs.T
    doubt = 1 / len(pairs) if sample.y.ndim == 1 else 0  # with a rare class, all may agree by luck
    if disagreement(sample.y[rows], sample.y[twins]) + doubt >= _MOST_DISAGREEMENT * by_chance:
        return None
    is_steady = np.mean(np.abs(places[:, rows] - places[:, twins]) <= _CLOSE, axis=1) > 0.8
    return _clusters(places[is_steady].T) if is_steady.mean() >= 0.5 else None


def disagreement(some: Array, others: Array) -> float:
    """Of two sets of targets: the share of labels that differ, or the numbers' mean distance."""
    return float(np.mean(some != others if some.ndim == 1 else np.abs(some - others)))


def _places(sample: Sample) -> Floats:
    """Return [columns, rows]: a number's rank from 0 to 1, or a whole number for each level."""
    table, found = sample.table, []
    firsts = np.unique(table.layout.number_sources, return_index=True)[1]  # one part of each date
    columns = [table.numbers[:, slot] for slot in firsts] + list(table.codes.T)
    for cells in columns[:: 1 + len(columns) // _MOST_COLUMNS]:
        distinct, index, counts = np.unique(
            cells[sample.rows], return_inverse=True, return_counts=True
        )
        ranks = np.where(np.isnan(distinct), -1, (counts.cumsum() - counts / 2) / len(sample))
        if len(distinct) > 1:
            found.append(ranks[index] if cells.dtype.kind == "f" else index)
    return np.array(found, np.float32)


def _twin(places: Floats, row: int) -> int | None:
    """Return a near copy of the row, if it has a few and no other row comes anywhere near."""
    gaps, n_free = np.abs(places - places[:, [row]]), int(_FREE_SHARE * len(places))
    is_close = gaps <= _CLOSE
    close = np.flatnonzero(len(places) - is_close.sum(axis=0, dtype=np.int8) <= n_free)
    unequal = close[gaps[:, close].any(axis=0)]
    if not len(unequal) or len(close) > _MOST_COPIES:
        return None
    if np.count_nonzero((gaps > _NEARBY).sum(axis=0) <= n_free) > 1.5 * len(close):
        return None
    chances = is_close[is_close[:, unequal[0]]].mean(axis=1)
    is_unlikely = places.shape[1] * chances.prod() < _MOST_CHANCE_MATCHES
    return int(unequal[0]) if is_unlikely else None


def _clusters(points: Floats) -> Ints:
    """Join the points that are close in every column. Those of a crowd stay apart."""
    from scipy.sparse import coo_array, csgraph
    from scipy.spatial import KDTree

    n_rows = len(points)
    found = KDTree(points).query(points, _MOST_COPIES, p=np.inf, distance_upper_bound=_CLOSE)[1]
    rows, ranks = np.nonzero(found < n_rows)
    links = coo_array((np.ones(len(rows)), (rows, found[rows, ranks])), (n_rows, n_rows))
    numbers = csgraph.connected_components(links, directed=False)[1]
    is_few = np.bincount(numbers)[numbers] <= _MOST_COPIES
    return np.where(is_few, numbers, n_rows + np.arange(n_rows))
