"""One bag of boosted trees."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.inputs.bins import Binner
from tabgrove.inputs.encoded_model import EncodedModel
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.runtime.threads import split_range
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.table import Layout, Table
from tabgrove.trees.routing import MOST_LEAVES, NO_SPLIT, ROWS_AT_ONCE, Trees, add_trees


@dataclass(frozen=True)
class TreesModel(EncodedModel):
    encoder: InputEncoder
    binner: Binner
    trees: Trees
    bias: Floats
    effort: Mapping[str, Any]

    @property
    def nanoseconds_per_row(self) -> float:
        n_splits, (n_trees, n_outputs, _) = (
            np.sum(self.trees.cuts < NO_SPLIT),
            self.trees.leaves.shape,
        )
        of_trees = 0.015 * int(n_splits) + 0.4 * n_trees * n_outputs
        return self.encoder.nanoseconds_per_row + 4 * len(self.binner) + of_trees

    def lighter_forms(self) -> list[Self]:
        trees = self.trees._replace(leaves=in_half_precision(self.trees.leaves))
        return [replace(self, encoder=self.encoder.rounded(), trees=trees)]

    def predict_raw(self, table: Table) -> Floats:
        return self.raw_of(self.binner.transform(self.encoder.transform(table))).T

    def raw_of(self, bins: Array) -> Floats:
        """Take bins [features, rows] to raw outputs [outputs, rows]."""
        add_to(raw := self.bias[:, None].repeat(bins.shape[1], axis=1), self.trees, bins)
        return raw

    def to_state(self) -> State:
        parts = {"encoder": self.encoder.to_state(), "binner": self.binner.to_state()}
        return parts | self.trees._asdict() | {"bias": self.bias, "effort": dict(self.effort)}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        encoder = InputEncoder.from_state(state["encoder"], layout)
        binner = Binner.from_state(state["binner"], encoder.n_inputs)
        leaves = checked(state["leaves"], np.float32, None, n_outputs, None)
        require(len(leaves) and 2 <= leaves.shape[2] <= MOST_LEAVES, "the leaves make no tree")
        shape = len(leaves), leaves.shape[2] - 1
        parents, cuts = (checked(state[name], np.uint8, *shape) for name in ("parents", "cuts"))
        require((parents <= np.arange(shape[1])).all(), "a tree is broken")
        require_indices(features := checked(state["features"], np.int32, *shape), len(binner))
        trees, bias = Trees(parents, features, cuts, leaves), state["bias"]
        return cls(encoder, binner, trees, checked(bias, np.float32, n_outputs), state["effort"])


def add_to(raw: Floats, trees: Trees, bins: Array) -> None:
    """Add the trees' outputs to `raw`, [outputs, rows], on any idle cores."""

    def work(start: int, stop: int) -> None:
        add_trees(trees, bins, start, stop, np.empty(ROWS_AT_ONCE, np.uint8), raw)

    split_range(work, bins.shape[1], grain=4 * ROWS_AT_ONCE)
