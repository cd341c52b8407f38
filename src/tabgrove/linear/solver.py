"""Minimising a penalised loss by L-BFGS (Liu and Nocedal, 1989), with a preconditioner."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.linear.basis import KNOTS, Basis, Terms
from tabgrove.linear.products import backward, forward, padded_outputs
from tabgrove.linear.whitening import products_of, root_of, whiten
from tabgrove.losses.objective import Objective, Outputs, Rows, best_constant, weighted_loss
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Task

Penalties = Mapping[str, float]  # by the kind of weight
USUAL_PENALTIES = {"curves": 100.0, "levels": 5.0, "crosses": 20.0, "slopes": 1.0}
WEAK_PENALTY = 0.01  # from here down, close columns' slopes can grow far apart

_PAIRS = 6
_MOST_STEPS, _MOST_HALVINGS = 300, 20
_WORK_PER_CALL = 5e7  # terms times outputs, between two looks at the clock
_HEIGHT_SHARE = 0.01  # a curve's penalty is on its rises, and this much of it on its heights
_MISSING_SHARE = 0.05
_PINNING_RIDGE = 1e15
_LOSS, _SCALE, _N_PAIRS, _N_QUIET = range(4)


class Problem(NamedTuple):
    terms: Terms
    rows: Rows
    numbers: Ints  # of all the rows
    objective: Objective
    outputs: Outputs
    by_row: Floats  # [rows, padded outputs]
    ridges: Floats  # flat like the weights: the penalty on each
    links: Floats  # and on its difference from the same output's weight before it


class DescentState(NamedTuple):
    """The state between steps. The arrays are flat like the weights."""

    weights: Floats
    gradient: Floats
    inverse_diagonal: Floats
    direction: Floats
    moves: Floats  # [pairs]
    changes: Floats  # [pairs], of the gradient
    factors: Floats  # [2, pairs] float64
    state: Floats  # float64
    root: Floats  # [dense terms, dense terms] float64: of their correlations, or empty
    room: Floats  # [dense terms] float64


class Solver:
    """It goes on from its last weights, which makes a search of penalties quick."""

    def __init__(
        self, task: Task, sample: Sample, basis: Basis, start: Floats | None = None
    ) -> None:
        self.basis = basis
        terms, objective = basis.terms(sample.table, sample.rows), task.objective()
        rows, n_weights = sample.with_inputs(terms.dense), sum(basis.sizes.values())
        self._padded = np.zeros((n_weights, padded_outputs(task.n_outputs)), np.float32)
        self.weights = self._padded[:, : task.n_outputs]
        self.weights[0] = best_constant(objective, rows)
        self.weights[:] = self.weights if start is None else start
        self._problem = Problem(
            terms,
            rows,
            np.arange(len(sample)),
            objective,
            Outputs.room(objective, len(sample)),
            np.zeros((len(sample), self._padded.shape[1]), np.float32),
            *np.zeros((2, self._padded.size), np.float32),
        )
        self.is_pinned = np.zeros(self._padded.shape, bool)  # such weights stay at zero
        self._squares = np.zeros(n_weights, np.float32)
        squared = Terms(terms.dense**2, terms.indices, terms.values**2)
        backward(squared, rows.weight[:, None].copy(), self._squares)
        work = (terms.dense.size + terms.values.size + 4 * _PAIRS * n_weights) * task.n_outputs
        self._steps_per_call = math.ceil(_WORK_PER_CALL / work)

    def solve(self, penalties: Penalties, tolerance: float, deadline: Deadline) -> None:
        """Stop once three steps in a row have each gained less than `tolerance` of the loss."""
        problem, (ridges, links) = self._problem, self._by_weight(penalties)
        problem.ridges[:], problem.links[:] = (
            each.repeat(self._padded.shape[1]) for each in (ridges, links)
        )
        problem.ridges[self.is_pinned.ravel()], self._padded[self.is_pinned] = _PINNING_RIDGE, 0
        vectors = np.empty((3 + 2 * _PAIRS, self._padded.size), np.float32)
        gradient, inverse_diagonal, direction = vectors[:3]
        moves, changes = vectors[3 : 3 + _PAIRS], vectors[3 + _PAIRS :]
        state = np.array([_evaluate(problem, self._padded.ravel(), gradient), 0.2, 0, 0])
        curvatures = problem.outputs.curvatures[:, : len(problem.numbers)].mean(axis=1)
        curvatures = np.resize(curvatures, self._padded.shape[1])
        diagonal = (
            np.outer(self._squares, np.maximum(curvatures, 1e-4)) + (ridges + 2 * links)[:, None]
        )
        diagonal[self.is_pinned] = _PINNING_RIDGE
        inverse_diagonal[:] = 1 / np.maximum(diagonal, 1e-6).ravel()
        root = self._root(penalties, float(curvatures.mean()), ridges)
        search = DescentState(
            self._padded.ravel(),
            gradient,
            inverse_diagonal,
            direction,
            moves,
            changes,
            np.zeros((2, _PAIRS)),
            state,
            root,
            np.empty(len(root)),
        )
        for _ in range(0, _MOST_STEPS, self._steps_per_call):
            n_steps = min(_MOST_STEPS, self._steps_per_call)
            if _take_steps(problem, search, n_steps, tolerance) or deadline.passed:
                break
        self._padded[self.is_pinned] = 0

    @cached_property
    def products(self) -> Floats:
        """The dense terms' sums of products."""
        return products_of(self._problem.terms.dense, self._problem.rows.weight)

    def _root(self, penalties: Penalties, curvature: float, ridges: Floats) -> Floats:
        if penalties["slopes"] > WEAK_PENALTY:
            return np.zeros((0, 0))
        ridges = np.where(self.is_pinned[:, 0], _PINNING_RIDGE, ridges)
        return root_of(self.products * max(curvature, 1e-4), ridges)

    def _by_weight(self, penalties: Penalties) -> tuple[Floats, Floats]:
        sizes = self.basis.sizes
        ridges = np.repeat([penalties.get(kind, 0.0) for kind in sizes], list(sizes.values()))
        links, curves = np.zeros_like(ridges), slice(1 + sizes["slopes"], None)
        shares = np.tile([*[_HEIGHT_SHARE] * KNOTS, _MISSING_SHARE], len(self.basis.curved))
        is_linked = np.tile([0, *[1] * (KNOTS - 1), 0], len(self.basis.curved))
        links[curves][: len(shares)] = is_linked * ridges[curves][: len(shares)]
        ridges[curves][: len(shares)] *= shares
        return ridges, links


