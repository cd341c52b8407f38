"""The layers that work on each token alone, forward and backward. `blocks.py` has their twins.

An array here is [units, lanes]: a line holds `n` tokens of LANES rows each, and then any padding.
Backward passes add to the gradients that they are given.
"""

from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.neural.noise import WRAP, stretch_at
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import (
    Lanes,
    Tiles,
    after,
    at_least,
    clip,
    dot,
    fma,
    skip,
    splat,
    sqrt,
    tiles,
)
from tabgrove.runtime.products import LANES, add_products, multiply

NORM_EPSILON = 1e-5


class Dropout(NamedTuple):
    """Masks are never stored: the backward pass finds them again."""

    factors: Floats
    seed: int


@helper
def kept(dropout: Dropout, start: int, number: int) -> Lanes:
    """Return one tile of the factors that begin at `start`, which is from `stretch_at`."""
    return skip(tiles(dropout.factors, LANES), (start + number * LANES) & WRAP)[0]


@bare_kernel
def clear(x: Floats) -> None:
    view = tiles(x, LANES)
    for at in range(x.size // LANES):
        view[at] = splat(view, 0)


@bare_kernel
def linear(
    matrix: Floats, biases: Floats, x: Floats, residual: Floats, n: int, out: Floats
) -> None:
    """`residual` may have no units."""
    for unit in range(len(out)):
        line = tiles(out[unit], LANES)
        bias = splat(line, biases[unit])
        for t in range(n):
            line[t] = tiles(residual[unit], LANES)[t] + bias if len(residual) else bias
    multiply(matrix, len(x), 1, x, n * LANES, True, out)


@bare_kernel
def linear_back(
    matrix: Floats,
    x: Floats,
    n: int,
    d_out: Floats,
    room: Floats,
    d_matrix: Floats,
    d_biases: Floats,
    adds: bool,  # or else `d_x` is overwritten
    d_x: Floats,
) -> None:
    for unit in range(len(d_out)):
        line = tiles(d_out[unit], LANES)
        total = line[0]
        for t in range(1, n):
            total += line[t]
        d_biases[unit] += dot(total, splat(line, 1))
    add_products(d_out, x, n * LANES, room, d_matrix)
    multiply(matrix, 1, len(x), d_out, n * LANES, adds, d_x)


@helper
def moments_of(x: Tiles, n_units: int, step: int) -> tuple[Lanes, Lanes]:
    """Return one token's mean, and 1 over its deviation."""
    mean = squares = splat(x, 0)
    for unit in range(n_units):
        mean += x[unit * step]
    mean *= 1 / n_units
    for unit in range(n_units):
        centred = x[unit * step] - mean
        squares = fma(centred, centred, squares)
    return mean, 1.0 / sqrt(fma(squares, 1 / n_units, NORM_EPSILON))


@bare_kernel
def normalise(scale: Floats, shift: Floats, x: Floats, n: int, out: Floats) -> None:
    step = x.shape[1] // LANES
    for t in range(n):
        own, into = after(tiles(x, LANES), t), after(tiles(out, LANES), t)
        mean, inverse = moments_of(own, len(x), step)
        for unit in range(len(x)):
            into[unit * step] = fma((own[unit * step] - mean) * inverse, scale[unit], shift[unit])


@bare_kernel
def normalise_back(
    scale: Floats,
    x: Floats,
    n: int,
    d_out: Floats,
    room: Floats,
    d_scale: Floats,
    d_shift: Floats,
    d_x: Floats,
) -> None:
    n_units, step, sums = len(x), x.shape[1] // LANES, tiles(room, LANES)
    clear(room[: 2 * n_units * LANES])
    for t in range(n):
        own, d_own = after(tiles(x, LANES), t), after(tiles(d_out, LANES), t)
        (mean, inverse), into = moments_of(own, n_units, step), after(tiles(d_x, LANES), t)
        level = slope = splat(own, 0)
        for unit in range(n_units):
            d_value = d_own[unit * step]
            along = d_value * (own[unit * step] - mean) * inverse
            sums[2 * unit] += along
            sums[2 * unit + 1] += d_value
            level, slope = fma(d_value, scale[unit], level), fma(along, scale[unit], slope)
        level, slope = level * (1 / n_units), slope * inverse * (1 / n_units)
        for unit in range(n_units):
            inner = d_own[unit * step] * scale[unit] - level - (own[unit * step] - mean) * slope
            into[unit * step] = fma(inner, inverse, into[unit * step])
    for unit in range(n_units):
        d_scale[unit] += dot(sums[2 * unit], splat(sums, 1))
        d_shift[unit] += dot(sums[2 * unit + 1], splat(sums, 1))


@bare_kernel
def gate(x: Floats, n: int, dropout: Dropout, out: Floats) -> None:
    """ReGLU and dropout, from twice the units."""
    for unit in range(len(out)):
        value, opening = tiles(x[unit], LANES), tiles(x[len(out) + unit], LANES)
        into, start = tiles(out[unit], LANES), stretch_at(dropout.seed, 0, unit)
        for t in range(n):
            into[t] = value[t] * clip(opening[t], 0, np.inf) * kept(dropout, start, t)


@bare_kernel
def gate_back(x: Floats, n: int, dropout: Dropout, d_out: Floats, d_x: Floats) -> None:
    """Nothing else reads `x`, so `d_x` is overwritten."""
    for unit in range(len(d_out)):
        other, start = len(d_out) + unit, stretch_at(dropout.seed, 0, unit)
        value, opening = tiles(x[unit], LANES), tiles(x[other], LANES)
        d_value, d_opening = tiles(d_x[unit], LANES), tiles(d_x[other], LANES)
        for t in range(n):
            passed = tiles(d_out[unit], LANES)[t] * kept(dropout, start, t)
            passed *= at_least(opening[t], 1e-30)
            d_value[t], d_opening[t] = passed * opening[t], passed * value[t]


@bare_kernel
def rectify(x: Floats, given: Floats, drops: bool, dropout: Dropout, out: Floats) -> None:
    """Pass on `given` where `x` is positive, for one token. That serves in both directions."""
    start = stretch_at(dropout.seed, 0, 0)
    for unit in range(len(x)):
        passed = tiles(given, LANES)[unit] * at_least(tiles(x, LANES)[unit], 1e-30)
        tiles(out, LANES)[unit] = passed * kept(dropout, start, unit) if drops else passed


@bare_kernel
def copy(x: Floats, n_x: int, step: int, out: Floats, n_out: int, backwards: bool) -> None:
    """Copy every `step`th tile, as if both had no padding, or add those of `out` to them."""
    source, target = tiles(x, LANES), tiles(out, LANES)
    for number in range(len(x) * n_x // step):
        unit, token = divmod(np.uint32(number * step), np.uint32(n_x))
        at = np.intp(unit) * (n_x | 1) + np.intp(token)
        unit, token = divmod(np.uint32(number), np.uint32(n_out))
        to = np.intp(unit) * (n_out | 1) + np.intp(token)
        if backwards:
            source[at] += target[to]
        else:
            target[to] = source[at]
