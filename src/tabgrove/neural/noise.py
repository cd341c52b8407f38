"""Noise for kernels: stretches of a fixed table, which cost far less than drawing numbers."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.special import logit

from tabgrove.arrays import Floats, aligned_empty
from tabgrove.runtime.kernels import helper
from tabgrove.runtime.products import LANES

LONGEST_STRETCH = 16  # in tiles of LANES
_BITS = 10
_TILES = 2**_BITS
WRAP = _TILES * LANES - 1  # a mask for the places of a stretch of any length
_U: Any = np.uint64

NO_NOISE = aligned_empty(0, LANES)


@cache
def dropout_factors(rate: float) -> Floats:
    """Return zeros, and 1 over the share that is kept. Every lane drops exactly its share."""

    def factors(quantiles: Floats) -> Floats:
        kept = quantiles >= min(round(rate * _TILES), _TILES - 1) / _TILES
        return kept / kept.mean()

    return _table(factors)


@cache
def gumbel_noise() -> Floats:
    return _table(lambda quantiles: -np.log(-np.log(quantiles)))


@cache
def logistic_noise() -> Floats:
    return _table(logit)


@helper
def stretch_at(seed: int, a: int, b: int) -> int:
    """Return the first float of a stretch. A backward pass finds the same one again."""
    bits = (_U(seed) + _U(a) * _U(0x9E3779B97F4A7C15) + _U(b)) * _U(0xBF58476D1CE4E5B9)
    return LANES * int(np.int64((bits ^ bits >> _U(31)) * _U(0x94D049BB133111EB) >> _U(64 - _BITS)))


def _table(of_quantiles: Callable[[Floats], Floats]) -> Floats:
    """Each lane has the whole distribution. The end repeats the start, for stretches that wrap."""
    rng = np.random.default_rng(0)
    ranks = rng.random((_TILES, LANES)).argsort(axis=0)
    table = aligned_empty(_TILES + LONGEST_STRETCH, LANES)
    table[:] = np.resize(of_quantiles((ranks + rng.random(ranks.shape)) / _TILES), table.shape)
    return table