@bare_kernel
def _evaluate(problem: Problem, weights: Floats, gradient: Floats) -> float:
    """Return the penalised loss, and fill in its gradient."""
    by_row, outputs, n_outputs = problem.by_row, problem.outputs, problem.by_row.shape[1]
    forward(problem.terms, weights, by_row)
    for output in range(len(outputs.raw)):
        for row in range(len(by_row)):
            outputs.raw[output, row] = by_row[row, output]
    loss = weighted_loss(problem.objective, problem.rows, problem.numbers, 1.0, outputs)
    for output in range(len(outputs.raw)):
        for row in range(len(by_row)):
            by_row[row, output] = outputs.slopes[output, row]
    for i in range(len(weights)):
        gradient[i] = problem.ridges[i] * weights[i]
        loss += 0.5 * gradient[i] * weights[i]
    for i in range(n_outputs, len(weights)):
        if problem.links[i]:
            rise = weights[i] - weights[i - n_outputs]
            loss += 0.5 * problem.links[i] * rise * rise
            gradient[i] += problem.links[i] * rise
            gradient[i - n_outputs] -= problem.links[i] * rise
    backward(problem.terms, by_row, gradient)
    return loss


@bare_kernel
def _take_steps(problem: Problem, search: DescentState, n_steps: int, tolerance: float) -> bool:
    """Tell whether the search has ended."""
    weights, gradient, direction, state = (
        search.weights,
        search.gradient,
        search.direction,
        search.state,
    )
    n_outputs = problem.by_row.shape[1]
    for _ in range(n_steps):
        _choose_direction(search, n_outputs)
        pair, slope = int(state[_N_PAIRS]) % _PAIRS, _dot(gradient, direction)
        move, change = search.moves[pair], search.changes[pair]
        if not slope < 0:
            return True
        for i in range(len(weights)):
            move[i], change[i] = weights[i], gradient[i]
        length, loss, is_lower = 1.0, np.inf, False
        for _ in range(_MOST_HALVINGS):
            for i in range(len(weights)):
                weights[i] = move[i] + np.float32(length) * direction[i]
            loss = _evaluate(problem, weights, gradient)
            is_lower = loss <= state[_LOSS] + 1e-4 * length * slope
            if is_lower or -length * slope < 1e-3 * tolerance * abs(state[_LOSS]):
                break
            length *= 0.3
        if not is_lower:
            for i in range(len(weights)):
                weights[i] = move[i]
            return True
        for i in range(len(weights)):
            move[i], change[i] = weights[i] - move[i], gradient[i] - change[i]
            direction[i] = change[i]
        _precondition(search, n_outputs, 1.0)
        curvature = _dot(move, change)
        search.factors[0, pair] = 1 / curvature if curvature > 1e-30 else 0  # 0 skips the pair
        if curvature > 1e-30:
            state[_SCALE] = curvature / _dot(direction, change)
        is_quiet = state[_LOSS] - loss <= tolerance * abs(loss)
        state[_N_QUIET] = state[_N_QUIET] + 1 if is_quiet else 0
        state[_LOSS], state[_N_PAIRS] = loss, state[_N_PAIRS] + 1
        if state[_N_QUIET] >= 3:
            return True
    return False


