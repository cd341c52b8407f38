"""A stack's weights as its kernels hold them: the layers end to end, and the logits in blocks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tabgrove.arrays import Floats, aligned_empty, aligned_zeros
from tabgrove.node import buffers
from tabgrove.node.dense import DenseLayer
from tabgrove.node.gates import gate_table
from tabgrove.node.kernels import TILE, SoftTrees
from tabgrove.node.stack_kernels import BLOCK, WAITING_ENTRIES, Stack, Workspace
from tabgrove.runtime.products import LANES

_TREES_PER_BLOCK = 16  # at the usual depth, their sums fill half of the first cache


class StackLayout:
    """Every tree gets as many outputs as the first layer's. The last layer's extras stay zero."""

    def __init__(self, layers: list[DenseLayer]) -> None:
        self._shapes = [[part.shape for part in layer] for layer in layers]
        n_trees, self._n_leaves, self.n_outputs = layers[0].leaves.shape
        self.n_inputs, self.depth = len(layers[0].logits), len(layers[0].thresholds) // n_trees
        blocks, self.n_trees, self.n_logits, self._n_options = [], 0, 0, 0
        for number, layer in enumerate(layers):
            n_options, end = len(layer.logits), self.n_trees + len(layer.leaves)
            n_skipped = self.n_columns - n_options
            for first in range(self.n_trees, end, _TREES_PER_BLOCK):
                last = min(first + _TREES_PER_BLOCK, end)
                width = -(-(last - first) * self.depth // LANES) * LANES
                places = self.n_logits, self._n_options
                blocks.append((number, first, last, n_options, n_skipped, width, *places))
                self.n_logits += n_options * width
                self._n_options += n_options
            self.n_trees = end
        self.blocks = np.array(blocks, BLOCK)

    @property
    def n_columns(self) -> int:
        return self.n_inputs + self.n_trees * self.n_outputs

    def joined(self, layers: list[DenseLayer]) -> DenseLayer:
        thresholds, log_temperatures = aligned_zeros(2, self.n_trees * self.depth)
        leaves = aligned_zeros(self.n_trees, self._n_leaves, self.n_outputs)
        whole = DenseLayer(aligned_zeros(self.n_logits), thresholds, log_temperatures, leaves)
        for in_whole, in_layer in self._same_parts(whole, layers):
            in_whole[...] = in_layer
        return whole

    def split(self, whole: DenseLayer) -> list[DenseLayer]:
        layers = [
            DenseLayer(*(np.empty(shape, np.float32) for shape in shapes))
            for shapes in self._shapes
        ]
        for in_whole, in_layer in self._same_parts(whole, layers):
            in_layer[...] = in_whole
        return layers

    def new_stack(self, whole: DenseLayer, alpha: float, *, walk: bool) -> Stack:
        """Return a stack that `stack_kernels.choose` must fill in, from these weights."""
        lists, sharpness = buffers.empty_lists(0, 1), np.empty_like(whole.thresholds)
        leaves = buffers.padded_for_walking(whole.leaves) if walk else whole.leaves
        return Stack(
            self.blocks,
            self.n_inputs,
            self.n_outputs,
            float(alpha),
            SoftTrees(*lists, whole.thresholds, sharpness, leaves, walk, *gate_table(alpha)),
            ends=np.empty(self._n_options, np.int64),
            selectors=np.empty(self.n_logits, np.uint8),
            shares=np.empty(self.n_logits, np.float32),
        )

    def new_workspace(self, trees: SoftTrees) -> Workspace:
        widths = self.blocks["width"]
        return Workspace(
            buffers.scratch_for(trees, TILE),
            dense=aligned_empty(2, int((self.blocks["n_options"] * widths).max())),
            d_columns=aligned_empty(self.n_columns, TILE),
            d_choices=aligned_empty(int(widths.max()), TILE),
            partials=aligned_empty(WAITING_ENTRIES + int(widths.max()) + LANES, LANES),
        )

    def _same_parts(
        self, whole: DenseLayer, layers: list[DenseLayer]
    ) -> Iterator[tuple[Floats, Floats]]:
        def part_of(layer: DenseLayer, first: int, last: int) -> tuple[Any, ...]:
            selectors = slice(first * self.depth, last * self.depth)
            parts = layer.thresholds[selectors], layer.log_temperatures[selectors]
            return selectors, *parts, layer.leaves[first:last]

        starts = np.cumsum([0, *(len(layer.leaves) for layer in layers)])
        for number, first, last, n_options, _, width, at, _ in self.blocks.tolist():
            layer, start = layers[number], starts[number]
            selectors, *own = part_of(layer, first - start, last - start)
            _, thresholds, log_temperatures, leaves = part_of(whole, first, last)
            logits = whole.logits[at : at + n_options * width].reshape(n_options, width)
            yield logits[:, : len(thresholds)], layer.logits[:, selectors]
            yield from zip(
                (thresholds, log_temperatures, leaves[..., : layer.leaves.shape[2]]),
                own,
                strict=True,
            )
