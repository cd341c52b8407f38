"""One fitted linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.linear.basis import KNOTS, Basis, Terms
from tabgrove.linear.products import forward, padded_outputs
from tabgrove.model.bags import BagModel
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.storage.state import State, checked
from tabgrove.table.table import Layout, Table

_MOST_NAMED = 300
_FRAGILE_CHANGE = 2  # in the raw output, for one deviation of the number


@dataclass(frozen=True)
class LinearModel(BagModel):
    basis: Basis
    weights: Floats  # float32 [weights, outputs]
    cautious: Floats | None = None  # like the weights, for rows that lack a fragile number

    @cached_property
    def fragile_slots(self) -> Ints:
        """The numbers with slopes so steep that another's must cancel them."""
        cautious = self.weights if self.cautious is None else self.cautious
        changes = np.abs(self.weights - cautious)[1 : 1 + len(self.basis.slots)]
        return np.asarray(self.basis.slots[changes.max(axis=1) > _FRAGILE_CHANGE])

    @cached_property
    def cautious_form(self) -> Self:
        return self if self.cautious is None else type(self)(self.basis, self.cautious)

    @property
    def heights(self) -> Floats:
        """The curves' weights, [curves, KNOTS + 1, outputs]."""
        own = self.weights[1 + len(self.basis.slots) :][: self.basis.sizes["curves"]]
        return own.reshape(len(self.basis.curved), KNOTS + 1, self.weights.shape[1])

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
        if self.cautious is not None:  # rounded slopes would no longer cancel
            return [self]
        return [type(self)(self.basis, in_half_precision(self.weights))]

    def predict_raw(self, table: Table) -> Floats:
        raw = self.raw(self.basis.terms(table))
        if self.cautious is not None:
            rows = np.flatnonzero(np.isnan(table.numbers[:, self.fragile_slots]).any(axis=1))
            raw[rows] = self.cautious_form.raw(self.basis.terms(table, rows))
        return raw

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
        weights = self.cautious_form.weights[: 1 + len(self.basis.slots)].copy()
        weights[0] = 0
        return type(self)(self.basis.beyond_range(), weights)

    def to_state(self) -> State:
        return {"basis": self.basis.to_state(), "weights": self.weights, "cautious": self.cautious}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        basis = Basis.from_state(state["basis"], layout)
        weights = checked(state["weights"], np.float32, sum(basis.sizes.values()), n_outputs)
        if (cautious := state.get("cautious")) is not None:
            checked(cautious, np.float32, *weights.shape)
        return cls(basis, weights, cautious)
