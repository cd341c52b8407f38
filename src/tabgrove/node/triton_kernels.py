"""Oblivious trees in Triton. A row's weights for the leaves live only in registers.

`z` [trees * depth, rows] is what the gates read, and `leaves` is [trees, leaves, outputs]. No two
programs write to one place, so there are no atomics, and the sums always come out the same.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from tabgrove.neural.torch.launches import launch

_CELLS_PER_PROGRAM, _MOST_ROWS = 4096, 128


@triton.jit
def _gate(z, ALPHA: tl.constexpr):
    """Return the gate and its slope."""
    if ALPHA == 1.5:
        z = tl.minimum(tl.maximum(z, -2.0), 2.0)
        root = tl.sqrt(8.0 - z * z)
        gate, slope = 0.5 + z * root / 8.0, (4.0 - z * z) / (4.0 * root)
    elif ALPHA == 2.0:
        gate = tl.minimum(tl.maximum(0.5 + z / 2.0, 0.0), 1.0)
        slope = tl.where(tl.abs(z) < 1.0, 0.5, 0.0)
    else:
        gate = tl.sigmoid(tl.maximum(z, -80.0))
        slope = gate * (1.0 - gate)
    return gate, slope


@triton.jit
def _leaf_weights(
    z, tree, rows, n_rows, DEPTH: tl.constexpr, ROWS: tl.constexpr, ALPHA: tl.constexpr
):
    """[leaves, rows]. Bit `level` of a leaf's number is its side of that level's gate."""
    leaf = tl.arange(0, 1 << DEPTH)[:, None]
    weights = tl.full((1 << DEPTH, ROWS), 1.0, tl.float32)
    for level in tl.static_range(DEPTH):
        own = tl.load(z + (tree * DEPTH + level) * n_rows + rows, rows < n_rows, other=0.0)
        gate, _ = _gate(own[None, :], ALPHA)
        weights *= tl.where((leaf >> level) & 1 == 1, gate, 1.0 - gate)
    return weights


@triton.jit
def forward(
    z, leaves, out, n_rows, n_outputs, DEPTH: tl.constexpr, ROWS: tl.constexpr, ALPHA: tl.constexpr
):
    """One program takes one tree and some rows. `out` is [trees, outputs, rows]."""
    tree, rows = tl.program_id(0).to(tl.int64), tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    weights = _leaf_weights(z, tree, rows, n_rows, DEPTH, ROWS, ALPHA)
    own_leaves = leaves + ((tree << DEPTH) + tl.arange(0, 1 << DEPTH)) * n_outputs
    for output in range(n_outputs):
        total = tl.sum(weights * tl.load(own_leaves + output)[:, None], 0)
        tl.store(out + (tree * n_outputs + output) * n_rows + rows, total, rows < n_rows)


@triton.jit
def backward_to_gates(
    z, leaves, d_out, d_z, n_rows, n_outputs, per_tree, per_output, per_row,
    DEPTH: tl.constexpr, ROWS: tl.constexpr, ALPHA: tl.constexpr,
):  # fmt: skip
    """One program takes one tree and some rows. `per_...` are the strides of `d_out`."""
    tree, rows = tl.program_id(0).to(tl.int64), tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    leaf, is_row = tl.arange(0, 1 << DEPTH), rows < n_rows
    own_d_out = d_out + tree * per_tree + rows.to(tl.int64) * per_row
    effects = tl.zeros((1 << DEPTH, ROWS), tl.float32)
    for output in range(n_outputs):
        values = tl.load(leaves + ((tree << DEPTH) + leaf) * n_outputs + output)
        effects += (
            values[:, None] * tl.load(own_d_out + output * per_output, is_row, other=0.0)[None, :]
        )
    effects *= _leaf_weights(z, tree, rows, n_rows, DEPTH, ROWS, ALPHA)
    for level in tl.static_range(DEPTH):
        places = (tree * DEPTH + level) * n_rows + rows
        gate, slope = _gate(tl.load(z + places, is_row, other=0.0), ALPHA)
        is_open = (leaf[:, None] >> level) & 1 == 1
        # Dividing takes this gate out of the weights. Where it is 0, so is its slope.
        opened = tl.sum(tl.where(is_open, effects, 0.0), 0) / tl.maximum(gate, 1e-20)
        closed = tl.sum(tl.where(is_open, 0.0, effects), 0) / tl.maximum(1.0 - gate, 1e-20)
        tl.store(d_z + places, (opened - closed) * slope, is_row)


@triton.jit
def backward_to_leaves(
    z, d_out, d_leaves, n_rows, n_outputs, per_tree, per_output, per_row,
    DEPTH: tl.constexpr, ROWS: tl.constexpr, ALPHA: tl.constexpr,
):  # fmt: skip
    """One program takes one output of one tree, and all the rows."""
    tree, output = tl.program_id(0).to(tl.int64), tl.program_id(1)
    own_d_out = d_out + tree * per_tree + output * per_output
    totals = tl.zeros((1 << DEPTH, ROWS), tl.float32)
    for start in range(0, n_rows, ROWS):
        rows = start + tl.arange(0, ROWS)
        d_rows = tl.load(own_d_out + rows.to(tl.int64) * per_row, rows < n_rows, other=0.0)
        totals += _leaf_weights(z, tree, rows, n_rows, DEPTH, ROWS, ALPHA) * d_rows[None, :]
    places = ((tree << DEPTH) + tl.arange(0, 1 << DEPTH)) * n_outputs + output
    tl.store(d_leaves + places, tl.sum(totals, 1))


class TritonTrees(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, leaves: Tensor, alpha: float) -> Tensor:
        z, leaves = z.contiguous(), leaves.contiguous()
        (n_trees, n_leaves, n_outputs), n_rows = leaves.shape, z.shape[1]
        rows_at_once = min(_MOST_ROWS, _CELLS_PER_PROGRAM // n_leaves)
        ctx.save_for_backward(z, leaves)
        ctx.constants = len(z) // n_trees, rows_at_once, float(alpha)
        ctx.grid = n_trees, triton.cdiv(n_rows, rows_at_once)
        out = z.new_empty(n_trees, n_outputs, n_rows)
        launch(forward, ctx.grid, z, leaves, out, n_rows, n_outputs, *ctx.constants)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, None]:
        z, leaves = ctx.saved_tensors
        n_trees, n_outputs, n_rows = d_out.shape
        d_z, d_leaves = torch.empty_like(z), torch.empty_like(leaves)
        rest = (n_rows, n_outputs, *d_out.stride(), *ctx.constants)
        launch(backward_to_gates, ctx.grid, z, leaves, d_out, d_z, *rest)
        launch(backward_to_leaves, (n_trees, n_outputs), z, d_out, d_leaves, *rest)
        return d_z, d_leaves, None
