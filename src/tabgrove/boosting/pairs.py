"""Choosing the pairs of columns that get an effect of their own, as in Lou et al. (2013).

A pair is worth as much as the best product of two cuts would lower the loss that is left once the
single columns have had their say.
"""

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.inputs.bins import Cuts
from tabgrove.losses.objective import Objective, Outputs, Rows, weighted_loss

MOST_ROWS = 20_000
_MOST_INPUTS, _MOST_OUTPUTS = 100, 4
_N_BINS = 9


def best_pairs(
    objective: Objective, rows: Rows, raw: Floats, groups: Ints, ranked_inputs: Ints, count: int
) -> Ints:
    """Return [pairs, 2] of the inputs' `groups`. `raw` has the outputs of the single columns."""
    slopes, curvatures = _derivatives(objective, rows, raw)
    answers, owners = _questions(rows.inputs, ranked_inputs[:_MOST_INPUTS])
    gains = np.zeros((len(owners), len(owners)))
    for slope, curvature in zip(slopes[:_MOST_OUTPUTS], curvatures, strict=False):
        centred = answers - (curvature @ answers) / max(curvature.sum(), 1e-30)
        squares = np.square(centred)
        pulls = centred.T @ (centred * slope[:, None])
        # The slopes' own spread, not the curvature, so that a few wild rows choose no pair.
        spreads = squares.T @ (squares * np.square(slope)[:, None])
        gains += np.square(pulls) / (spreads + np.square(slope).mean() + 1e-30)
    present, owners = np.unique(groups[owners], return_inverse=True)
    best = np.zeros((len(present), len(present)))
    np.maximum.at(best, (owners[:, None], owners), gains)
    pairs = np.transpose(np.triu_indices(len(present), 1))
    order = np.argsort(-best[pairs[:, 0], pairs[:, 1]], kind="stable")
    return np.asarray(present[pairs[order[:count]]], np.int64)


def _derivatives(objective: Objective, rows: Rows, raw: Floats) -> tuple[Floats, Floats]:
    order = np.argsort(rows.query, kind="stable") if len(rows.query) else np.arange(len(raw))
    outputs, back = Outputs.room(objective, len(raw)), np.argsort(order)
    outputs.raw[:, : len(raw)] = raw[order].T
    weighted_loss(objective, rows, order, 1.0, outputs)
    return outputs.slopes[:, back], outputs.curvatures[:, back]


def _questions(inputs: Floats, chosen: Ints) -> tuple[Array, Ints]:
    """Return each row's answers to a few cuts of each input, and the input of each cut."""
    owners, cuts = [], []
    for position, own in zip(chosen, Cuts.fit(inputs[:, chosen], _N_BINS).places, strict=True):
        cuts += (passed := own[own < inputs[:, position].max()].tolist())
        owners += [position] * len(passed)
    return (inputs[:, owners] > np.array(cuts)).astype(np.float32), np.array(owners, np.int64)
