"""A trained NODE as plain arrays with precomputed sparse selectors. It predicts without torch."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tabgrove.arrays import Floats, Ints, aligned_empty
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.neural.model import NeuralModel
from tabgrove.node import buffers, kernels
from tabgrove.node.gates import gate_table
from tabgrove.node.kernels import TILE, Scratch, SoftTrees
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.storage.state import State, checked, checked_number, require, require_indices
from tabgrove.table.table import Layout, Table

MAX_DEPTH = 12
MAX_ALPHA = 10
_FEW_ROWS = 8  # up to here, single rows are quicker than a padded tile


@dataclass(frozen=True)
class SparseLayer:
    """Selector `i` weighs `columns[offsets[i] : offsets[i + 1]]`."""

    n_inputs: int
    offsets: Ints
    columns: Ints
    weights: Floats
    thresholds: Floats
    sharpness: Floats
    leaves: Floats  # [trees, 2**depth, outputs]
    alpha: float

    @property
    def owners(self) -> Ints:
        """The selector of each of `columns` and `weights`."""
        return np.repeat(np.arange(len(self.thresholds)), np.diff(self.offsets))

    def run(self, x: Floats, *, summed: bool) -> Floats:
        """[rows, inputs] to [rows, trees or 1, outputs]; tiles of rows keep their last axis."""
        trees, (n_trees, _, outputs) = self._trees, self.leaves.shape
        group = n_trees if summed else 1
        if x.ndim == 2:
            out: Floats = np.empty((len(x), n_trees // group, outputs), np.float32)
            kernels.forward_rows(x, trees, group, self._row_scratch(), out)
        else:
            out = aligned_empty(len(x), n_trees // group, outputs, TILE)
            work = buffers.scratch_for(trees, TILE)
            kernels.forward(x, trees, 0, n_trees, group, False, buffers.NOTHING, work, out)
        return out

    @cached_property
    def _trees(self) -> SoftTrees:
        table, reach = gate_table(self.alpha)
        walk = buffers.walking_pays(self.sharpness, reach, self.leaves)
        leaves = buffers.padded_for_walking(self.leaves) if walk else self.leaves
        lists = (self.offsets[:-1], self.offsets[1:], self.columns, self.weights)
        return SoftTrees(*lists, self.thresholds, self.sharpness, leaves, walk, table, reach)

    def _row_scratch(self) -> Scratch:
        """Return this thread's own, as making one takes longer than predicting a row."""
        if not hasattr(self._kept, "scratch"):
            self._kept.scratch = buffers.scratch_for(self._trees, 1)
        return self._kept.scratch

    @cached_property
    def _kept(self) -> threading.local:
        return threading.local()

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        leaves = checked(state["leaves"], np.float32, None, None, None)
        depth = leaves.shape[1].bit_length() - 1
        is_tree = 1 <= depth <= MAX_DEPTH and leaves.shape[1] == 2**depth
        require(leaves.size > 0 and is_tree, "the leaves make no tree")
        n_selectors, columns = len(leaves) * depth, checked(state["columns"], np.int32, None)
        layer = cls(
            n_inputs=int(state["n_inputs"]),
            offsets=checked(state["offsets"], np.int32, n_selectors + 1),
            columns=columns,
            weights=checked(state["weights"], np.float32, len(columns)),
            thresholds=checked(state["thresholds"], np.float32, n_selectors),
            sharpness=checked(state["sharpness"], np.float32, n_selectors),
            leaves=leaves,
            alpha=float(state["alpha"]),
        )
        require(1 <= layer.alpha <= MAX_ALPHA, "alpha is out of range")
        require_indices(layer.offsets, len(columns) + 1)
        require_indices(columns, layer.n_inputs)
        return layer


