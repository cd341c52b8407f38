"""Rows that are copies of each other. Held out apart, each would give the other's target away."""

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.fitting.near_copies import disagreement, find_near_copies
from tabgrove.table.hashing import row_hashes
from tabgrove.table.table import SparseTable
from tabgrove.targets.samples import Sample

_MOST_CHANCE_MATCHES = 0.05  # that a row can expect, if it is to count as a copy
_MOST_DISAGREEMENT = 0.5  # between copies' targets, over that between any two rows
_FEWEST_COPIES = 0.005  # of the rows
_MOST_COLUMNS_WEIGHED = 64


def find_copies(everything: Sample) -> Ints | None:
    """Number the rows so that copies share a number. Return None if there are hardly any."""
    sample = everything.weighted_rows()
    strangers = np.random.default_rng(0).integers(len(sample), size=(2, 20_000))
    by_chance = disagreement(sample.y[strangers[0]], sample.y[strangers[1]])
    own = find_near_copies(sample, by_chance)
    if own is None and (own := _equal_rows(sample, by_chance)) is None:
        return None
    copies = np.zeros(len(everything), np.int64)
    copies[everything.weight > 0] = np.unique(own, return_inverse=True)[1]
    return copies


def _equal_rows(sample: Sample, by_chance: float) -> Ints | None:
    """Return each row's first copy.

    Equal rows are no copies if their cells are common enough to meet by chance, or if their targets
    differ as those of strangers do. New rows will repeat such rows too, so held-out ones should.
    """
    hashes = _row_hashes(sample)
    ordered = np.sort(hashes)  # far lighter than what follows, which few tables need
    if np.count_nonzero(ordered[1:] == ordered[:-1]) <= _FEWEST_COPIES * len(sample):
        return None
    _, first, numbers, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    is_unlikely = np.log(len(sample)) + _log_chances(sample, first) < np.log(_MOST_CHANCE_MATCHES)
    is_copied = (is_unlikely & (sizes > 1))[numbers]
    later = np.flatnonzero(is_copied & (first[numbers] != np.arange(len(sample))))
    if len(later) <= _FEWEST_COPIES * len(sample):
        return None
    own = np.where(is_copied, first[numbers], np.arange(len(sample)))
    agree = disagreement(sample.y[later], sample.y[own[later]]) <= _MOST_DISAGREEMENT * by_chance
    return own if agree else None


def _row_hashes(sample: Sample) -> Array:
    table = sample.table
    if not table.layout.sparse:
        return row_hashes(table)[sample.rows]
    return (table.numbers @ np.random.default_rng(0).random(table.layout.n_columns))[sample.rows]


def _log_chances(sample: Sample, rows: Ints) -> Floats:
    """Return the log chance that a row has the cells of each of these, were cells independent."""
    table, total = sample.table, np.zeros(len(rows))
    if isinstance(table, SparseTable):
        return -3.0 * np.diff(table.numbers.indptr)[sample.rows[rows]]
    firsts = np.unique(table.layout.number_sources, return_index=True)[1]  # one part of each date
    columns = [table.numbers[:, slot] for slot in firsts] + list(table.codes.T)
    for cells in columns[:: 1 + len(columns) // _MOST_COLUMNS_WEIGHED]:
        _, index, counts = np.unique(cells[sample.rows], return_inverse=True, return_counts=True)
        total += np.log(counts[index[rows]] / len(sample))
    return total
