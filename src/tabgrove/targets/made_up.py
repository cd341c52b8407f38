"""Rows that are like the training rows but are no one's, for a model to store in their place."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.table import SparseTable, Table
from tabgrove.targets.samples import Sample

_MOST_DONORS, _FEWEST_DONORS = 720, 30  # in all, and for one made-up row
_POOLS = 64  # a number becomes the mean of about this share of the donors' values
_TRIES, _MOST_CELLS = 12, 4_000_000


def made_up_rows(sample: Sample, count: int, rng: np.random.Generator) -> Table:
    """Return rows in which every cell comes from another row, and no number is one row's own."""
    donors = _blurred(_donors(sample, rng)[0])
    return _drawn_apart(donors, [np.arange(len(donors))] * count, rng)


def made_up_spanning_rows(
    predict: Callable[[Table], Floats], sample: Sample, count: int, rng: np.random.Generator
) -> Table:
    """Return made-up rows whose predictions span those of real ones, so that their mean is typical.

    The real rows are put in the order of their predictions, and cut into `count` parts. Each part
    gets the one of several made-up rows whose prediction is nearest to its mean prediction.
    """
    real, weight = _donors(sample, rng)
    predictions = predict(real)
    order = np.lexsort((predictions.max(axis=1), predictions.argmax(axis=1)))
    # Every part has the same weight. Cells are drawn from it, and if it is small from beside it.
    shares = np.cumsum(weight[order], dtype=np.float64) / weight.sum(dtype=np.float64)
    cuts = np.searchsorted(shares, np.arange(count + 1) / count).clip(max=len(order) - 1)
    parts = [order[cuts[i] : cuts[i + 1] + 1] for i in range(count)]
    wanted = np.array([np.average(predictions[own], axis=0, weights=weight[own]) for own in parts])
    circles = [_widened(order, cuts[i], cuts[i + 1] + 1) for i in range(count)]

    n_tries = int(np.clip(_MOST_CELLS // (count * real.row_size), 1, _TRIES))
    tried = _drawn_apart(_blurred(real), circles * n_tries, rng)
    misses = _misses(predict(tried).reshape(n_tries, count, -1), wanted)
    chosen = tried.take(misses.argmin(axis=0) * count + np.arange(count))
    if real.layout.sparse:
        return chosen
    # Where columns go closely together, parting them gives wild predictions, and a mean does not.
    spreads = np.array([np.ptp(predictions[own], axis=0).sum() for own in circles])
    means = replace(chosen, numbers=np.array([_means(real.numbers[own]) for own in circles]))
    is_tame = misses.min(axis=0) <= np.maximum(spreads, _misses(predict(means), wanted))
    return chosen.mixed_with(means, lambda rows, columns: is_tame[rows] & (columns >= 0))


def _donors(sample: Sample, rng: np.random.Generator) -> tuple[Table, Floats]:
    some = sample.take(np.sort(rng.choice(len(sample), min(len(sample), _MOST_DONORS), False)))
    return some.table.take(some.rows), some.weight


def _widened(order: Ints, start: int, stop: int) -> Ints:
    size = min(len(order), max(stop - start, _FEWEST_DONORS))
    start = min(max(0, (start + stop - size) // 2), len(order) - size)
    return order[start : start + size]


def _misses(predictions: Floats, wanted: Floats) -> Floats:
    return np.nan_to_num(np.abs(predictions - wanted).sum(axis=-1), nan=np.inf)


def _means(numbers: Floats) -> Floats:
    """Return each slot's mean, or NaN where too few rows have a value."""
    n_known = np.count_nonzero(~np.isnan(numbers), axis=0)
    sums = np.nansum(numbers, axis=0, dtype=np.float64)
    return (sums / np.where(n_known >= FEWEST_ROWS, n_known, np.nan)).astype(np.float32)


def _blurred(table: Table) -> Table:
    """Replace each number that few of these rows share by a mean of those next to it in size."""
    if isinstance(table, SparseTable):
        return _blurred_sparse(table)
    size = max(FEWEST_ROWS, len(table) // _POOLS)
    order = np.argsort(table.numbers, axis=0)  # NaN comes last
    ordered = np.take_along_axis(table.numbers, order, axis=0)
    n_known = np.count_nonzero(~np.isnan(ordered), axis=0)
    # The last pool takes in what is left over, so none is smaller than `size`.
    ranks, n_pools = np.arange(len(table))[:, None], np.maximum(n_known // size, 1)
    pools = np.minimum(ranks // size, n_pools - 1) + len(table) * np.arange(ordered.shape[1])
    sums, counts = (
        np.bincount(pools.ravel(), each.ravel())[pools]
        for each in (np.nan_to_num(ordered), ~np.isnan(ordered))
    )
    means = sums / np.where(counts >= FEWEST_ROWS, counts, np.nan)
    numbers = np.empty_like(ordered)
    is_kept = np.isnan(ordered) | _is_shared(ordered, size)
    np.put_along_axis(numbers, order, np.where(is_kept, ordered, means), axis=0)
    return replace(table, numbers=numbers)


def _is_shared(ordered: Floats, size: int) -> Array:
    """Mark the cells of sorted columns that lie in a run of at least `size` equal ones."""
    n_starts = max(0, len(ordered) - size + 1)
    starts_run = ordered[:n_starts] == ordered[size - 1 :]
    is_shared = np.zeros(ordered.shape, bool)
    for offset in range(size):
        is_shared[offset : offset + n_starts] |= starts_run
    return is_shared


def _blurred_sparse(table: SparseTable) -> Table:
    """Each cell that is not zero becomes the mean of its column's, if enough rows have one."""
    cells = sparse.csr_array(table.numbers, copy=True)
    counts = np.bincount(cells.indices)[cells.indices]
    means = np.bincount(cells.indices, cells.data)[cells.indices] / counts
    cells.data = np.where(counts >= FEWEST_ROWS, means, 0).astype(np.float32)
    cells.eliminate_zeros()
    return replace(table, numbers=cells)


def _drawn_apart(table: Table, circles: list[Ints], rng: np.random.Generator) -> Table:
    """Make a row from each circle of rows. Its slots take turns, so neighbours never share one."""
    n_numbers, n_codes = table.numbers.shape[1], table.codes.shape[1]
    lines, codes = [], np.empty((len(circles), n_codes), np.int32)
    for line, circle in enumerate(circles):
        rows = np.resize(rng.permutation(circle), n_numbers + n_codes)
        codes[line] = table.codes[rows[n_numbers:], np.arange(n_codes)]
        if isinstance(table, SparseTable):
            own = sparse.coo_array(table.numbers[circle])
            own.data[circle[own.row] != rows[own.col]] = 0
            lines.append(sparse.csr_array(own.sum(axis=0).reshape(1, -1)))
        else:
            lines.append(table.numbers[rows[:n_numbers], np.arange(n_numbers)])
    numbers = sparse.vstack(lines, "csr") if table.layout.sparse else np.array(lines)
    return replace(table, numbers=numbers, codes=codes)
