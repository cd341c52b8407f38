"""What the steps of one layer and those of a stack share: a batch, its loss and padded leaves."""

from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Floats, Ints, aligned_empty, aligned_zeros
from tabgrove.losses.objective import Objective, Outputs, weighted_loss
from tabgrove.neural.kernel_learner import Stretch
from tabgrove.node.dense import DenseNODE
from tabgrove.node.kernels import TILE
from tabgrove.runtime.kernels import bare_kernel


class Batch(NamedTuple):
    """One batch on its way through the trees."""

    inputs: Floats  # [tiles, columns, TILE]
    saved: Floats  # [tiles, selectors, TILE]: the gates' inputs
    out: Floats  # [tiles, groups, outputs, TILE]: sums of trees
    d_out: Floats  # [tiles, 1, outputs, TILE]
    outputs: Outputs
    bias: Floats
    scale: float

    @classmethod
    def room(
        cls, model: DenseNODE, objective: Objective, n_rows: int, n_columns: int, n_groups: int
    ) -> "Batch":
        n_tiles, n_outputs = -(-n_rows // TILE), len(model.bias)
        n_selectors = sum(len(layer.thresholds) for layer in model.layers)
        return cls(
            inputs=aligned_zeros(n_tiles, n_columns, TILE),
            saved=aligned_empty(n_tiles, n_selectors, TILE),
            out=aligned_empty(n_tiles, n_groups, n_outputs, TILE),
            d_out=aligned_empty(n_tiles, 1, n_outputs, TILE),
            outputs=Outputs.room(objective, n_tiles * TILE),
            bias=np.array(model.bias),
            scale=model.scale,
        )


@bare_kernel
def gather(inputs: Floats, numbers: Ints, tile: Floats) -> None:
    for lane in range(len(numbers)):
        row = inputs[numbers[lane]]
        for column in range(len(row)):
            tile[column, lane] = row[column]


@bare_kernel
def batch_loss(stretch: Stretch, batch: Batch, numbers: Ints) -> float:
    """Take the batch from the groups' outputs to its summed loss, and back to `batch.d_out`."""
    n_tiles, scale, outputs = -(-len(numbers) // TILE), np.float32(batch.scale), batch.outputs
    for tile in range(n_tiles):
        for output in range(len(outputs.raw)):
            raw = outputs.raw[output, tile * TILE :]
            for lane in range(TILE):
                raw[lane] = batch.bias[output]
            for group in range(batch.out.shape[1]):
                for lane in range(TILE):
                    raw[lane] += scale * batch.out[tile, group, output, lane]
    share = batch.scale / len(numbers)
    loss = weighted_loss(stretch.objective, stretch.rows, numbers, share, outputs)
    for tile in range(n_tiles):
        for output in range(len(outputs.raw)):
            slopes = outputs.slopes[output, tile * TILE :]
            for lane in range(TILE):
                batch.d_out[tile, 0, output, lane] = slopes[lane]
    return loss


@bare_kernel
def copy_leaves(leaves: Floats, padded: Floats) -> None:
    """Copy leaves to their padded form, if that is another array."""
    for tree in range(len(leaves) if padded.shape != leaves.shape else 0):
        for leaf in range(leaves.shape[1]):
            for output in range(leaves.shape[2]):
                padded[tree, leaf, output] = leaves[tree, leaf, output]


@bare_kernel
def move_leaves(padded: Floats, leaves: Floats) -> None:
    """Do the reverse of `copy_leaves`, and leave zeros behind."""
    for tree in range(len(leaves) if padded.shape != leaves.shape else 0):
        for leaf in range(leaves.shape[1]):
            for output in range(leaves.shape[2]):
                leaves[tree, leaf, output] = padded[tree, leaf, output]
                padded[tree, leaf, output] = 0
