"""Each original column's share of the fall in impurity, through all levels."""

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.deepforest.cascade import Cascade, grain_of
from tabgrove.deepforest.forest import Forest
from tabgrove.table.table import Layout


def column_importances(cascade: Cascade, layout: Layout) -> Floats | None:
    """A split on a class vector is credited to whatever that vector's forest split on.

    None where a level holds a user's estimator, whose splits are unknown.
    """
    of_forests, overall = np.zeros((0, layout.n_columns)), np.zeros(layout.n_columns)
    for number, level in enumerate(cascade.levels):
        forests = [learner for learner in level.learners if isinstance(learner, Forest)]
        if len(forests) < len(level.learners):
            return None
        parents = np.zeros(0, int) if level.binner is None else level.binner.columns
        inherited = of_forests / np.maximum(of_forests.sum(axis=1, keepdims=True), 1e-300)
        grain, credited = grain_of(number, cascade.encoder.n_grains), []
        for gains in _telling_gains(forests):
            of_vectors, of_grain = np.split(gains, [len(parents)])
            by_parent = np.bincount(parents // cascade.vector_size, of_vectors, len(inherited))
            credited.append(by_parent @ inherited + cascade.encoder.credit(grain, of_grain, layout))
        of_forests = np.array(credited) + overall * level.corrects
        overall = level.weights @ of_forests
    return overall


def _telling_gains(forests: list[Forest]) -> Floats:
    """Completely random splits say nothing of a column, so the other forests speak for them."""
    telling = np.array([forest.kind != "completely-random" for forest in forests])
    gains = np.array([forest.gains for forest in forests], np.float64)
    if telling.any():
        gains[~telling] = gains[telling].mean(axis=0)
    return gains
