"""Entmax at alpha 1.5 and 2 in Triton, along the first axis of a matrix."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from tabgrove.neural.torch.launches import launch

_CELLS_PER_PROGRAM = 4096


@triton.jit
def _places(n, n_columns, N: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.arange(0, N)[:, None]
    columns = tl.program_id(0).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    return rows.to(tl.int64) * n_columns + columns, rows < n, columns < n_columns


@triton.jit
def forward(
    logits, out, n, n_columns, N: tl.constexpr, COLUMNS: tl.constexpr, SQUARED: tl.constexpr
):
    places, is_row, is_column = _places(n, n_columns, N, COLUMNS)
    x = tl.load(logits + places, is_row & is_column, other=0.0)
    x = tl.where(is_row, x, -1e30)
    x -= tl.max(x, 0)[None, :]
    if SQUARED:
        x *= 0.5
    # Newton's steps rise to the threshold from below, and never pass it, as the sum is convex.
    threshold = tl.full((COLUMNS,), -1.0, tl.float32)
    for _ in range(14):
        above = tl.maximum(x - threshold[None, :], 0.0)
        total = tl.sum(above, 0)
        if SQUARED:
            length = tl.sqrt(tl.sum(above * above, 0))
            threshold += (length - 1.0) * length / total
        else:
            threshold += (total - 1.0) / tl.sum((above > 0.0).to(tl.float32), 0)
    p = tl.maximum(x - threshold[None, :], 0.0)
    if SQUARED:
        p *= p
    tl.store(out + places, p / tl.sum(p, 0)[None, :], is_row & is_column)


@triton.jit
def backward(
    shares,
    d_shares,
    out,
    n,
    n_columns,
    N: tl.constexpr,
    COLUMNS: tl.constexpr,
    SQUARED: tl.constexpr,
):
    places, is_row, is_column = _places(n, n_columns, N, COLUMNS)
    p = tl.load(shares + places, is_row & is_column, other=0.0)
    d_p = tl.load(d_shares + places, is_row & is_column, other=0.0)
    slopes = tl.sqrt(p) if SQUARED else (p > 0.0).to(tl.float32)
    mean = tl.sum(slopes * d_p, 0) / tl.maximum(tl.sum(slopes, 0), 1e-30)
    tl.store(out + places, slopes * (d_p - mean[None, :]), is_row & is_column)


class Entmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, alpha: float) -> Tensor:
        p = _by_columns(forward, alpha, logits)
        ctx.save_for_backward(p)
        ctx.alpha = alpha
        return p

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_p: Tensor) -> tuple[Tensor, None]:
        return _by_columns(backward, ctx.alpha, *ctx.saved_tensors, d_p), None


def _by_columns(kernel: Any, alpha: float, *inputs: Tensor) -> Tensor:
    n, n_columns = inputs[0].shape
    out, height = inputs[0].new_empty(n, n_columns), triton.next_power_of_2(n)
    width = min(64, max(1, _CELLS_PER_PROGRAM // height))
    tensors = [each.contiguous() for each in inputs]
    grid = (triton.cdiv(n_columns, width),)
    launch(kernel, grid, *tensors, out, n, n_columns, height, width, alpha == 1.5)
    return out
