"""Entmax 1.5 along the first axis of a matrix, for its columns `first` to `last`.

`entmax.py` has the twin.
"""

import numpy as np

from tabgrove.arrays import Floats, aligned_empty
from tabgrove.runtime.kernels import bare_kernel

BLOCK = 128  # distributions solved together, so that the inner loops vectorise


def new_room() -> Floats:
    """Return one thread's working space."""
    return aligned_empty(4, BLOCK)


@bare_kernel
def solve(logits: Floats, first: int, last: int, room: Floats, p: Floats) -> None:
    """Newton's method on |relu(z - t)| = 2, which is convex, so t rises to the root. No sort."""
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
