"""A linear model in which each constrained number has a slope of the right sign, and no curve."""

import numpy as np

from tabgrove.arrays import Ints
from tabgrove.linear.basis import KNOTS
from tabgrove.linear.solver import Penalties, Solver
from tabgrove.runtime.clock import Deadline


def solve_monotone(
    solver: Solver, directions: Ints, penalties: Penalties, tolerance: float, deadline: Deadline
) -> None:
    """Hold the slopes with the wrong sign at zero, the steepest first, and solve again."""
    basis, n_outputs = solver.basis, solver.weights.shape[1]
    slopes = slice(1, 1 + len(basis.slots))
    for curve in np.flatnonzero(directions[basis.curved]):  # its height for "missing" stays free
        first = slopes.stop + curve * (KNOTS + 1)
        solver.is_pinned[first : first + KNOTS] = True
    while True:
        solver.solve(penalties, tolerance, deadline)
        against = -solver.weights[slopes] * directions[basis.slots, None]
        if not (against > 0).any():
            return
        least = 0 if deadline.passed else against.max() / 2
        solver.is_pinned[slopes, :n_outputs] |= against > least
