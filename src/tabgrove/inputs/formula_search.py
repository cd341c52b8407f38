"""Finding the formulas along which the residuals differ more than chance would make them.

Each candidate is cut into bins, and scored by the residuals' sums in those. One pass over the rows
gives every fold its own score, from the rows that it does not hold out.
"""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
from scipy.special import ndtri

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.inputs.formulas import MINUS, NOTHING, OVER, PLUS, TIMES, Formula
from tabgrove.inputs.residuals import Residuals
from tabgrove.runtime.kernels import kernel
from tabgrove.runtime.threads import map_tasks

_N_CUTS, _CUT_ROWS = 23, 192
_N_BINS = _N_CUTS + 2  # the last is for a missing result
_MOST_ROWS, _MOST_NUMBERS, _MOST_CANDIDATES, _CHUNK = 12_000, 100, 150_000, 128
_SHORTLIST, _MOST_FORMULAS = 150, 20
_FALSE_FINDS = 0.5  # that one fold can expect among all the candidates
_FITTED_SHARE = 0.5  # of a chosen column's bins, that is taken from the residuals
_PRIOR_ROWS = 5
_SHARE_FOR_TRIPLES = 0.9  # of their score, so that a pair does not get an idle third number
_TRIPLES = [(TIMES, OVER), (TIMES, TIMES), (OVER, OVER), (MINUS, OVER), (PLUS, OVER), (PLUS, MINUS)]


def search_formulas(
    residuals: Residuals, numbers: Ints, dates: Ints, offsets: Floats, most_cells: float
) -> list[list[Formula]]:
    """Return each fold's formulas of those slots. Candidates times rows stay below `most_cells`."""
    residuals, rng = residuals.thinned(_MOST_ROWS), np.random.default_rng(0)
    numbers = np.sort(rng.permutation(numbers)[:_MOST_NUMBERS])
    most = int(min(_MOST_CANDIDATES, most_cells / len(residuals.sample)))
    if not len(candidates := _candidates(numbers.tolist(), dates.tolist(), most, rng)):
        return [[] for _ in range(residuals.n_folds)]
    columns = _columns_of(residuals, offsets)

    def scores_of(start: int) -> Floats:
        return _scores(_bins(columns, candidates[start : start + _CHUNK]), *residuals[1:])

    scores = np.concatenate(map_tasks(scores_of, range(0, len(candidates), _CHUNK)))
    least = _least_score(len(candidates))
    singles = np.array([(slot, NOTHING, 0, NOTHING, 0) for slot in (*numbers, *dates)], np.int64)

    def chosen_for(fold: int) -> list[Formula]:
        best = np.argsort(-scores[:, fold], kind="stable")[:_SHORTLIST]
        if not len(best := best[scores[best, fold] > least]):
            return []
        return _formulas_among(residuals.for_fold(fold), offsets, singles, candidates[best], least)

    return map_tasks(chosen_for, range(residuals.n_folds))


def choose_columns(columns: Floats, n_given: int, residuals: Residuals, most: int) -> list[int]:
    """Of [columns, rows], choose among those after the given ones, and count them from there."""
    singles = np.array([(at, NOTHING, 0, NOTHING, 0) for at in range(len(columns))], np.int64)
    bins, least = _bins(columns, singles), _least_score(max(2, len(columns) - n_given))
    chosen = _one_by_one(bins, n_given, residuals, least, most, np.ones(len(columns)))
    return [at - n_given for at in chosen]


def _candidates(
    numbers: Sequence[int], dates: Sequence[int], most: int, rng: np.random.Generator
) -> Ints:
    """Return [candidates, 5]: the pairs first, and then as many drawn triples as there is room."""
    pairs = [Formula(a, MINUS, b) for a, b in combinations(dates, 2)]
    of_numbers = product((OVER, MINUS, TIMES, PLUS), combinations(numbers, 2))
    pairs += [Formula(a, operation, b) for operation, (a, b) in of_numbers]
    found = np.array(pairs[:most], np.int64).reshape(-1, 5)
    if len(numbers) < 3 or len(found) == most:
        return found
    size = min(3 * most, 20 * len(numbers) ** 3)
    (a, b, c), (first, second) = rng.choice(numbers, (3, size)), rng.choice(_TRIPLES, size).T
    # The first two may swap places, but for a / b / c, where the last two may.
    is_plain = np.where(first == OVER, b < c, a < b) & (a != b) & (a != c) & (b != c)
    is_plain &= (second != TIMES) | (b < c)
    triples = rng.permutation(np.unique(np.c_[a, first, b, second, c][is_plain], axis=0))
    return np.r_[found, triples[: most - len(found)]]


def _columns_of(residuals: Residuals, offsets: Floats) -> Floats:
    return np.ascontiguousarray((residuals.sample.own_table().numbers + offsets).T, np.float32)


def _least_score(n_candidates: int) -> float:
    return float(-ndtri(_FALSE_FINDS / n_candidates))


