"""Attention, layer norm and the gated activation. `operations.py` has their plain twins.

Tokens are [width, tokens, rows], with rows in the SIMD lanes. A few short tokens make matrices too
small for a matrix library, but sixteen rows side by side need no shuffling at all. Attention
weights and dropout masks are never stored: the backward pass makes them again.
"""

from typing import Any, NamedTuple

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.runtime.kernels import bare_kernel, helper, kernel
from tabgrove.runtime.lanes import Lanes, Tiles, after, at_least, clip, exp, fma, splat, tiles

LANES = 16
SPAN = 256  # cells of a line that the norm and the gate take at once
NOISE_TILES = 1024
NORM_EPSILON = 1e-5
F: Any = np.float32
U: Any = np.uint64


class Dropout(NamedTuple):
    """Masks are stretches of one fixed table, which costs far less than drawing numbers."""

    factors: Floats  # [NOISE_TILES + SPAN // LANES, LANES]: 0, or 1 over the share that is kept
    seed: int


@helper
def _place(dropout: Dropout, a: int, b: int) -> int:
    bits = (U(dropout.seed) + U(a) * U(0x9E3779B97F4A7C15) + U(b)) * U(0xBF58476D1CE4E5B9)
    return int(np.int64((bits ^ bits >> U(31)) * U(0x94D049BB133111EB) >> U(54)))


@bare_kernel
def attend(
    queries: Floats,  # [width, queries, rows]
    pairs: Floats,  # [2 * width, tokens, rows]: keys, then values
    n_heads: int,
    dropout: Dropout,
    start: int,  # tiles of rows
    stop: int,
    work: Floats,  # see `work_size`
    out: Floats,  # like `queries`
) -> None:
    size, n_tokens = len(queries) // n_heads, pairs.shape[1]
    keys, values, weights, query = _parts(work, size, n_tokens)
    factors, root = tiles(dropout.factors, LANES), F(size**-0.5)
    for tile in range(start, stop):
        for head in range(n_heads):
            _take(pairs, head * size, size, 0, n_tokens, tile, keys)
            _take(pairs, len(queries) + head * size, size, 0, n_tokens, tile, values)
            for i in range(queries.shape[1]):
                _take(queries, head * size, size, i, i + 1, tile, query)
                _softmax(query, keys, size, n_tokens, root, weights)
                place = _place(dropout, tile, head * n_tokens + i)
                for j in range(n_tokens):
                    weights[j] *= factors[(place + j) & (NOISE_TILES - 1)]
                _mix(weights, values, size, n_tokens, query)
                _put(query, head * size, size, i, i + 1, tile, out)


