"""Embeddings as lookups, without torch. Each feature reads one input and has its own table.

A category's code picks an entry. A number falls between two of `KNOTS` evenly spaced entries and
mixes them, which is the piecewise-linear embedding of Gorishniy et al. (2022).
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime.kernels import kernel
from tabgrove.storage.state import State, checked, require

KNOTS = 32


class Places(NamedTuple):
    """By feature. Its place in its table is `input * gain + shift`, from 0 to `last`."""

    sources: Ints
    offsets: Ints  # -1 passes the input through
    gains: Floats
    shifts: Floats
    lasts: Floats


@dataclass(frozen=True)
class Lookups:
    """By input. All tables lie in one array: the numbers', the categories', and a spare entry."""

    n_levels: Ints  # int64; 0 for a number
    widths: Ints  # int64: its features; 0 passes a number through as one
    ranges: Floats  # float32 [inputs, 2]: a number's first and last knot

    @cached_property
    def sources(self) -> Ints:
        return np.repeat(np.arange(len(self.widths)), np.maximum(self.widths, 1))

    @cached_property
    def is_curve(self) -> Ints:
        return ((self.n_levels == 0) & (self.widths > 0))[self.sources]

    @property
    def n_entries(self) -> int:
        return int(self.is_curve.sum() * KNOTS + self.n_levels @ self.widths + 1)

    @property
    def embedding_shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the tensors of an `Embeddings`."""
        n_curves = int(self.is_curve.sum())
        curves = dict.fromkeys(("start", "knots", "steps"), (n_curves, KNOTS))
        return {"slopes": (n_curves, 1), "levels": (self.n_entries - n_curves * KNOTS,), **curves}

    @cached_property
    def places(self) -> Places:
        levels, curve = self.n_levels[self.sources], self.is_curve
        offsets = np.where(levels > 0, curve.sum() * KNOTS + np.cumsum(levels) - levels, -1)
        offsets = np.where(curve, (np.cumsum(curve) - 1) * KNOTS, offsets)
        low, high = self.ranges[self.sources].T
        gains = np.where(curve, (KNOTS - 1) / np.maximum(high - low, 1e-30), 1)
        shifts, lasts = np.where(curve, -low * gains, 0), np.where(curve, KNOTS, levels) - 1
        return Places(self.sources, offsets, *np.array([gains, shifts, lasts], np.float32))

    def apply(self, inputs: Floats, table: Floats) -> Floats:
        """[rows, inputs] to [features, rows]."""
        features = np.empty((len(self.sources), len(inputs)), np.float32)
        _look_up(np.ascontiguousarray(inputs), self.places, table, features)
        return features

    def gradient(self, inputs: Floats, d_features: Floats) -> Floats:
        d_table = np.zeros(self.n_entries, np.float32)
        _scatter(
            np.ascontiguousarray(inputs), self.places, np.ascontiguousarray(d_features), d_table
        )
        return d_table

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, n_inputs: int) -> Self:
        n_levels, widths = (checked(state[k], np.int64, n_inputs) for k in ("n_levels", "widths"))
        require(((n_levels >= 0) & (n_levels <= 2**24)).all(), "a category has too many levels")
        require(((widths >= (n_levels > 0)) & (widths < 2**16)).all(), "a width is out of range")
        require(widths.sum() <= 2**24, "a width is out of range")
        return cls(n_levels, widths, checked(state["ranges"], np.float32, n_inputs, 2))


@kernel
def _look_up(inputs: Floats, places: Places, table: Floats, features: Floats) -> None:
    for feature in range(len(features)):
        column, out = inputs[:, places.sources[feature]], features[feature]
        if places.offsets[feature] < 0:
            for row in range(len(out)):
                out[row] = column[row]
            continue
        own, last = table[places.offsets[feature] :], places.lasts[feature]
        gain, shift = places.gains[feature], places.shifts[feature]
        for row in range(len(out)):
            place = column[row] * gain + shift
            place = min(place, last) if place > 0 else np.float32(0)  # NaN too
            below = np.uint32(place)
            out[row] = own[below] + (place - np.float32(below)) * (own[below + 1] - own[below])


@kernel
def _scatter(inputs: Floats, places: Places, d_features: Floats, d_table: Floats) -> None:
    for feature in range(len(d_features)):
        if places.offsets[feature] < 0:
            continue
        column, d_out = inputs[:, places.sources[feature]], d_features[feature]
        own, last = d_table[places.offsets[feature] :], places.lasts[feature]
        gain, shift = places.gains[feature], places.shifts[feature]
        for row in range(len(d_out)):
            place = column[row] * gain + shift
            place = min(place, last) if place > 0 else np.float32(0)
            below = np.uint32(place)
            above = (place - np.float32(below)) * d_out[row]
            own[below] += d_out[row] - above
            own[below + 1] += above
