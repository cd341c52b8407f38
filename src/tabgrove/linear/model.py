"""One fitted linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.linear.basis import Basis, Terms
from tabgrove.linear.products import forward, padded_outputs
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.storage.state import State, checked
from tabgrove.table.table import Layout, Table

_MOST_NAMED = 300


@dataclass(frozen=True)
class LinearModel:
    basis: Basis
    weights: Floats  # float32 [weights, outputs]

    @property
    def effort(self) -> Mapping[str, Any]:
        return {}

    @property
    def number_slots(self) -> Ints:
        """Those with a curve or one of the steepest slopes. Thousands more may have a faint one."""
        steepness = np.abs(self.weights[1 : 1 + len(self.basis.slots)]).sum(axis=1)
        steepest = self.basis.slots[np.argsort(-steepness, kind="stable")[:_MOST_NAMED]]
        return np.union1d(steepest, self.basis.curved)

    @property
    def nanoseconds_per_row(self) -> float:
        basis = self.basis
        return (
            2 * len(basis.slots)
            + 25 * len(basis.curved)
            + 5 * len(basis.n_codes)
            + 100 * len(basis.crosses)
        )

    def lighter_forms(self) -> list[Self]:
        return [type(self)(self.basis, in_half_precision(self.weights))]

    def predict_raw(self, table: Table) -> Floats:
        return self.raw(self.basis.terms(table))

    def raw(self, terms: Terms) -> Floats:
        out = np.empty((len(terms.dense), self._padded.shape[1]), np.float32)
        forward(terms, self._padded.ravel(), out)
        return out[:, : self.weights.shape[1]]

    @cached_property
    def _padded(self) -> Floats:
        padded = np.zeros((len(self.weights), padded_outputs(self.weights.shape[1])), np.float32)
        padded[:, : self.weights.shape[1]] = self.weights
        return padded

    def trend(self) -> Self:
        """Return the model of what this one adds beyond the training range."""
        weights = self.weights[: 1 + len(self.basis.slots)].copy()
        weights[0] = 0
        return type(self)(self.basis.beyond_range(), weights)

    def to_state(self) -> State:
        return {"basis": self.basis.to_state(), "weights": self.weights}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        basis = Basis.from_state(state["basis"], layout)
        return cls(
            basis, checked(state["weights"], np.float32, sum(basis.sizes.values()), n_outputs)
        )
