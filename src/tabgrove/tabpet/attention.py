"""Attention between a row's tokens, and SAINT's between rows. Arrays are as in `kernels.py`.

A few short tokens make matrices too small for a matrix library, but sixteen rows side by side need
no shuffling at all. The weights are never stored: the backward pass makes them again.
"""

from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.neural.noise import stretch_at
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import Lanes, Tiles, after, clip, dot, exp, fma, splat, tiles
from tabgrove.runtime.products import LANES
from tabgrove.tabpet.kernels import Dropout, clear, kept

QUERIES_AT_ONCE = 8  # whose weights fit in the first cache, beside a head's keys

_Matrix = tuple[Tiles, int, int]  # of tiles, with the steps along its two axes


class References(NamedTuple):
    """The rows that every row attends to, as one tile sees them."""

    pairs: Floats  # [2 * width, rows]: their keys, and then their values
    n_rows: int
    n_own: int  # the tile's first lanes that are references themselves


@bare_kernel
def attend(
    queries: Floats,
    n_queries: int,
    pairs: Floats,  # keys, and then values
    n: int,
    n_heads: int,
    dropout: Dropout,
    room: Floats,
    out: Floats,
) -> None:
    size, weights, line, own_line = (
        len(queries) // n_heads,
        tiles(room, LANES),
        n | 1,
        n_queries | 1,
    )
    for unit in range(0, len(queries), size):
        keys, values = tiles(pairs[unit], LANES), tiles(pairs[len(queries) + unit], LANES)
        for first in range(0, n_queries, QUERIES_AT_ONCE):
            count = min(QUERIES_AT_ONCE, n_queries - first)
            asking = after(tiles(queries[unit], LANES), first), 1, own_line
            _products((keys, 1, line), asking, (n, count, size), False, (weights, 1, n))
            for i in range(count):
                own, start = after(weights, i * n), stretch_at(dropout.seed, unit, first + i)
                inverse = _unscaled_softmax(own, n, size)
                for j in range(n):
                    own[j] *= inverse * kept(dropout, start, j)
            into = after(tiles(out[unit], LANES), first), own_line, 1
            _products((values, line, 1), (weights, n, 1), (size, count, n), False, into)


@bare_kernel
def attend_back(
    queries: Floats,
    n_queries: int,
    pairs: Floats,
    n: int,
    n_heads: int,
    dropout: Dropout,
    room: Floats,
    d_out: Floats,
    d_queries: Floats,  # this and the next are overwritten
    d_pairs: Floats,
) -> None:
    size, weights, line, own_line = (
        len(queries) // n_heads,
        tiles(room, LANES),
        n | 1,
        n_queries | 1,
    )
    d_logits = after(weights, QUERIES_AT_ONCE * n)
    for unit in range(0, len(queries), size):
        keys, values = tiles(pairs[unit], LANES), tiles(pairs[len(queries) + unit], LANES)
        d_keys = tiles(d_pairs[unit], LANES), line, 1
        d_values = tiles(d_pairs[len(queries) + unit], LANES), line, 1
        for first in range(0, n_queries, QUERIES_AT_ONCE):
            count, adds = min(QUERIES_AT_ONCE, n_queries - first), first > 0
            asking = after(tiles(queries[unit], LANES), first)
            d_own = after(tiles(d_out[unit], LANES), first)
            by_token, by_unit = (n, count, size), (size, n, count)
            _products((keys, 1, line), (asking, 1, own_line), by_token, False, (weights, 1, n))
            _products((values, 1, line), (d_own, 1, own_line), by_token, False, (d_logits, 1, n))
            for i in range(count):
                start = stretch_at(dropout.seed, unit, first + i)
                _softmax_back(
                    after(weights, i * n), after(d_logits, i * n), n, size, dropout, start
                )
            _products((d_own, own_line, 1), (weights, 1, n), by_unit, adds, d_values)
            _products((asking, own_line, 1), (d_logits, 1, n), by_unit, adds, d_keys)
            into = after(tiles(d_queries[unit], LANES), first), own_line, 1
            _products((keys, line, 1), (d_logits, n, 1), (size, count, n), False, into)


@bare_kernel
def attend_rows(
    queries: Floats,
    pairs: Floats,
    references: References,
    n_heads: int,
    dropout: Dropout,
    room: Floats,
    out: Floats,
) -> None:
    """A row attends to the references and, unless it is one of them, to itself."""
    width, n, weights = len(queries), references.n_rows, tiles(room, LANES)
    size = width // n_heads
    for first in range(0, width, size):
        _row_logits(queries, pairs, references, first, size, room)
        inverse, start = _unscaled_softmax(weights, n + 1, size), stretch_at(dropout.seed, first, 0)
        for j in range(n + 1):
            weights[j] *= inverse * kept(dropout, start, j)
        for unit in range(first, first + size):
            total = weights[n] * tiles(pairs, LANES)[width + unit]
            for j in range(n):
                total = fma(weights[j], references.pairs[width + unit, j], total)
            tiles(out, LANES)[unit] = total


