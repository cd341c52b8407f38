"""Entmax along the first axis of a matrix. `torch/entmax.py` has the twin."""

import numpy as np

from tabgrove.arrays import Floats, aligned_empty
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import (
    Lanes,
    Tiles,
    any_set,
    at_least,
    clip,
    exp,
    fma,
    quick_log,
    skip,
    splat,
    sqrt,
    tiles,
)
from tabgrove.runtime.products import LANES

BLOCK = 128  # distributions solved together, so that the inner loops vectorise
_NEARLY_SOFTMAX = 1.0001  # below this alpha, rounding is larger than the difference


def entmax_of(logits: Floats, alpha: float) -> Floats:
    if alpha == 1.5:
        p = np.empty_like(logits)
        solve(logits, 0, p.shape[1], new_room(), p)
        return p
    padded = np.pad(logits, [(0, 0), (0, -logits.shape[1] % LANES)])
    solve_for(float(alpha), padded, p := np.empty_like(padded))
    return np.ascontiguousarray(p[:, : logits.shape[1]])


def new_room() -> Floats:
    """Return one thread's working space."""
    return aligned_empty(4, BLOCK)


@bare_kernel
def solve(logits: Floats, first: int, last: int, room: Floats, p: Floats) -> None:
    """Solve columns `first` to `last` for an alpha of 1.5, without a sort.

    This is Newton's method on |relu(z - t)| = 2, which is convex, so t rises to the root.
    """
    zero, two = np.float32(0), np.float32(2)
    t, top, sums, squares = room[0], room[1], room[2], room[3]
    for start in range(first, last, BLOCK):
        size = min(BLOCK, last - start)
        top[:] = -np.inf
        for option in range(len(logits)):
            z = logits[option, start : start + size]
            for i in range(size):
                top[i] = z[i] if z[i] > top[i] else top[i]
        for option in range(len(logits)):  # shift first, or large logits round t away
            z, out = logits[option, start : start + size], p[option, start : start + size]
            for i in range(size):
                out[i] = z[i] - top[i]
        t[:] = -two
        for _ in range(50):
            sums[:] = 0
            squares[:] = 0
            for option in range(len(logits)):
                z = p[option, start : start + size]
                for i in range(size):
                    excess = z[i] - t[i] if z[i] > t[i] else zero
                    sums[i] += excess
                    squares[i] += excess * excess
            unsolved = 0
            for i in range(size):
                unsolved += squares[i] > np.float32(4.00002)
            if unsolved == 0:
                break
            for i in range(size):
                t[i] += (squares[i] - two * np.sqrt(squares[i])) / sums[i]
        for i in range(size):
            squares[i] = np.float32(1) / squares[i]
        for option in range(len(logits)):
            out = p[option, start : start + size]
            for i in range(size):
                excess = zero if out[i] <= t[i] else out[i] - t[i]
                out[i] = excess * excess * squares[i]


@bare_kernel
def backward(p: Floats, d_p: Floats, first: int, last: int, room: Floats, d_logits: Floats) -> None:
    sums, means = room[0], room[1]
    for start in range(first, last, BLOCK):
        stop = min(start + BLOCK, last)
        sums[:] = 0
        means[:] = 0
        for option in range(len(p)):
            share = p[option, start:stop]
            d = d_p[option, start:stop]
            s = d_logits[option, start:stop]
            for i in range(stop - start):
                root = np.sqrt(share[i])
                s[i] = root
                sums[i] += root
                means[i] += root * d[i]
        for i in range(stop - start):
            means[i] /= sums[i]
        for option in range(len(p)):
            d, s = d_p[option, start:stop], d_logits[option, start:stop]
            for i in range(stop - start):
                s[i] *= d[i] - means[i]


@bare_kernel
def solve_for(alpha: float, logits: Floats, p: Floats) -> None:
    """Solve for any alpha, and for many options. The columns come in whole LANES."""
    n_options, width = logits.shape
    excess, n_tiles = alpha - 1 if alpha >= _NEARLY_SOFTMAX else 0.0, width // LANES
    for first in range(0, width, LANES):
        z, out = skip(tiles(logits, LANES), first), skip(tiles(p, LANES), first)
        top, total = z[0], splat(z, 0)
        for option in range(n_options):
            top = clip(top, z[option * n_tiles], np.inf)
        if excess == 0.5:
            threshold = _by_newton(z, n_options, n_tiles, top)
        else:
            threshold = _by_bisection(z, n_options, n_tiles, top, excess)
        for option in range(n_options):
            out[option * n_tiles] = share = _share(z[option * n_tiles] - top - threshold, excess)
            total += share
        inverse = 1.0 / total
        for option in range(n_options):
            out[option * n_tiles] *= inverse


@helper
def _by_newton(z: Tiles, n_options: int, step: int, top: Lanes) -> Lanes:
    """As in `solve`."""
    threshold = splat(z, -2)
    for _ in range(50):
        sums = squares = splat(z, 0)
        for option in range(n_options):
            excess = clip(z[option * step] - top - threshold, 0, np.inf)
            sums, squares = sums + excess, fma(excess, excess, squares)
        if not any_set(at_least(squares, 4.00002)):
            break
        threshold += (squares - sqrt(squares) * 2.0) / sums
    return threshold + 2.0


@helper
def _by_bisection(z: Tiles, n_options: int, step: int, top: Lanes, excess: float) -> Lanes:
    low, span = splat(z, 0), (1 - n_options**-excess) / excess  # there no share is over 1 / options
    for _ in range(26 if excess else 0):
        span, total = span / 2, splat(z, 0)
        for option in range(n_options):
            total += _share(z[option * step] - top - (low + span), excess)
        low += at_least(total, 1) * span
    return low


@bare_kernel
def to_slopes(alpha: float, shares: Floats) -> None:
    """Raise shares that are not zero to the power 2 - alpha, of which entmax's Jacobian is made."""
    if alpha == 1.5:
        for i in range(len(shares)):
            shares[i] = np.sqrt(shares[i])
    elif alpha != 1:
        for i in range(len(shares)):
            shares[i] = 1 if alpha == 2 else shares[i] ** np.float32(2 - alpha)


@helper
def _share(z: Lanes, excess: float) -> Lanes:
    """Return (1 + excess * z) ** (1 / excess), or its limit at 0, where `excess` is alpha - 1."""
    if excess == 0:
        return exp(z)
    base = clip(z * excess + 1.0, 0, np.inf)
    if excess == 1:
        return base
    if excess == 0.5:
        return base * base
    return exp(quick_log(clip(base, 1e-30, np.inf)) * (1 / excess)) * at_least(base, 1e-30)
