"""The loss and the score of an order within each query."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.losses.squared import SquaredError


@dataclass(frozen=True)
class Listwise(SquaredError):
    """ListNet (Cao et al., 2007): the softmax of a query's scores against its shares of gain.

    Each query counts in proportion to its rows, and one with no relevant row not at all. The loss
    ties rows together, so it has a kernel and a twin of its own. Where rows must be compared one by
    one, the squared error stands in for it.
    """

    name: ClassVar[str] = "listwise"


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
