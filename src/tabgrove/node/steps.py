"""The training steps of one layer of trees, as kernels. `layers.py` has the twin."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Arrays, Floats, aligned_empty, aligned_zeros
from tabgrove.neural import entmax_kernels
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.kernel_learner import KernelLearner, Stretch, in_slices
from tabgrove.neural.updates import update
from tabgrove.node import buffers, kernels
from tabgrove.node.batches import Batch, batch_loss, copy_leaves, gather, move_leaves
from tabgrove.node.dense import DenseLayer, DenseNODE
from tabgrove.node.gates import gate_table
from tabgrove.node.kernels import TILE, Gradients, Scratch, SoftTrees
from tabgrove.node.packing import list_support, spread_support
from tabgrove.node.settings import Recipe
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.teams import Team, claim_part, own_part

_ALPHA = 1.5
_WORK_PER_THREAD = 20_000  # trees times rows, below which another thread gains nothing


class Layer(NamedTuple):
    """The layer's weights, in their trained form and as the trees' kernels read them."""

    dense: DenseLayer
    d_dense: DenseLayer
    trees: SoftTrees
    d_trees: Gradients
    shares: Floats  # the entmax of the logits
    d_shares: Floats
    n_mirrored: int
    group: int  # the trees in one part of the work


class NODELearner(KernelLearner):
    def __init__(self, recipe: Recipe, rows: BagRows, start: DenseNODE) -> None:
        (n_trees, n_leaves, n_outputs), n_inputs = (
            start.layers[0].leaves.shape,
            rows.encoder.n_inputs,
        )
        self._group, n_rows = buffers.trees_per_group(n_trees), rows.shuffler.largest_batch
        n_groups = -(-n_trees // self._group)
        super().__init__(
            recipe,
            rows,
            start.weights,
            n_parts={},
            most_threads=min(n_groups, 1 + n_trees * n_rows // _WORK_PER_THREAD),
            work_per_row=n_trees * (recipe.depth * n_inputs + n_leaves * n_outputs),
        )
        self._start, self._n_mirrored = start, n_inputs * recipe.mirror_inputs
        self._dense = DenseLayer.among(self.flat.views(self.flat.parameters.weights))
        self._batch = Batch.room(start, rows.objective, n_rows, n_inputs, n_groups)
        self._routes: dict[bool, tuple[Layer, dict[int, tuple[Scratch, Floats]]]] = {}

    def kernel_for(self, stretch: Stretch) -> Callable[[int, Team], None]:
        if (walk := self._dense.walking_pays(_ALPHA)) not in self._routes:
            layer = self._new_layer()
            self._routes = {walk: (layer, defaultdict(partial(_new_workspace, layer.trees)))}
        layer, workspaces = self._routes[walk]
        return lambda seat, team: _run_steps(team, stretch, layer, self._batch, *workspaces[seat])

    def predict(self, weights: Arrays, inputs: Floats) -> Floats:
        dense = DenseLayer.among(weights)
        trees, (n_trees, _, n_outputs) = self._new_trees(dense), dense.leaves.shape
        shares = entmax_kernels.entmax_of(dense.logits, _ALPHA)
        list_support(shares, self._n_mirrored, trees, 0, len(dense.thresholds))

        def predict_slice(x: Floats) -> Floats:
            packed, work = buffers.packed_rows(x), buffers.scratch_for(trees, TILE)
            out = aligned_empty(len(packed), 1, n_outputs, TILE)
            kernels.forward(packed, trees, 0, n_trees, n_trees, False, buffers.NOTHING, work, out)
            return buffers.unpacked_rows(out, len(x))

        return self._start.scale * in_slices(predict_slice, inputs) + self._start.bias

    def _new_trees(self, dense: DenseLayer) -> SoftTrees:
        lists = buffers.empty_lists(len(dense.thresholds), len(dense.logits) - self._n_mirrored)
        sharpness, walk = np.exp(-dense.log_temperatures), dense.walking_pays(_ALPHA)
        leaves = buffers.padded_for_walking(dense.leaves) if walk else dense.leaves
        return SoftTrees(*lists, dense.thresholds, sharpness, leaves, walk, *gate_table(_ALPHA))

    def _new_layer(self) -> Layer:
        dense, trees = self._dense, self._new_trees(self._dense)
        d_dense = DenseLayer.among(self.flat.views(self.flat.parameters.gradients[0]))
        is_padded = trees.leaves.shape != dense.leaves.shape
        d_trees = Gradients(
            weights=np.zeros_like(trees.weights),
            thresholds=d_dense.thresholds,
            log_temperatures=d_dense.log_temperatures,
            leaves=aligned_zeros(*trees.leaves.shape) if is_padded else d_dense.leaves,
            inputs=aligned_empty(0, 0, 0, TILE),
        )
        return Layer(
            dense,
            d_dense,
            trees._replace(leaves=trees.leaves if is_padded else dense.leaves),
            d_trees,
            shares=aligned_empty(*dense.logits.shape),
            d_shares=aligned_empty(*dense.logits.shape),
            n_mirrored=self._n_mirrored,
            group=self._group,
        )


def _new_workspace(trees: SoftTrees) -> tuple[Scratch, Floats]:
    return buffers.scratch_for(trees, TILE), entmax_kernels.new_room()


@bare_kernel
def _run_steps(
    team: Team, stretch: Stretch, layer: Layer, batch: Batch, work: Scratch, room: Floats
) -> None:
    trees, group, n_trees = layer.trees, layer.group, len(layer.trees.leaves)
    n_groups, depth = batch.out.shape[1], len(trees.thresholds) // n_trees
    for step in range(len(stretch.cuts) - 1):
        numbers = stretch.order[stretch.cuts[step] : stretch.cuts[step + 1]]
        n_tiles = -(-len(numbers) // TILE)
        x, saved, out = batch.inputs[:n_tiles], batch.saved[:n_tiles], batch.out[:n_tiles]
        while claim_part(team, n_tiles):
            tile = own_part(team)
            gather(stretch.rows.inputs, numbers[tile * TILE : (tile + 1) * TILE], x[tile])
        while claim_part(team, n_groups):
            part = own_part(team)
            first, last = part * group, min((part + 1) * group, n_trees)
            _to_trees(layer, first * depth, last * depth, room)
            copy_leaves(layer.dense.leaves[first:last], trees.leaves[first:last])
            kernels.forward(x, trees, first, last, group, False, saved, work, out)
        while claim_part(team, 1):
            stretch.losses[0] += batch_loss(stretch, batch, numbers)
        while claim_part(team, n_groups):
            part = own_part(team)
            first, last, d_trees = part * group, min((part + 1) * group, n_trees), layer.d_trees
            kernels.backward(x, trees, first, last, group, saved, saved, batch.d_out, work, d_trees)
            _from_trees(layer, first * depth, last * depth, room)
            move_leaves(d_trees.leaves[first:last], layer.d_dense.leaves[first:last])
        update(
            team, stretch.parameters, stretch.steps_before + step + 1, stretch.rate_factors[step]
        )


@bare_kernel
def _to_trees(layer: Layer, first: int, last: int, room: Floats) -> None:
    """Bring these selectors of `layer.trees` up to date."""
    entmax_kernels.solve(layer.dense.logits, first, last, room, layer.shares)
    list_support(layer.shares, layer.n_mirrored, layer.trees, first, last)
    for selector in range(first, last):
        layer.trees.sharpness[selector] = np.exp(-layer.dense.log_temperatures[selector])


@bare_kernel
def _from_trees(layer: Layer, first: int, last: int, room: Floats) -> None:
    """Carry these selectors' gradients from their lists to their logits, and clear the lists."""
    trees, d_weights = layer.trees, layer.d_trees.weights
    spread_support(d_weights, layer.n_mirrored, trees, first, last, layer.d_shares)
    entmax_kernels.backward(layer.shares, layer.d_shares, first, last, room, layer.d_dense.logits)
    for selector in range(first, last):
        used = d_weights[trees.starts[selector] : trees.stops[selector]]
        for entry in range(len(used)):
            used[entry] = 0
