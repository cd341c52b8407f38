"""The losses and scores that are computed often enough to need no input checks."""

import numpy as np

from tabgrove.arrays import Array, Floats, Ints

PROBABILITY_FLOOR = 1e-15


def log_losses(probabilities: Floats, y: Array) -> Floats:
    """Return each row's loss. `y` holds class numbers, or 0 and 1 for each of several labels."""
    if y.ndim == 2:
        of_truth = np.where(y == 1, probabilities, 1 - probabilities)
    else:
        of_truth = np.take_along_axis(probabilities, y[:, None], axis=1)
    return np.asarray(-np.log(np.maximum(of_truth, PROBABILITY_FLOOR)).mean(axis=1))


def pinball_losses(predictions: Floats, y: Floats, quantile: Floats | float) -> Floats:
    error = y - predictions
    return np.asarray(np.maximum(quantile * error, (quantile - 1) * error))


def huber_losses(predictions: Floats, y: Floats, delta: Floats | float) -> Floats:
    size = np.abs(y - predictions)
    within = np.minimum(size, delta)
    return np.asarray(within * (size - within / 2))


def tweedie_deviances(predictions: Floats, y: Floats, power: float) -> Floats:
    """A power of 1 gives the Poisson deviance, and 2 the gamma deviance."""
    mean = np.maximum(predictions, 1e-100)
    if power == 1:
        return np.asarray(2 * (y * np.log(np.where(y > 0, y, 1) / mean) - y + mean))
    if power == 2:
        return np.asarray(2 * (np.log(mean / y) + y / mean - 1))
    low, high = 1 - power, 2 - power
    return np.asarray(2 * (y**high / (low * high) - y * mean**low / low + mean**high / high))


def query_ndcgs(scores: Floats, relevance: Floats, query: Ints, top: int | None) -> Floats:
    """Return each query's NDCG with gain 2**relevance - 1, or NaN if no row is relevant.

    Rows with equal scores share their gains, so the order of the input cannot help.
    """
    n_queries = int(query.max()) + 1
    highest = np.zeros(n_queries)
    np.maximum.at(highest, query, relevance)
    gains = np.exp2(relevance - highest[query]) - np.exp2(-highest[query])  # scaled: no overflow

    def discounted(by: Floats) -> Floats:
        order = np.lexsort((-by, query))
        queries, keys = query[order], by[order]
        rank = np.arange(len(order)) - np.searchsorted(queries, queries)
        discounts = np.where(rank < (top or len(order)), 1 / np.log2(rank + 2), 0)
        tie = np.cumsum(np.r_[True, (queries[1:] != queries[:-1]) | (keys[1:] != keys[:-1])]) - 1
        shared = (np.bincount(tie, gains[order]) / np.bincount(tie))[tie]
        return np.asarray(np.bincount(queries, shared * discounts, n_queries), np.float64)

    best = discounted(relevance)
    return np.asarray(discounted(scores) / np.where(best > 0, best, np.nan))


def ndcg(
    scores: Floats, relevance: Floats, query: Ints, top: int | None, weight: Floats | None = None
) -> float:
    """Average the NDCG of the queries that have a relevant row, by their rows' mean weight."""
    each = query_ndcgs(scores, relevance, query, top)
    ranked = ~np.isnan(each)
    if not ranked.any():
        return float("nan")
    weights = np.bincount(query, weight)[ranked] / np.bincount(query)[ranked]
    return float(np.average(each[ranked], weights=weights))