@bare_kernel
def attend_rows_back(
    queries: Floats,
    pairs: Floats,
    references: References,
    n_heads: int,
    dropout: Dropout,
    room: Floats,
    d_out: Floats,
    d_queries: Floats,  # this and the next are overwritten
    d_pairs: Floats,
    d_references: Floats,
) -> None:
    width, n, weights = len(queries), references.n_rows, tiles(room, LANES)
    size, d_logits = width // n_heads, after(weights, n + 1)
    asking, own, d_own = tiles(queries, LANES), tiles(pairs, LANES), tiles(d_pairs, LANES)
    for first in range(0, width, size):
        _row_logits(queries, pairs, references, first, size, room)
        clear(room[(n + 1) * LANES : 2 * (n + 1) * LANES])
        for unit in range(first, first + size):
            d_mixed = tiles(d_out, LANES)[unit]
            d_logits[n] = fma(d_mixed, own[width + unit], d_logits[n])
            for j in range(n):
                d_logits[j] = fma(d_mixed, references.pairs[width + unit, j], d_logits[j])
        _softmax_back(weights, d_logits, n + 1, size, dropout, stretch_at(dropout.seed, first, 0))
        for unit in range(first, first + size):
            d_mixed, total = tiles(d_out, LANES)[unit], d_logits[n] * own[unit]
            d_own[unit], d_own[width + unit] = d_logits[n] * asking[unit], weights[n] * d_mixed
            for j in range(n):
                total = fma(d_logits[j], references.pairs[unit, j], total)
                d_references[unit, j] += dot(d_logits[j], asking[unit])
                d_references[width + unit, j] += dot(weights[j], d_mixed)
            tiles(d_queries, LANES)[unit] = total


@helper
def _row_logits(
    queries: Floats, pairs: Floats, references: References, first: int, size: int, room: Floats
) -> None:
    n, logits = references.n_rows, tiles(room, LANES)
    clear(room[: (n + 1) * LANES])
    for unit in range(first, first + size):
        query = tiles(queries, LANES)[unit]
        logits[n] = fma(query, tiles(pairs, LANES)[unit], logits[n])
        for j in range(n):
            logits[j] = fma(query, references.pairs[unit, j], logits[j])
    for lane in range(references.n_own):
        room[n * LANES + lane] = -1e30


@helper
def _unscaled_softmax(logits: Tiles, n: int, size: int) -> Lanes:
    """Turn products of `size` terms into odds, and return 1 over their sum."""
    top, total, root = logits[0], splat(logits, 0), np.float32(1 / np.sqrt(size))
    for j in range(1, n):
        top = clip(top, logits[j], np.inf)
    for j in range(n):
        logits[j] = odds = exp((logits[j] - top) * root)
        total += odds
    return 1.0 / total


@helper
def _softmax_back(
    logits: Tiles, d_weights: Tiles, n: int, size: int, dropout: Dropout, start: int
) -> None:
    """The logits become the weights after dropout, and those's gradients the logits'."""
    inverse, mean = _unscaled_softmax(logits, n, size), splat(logits, 0)
    for j in range(n):
        d_weights[j] *= kept(dropout, start, j)
        mean = fma(logits[j], d_weights[j], mean)
    mean, root = mean * inverse, np.float32(1 / np.sqrt(size))
    for j in range(n):
        weight = logits[j] * inverse
        logits[j], d_weights[j] = (
            weight * kept(dropout, start, j),
            (d_weights[j] - mean) * weight * root,
        )


@helper
def _products(
    a: _Matrix, b: _Matrix, sizes: tuple[int, int, int], adds: bool, out: _Matrix
) -> None:
    """Lane by lane, `out[i, j]` is the sum over k of `a[i, k] * b[j, k]`.

    Eight sums are held in registers. At the edges some of them repeat another.
    """
    (n_i, n_j, n_k), (a_tiles, a_i, a_k), (b_tiles, b_j, b_k), (into, out_i, out_j) = (
        sizes,
        a,
        b,
        out,
    )
    for i in range(0, n_i, 4):
        i1, i2, i3 = min(i + 1, n_i - 1), min(i + 2, n_i - 1), min(i + 3, n_i - 1)
        a0, a1 = after(a_tiles, i * a_i), after(a_tiles, i1 * a_i)
        a2, a3 = after(a_tiles, i2 * a_i), after(a_tiles, i3 * a_i)
        out0, out1 = after(into, i * out_i), after(into, i1 * out_i)
        out2, out3 = after(into, i2 * out_i), after(into, i3 * out_i)
        for j in range(0, n_j, 2):
            j1 = min(j + 1, n_j - 1)
            left, right, at, at1 = (
                after(b_tiles, j * b_j),
                after(b_tiles, j1 * b_j),
                j * out_j,
                j1 * out_j,
            )
            l0 = l1 = l2 = l3 = r0 = r1 = r2 = r3 = splat(into, 0)
            if adds:
                l0, l1, l2, l3 = out0[at], out1[at], out2[at], out3[at]
                r0, r1, r2, r3 = out0[at1], out1[at1], out2[at1], out3[at1]
            for k in range(n_k):
                x, y = left[k * b_k], right[k * b_k]
                l0, r0 = fma(a0[k * a_k], x, l0), fma(a0[k * a_k], y, r0)
                l1, r1 = fma(a1[k * a_k], x, l1), fma(a1[k * a_k], y, r1)
                l2, r2 = fma(a2[k * a_k], x, l2), fma(a2[k * a_k], y, r2)
                l3, r3 = fma(a3[k * a_k], x, l3), fma(a3[k * a_k], y, r3)
            out0[at], out1[at], out2[at], out3[at] = l0, l1, l2, l3
            out0[at1], out1[at1], out2[at1], out3[at1] = r0, r1, r2, r3
