"""Finding the subsets of columns such that rows which agree in them have alike residuals."""

import math

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.inputs.residuals import Residuals
from tabgrove.inputs.subsets import Subset
from tabgrove.runtime.kernels import kernel
from tabgrove.runtime.threads import map_tasks

_MOST_ROWS, _MOST_COLUMNS, _MOST_CANDIDATES = 40_000, 40, 1500
_CELLS_PER_ROW = 10  # what a row of one candidate costs, in rows of a formula
_MOST_SUBSETS = 12
_CERTAIN, _LIKELY = 5.0, 2.0  # deviations above chance
_LEAST_SHARE = 0.002  # of the residuals' variance
_LEAST_SHARED = 0.2  # of a number's cells must have a value that three rows share
_PRIOR_ROWS = 2.0
_LARGEST_KEY = 2**55  # which leaves room for the levels that only a larger sample has


def search_subsets(
    residuals: Residuals, slots: Ints, most_cells: float
) -> list[list[tuple[int, ...]]]:
    """Return each fold's subsets of those slots. Codes are counted on from the numbers."""
    residuals, rng = residuals.thinned(_MOST_ROWS), np.random.default_rng(0)
    slots = np.sort(rng.permutation(slots)[:_MOST_COLUMNS])
    coded = Subset.learn(residuals.sample, slots.tolist()).sample_of(residuals.sample).table
    codes, n_codes = np.ascontiguousarray(coded.codes.T), coded.layout.n_codes
    usable = np.flatnonzero(
        ((codes > 0).mean(axis=1) > _LEAST_SHARED) & (np.ptp(codes, axis=1) > 0)
    )
    most = int(min(_MOST_CANDIDATES, most_cells / (_CELLS_PER_ROW * len(coded))))
    candidates = _candidates(usable.tolist(), n_codes, most, rng)
    if not candidates:
        return [[] for _ in range(residuals.n_folds)]

    def scores_of(candidate: tuple[int, ...]) -> Floats:
        keys = _numbered_keys(codes, np.array(candidate), n_codes)
        return _scores(keys, residuals.starts, residuals.slopes[0])

    def chosen(shares: Floats, deviations: Floats) -> list[tuple[int, ...]]:
        """One subset must be beyond doubt. Many weaker ones then do more together than it alone."""
        if not ((deviations > _CERTAIN) & (shares > _LEAST_SHARE)).any():
            return []
        best = np.argsort(-shares * (deviations > _LIKELY), kind="stable")[:_MOST_SUBSETS]
        return [tuple(slots[list(candidates[i])].tolist()) for i in best if deviations[i] > _LIKELY]

    return [chosen(*own) for own in np.transpose(map_tasks(scores_of, candidates), (1, 2, 0))]


def _candidates(
    columns: list[int], n_codes: Ints, most: int, rng: np.random.Generator
) -> list[tuple[int, ...]]:
    """List each column, all together, and then drawn subsets of every size."""
    found = [(column,) for column in columns] + [tuple(columns)]
    for _ in range(2 * most if len(columns) > 2 else 0):
        size = round(math.exp(rng.uniform(math.log(2), math.log(len(columns)))))
        found.append(tuple(sorted(rng.permutation(columns)[:size].tolist())))
    sizes = n_codes.tolist()
    fitting = [
        own for own in dict.fromkeys(found) if 1 < math.prod(sizes[i] for i in own) < _LARGEST_KEY
    ]
    return fitting[:most]


@kernel
def _numbered_keys(codes: Array, columns: Ints, n_codes: Ints) -> Ints:
    """Give the rows that agree in these columns one number, counting from 0."""
    n_rows, bits = codes.shape[1], 1
    keys, numbers = np.zeros(n_rows, np.int64), np.empty(n_rows, np.int32)
    for column in columns:
        own, base = codes[column], n_codes[column]
        for row in range(n_rows):
            keys[row] = keys[row] * base + own[row]
    while 1 << bits < 2 * n_rows:
        bits += 1
    first_rows, n_found = np.full(1 << bits, -1, np.int32), 0  # a hash table with linear probing
    for row in range(n_rows):
        place = np.intp(
            np.uint64(keys[row]) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)
        )
        while first_rows[place] >= 0 and keys[first_rows[place]] != keys[row]:
            place = (place + 1) & (len(first_rows) - 1)
        if first_rows[place] < 0:
            first_rows[place], numbers[row], n_found = row, n_found, n_found + 1
        else:
            numbers[row] = numbers[first_rows[place]]
    return numbers


@kernel
def _scores(keys: Ints, starts: Ints, slopes: Floats) -> Floats:
    """Return [folds, 2]: the share of the residuals that keys explain, and that in deviations.

    Both come from the products of each two residuals with one key, whose mean is 0 by chance.
    """
    n_keys = 0
    for key in keys:
        n_keys = max(n_keys, key + 1)
    sums, scores = np.zeros((n_keys, 4)), np.zeros((len(starts) - 2, 2))
    _add_powers(keys, slopes, 0, len(keys), 1.0, sums)
    for fold in range(len(scores)):
        _add_powers(keys, slopes, starts[fold], starts[fold + 1], -1.0, sums)
        products, variance, total = 0.0, 0.0, 1e-30
        for key in range(n_keys):
            count, first, second, fourth = sums[key, 0], sums[key, 1], sums[key, 2], sums[key, 3]
            total += second
            if count >= 3:
                weight = 1 / (count + _PRIOR_ROWS)
                products += weight * (first * first - second)
                variance += 2 * weight * weight * (second * second - fourth)
        scores[fold, 0] = products / total
        scores[fold, 1] = products / np.sqrt(variance) if variance > 1e-12 * total**2 else 0
        _add_powers(keys, slopes, starts[fold], starts[fold + 1], 1.0, sums)
    return scores


@kernel
def _add_powers(
    keys: Ints, slopes: Floats, first: int, last: int, sign: float, sums: Floats
) -> None:
    for row in range(first, last):
        key, slope = keys[row], np.float64(slopes[row])
        sums[key, 0] += sign
        sums[key, 1] += sign * slope
        sums[key, 2] += sign * slope**2
        sums[key, 3] += sign * slope**4
