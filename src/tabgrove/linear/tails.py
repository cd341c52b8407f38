"""Heavy tails that the target is seen to follow, such as a bill that grows with the amount used."""

from dataclasses import replace

import numpy as np

from tabgrove.linear.basis import KNOTS
from tabgrove.linear.model import LinearModel
from tabgrove.targets.samples import Sample

_WITNESSES = 5  # one far row would bend the slope to itself, and so prove nothing
_MOST_MISS = 0.3  # of what the slope adds to them


def trusting_tails(model: LinearModel, sample: Sample) -> LinearModel:
    """Let a heavy-tailed number's slope go on, if it accounts for its farthest rows."""
    basis, trusted = model.basis, []
    for slope in np.flatnonzero(basis.is_heavy):
        values = sample.table.numbers[sample.rows, basis.slots[slope]]
        distances = np.nan_to_num(np.abs(values - basis.anchors[0, slope]))
        farthest = sample.take(np.argsort(-distances, kind="stable")[:_WITNESSES])
        terms = basis.terms(farthest.table, farthest.rows)
        added = np.abs(np.outer(terms.dense[:, 1 + slope], model.weights[1 + slope]))
        misses = np.abs(model.raw(terms) - farthest.y)
        is_straight = _bend(model, basis.slots[slope]) < _MOST_MISS * added[0].sum()
        if is_straight and misses[1:].sum() < _MOST_MISS * added[1:].sum():
            trusted.append(slope)
    if not trusted:
        return model
    return replace(model, basis=basis.trusting(np.array(trusted), sample.table, sample.rows))


def _bend(model: LinearModel, slot: int) -> float:
    """Return the most that a number's curve adds to its straight line."""
    return float(np.ptp(model.heights[model.basis.curved == slot, :KNOTS], axis=1).sum())
