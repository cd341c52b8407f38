"""One fitted packed ensemble. It predicts on a kernel, without torch."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tabgrove.arrays import Arrays, Floats, aligned_empty, aligned_zeros
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.mlp import kernels
from tabgrove.mlp.kernels import LANES
from tabgrove.neural.lookup import Lookups, table_of
from tabgrove.neural.model import NeuralModel
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.storage.state import State, checked, require
from tabgrove.table.table import Layout, Table


@dataclass(frozen=True)
class MLPModel(NeuralModel):
    """The packed MLPs of one bag."""

    encoder: InputEncoder
    lookups: Lookups
    table: Floats  # of the embeddings
    arrays: Arrays  # the tensors of a `PackedMLP`
    effort: Mapping[str, Any]

    @classmethod
    def of(
        cls, encoder: InputEncoder, lookups: Lookups, weights: Arrays, effort: Mapping[str, Any]
    ) -> Self:
        return cls(encoder, lookups, table_of(weights, "embeddings."), weights, effort)

    @cached_property
    def layers(self) -> list[tuple[Floats, Floats]]:
        """Each layer's weights [members, outputs, inputs], with its scales in them, and biases."""
        layers: list[tuple[Floats, Floats]] = []
        while (weights := self.arrays.get(f"weights.{len(layers)}")) is not None:
            bias = self.arrays[f"biases.{len(layers)}"][..., 0]
            scale = np.float32(weights.shape[2] ** -0.5) * (1 if layers else self.arrays["scales"])
            layers.append((weights * scale, np.ascontiguousarray(bias)))
        return layers

    @property
    def nanoseconds_per_row(self) -> float:
        of_layers = sum(weights.size / 50 + biases.size for weights, biases in self.layers)
        return self.encoder.nanoseconds_per_row + 4 * len(self.lookups.sources) + of_layers

    def lighter_forms(self) -> list[Self]:
        arrays = {name: in_half_precision(array) for name, array in self.arrays.items()}
        table = in_half_precision(self.table)
        return [replace(self, encoder=self.encoder.rounded(), table=table, arrays=arrays)]

    def predict_raw(self, table: Table) -> Floats:
        return self.raw(self.encoder.transform(table))

    def raw(self, inputs: Floats) -> Floats:
        return np.asarray(sum(self._run(inputs, len(self.layers))) / len(self.layers[0][0]))

    def embed(self, table: Table) -> Floats:
        """Return every member's last hidden layer, side by side."""
        return np.hstack(self._run(self.encoder.transform(table), len(self.layers) - 1))

    def _run(self, inputs: Floats, n_layers: int) -> list[Floats]:
        """Return each member's [rows, units] after that many layers."""
        features = self.lookups.apply(inputs, self.table)
        n_tiles, found = -(-len(inputs) // LANES), []
        padded = aligned_zeros(len(features), n_tiles * LANES)
        np.clip(features, -1e6, 1e6, out=padded[:, : len(inputs)])  # unscaled inputs could overflow
        start = np.ascontiguousarray(padded.reshape(len(features), n_tiles, LANES).swapaxes(0, 1))
        for member in range(len(self.layers[0][0])):
            x = start
            for number, (weights, biases) in enumerate(self.layers[:n_layers], 1):
                out = aligned_empty(n_tiles, weights.shape[1], LANES)
                kernels.dense(weights[member], biases[member], x, number < len(self.layers), out)
                x = out
            found.append(x.swapaxes(1, 2).reshape(-1, x.shape[1])[: len(inputs)])
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to_state(self) -> State:
        parts = {"encoder": self.encoder.to_state(), "lookups": self.lookups.to_state()}
        return parts | {"table": self.table, "arrays": self.arrays, "effort": dict(self.effort)}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        encoder, arrays = InputEncoder.from_state(state["encoder"], layout), state["arrays"]
        lookups = Lookups.from_state(state["lookups"], encoder.n_inputs)
        table = checked(state["table"], np.float32, lookups.n_entries)
        for name, shape in lookups.embedding_shapes.items():
            checked(arrays[f"embeddings.{name}"], np.float32, *shape)
        n_members = len(
            checked(arrays["scales"], np.float32, None, 1, width := len(lookups.sources))
        )
        n_layers = sum(name.startswith("weights.") for name in arrays)
        for layer in range(n_layers):
            width = checked(arrays[f"weights.{layer}"], np.float32, n_members, None, width).shape[1]
            require(
                checked(arrays[f"biases.{layer}"], np.float32, n_members, width, 1).size, "no units"
            )
        require(n_layers > 1 and width == n_outputs, "the outputs differ")
        return cls(encoder, lookups, table, arrays, state["effort"])