def _formulas_among(
    residuals: Residuals, offsets: Floats, singles: Ints, shortlist: Ints, least: float
) -> list[Formula]:
    candidates = np.r_[singles, shortlist]
    bins = _bins(_columns_of(residuals, offsets), candidates)
    preferences = np.where(candidates[:, 3] == NOTHING, 1, _SHARE_FOR_TRIPLES)
    chosen = _one_by_one(bins, len(singles), residuals, least, _MOST_FORMULAS, preferences)
    return [Formula(*each) for each in candidates[chosen].tolist()]


def _one_by_one(
    bins: Array, n_given: int, residuals: Residuals, least: float, most: int, preferences: Floats
) -> list[int]:
    """Take the best candidate, let it explain a part of the residuals, and score the others anew.

    The first columns are given. They compete too, so that no other gets credit for what they say.
    """
    chosen, slopes = list[int](), residuals.slopes.copy()
    prior = _PRIOR_ROWS * residuals.variances.mean(axis=1)
    for _ in range(3 * most):
        scores = _scores(bins, residuals.starts, slopes, residuals.variances)[:, 0]
        scores[chosen] = 0
        best = int(np.argmax(scores * (scores > least) * preferences))
        if scores[best] <= least or len(chosen) == most:
            break
        for own, variances, least_variance in zip(slopes, residuals.variances, prior, strict=True):
            steps = np.bincount(bins[best], own) / (
                np.bincount(bins[best], variances) + least_variance
            )
            own -= _FITTED_SHARE * steps[bins[best]] * variances
        if best >= n_given:
            chosen.append(best)
    return chosen


@kernel
def _bins(columns: Floats, candidates: Ints) -> Array:
    """Return uint8 [candidates, rows]. A few rows settle the cuts, as thousands need their own."""
    n_rows = columns.shape[1]
    bins, values = np.zeros((len(candidates), n_rows), np.uint8), np.empty(n_rows, np.float32)
    drawn = np.empty(_CUT_ROWS, np.float32)
    for i in range(len(candidates)):
        own, first = bins[i], columns[candidates[i, 0]]
        for row in range(n_rows):
            values[row] = first[row]
        for step in (1, 3):
            operation, other = candidates[i, step], columns[candidates[i, step + 1]]
            if operation == MINUS:
                for row in range(n_rows):
                    values[row] -= other[row]
            elif operation == PLUS:
                for row in range(n_rows):
                    values[row] += other[row]
            elif operation == TIMES:
                for row in range(n_rows):
                    values[row] *= other[row]
            elif operation == OVER:
                for row in range(n_rows):
                    values[row] /= other[row]
        n_drawn = 0
        for row in range(0, n_rows, 1 + n_rows // _CUT_ROWS):
            if np.isfinite(values[row]):
                place = n_drawn  # an insertion sort, which compiles far sooner than NumPy's
                while place and drawn[place - 1] > values[row]:
                    drawn[place], place = drawn[place - 1], place - 1
                drawn[place], n_drawn = values[row], n_drawn + 1
        for number in range(1, 1 + _N_CUTS * (n_drawn > 0)):
            cut = drawn[number * n_drawn // (_N_CUTS + 1)]
            if number < _N_CUTS and cut == drawn[(number + 1) * n_drawn // (_N_CUTS + 1)]:
                for row in range(n_rows):  # a common value gets a bin of its own
                    own[row] += values[row] >= cut
            else:
                for row in range(n_rows):
                    own[row] += values[row] > cut
        for row in range(n_rows):
            own[row] = own[row] if np.isfinite(values[row]) else _N_BINS - 1
    return bins


@kernel
def _scores(bins: Array, starts: Ints, slopes: Floats, variances: Floats) -> Floats:
    """Return [candidates, folds]: by how many deviations each chi-square lies above chance."""
    n_parts = len(starts) - 1
    scores = np.zeros((len(bins), n_parts - 1))
    sums, squares, freedom = (
        np.empty((n_parts + 1, _N_BINS, 3)),
        np.empty(n_parts),
        np.empty(n_parts),
    )
    for i in range(len(bins)):
        own = bins[i]
        squares[:], freedom[:] = 0, 0
        for output in range(len(slopes)):
            sums[:] = 0
            for part in range(n_parts):
                for row in range(np.uintp(starts[part]), np.uintp(starts[part + 1])):
                    slope = slopes[output, row]
                    sums[part, own[row], 0] += slope
                    sums[part, own[row], 1] += slope * slope
                    sums[part, own[row], 2] += variances[output, row]
                for place in range(_N_BINS):
                    for kind in range(3):
                        sums[n_parts, place, kind] += sums[part, place, kind]
            for fold in range(n_parts - 1):
                for place in range(_N_BINS):
                    whole, left_out = sums[n_parts, place], sums[fold, place]
                    # The larger of the seen and the expected variance, as either can be too low.
                    variance = max(whole[1] - left_out[1], whole[2] - left_out[2])
                    if variance > 1e-12:
                        squares[fold] += (whole[0] - left_out[0]) ** 2 / variance
                        freedom[fold] += 1
        for fold in range(n_parts - 1):
            if freedom[fold]:  # its cube root is nearly normal (Wilson and Hilferty, 1931)
                spread = 2 / (9 * freedom[fold])
                root = (squares[fold] / freedom[fold]) ** (1 / 3)
                scores[i, fold] = (root - 1 + spread) / np.sqrt(spread)
    return scores