@bare_kernel
def attend_back(
    queries: Floats,
    pairs: Floats,
    n_heads: int,
    dropout: Dropout,
    start: int,
    stop: int,
    work: Floats,
    d_out: Floats,
    d_queries: Floats,
    d_pairs: Floats,
) -> None:
    size, n_tokens = len(queries) // n_heads, pairs.shape[1]
    keys, values, weights, query = _parts(work, size, n_tokens)
    d_keys, d_values, d_logits, d_own = _parts(work[len(work) // 2 :], size, n_tokens)
    factors, root = tiles(dropout.factors, LANES), F(size**-0.5)
    for tile in range(start, stop):
        for head in range(n_heads):
            _take(pairs, head * size, size, 0, n_tokens, tile, keys)
            _take(pairs, len(queries) + head * size, size, 0, n_tokens, tile, values)
            for at in range(size * n_tokens):
                d_keys[at] = d_values[at] = splat(keys, 0)
            for i in range(queries.shape[1]):
                _take(queries, head * size, size, i, i + 1, tile, query)
                _take(d_out, head * size, size, i, i + 1, tile, d_own)
                _softmax(query, keys, size, n_tokens, root, weights)
                place, mean = _place(dropout, tile, head * n_tokens + i), splat(keys, 0)
                for j in range(n_tokens):
                    kept = weights[j] * factors[(place + j) & (NOISE_TILES - 1)]
                    along = splat(keys, 0)
                    for d in range(size):
                        along = fma(d_own[d], values[j * size + d], along)
                        d_values[j * size + d] = fma(d_own[d], kept, d_values[j * size + d])
                    d_logits[j] = along = along * kept
                    mean += along
                for j in range(n_tokens):
                    d_logits[j] = d_logit = (d_logits[j] - weights[j] * mean) * root
                    for d in range(size):
                        d_keys[j * size + d] = fma(query[d], d_logit, d_keys[j * size + d])
                _mix(d_logits, keys, size, n_tokens, d_own)
                _put(d_own, head * size, size, i, i + 1, tile, d_queries)
            _put(d_keys, head * size, size, 0, n_tokens, tile, d_pairs)
            _put(d_values, len(queries) + head * size, size, 0, n_tokens, tile, d_pairs)


def work_size(head_width: int, n_tokens: int) -> int:
    return 2 * LANES * ((2 * head_width + 1) * n_tokens + head_width)


@helper
def _parts(work: Floats, size: int, n_tokens: int) -> tuple[Tiles, Tiles, Tiles, Tiles]:
    keys, each = tiles(work, LANES), size * n_tokens
    return keys, after(keys, each), after(keys, 2 * each), after(keys, 2 * each + n_tokens)


@helper
def _take(x: Floats, unit: int, size: int, first: int, last: int, tile: int, into: Tiles) -> None:
    """Some tokens of one head and tile, as [tokens, size]."""
    source, stride = after(tiles(x, LANES), tile), x.shape[2] // LANES
    for d in range(size):
        for j in range(first, last):
            into[(j - first) * size + d] = source[((unit + d) * x.shape[1] + j) * stride]


@helper
def _put(source: Tiles, unit: int, size: int, first: int, last: int, tile: int, x: Floats) -> None:
    into, stride = after(tiles(x, LANES), tile), x.shape[2] // LANES
    for d in range(size):
        for j in range(first, last):
            into[((unit + d) * x.shape[1] + j) * stride] = source[(j - first) * size + d]


@helper
def _softmax(query: Tiles, keys: Tiles, size: int, n_tokens: int, root: float, out: Tiles) -> None:
    top, total = splat(out, -np.inf), splat(out, 0)
    for j in range(0, n_tokens, 2):
        other = min(j + 1, n_tokens - 1)
        out[j], out[other] = a, b = _two_sums(
            query, after(keys, j * size), after(keys, other * size), size, 1
        )
        top = clip(clip(top, a, np.inf), b, np.inf)
    for j in range(n_tokens):
        out[j] = weight = exp((out[j] - top) * root)
        total += weight
    inverse = F(1) / total
    for j in range(n_tokens):
        out[j] *= inverse


@helper
def _mix(weights: Tiles, vectors: Tiles, size: int, n_tokens: int, out: Tiles) -> None:
    for d in range(0, size, 2):
        other = min(d + 1, size - 1)
        out[d], out[other] = _two_sums(
            weights, after(vectors, d), after(vectors, other), n_tokens, size
        )


@helper
def _two_sums(shared: Tiles, one: Tiles, other: Tiles, n: int, step: int) -> tuple[Lanes, Lanes]:
    a = b = splat(shared, 0)
    for i in range(n):
        a, b = fma(shared[i], one[i * step], a), fma(shared[i], other[i * step], b)
    return a, b


@kernel
def normalise(
    x: Floats,  # [width, cells]
    scale: Floats,
    shift: Floats,
    start: int,
    stop: int,
    moments: Floats,  # [2, cells]: each mean, and 1 over each deviation
    out: Floats,
) -> None:
    for first in range(start, stop, SPAN):
        last = min(first + SPAN, stop)
        mean, inverse = moments[0, first:last], moments[1, first:last]
        mean[:] = inverse[:] = 0
        for unit in range(len(x)):
            line = x[unit, first:last]
            for i in range(len(line)):
                mean[i] += line[i] * F(1 / len(x))
        for unit in range(len(x)):
            line = x[unit, first:last]
            for i in range(len(line)):
                inverse[i] += (line[i] - mean[i]) * (line[i] - mean[i])
        for i in range(len(mean)):
            inverse[i] = F(1) / np.sqrt(inverse[i] / F(len(x)) + F(NORM_EPSILON))
        for unit in range(len(x)):
            line = x[unit, first:last]
            into = out[unit, first:last]
            own_scale = scale[unit]
            own_shift = shift[unit]
            for i in range(len(line)):
                into[i] = (line[i] - mean[i]) * inverse[i] * own_scale + own_shift


@kernel
def normalise_back(
    x: Floats,
    scale: Floats,
    moments: Floats,
    d_out: Floats,
    start: int,
    stop: int,
    d_x: Floats,
    d_affine: Floats,  # [spans, 2, width]: each span's part for the scale and the shift
) -> None:
    level, slope = np.empty(SPAN, np.float32), np.empty(SPAN, np.float32)
    for first in range(start, stop, SPAN):
        last = min(first + SPAN, stop)
        mean, inverse = moments[0, first:last], moments[1, first:last]
        level[:] = slope[:] = 0
        for unit in range(len(x)):
            line = x[unit, first:last]
            d_line = d_out[unit, first:last]
            share = scale[unit] / F(len(x))
            of_scale = of_shift = F(0)
            for i in range(len(line)):
                along = d_line[i] * (line[i] - mean[i]) * inverse[i]
                of_scale, of_shift = of_scale + along, of_shift + d_line[i]
                level[i] += share * d_line[i]
                slope[i] += share * along
            d_affine[first // SPAN, 0, unit], d_affine[first // SPAN, 1, unit] = of_scale, of_shift
        for unit in range(len(x)):
            line = x[unit, first:last]
            d_line = d_out[unit, first:last]
            into = d_x[unit, first:last]
            own = scale[unit]
            for i in range(len(line)):
                normed = (line[i] - mean[i]) * inverse[i]
                into[i] = (own * d_line[i] - level[i] - normed * slope[i]) * inverse[i]


@bare_kernel
def gate(x: Floats, dropout: Dropout, start: int, stop: int, out: Floats) -> None:
    """ReGLU and dropout, for some units: [2 * units, cells] to [units, cells]."""
    factors = tiles(dropout.factors, LANES)
    for unit in range(start, stop):
        value = tiles(x[unit], LANES)
        opening = tiles(x[len(out) + unit], LANES)
        into = tiles(out[unit], LANES)
        for first in range(0, x.shape[1] // LANES, SPAN // LANES):
            mask = after(factors, _place(dropout, unit, first) - first)
            for t in range(first, min(first + SPAN // LANES, x.shape[1] // LANES)):
                into[t] = value[t] * clip(opening[t], 0, np.inf) * mask[t]


@bare_kernel
def gate_back(
    x: Floats, dropout: Dropout, d_out: Floats, start: int, stop: int, d_x: Floats
) -> None:
    factors, n_units = tiles(dropout.factors, LANES), len(d_out)
    for unit in range(start, stop):
        value = tiles(x[unit], LANES)
        opening = tiles(x[n_units + unit], LANES)
        d_own = tiles(d_out[unit], LANES)
        d_value, d_opening = tiles(d_x[unit], LANES), tiles(d_x[n_units + unit], LANES)
        for first in range(0, x.shape[1] // LANES, SPAN // LANES):
            mask = after(factors, _place(dropout, unit, first) - first)
            for t in range(first, min(first + SPAN // LANES, x.shape[1] // LANES)):
                passed = d_own[t] * mask[t] * at_least(opening[t], 1e-30)
                d_value[t], d_opening[t] = passed * opening[t], passed * value[t]
