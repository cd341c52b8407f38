"""A linear model as an ONNX graph."""

import numpy as np

from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.linear.basis import KNOTS
from tabgrove.linear.model import LinearModel


def raw_outputs(model: LinearModel, rows: RowValues) -> Value:
    total = _weighted_terms(model, rows)
    if not len(model.fragile_slots):
        return total
    n_missing = rows.numbers.take(model.fragile_slots).is_nan().to(np.int64)
    lacks_one = n_missing.reduce("Sum", 1, keep=True) > 0
    return total.unless(lacks_one, _weighted_terms(model.cautious_form, rows))


def _weighted_terms(model: LinearModel, rows: RowValues) -> Value:
    basis, weights = model.basis, model.weights
    total = rows.zeros + weights[0]
    if len(basis.slots):
        x = rows.numbers.take(basis.slots)
        within, anchored = (
            x.at_least(low).at_most(high) for low, high in (basis.limits, basis.anchors)
        )
        terms = ((within - anchored) * basis.scales).unless(x.is_nan(), 0)
        total = total + terms @ weights[1 : 1 + len(basis.slots)]
    if len(basis.curved):
        total = total + _curves(model, rows.numbers.take(basis.curved))
    codes = [rows.codes[slot] for slot in basis.code_slots]
    codes += [cross.to_onnx(rows) for cross in basis.crosses]
    for own, first, n_codes in zip(codes, basis.level_starts, basis.n_codes, strict=True):
        total = total + own.look_up(weights[first : first + n_codes])
    return total


def _curves(model: LinearModel, x: Value) -> Value:
    n_curves, heights = len(model.basis.curved), np.concatenate(model.heights)
    knots = np.pad(model.basis.knots, [(0, 0), (0, 1)], mode="edge")
    gaps = np.diff(knots, axis=1, append=knots[:, -1:])
    below = (x.reshape(n_curves, 1) > knots[:, 1 : KNOTS - 1]).to(np.int64).reduce("Sum", 2)
    below = below.unless(x.is_nan(), KNOTS - 1) + np.arange(n_curves) * (KNOTS + 1)
    along = (x - below.look_up(knots.ravel())) / below.look_up(
        np.where(gaps > 0, gaps, np.inf).ravel()
    )
    along = along.clip(0, 1).unless(x.is_nan(), 1).reshape(n_curves, 1)
    return ((1 - along) * below.look_up(heights) + along * (below + 1).look_up(heights)).reduce(
        "Sum", 1
    )