@dataclass(frozen=True)
class SparseNODE(NeuralModel):
    """One bag. It computes what `TreeStack` does."""

    encoder: InputEncoder
    layers: list[SparseLayer]
    bias: Floats
    scale: float
    effort: dict[str, Any]

    @property
    def nanoseconds_per_row(self) -> float:
        return self.encoder.nanoseconds_per_row + sum(
            0.5 * len(each.thresholds) + 0.1 * (each.leaves.size + len(each.weights))
            for each in self.layers
        )

    def lighter_forms(self) -> list[Self]:
        layers = [
            replace(
                each, leaves=in_half_precision(each.leaves), weights=in_half_precision(each.weights)
            )
            for each in self.layers
        ]
        return [replace(self, encoder=self.encoder.rounded(), layers=layers)]

    def predict_raw(self, table: Table) -> Floats:
        x = self.encoder.transform(table)
        if len(x) <= _FEW_ROWS:
            return self.run(x)
        return buffers.unpacked_rows(self.run(buffers.packed_rows(x)), len(x))

    def embed(self, table: Table) -> Floats:
        return self.outputs_of_trees(self.encoder.transform(table))

    def outputs_of_trees(self, inputs: Floats) -> Floats:
        found: list[Floats] = []

        def keep(_: int, outputs: Floats) -> Floats:
            found.append(buffers.unpacked_rows(outputs, len(inputs)))
            return outputs

        self.run(buffers.packed_rows(inputs), keep)
        return np.hstack(found)

    def run(self, x: Floats, edit: Callable[[int, Floats], Floats] | None = None) -> Floats:
        """Raw outputs for encoded rows, or tiles of them.

        `edit(layer, outputs)` sees each layer's trees, may change them in place, and returns what
        later layers read.
        """
        if len(self.layers) == 1 and edit is None:
            out = self.layers[0].run(x, summed=True)[:, 0, : len(self.bias)]
            return np.float64(self.scale) * out + self._bias_for(x)
        return self.run_on(x, [], [], edit)

    def run_on(
        self,
        x: Floats,
        known: Sequence[Floats],
        passed_on: Sequence[Floats],
        edit: Callable[[int, Floats], Floats] | None = None,
    ) -> Floats:
        """Finish `run`, given the first layers' outputs and what later layers read of them."""

        def flat(outputs: Floats) -> Floats:
            return outputs.reshape(len(x), outputs.shape[1] * outputs.shape[2], *x.shape[2:])

        def added(outputs: Floats) -> Floats:
            return outputs[:, :, : len(self.bias)].sum(axis=1, dtype=np.float64)

        total, earlier = sum(map(added, known)), np.hstack([x[:, :0], *map(flat, passed_on)])
        for number, layer in list(enumerate(self.layers))[len(known) :]:
            room = layer.n_inputs - x.shape[1]
            inputs = np.concatenate([x, earlier[:, -room:]], axis=1) if room else x
            is_last = number == len(self.layers) - 1
            out = layer.run(inputs, summed=is_last and edit is None)
            read_later = out if edit is None else edit(number, out)
            total = total + added(out)
            if not is_last:
                earlier = np.concatenate([earlier, flat(read_later)], axis=1)
        return self.scale * total + self._bias_for(x)

    def _bias_for(self, x: Floats) -> Floats:
        return self.bias if x.ndim == 2 else self.bias[:, None]

    def to_state(self) -> State:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return own | {"encoder": self.encoder.to_state(), "layers": list(map(asdict, self.layers))}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        model = cls(
            encoder=InputEncoder.from_state(state["encoder"], layout),
            layers=[SparseLayer.from_state(layer) for layer in state["layers"]],
            bias=checked(state["bias"], np.float32, n_outputs),
            scale=checked_number(state["scale"], -1e30, 1e30),
            effort=dict(state["effort"]),
        )
        require(model.layers, "it has no layer")
        available = model.encoder.n_inputs
        for layer in model.layers:
            require(model.encoder.n_inputs <= layer.n_inputs <= available, "a layer lacks inputs")
            require(layer.leaves.shape[2] >= n_outputs, "a layer lacks outputs")
            available += layer.leaves.shape[0] * layer.leaves.shape[2]
        return model
