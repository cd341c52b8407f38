"""The fused kernels as one differentiable torch operation."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tabgrove.arrays import Floats, aligned_empty
from tabgrove.node import buffers, kernels
from tabgrove.node.buffers import packed_rows, scratch_for, unpacked_rows
from tabgrove.node.gates import gate_table
from tabgrove.node.kernels import TILE, Gradients, SoftTrees
from tabgrove.node.packing import list_support, spread_support
from tabgrove.runtime.threads import split_range


def fused_trees(
    x: Tensor,  # [rows, columns]
    selectors: Tensor,  # [columns, trees * depth]
    thresholds: Tensor,  # [trees * depth]
    log_temperatures: Tensor,  # [trees * depth]
    leaves: Tensor,  # [trees, 2**depth, outputs]
    *,
    alpha: float,
    summed: bool,
    noise: Tensor | None = None,  # [rows, trees * depth]
) -> Tensor:
    """[rows, trees, outputs], or [rows, outputs] when `summed`. Float32 on the CPU only.

    Entries of `selectors` that are zero get a zero gradient; entmax would discard theirs anyway.
    """
    inputs = (x, selectors, thresholds, log_temperatures, leaves)
    learning = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    result: Tensor = _FusedTrees.apply(*inputs, alpha, summed, noise, learning)
    return result


class _FusedTrees(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        selectors: Tensor,
        thresholds: Tensor,
        log_temperatures: Tensor,
        leaves: Tensor,
        alpha: float,
        summed: bool,
        noise: Tensor | None,
        learning: bool,
    ) -> Tensor:
        (n_rows, n_columns), (n_trees, _, outputs) = x.shape, leaves.shape
        dense, packed = _array(selectors), _pack(x)
        trees = _unlisted_trees(n_columns, thresholds, log_temperatures, leaves, alpha)
        depth, grain = len(thresholds) // n_trees, buffers.trees_per_group(n_trees)
        group = grain if summed else 1
        out = aligned_empty(len(packed), -(-n_trees // group), outputs, TILE)
        if noise is not None:
            saved = _pack(noise)
        else:
            saved = (
                aligned_empty(len(packed), len(thresholds), TILE) if learning else buffers.NOTHING
            )

        def run(first: int, last: int) -> None:
            list_support(dense, 0, trees, first * depth, last * depth)
            work = scratch_for(trees, TILE)
            kernels.forward(packed, trees, first, last, group, noise is not None, saved, work, out)

        split_range(run, n_trees, grain=grain, parts_per_thread=_parts(n_trees, packed))
        ctx.save_for_backward(thresholds, leaves)  # so that torch notices edits in place
        ctx.arrays = packed, trees, saved, saved if noise is None else saved - _pack(noise)
        if summed:
            return _unpack(out.sum(axis=1), n_rows)
        return _unpack(out, n_rows).reshape(n_rows, n_trees, outputs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        packed, trees, saved, clean = ctx.arrays
        thresholds, leaves = ctx.saved_tensors
        (n_tiles, n_columns, _), (n_trees, _, outputs) = packed.shape, leaves.shape
        depth, grain = len(thresholds) // n_trees, buffers.trees_per_group(n_trees)
        d_packed = _pack(d_out.flatten(1)).reshape(n_tiles, -1, outputs, TILE)
        n_groups = -(-n_trees // grain) if ctx.needs_input_grad[0] else 0
        gradients = Gradients(
            weights=np.empty_like(trees.weights),
            thresholds=np.zeros_like(trees.thresholds),
            log_temperatures=np.zeros_like(trees.thresholds),
            leaves=aligned_empty(*trees.leaves.shape),
            inputs=aligned_empty(n_groups, n_tiles, n_columns, TILE),
        )
        d_selectors = np.empty((n_columns, len(thresholds)), np.float32)

        def run(first: int, last: int) -> None:
            gradients.weights[first * depth * n_columns : last * depth * n_columns] = 0
            gradients.leaves[first:last] = 0
            gradients.inputs[first // grain : -(-last // grain)] = 0
            work = scratch_for(trees, TILE)
            kernels.backward(
                packed, trees, first, last, grain, saved, clean, d_packed, work, gradients
            )
            spread_support(gradients.weights, 0, trees, first * depth, last * depth, d_selectors)

        split_range(run, n_trees, grain=grain, parts_per_thread=_parts(n_trees, packed))
        d_x = _unpack(gradients.inputs.sum(axis=0), len(d_out)) if n_groups else None
        d_leaves = np.ascontiguousarray(gradients.leaves[:, :, :outputs])
        rest = (d_selectors, gradients.thresholds, gradients.log_temperatures, d_leaves)
        return d_x, *map(torch.from_numpy, rest), None, None, None, None


def _parts(n_trees: int, packed: Floats) -> int:
    """Only long work is worth the cost of more calls."""
    return min(8, 1 + n_trees * len(packed) * TILE // 200_000)


def _unlisted_trees(
    n_columns: int, thresholds: Tensor, log_temperatures: Tensor, leaves: Tensor, alpha: float
) -> SoftTrees:
    sharpness, (table, reach) = _array((-log_temperatures).exp()), gate_table(alpha)
    walk = buffers.walking_pays(sharpness, reach, _array(leaves))
    lists = buffers.empty_lists(len(thresholds), n_columns)
    values = buffers.padded_for_walking(_array(leaves)) if walk else _array(leaves)
    return SoftTrees(*lists, _array(thresholds), sharpness, values, walk, table, reach)


def _array(tensor: Tensor) -> Floats:
    return np.ascontiguousarray(tensor.detach().numpy())


def _pack(rows: Tensor) -> Floats:
    return packed_rows(_array(rows))


def _unpack(packed: Floats, n_rows: int) -> Tensor:
    return torch.from_numpy(unpacked_rows(packed, n_rows))
