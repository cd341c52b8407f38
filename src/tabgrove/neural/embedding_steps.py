"""The embeddings' share of a training step, as kernels. `embeddings.py` has the twin."""

from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Floats, Ints, aligned_zeros
from tabgrove.neural.lookup import BEND, KNOTS, Lookups, Places, look_up, scatter
from tabgrove.neural.updates import FlatWeights
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.products import LANES, padded
from tabgrove.runtime.teams import Team, claim_part, own_part

_ROWS_PER_PART = 64
_FEATURES_PER_PART = 4


class Embedded(NamedTuple):
    """The embeddings' weights and gradients, and one batch on its way through them."""

    places: Places
    start: Floats  # [curves, KNOTS]
    knots: Floats
    slopes: Floats
    steps: Floats
    levels: Floats
    d_slopes: Floats
    d_steps: Floats
    d_levels: Floats
    curves: Floats  # [curves, KNOTS]: each number's table, and later its gradient
    inputs: Floats  # [rows, inputs]
    features: Floats  # [features, rows]; a whole tile can be read from any row
    d_features: Floats

    @classmethod
    def of(cls, lookups: Lookups, flat: FlatWeights, prefix: str, n_rows: int) -> "Embedded":
        weights = flat.views(flat.parameters.weights)
        gradients = flat.views(flat.parameters.gradients[0])
        learned = ("slopes", "steps", "levels")
        features, d_features = aligned_zeros(2, len(lookups.sources), padded(n_rows + LANES))
        return cls(
            places=lookups.places,
            **{name: weights[prefix + name] for name in ("start", "knots", *learned)},
            **{f"d_{name}": gradients[prefix + name] for name in learned},
            curves=aligned_zeros(*weights[prefix + "start"].shape),
            inputs=aligned_zeros(n_rows, len(lookups.widths)),
            features=features,
            d_features=d_features,
        )


@bare_kernel
def embed(team: Team, own: Embedded, all_inputs: Floats, numbers: Ints) -> None:
    """Gather those rows, and fill `own.features` with their embeddings."""
    inputs, n_features = own.inputs[: len(numbers)], len(own.features)
    while claim_part(team, -(-len(numbers) // _ROWS_PER_PART)):
        part = own_part(team)
        for row in range(part * _ROWS_PER_PART, min(len(numbers), (part + 1) * _ROWS_PER_PART)):
            source, target = all_inputs[numbers[row]], inputs[row]
            for column in range(len(target)):
                target[column] = source[column]
    while claim_part(team, -(-n_features // _FEATURES_PER_PART)):
        first = own_part(team) * _FEATURES_PER_PART
        for feature in range(first, min(n_features, first + _FEATURES_PER_PART)):
            offset = own.places.offsets[feature]
            table = own.levels[max(0, offset - own.curves.size) :]
            if 0 <= offset < own.curves.size:
                fill_curve(own, offset // KNOTS)
                table = own.curves[offset // KNOTS]
            look_up(inputs, own.places, feature, table, own.features[feature])


@bare_kernel
def embed_back(team: Team, own: Embedded, n_rows: int) -> None:
    """Carry `own.d_features` back to the embeddings' weights."""
    inputs, n_features = own.inputs[:n_rows], len(own.features)
    while claim_part(team, -(-n_features // _FEATURES_PER_PART)):
        first = own_part(team) * _FEATURES_PER_PART
        for feature in range(first, min(n_features, first + _FEATURES_PER_PART)):
            offset, d_out = own.places.offsets[feature], own.d_features[feature]
            if offset >= own.curves.size:
                scatter(
                    inputs, own.places, feature, d_out, own.d_levels[offset - own.curves.size :]
                )
            elif offset >= 0:
                d_table = own.curves[offset // KNOTS]
                for knot in range(KNOTS):
                    d_table[knot] = 0
                scatter(inputs, own.places, feature, d_out, d_table)
                curve_back(own, offset // KNOTS)


@helper
def fill_curve(own: Embedded, curve: int) -> None:
    """Make one of `own.curves` from its weights."""
    table, rise, mean_rise = own.curves[curve], 0.0, 0.0
    for knot in range(KNOTS):
        mean_rise += own.steps[curve, knot] * (1 - knot / KNOTS)
    for knot in range(KNOTS):
        rise += own.steps[curve, knot]
        line = own.start[curve, knot] + own.slopes[curve, 0] * own.knots[curve, knot]
        table[knot] = line + BEND * (rise - mean_rise)


@helper
def curve_back(own: Embedded, curve: int) -> None:
    """Carry the gradient that one of `own.curves` now holds to its weights."""
    d_table, mean, d_slope, d_rise = own.curves[curve], np.float32(0), np.float32(0), np.float32(0)
    for knot in range(KNOTS):
        mean += d_table[knot] / np.float32(KNOTS)
        d_slope += d_table[knot] * own.knots[curve, knot]
    own.d_slopes[curve, 0] = d_slope
    for knot in range(KNOTS - 1, 0, -1):  # the first step moves all knots, so none
        d_rise += d_table[knot] - mean
        own.d_steps[curve, knot] = BEND * d_rise
