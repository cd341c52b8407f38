"""Embeddings as lookups, without torch. Each feature reads one input and has its own table.

A category's code picks an entry. A number falls between two of `KNOTS` evenly spaced entries and
mixes them, which is the piecewise-linear embedding of Gorishniy et al. (2022).
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tabgrove.arrays import Arrays, Floats, Ints
from tabgrove.inputs.encoder import MOST_LEARNED_ROWS, InputEncoder
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.storage.state import State, checked, require
from tabgrove.table.anonymity import shared_ranges

KNOTS = 32
BEND = 0.25  # how much a number's learned steps count; see `Embeddings`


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

    @classmethod
    def fit(
        cls, encoder: InputEncoder, inputs: Floats, number_width: int, category_width: int
    ) -> Self:
        """Lay out the tables for an encoder of "codes", with knots that span its inputs."""
        n_levels, categories = np.zeros(encoder.n_inputs, np.int64), encoder.categories
        if len(offsets := categories.offsets):
            first = encoder.numbers.width
            n_levels[first : first + len(offsets)] = 1 + np.maximum.reduceat(
                categories.lookups, offsets
            )
        inputs = inputs[:: 1 + len(inputs) // MOST_LEARNED_ROWS]
        widths = np.where(n_levels > 0, category_width, number_width)
        ranges = np.c_[inputs.min(axis=0), inputs.max(axis=0)]
        shared = shared_ranges(inputs, np.arange(len(inputs)), np.arange(encoder.n_inputs)).T
        return cls(n_levels, widths, np.where(shared[:, :1] < shared[:, 1:], shared, ranges))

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

    def initial_weights(
        self, rng: np.random.Generator, *, spread: float = 1.0, waves: float = 0.0, prefix: str = ""
    ) -> Arrays:
        """With `waves`, an input's later features start as cosines of about that frequency."""
        sources = self.sources[self.is_curve]
        low, high = self.ranges[sources].T
        knots = np.linspace(low, high, KNOTS, axis=1)
        is_wave = (np.diff(sources, prepend=-1) == 0)[:, None] * (waves > 0)
        frequencies, phases, slopes, offsets = rng.normal(size=(4, len(sources), 1))
        start = np.where(is_wave, np.cos(waves * frequencies * knots + 9 * phases), offsets)
        levels = spread * rng.normal(size=self.n_entries - knots.size)
        first_entries = self.places.offsets[self.n_levels[self.sources] > 0]
        levels[first_entries - knots.size] = 0  # an unknown level may never be trained
        weights = {
            "slopes": spread * slopes * ~is_wave,
            "steps": np.zeros_like(knots),
            "levels": levels,
            "start": spread * start,
            "knots": knots,
        }
        return {prefix + k: np.ascontiguousarray(v, np.float32) for k, v in weights.items()}

    def apply(self, inputs: Floats, table: Floats) -> Floats:
        """[rows, inputs] to [features, rows]."""
        features = np.empty((len(self.sources), len(inputs)), np.float32)
        _look_up_all(np.ascontiguousarray(inputs), self.places, table, features)
        return features

    def gradient(self, inputs: Floats, d_features: Floats) -> Floats:
        d_table = np.zeros(self.n_entries, np.float32)
        _scatter_all(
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


def table_of(weights: Arrays, prefix: str) -> Floats:
    """Return all the tables of the embeddings under `prefix`, as `Embeddings.table` does."""
    rises = weights[prefix + "steps"].cumsum(axis=1)
    lines = weights[prefix + "start"] + weights[prefix + "slopes"] * weights[prefix + "knots"]
    curves = lines + np.float32(BEND) * (rises - rises.mean(axis=1, keepdims=True))
    return np.concatenate([curves.ravel(), weights[prefix + "levels"]])


@bare_kernel
def look_up(inputs: Floats, places: Places, feature: int, own: Floats, out: Floats) -> None:
    """Fill `out` with one feature of every row, from that feature's `own` table."""
    source, last = np.uintp(places.sources[feature]), places.lasts[feature]
    if places.offsets[feature] < 0:
        for row in range(len(inputs)):
            out[row] = inputs[row, source]
        return
    gain, shift = places.gains[feature], places.shifts[feature]
    for row in range(len(inputs)):
        below, above, along = locate(inputs[row, source] * gain + shift, last)
        out[row] = own[below] + along * (own[above] - own[below])


@bare_kernel
def scatter(inputs: Floats, places: Places, feature: int, d_out: Floats, d_own: Floats) -> None:
    """Add the gradient of `look_up` to that of the feature's own table."""
    source, last = np.uintp(places.sources[feature]), places.lasts[feature]
    gain, shift = places.gains[feature], places.shifts[feature]
    for row in range(len(inputs) if places.offsets[feature] >= 0 else 0):
        below, above, along = locate(inputs[row, source] * gain + shift, last)
        d_own[below] += d_out[row] - along * d_out[row]
        d_own[above] += along * d_out[row]


@helper
def locate(place: Any, last: Any) -> tuple[Any, Any, Any]:
    """Return the entries on either side of a place, and how far it is along between them."""
    place = min(place, last) if place > 0 else np.float32(0)  # NaN too
    below = np.uint32(place)
    return below, min(np.uint32(below + 1), np.uint32(last)), place - np.float32(below)


@bare_kernel
def _look_up_all(inputs: Floats, places: Places, table: Floats, features: Floats) -> None:
    for feature in range(len(features)):
        look_up(inputs, places, feature, table[places.offsets[feature] :], features[feature])


@bare_kernel
def _scatter_all(inputs: Floats, places: Places, d_features: Floats, d_table: Floats) -> None:
    for feature in range(len(d_features)):
        scatter(inputs, places, feature, d_features[feature], d_table[places.offsets[feature] :])
