"""The training steps of a stack, with any choice function and input dropout, as kernels."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Arrays, Floats, Ints, aligned_empty, aligned_zeros
from tabgrove.neural import noise
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.kernel_learner import MOST_PARTS, KernelLearner, Stretch, in_slices
from tabgrove.neural.updates import update
from tabgrove.node import buffers, stack_kernels
from tabgrove.node.batches import Batch, batch_loss, gather
from tabgrove.node.dense import DenseLayer, DenseNODE
from tabgrove.node.kernels import TILE
from tabgrove.node.settings import Recipe
from tabgrove.node.stack_kernels import Noises, Stack, Workspace
from tabgrove.node.stack_layout import StackLayout
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.lanes import as_flat
from tabgrove.runtime.teams import Team, claim_part, own_part

_QUIET = Noises(noise.NO_NOISE, noise.NO_NOISE, noise.NO_NOISE)
_TILES_PER_PART = 2


class Training(NamedTuple):
    stack: Stack
    noises: Noises
    weights: DenseLayer  # as `StackLayout` joins them
    d_weights: DenseLayer
    d_parts: DenseLayer  # each with a first axis for the parts of a batch; see `backward`


class StackLearner(KernelLearner):
    def __init__(self, recipe: Recipe, rows: BagRows, start: DenseNODE) -> None:
        layout, n_rows = StackLayout(start.layers), rows.shuffler.largest_batch
        self._n_parts = min(MOST_PARTS, -(-(n_rows - 1) // (TILE * _TILES_PER_PART)) or 1)
        whole = layout.joined(start.layers)
        super().__init__(
            recipe,
            rows,
            whole._asdict(),
            n_parts={},
            most_threads=self._n_parts,
            work_per_row=whole.logits.size // 2 + 2 * whole.leaves.size,
        )
        self._recipe, self._start, self._layout = recipe, start, layout
        self._whole = DenseLayer(**self.flat.views(self.flat.parameters.weights))
        self._batch = Batch.room(start, rows.objective, n_rows, layout.n_columns, n_groups=1)
        self._routes: dict[bool, tuple[Training, dict[int, Workspace]]] = {}

    def kernel_for(self, stretch: Stretch) -> Callable[[int, Team], None]:
        if (walk := self._whole.walking_pays(self._recipe.alpha)) not in self._routes:
            training = self._new_training(walk)
            new_workspace = partial(self._layout.new_workspace, training.stack.trees)
            self._routes = {walk: (training, defaultdict(new_workspace))}
        training, workspaces = self._routes[walk]
        seeds = np.zeros(len(stretch.rate_factors), np.int64)
        if any(map(len, training.noises)):
            seeds = self.rows.shuffler.rng.integers(2**62, size=len(seeds))
        shared = stretch, training, self._batch, seeds
        return lambda seat, team: _run_steps(team, *shared, workspaces[seat])

    def weights(self) -> Arrays:
        layers = self._layout.split(DenseLayer(**super().weights()))
        return replace(self._start, layers=layers).weights

    def predict(self, weights: Arrays, inputs: Floats) -> Floats:
        layout, alpha, bias = self._layout, self._recipe.alpha, self._start.bias
        whole = layout.joined(self._start.with_weights(weights).in_force(self._recipe))
        stack = layout.new_stack(whole, alpha, walk=whole.walking_pays(alpha))
        work = layout.new_workspace(stack.trees)
        for number in range(len(stack.blocks)):
            stack_kernels.choose(stack, whole, number, noise.NO_NOISE, 0, work)

        def predict_slice(x: Floats) -> Floats:
            packed, scratch = buffers.packed_rows(x), buffers.scratch_for(stack.trees, TILE)
            columns = aligned_empty(layout.n_columns, TILE)
            saved = aligned_empty(len(whole.thresholds), TILE)
            out = aligned_empty(len(packed), len(bias), TILE)
            for tile, own in zip(packed, out, strict=True):
                columns[: len(tile)] = tile
                stack_kernels.forward(stack, _QUIET, 0, len(tile), columns, saved, scratch, own)
            return buffers.unpacked_rows(out, len(x))

        return self._start.scale * in_slices(predict_slice, inputs) + bias

    def _new_training(self, walk: bool) -> Training:
        recipe, whole = self._recipe, self._whole
        stack, noises = self._layout.new_stack(whole, recipe.alpha, walk=walk), _QUIET
        if recipe.input_dropout:
            noises = noises._replace(inputs=noise.dropout_factors(recipe.input_dropout))
        if recipe.choice.endswith("gumbel"):
            noises = noises._replace(logits=noise.gumbel_noise(), gates=noise.logistic_noise())
        parts = whole.thresholds, whole.log_temperatures, stack.trees.leaves
        d_parts = DenseLayer(
            np.zeros((self._n_parts, len(whole.logits) + TILE), np.float32),  # sums may run over
            *(aligned_zeros(self._n_parts, *part.shape) for part in parts),
        )
        d_weights = DenseLayer(**self.flat.views(self.flat.parameters.gradients[0]))
        return Training(stack, noises, whole, d_weights, d_parts)


@bare_kernel
def _run_steps(
    team: Team, stretch: Stretch, own: Training, batch: Batch, seeds: Ints, work: Workspace
) -> None:
    stack, noises, d_parts, inputs = own.stack, own.noises, own.d_parts, stretch.rows.inputs
    n_blocks, n_parts = len(stack.blocks), len(d_parts.logits)
    for step in range(len(stretch.cuts) - 1):
        numbers = stretch.order[stretch.cuts[step] : stretch.cuts[step + 1]]
        n_tiles, seed = -(-len(numbers) // TILE), seeds[step]
        while claim_part(team, n_blocks):  # the largest first, so that the threads end together
            number = n_blocks - 1 - own_part(team)
            stack_kernels.choose(stack, own.weights, number, noises.logits, seed, work)
        while claim_part(team, n_tiles):
            tile = own_part(team)
            columns, saved, out = batch.inputs[tile], batch.saved[tile], batch.out[tile, 0]
            gather(inputs, numbers[tile * TILE : (tile + 1) * TILE], columns)
            stack_kernels.forward(
                stack, noises, seed + (tile << 40), inputs.shape[1], columns, saved, work.trees, out
            )
        while claim_part(team, 1):
            stretch.losses[0] += batch_loss(stretch, batch, numbers)
        while claim_part(team, n_parts):
            part = own_part(team)
            d_own = DenseLayer(
                d_parts.logits[part],
                d_parts.thresholds[part],
                d_parts.log_temperatures[part],
                d_parts.leaves[part],
            )
            for tile in range(part, n_tiles, n_parts):
                columns, saved, d_out = batch.inputs[tile], batch.saved[tile], batch.d_out[tile, 0]
                stack_kernels.backward(
                    stack, noises, seed + (tile << 40), columns, saved, d_out, work, d_own
                )
        while claim_part(team, n_blocks):
            number = n_blocks - 1 - own_part(team)
            stack_kernels.choose_back(stack, d_parts.logits, number, work, own.d_weights.logits)
            _join_parts(own, stack.blocks[number].first_tree, stack.blocks[number].last_tree)
        update(
            team, stretch.parameters, stretch.steps_before + step + 1, stretch.rate_factors[step]
        )


@bare_kernel
def _join_parts(own: Training, first: int, last: int) -> None:
    """Move the parts' gradients of these trees into their sum, but for those of the logits."""
    d_parts, total = own.d_parts, own.d_weights
    n_trees, _, n_outputs = total.leaves.shape
    depth, n_padded = len(total.thresholds) // n_trees, d_parts.leaves.shape[3]
    selectors, sums = slice(first * depth, last * depth), as_flat(total.leaves[first:last])
    for part in range(len(d_parts.leaves)):
        _move(d_parts.thresholds[part, selectors], total.thresholds[selectors])
        _move(d_parts.log_temperatures[part, selectors], total.log_temperatures[selectors])
        leaves = as_flat(d_parts.leaves[part, first:last])
        if n_padded == n_outputs:
            _move(leaves, sums)
        for leaf in range(0 if n_padded == n_outputs else len(sums) // n_outputs):
            _move(leaves[leaf * n_padded :][:n_outputs], sums[leaf * n_outputs :])


@bare_kernel
def _move(source: Floats, target: Floats) -> None:
    for i in range(len(source)):
        target[i] += source[i]
        source[i] = 0
