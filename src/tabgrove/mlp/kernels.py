"""A dense layer that gives a row the same bits in any batch, which BLAS does not.

Its twin is `PackedMLP.forward`.
"""

from tabgrove.arrays import Floats
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.lanes import after, exp, fma, splat, tiles

LANES = 16


@bare_kernel
def dense(
    weights: Floats,  # [outputs, inputs]
    biases: Floats,
    x: Floats,  # [tiles of rows, inputs, LANES]
    with_silu: bool,
    out: Floats,  # [tiles of rows, outputs, LANES]
) -> None:
    """Four outputs at a time, so that each input is loaded once for eight multiply-adds."""
    n_outputs, n_inputs = weights.shape
    last = n_outputs - 1
    for tile in range(len(x)):
        given = after(tiles(x, LANES), tile * n_inputs)
        found = after(tiles(out, LANES), tile * n_outputs)
        for a in range(0, n_outputs, 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            sum_a, sum_b = splat(given, biases[a]), splat(given, biases[b])
            sum_c, sum_d = splat(given, biases[c]), splat(given, biases[d])
            of_a, of_b, of_c, of_d = weights[a], weights[b], weights[c], weights[d]
            for i in range(n_inputs):
                value = given[i]
                sum_a, sum_b = fma(value, of_a[i], sum_a), fma(value, of_b[i], sum_b)
                sum_c, sum_d = fma(value, of_c[i], sum_c), fma(value, of_d[i], sum_d)
            found[a], found[b], found[c], found[d] = sum_a, sum_b, sum_c, sum_d
        for unit in range(n_outputs if with_silu else 0):
            found[unit] = found[unit] / (exp(found[unit] * -1.0) + 1.0)
