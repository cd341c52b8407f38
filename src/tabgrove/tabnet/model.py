"""One fitted TabNet. It predicts on the kernels, with its norms folded and without torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tabgrove.arrays import Array, Arrays, Floats, Ints
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.neural.lookup import Lookups, table_of
from tabgrove.neural.model import NeuralModel
from tabgrove.runtime.progress import History
from tabgrove.storage.state import State, checked
from tabgrove.table.schema import Schema
from tabgrove.table.table import Layout, Table
from tabgrove.tabnet import kernels
from tabgrove.tabnet.design import NO_PRIOR, Design, fold
from tabgrove.tabnet.kernels import Weights

NORM_PARTS = ("scale", "shift", "mean", "variance")
ENCODER_WEIGHTS = (  # in the order of `Weights`
    "body.encoder.transformers.linear",
    "body.encoder.transformers.norms.scale",
    "body.encoder.transformers.norms.shift",
    "body.encoder.attention",
    "body.encoder.attention_norms.scale",
    "body.encoder.attention_norms.shift",
)


@dataclass(frozen=True)
class Network:
    """`arrays` are the tensors of a `layers.Body`, under "body.", with those of its head."""

    lookups: Lookups
    design: Design
    arrays: Arrays
    table: Floats  # of the embeddings, as `Embeddings.table` makes it from `arrays`

    @classmethod
    def of(cls, lookups: Lookups, design: Design, weights: Arrays) -> Self:
        return cls(lookups, design, weights, table_of(weights, "body.embeddings."))

    def folded(self, norm: str) -> tuple[Floats, Floats]:
        return fold(*(self.arrays[f"body.{norm}.{part}"] for part in NORM_PARTS))

    @cached_property
    def weights(self) -> Weights:
        return Weights(
            self.arrays["body.encoder.transformers.linear"],
            *self.folded("encoder.transformers.norms"),
            self.arrays["body.encoder.attention"],
            *self.folded("encoder.attention_norms"),
        )

    def steps(
        self, inputs: Floats, *, shown: Array | None = None, with_masks: bool = False
    ) -> tuple[Floats, Floats]:
        """Return the decisions [steps, n_d, rows] and the masks [steps, groups, rows].

        `shown`, [rows, groups], is false for hidden cells.
        """
        features, (scale, shift) = self.lookups.apply(inputs, self.table), self.folded("norm")
        features *= scale[:, None]
        features += shift[:, None]
        np.clip(features, -1e6, 1e6, out=features)  # unscaled inputs could overflow float32
        prior = NO_PRIOR if shown is None else np.ascontiguousarray(shown.T, np.float32)
        if shown is not None:
            features *= prior[self.design.groups]
        return self.design.predict(self.weights, features, prior, with_masks=with_masks)

    def raw(self, inputs: Floats) -> Floats:
        out = np.empty((len(self.arrays["bias"]), len(inputs)), np.float32)
        kernels.apply_head(self.steps(inputs)[0], self.arrays["head"], self.arrays["bias"], out)
        return out.T

    def masks(self, inputs: Floats, columns: Ints, n_columns: int) -> tuple[Floats, Floats]:
        """Return masks [rows, steps, columns] and step weights, given each input's column.

        Columns that share a mask entry get equal parts of it.
        """
        decisions, masks = self.steps(inputs, with_masks=True)
        used, first = np.unique(columns[self.lookups.sources], return_index=True)
        groups = self.design.groups[first]
        by_column = np.zeros((len(inputs), len(masks), n_columns), np.float32)
        by_column[:, :, used] = masks.transpose(2, 0, 1)[:, :, groups] / np.bincount(groups)[groups]
        return by_column, decisions.sum(axis=1).T

    def to_state(self) -> State:
        parts = {"lookups": self.lookups.to_state(), "design": self.design.to_state()}
        return parts | {"arrays": self.arrays, "table": self.table}

    @classmethod
    def from_state(cls, state: State, n_inputs: int, n_outputs: int | None) -> Self:
        """Rebuild a network. Without `n_outputs` it has a decoder, which no kernel reads."""
        lookups = Lookups.from_state(state["lookups"], n_inputs)
        table = checked(state["table"], np.float32, lookups.n_entries)
        design = Design.from_state(state["design"], len(lookups.sources))
        linear, units, _, attention, masks, _ = design.weight_shapes
        shapes = {"encoder.transformers.linear": linear, "encoder.attention": attention}
        shapes |= {f"embeddings.{name}": shape for name, shape in lookups.embedding_shapes.items()}
        for part in NORM_PARTS:
            shapes[f"norm.{part}"] = (len(design.groups),)
            shapes[f"encoder.transformers.norms.{part}"] = units
            shapes[f"encoder.attention_norms.{part}"] = masks
        shapes = {f"body.{name}": shape for name, shape in shapes.items()}
        if n_outputs is not None:
            shapes |= {"head": (n_outputs, design.n_d), "bias": (n_outputs,)}
        for name, shape in shapes.items():
            checked(state["arrays"][name], np.float32, *shape)
        return cls(lookups, design, state["arrays"], table)


@dataclass(frozen=True)
class TabNetModel(NeuralModel):
    """The TabNet of one bag, with its encoding of the inputs."""

    encoder: InputEncoder
    network: Network
    effort: Mapping[str, Any]

    @property
    def nanoseconds_per_row(self) -> float:
        n_weights = sum(self.network.arrays[name].size for name in ENCODER_WEIGHTS)
        return self.encoder.nanoseconds_per_row + 0.2 * n_weights

    def predict_raw(self, table: Table) -> Floats:
        return self.network.raw(self.encoder.transform(table))

    def embed(self, table: Table) -> Floats:
        return self.network.steps(self.encoder.transform(table))[0].sum(axis=0).T

    def masks(self, table: Table) -> tuple[Floats, Floats]:
        columns, n_columns = self.encoder.sources(table.layout), table.layout.n_columns
        return self.network.masks(self.encoder.transform(table), columns, n_columns)

    def to_state(self) -> State:
        parts = {"encoder": self.encoder.to_state(), "network": self.network.to_state()}
        return parts | {"effort": dict(self.effort)}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int | None) -> Self:
        encoder = InputEncoder.from_state(state["encoder"], layout)
        network = Network.from_state(state["network"], encoder.n_inputs, n_outputs)
        return cls(encoder, network, state["effort"])


@dataclass(frozen=True)
class Pretrained:
    """Everything that a pretrainer learned. Its model has a decoder in place of a head."""

    schema: Schema
    model: TabNetModel
    resolved: State
    history: History

    def to_state(self) -> State:
        parts = {"schema": self.schema.to_state(), "member": self.model.to_state()}
        return parts | {"resolved": self.resolved, "history": self.history}

    @classmethod
    def from_state(cls, state: State) -> Self:
        schema = Schema.from_state(state["schema"])
        model = TabNetModel.from_state(state["member"], schema.layout, None)
        return cls(schema, model, state["resolved"], state["history"])
