"""Terms times weights, and its transpose. Weights are [weights, padded outputs], laid flat."""

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.linear.basis import Terms
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.lanes import after, fma, splat, tiles

_WIDTH = 4


def padded_outputs(n_outputs: int) -> int:
    return 1 if n_outputs == 1 else -(-n_outputs // _WIDTH) * _WIDTH


@bare_kernel
def forward(terms: Terms, weights: Floats, out: Floats) -> None:
    """Fill `out` [rows, padded outputs]."""
    n_tiles = out.shape[1] // _WIDTH
    for row in range(len(out)):
        dense, indices, values = terms.dense[row], terms.indices[row], terms.values[row]
        if n_tiles == 0:
            single = np.float32(0)
            for i in range(len(dense)):
                single += dense[i] * weights[i]
            for i in range(len(indices)):
                single += values[i] * weights[indices[i]]
            out[row, 0] = single
        for tile in range(n_tiles):
            own = after(tiles(weights, _WIDTH), tile)
            total = of_entries = splat(own, 0)
            for i in range(len(dense)):
                total = fma(dense[i], own[i * n_tiles], total)
            for i in range(len(indices)):
                of_entries = fma(values[i], own[np.intp(indices[i]) * n_tiles], of_entries)
            tiles(out, _WIDTH)[row * n_tiles + tile] = total + of_entries


@bare_kernel
def backward(terms: Terms, d_out: Floats, gradient: Floats) -> None:
    """Add to `gradient`."""
    n_tiles = d_out.shape[1] // _WIDTH
    for row in range(len(d_out)):
        dense, indices, values = terms.dense[row], terms.indices[row], terms.values[row]
        if n_tiles == 0:
            single = d_out[row, 0]
            for i in range(len(dense)):
                gradient[i] += dense[i] * single
            for i in range(len(indices)):
                gradient[indices[i]] += values[i] * single
        for tile in range(n_tiles):
            own, slopes = (
                after(tiles(gradient, _WIDTH), tile),
                tiles(d_out, _WIDTH)[row * n_tiles + tile],
            )
            for i in range(len(dense)):
                own[i * n_tiles] = fma(dense[i], slopes, own[i * n_tiles])
            for i in range(len(indices)):
                at = np.intp(indices[i]) * n_tiles
                own[at] = fma(values[i], slopes, own[at])
