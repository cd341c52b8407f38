"""Matrix products for kernels, on arrays [units, rows] whose rows are padded to whole tiles.

Unlike BLAS, these start no threads, take no lock, and give a row the same bits in any batch.
"""

import numpy as np
from numba.core import config
from numba.core.codegen import get_host_cpu_features

from tabgrove.arrays import Floats, aligned_zeros
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import (
    Tiles,
    as_flat,
    as_matrix,
    fma,
    skip,
    splat,
    tiles,
    transpose_square,
)

LANES = 16
# Six sums of this width fill the registers. The results do not depend on it.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
WIDEST = 32 if "+avx512f" in _FEATURES or config.CPU_NAME == "x86-64-v4" else LANES
_SQUARE = 8
_OUTPUTS_AT_ONCE = 48


def padded(size: int) -> int:
    """Round up to an odd number of tiles, so that an array's lines do not collide in the cache."""
    return (-(-size // LANES) | 1) * LANES


def room_for_products(n_rows: int, n_inputs: int) -> Floats:
    """Return the working space that `add_products` needs for up to this many rows and inputs."""
    return aligned_zeros((padded(n_rows) + _OUTPUTS_AT_ONCE) * padded(n_inputs))


@bare_kernel
def multiply(
    matrix: Floats,  # flat
    out_step: int,  # from one output's weights to the next one's
    in_step: int,
    x: Floats,  # [inputs, rows]
    n_rows: int,
    adds: bool,
    out: Floats,  # [outputs, rows]
) -> None:
    """Set `out` to `matrix @ x`, or add that to it. Swapping the steps transposes the matrix."""
    for row in range(0, n_rows - LANES if WIDEST > LANES else 0, WIDEST):
        wide, into = skip(tiles(x, WIDEST), row), skip(tiles(out, WIDEST), row)
        _multiply_tile(matrix, out_step, in_step, wide, x.shape, adds, into, out.shape)
    first = (n_rows + LANES - 1) // WIDEST * WIDEST if WIDEST > LANES else 0
    for row in range(first, n_rows, LANES):
        narrow, into = skip(tiles(x, LANES), row), skip(tiles(out, LANES), row)
        _multiply_tile(matrix, out_step, in_step, narrow, x.shape, adds, into, out.shape)


@bare_kernel
def add_products(
    d_out: Floats,  # [outputs, rows]
    x: Floats,  # [inputs, rows]
    n_rows: int,
    room: Floats,
    d_matrix: Floats,  # flat [outputs, inputs]
) -> None:
    """Add `d_out @ x.T` to `d_matrix`. With `x` transposed, no sum has to run across lanes."""
    (n_inputs, stride), (n_outputs, d_stride) = x.shape, d_out.shape
    line, n_padded = ((n_inputs + LANES - 1) // LANES | 1) * LANES, (n_rows + 7) // 8 * 8
    turned, flat = as_matrix(room, 0, n_padded, line), as_flat(d_out)
    n_squared = n_inputs // _SQUARE * _SQUARE
    for unit in range(0, n_squared, _SQUARE):
        for row in range(0, n_rows, _SQUARE):
            source = skip(tiles(x, _SQUARE), unit * stride + row)
            transpose_square(source, stride, skip(tiles(room, _SQUARE), row * line + unit), line)
    for unit in range(n_squared, n_inputs):
        for row in range(n_rows):
            turned[row, unit] = x[unit, row]
    for first in range(0, n_outputs, _OUTPUTS_AT_ONCE):
        sums = as_matrix(room, turned.size, min(_OUTPUTS_AT_ONCE, n_outputs - first), line)
        multiply(flat[first * d_stride :], d_stride, 1, turned[:n_rows], n_inputs, False, sums)
        for output in range(len(sums)):
            into = d_matrix[(first + output) * n_inputs :]
            for unit in range(n_inputs):
                into[unit] += sums[output, unit]


@helper
def _multiply_tile(
    matrix: Floats,
    out_step: int,
    in_step: int,
    x: Tiles,
    x_shape: tuple[int, ...],
    adds: bool,
    out: Tiles,
    out_shape: tuple[int, ...],
) -> None:
    """Work on six outputs at a time. The last six may repeat one."""
    (n_inputs, x_stride), (n_outputs, stride) = x_shape, out_shape
    last = n_outputs - 1
    for a in range(0, n_outputs, 6):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        e, f = min(a + 4, last), min(a + 5, last)
        out_a, out_b, out_c = skip(out, a * stride), skip(out, b * stride), skip(out, c * stride)
        out_d, out_e, out_f = skip(out, d * stride), skip(out, e * stride), skip(out, f * stride)
        sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = splat(out, 0)
        if adds:
            sum_a, sum_b, sum_c = out_a[0], out_b[0], out_c[0]
            sum_d, sum_e, sum_f = out_d[0], out_e[0], out_f[0]
        for i in range(n_inputs):
            value, at = skip(x, i * x_stride)[0], i * in_step
            sum_a = fma(value, matrix[np.uintp(at + a * out_step)], sum_a)
            sum_b = fma(value, matrix[np.uintp(at + b * out_step)], sum_b)
            sum_c = fma(value, matrix[np.uintp(at + c * out_step)], sum_c)
            sum_d = fma(value, matrix[np.uintp(at + d * out_step)], sum_d)
            sum_e = fma(value, matrix[np.uintp(at + e * out_step)], sum_e)
            sum_f = fma(value, matrix[np.uintp(at + f * out_step)], sum_f)
        out_a[0], out_b[0], out_c[0] = sum_a, sum_b, sum_c
        out_d[0], out_e[0], out_f[0] = sum_d, sum_e, sum_f