@bare_kernel
def _choose_direction(search: DescentState, n_outputs: int) -> None:
    direction, n_pairs = search.direction, int(search.state[_N_PAIRS])
    inverse_curvatures, shares = search.factors[0], search.factors[1]
    for i in range(len(direction)):
        direction[i] = -search.gradient[i]
    for number in range(n_pairs - 1, max(0, n_pairs - _PAIRS) - 1, -1):
        pair = number % _PAIRS
        shares[pair] = inverse_curvatures[pair] * _dot(search.moves[pair], direction)
        _add(-shares[pair], search.changes[pair], direction)
    _precondition(search, n_outputs, search.state[_SCALE])
    for number in range(max(0, n_pairs - _PAIRS), n_pairs):
        pair = number % _PAIRS
        back = inverse_curvatures[pair] * _dot(search.changes[pair], direction)
        _add(shares[pair] - back, search.moves[pair], direction)


@bare_kernel
def _precondition(search: DescentState, n_outputs: int, factor: float) -> None:
    """Divide the direction by an estimate of the loss's curvature."""
    direction, inverses, room = search.direction, search.inverse_diagonal, search.room
    for output in range(n_outputs):
        for term in range(len(room)):
            i = term * n_outputs + output
            room[term] = direction[i] * np.sqrt(inverses[i])
        whiten(search.root, room)
        for term in range(len(room)):
            i = term * n_outputs + output
            direction[i] = room[term] / np.sqrt(inverses[i])
    for i in range(len(direction)):
        direction[i] *= inverses[i] * np.float32(factor)


@bare_kernel
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += np.float64(left[i]) * right[i]
    return total


@bare_kernel
def _add(factor: float, values: Floats, total: Floats) -> None:
    for i in range(len(total)):
        total[i] += np.float32(factor) * values[i]
