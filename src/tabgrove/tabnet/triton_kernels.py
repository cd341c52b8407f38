"""Ghost batch norm in Triton, on [features, rows]. One program takes one feature."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from tabgrove.neural.torch.launches import launch
from tabgrove.tabnet.kernels import NORM_EPSILON


@triton.jit
def _standardised(x, ghost, n_rows, n_ghosts, epsilon, ROWS: tl.constexpr):
    """Read one ghost batch, which is cut as by `ghost_batches`, and find its statistics."""
    start = tl.cast(ghost, tl.int64) * n_rows // n_ghosts
    count = tl.cast(ghost + 1, tl.int64) * n_rows // n_ghosts - start
    places = tl.program_id(0).to(tl.int64) * n_rows + start + tl.arange(0, ROWS)
    is_row, size = tl.arange(0, ROWS) < count, count.to(tl.float32)
    values = tl.load(x + places, is_row, other=0.0)
    mean = tl.sum(values, 0) / size
    deviations = tl.where(is_row, values - mean, 0.0)
    variance = tl.sum(deviations * deviations, 0) / size
    return deviations / tl.sqrt(variance + epsilon), places, is_row, size, mean, variance


@triton.jit
def forward(
    x, scale, shift, means, variances, out, tracked, n_rows, n_ghosts, momentum, epsilon,
    ROWS: tl.constexpr,
):  # fmt: skip
    """`tracked` [features, 2] gets the running mean and variance, as the ghosts have moved them."""
    feature = tl.program_id(0)
    own_scale, own_shift = tl.load(scale + feature), tl.load(shift + feature)
    running_mean, running_variance = tl.load(means + feature), tl.load(variances + feature)
    for ghost in range(n_ghosts):
        z, places, is_row, size, mean, variance = _standardised(
            x, ghost, n_rows, n_ghosts, epsilon, ROWS
        )
        tl.store(out + places, z * own_scale + own_shift, is_row)
        running_mean += momentum * (mean - running_mean)
        running_variance += momentum * (variance * size / (size - 1.0) - running_variance)
    tl.store(tracked + 2 * feature, running_mean)
    tl.store(tracked + 2 * feature + 1, running_variance)


@triton.jit
def backward(x, scale, d_out, d_x, d_scale, d_shift, n_rows, n_ghosts, epsilon, ROWS: tl.constexpr):
    feature = tl.program_id(0)
    own_scale = tl.load(scale + feature)
    to_scale, to_shift = own_scale * 0.0, own_scale * 0.0
    for ghost in range(n_ghosts):
        z, places, is_row, size, _, variance = _standardised(
            x, ghost, n_rows, n_ghosts, epsilon, ROWS
        )
        d_y = tl.load(d_out + places, is_row, other=0.0)
        along, total = tl.sum(d_y * z, 0), tl.sum(d_y, 0)
        gain = own_scale / tl.sqrt(variance + epsilon)
        tl.store(d_x + places, gain * (d_y - (total + z * along) / size), is_row)
        to_scale += along
        to_shift += total
    tl.store(d_scale + feature, to_scale)
    tl.store(d_shift + feature, to_shift)


class GhostNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor,
        n_ghosts: int, momentum: float,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        x, n_rows = x.contiguous(), x.shape[1]
        out, tracked = torch.empty_like(x), x.new_empty(len(x), 2)
        ctx.save_for_backward(x, scale)
        ctx.mark_non_differentiable(tracked)
        ctx.sizes, ctx.block = (n_rows, n_ghosts), triton.next_power_of_2(-(-n_rows // n_ghosts))
        tensors = x, scale, shift, mean, variance, out, tracked
        numbers = *ctx.sizes, float(momentum), float(NORM_EPSILON), ctx.block
        launch(forward, (len(x),), *tensors, *numbers)
        return out, tracked

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        x, scale = ctx.saved_tensors
        gradients = torch.empty_like(x), torch.empty_like(scale), torch.empty_like(scale)
        numbers = *ctx.sizes, float(NORM_EPSILON), ctx.block
        launch(backward, (len(x),), x, scale, d_out.contiguous(), *gradients, *numbers)
        return *gradients, None, None, None, None
