"""Greedily boosted hard oblivious trees: the start that `init="boosted"` trains from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.neural.batches import Batch
from tabgrove.neural.losses import Loss
from tabgrove.node import boosting_kernels as kernels
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.threads import split_range

_TREES_PER_CHECK = 5
_CELLS_PER_THREAD = 200_000
_BINNED_ROWS = 100_000
_MOST_CANDIDATES = 64  # a wide table gains little from trying more columns per level


@dataclass(frozen=True)
class Boosting:
    most_trees: int
    fewest_trees: int
    depth: int
    rate: float
    penalty: float = 3.0  # added to each leaf's curvature
    n_bins: int = 128
    row_share: float = 0.66  # of the rows, that choose a tree's questions
    most_rows: int = 20_000
    column_share: float = 0.7  # of the columns, that compete for a level
    jitter: float = 0.3  # noise on the columns' gains, as a share of their spread
    patience: int = 30  # in trees


@dataclass(frozen=True)
class HardTrees:
    columns: Ints  # [trees, depth]
    thresholds: Floats  # [trees, depth]: a row above it sets the level's bit
    gaps: Floats  # [trees, depth]: between the training values on either side
    leaves: Floats  # [trees, 2**depth, outputs]


@dataclass(frozen=True)
class Bins:
    """Cuts lie midway between neighbouring training values."""

    cuts: list[Floats]
    gaps: list[Floats]

    @classmethod
    def fit(cls, x: Floats, most: int) -> Self:
        cuts, gaps = [], []
        for column in x[:: 1 + len(x) // _BINNED_ROWS].T:
            distinct, counts = np.unique(column, return_counts=True)
            below = np.arange(len(distinct) - 1)
            if len(distinct) > most:
                # Even in a blend of rank and value, so that the tails get cuts too.
                ranks = np.cumsum(counts)[:-1] / len(column)
                places = (2 * ranks + (distinct[:-1] - distinct[0]) / np.ptp(distinct)) / 3
                below = np.unique(np.searchsorted(places, np.arange(1, most) / most))
                below = np.unique(below.clip(max=len(places) - 1))
            if len(below) == 0:  # a constant column: one cut that no row passes
                distinct, below = np.array([distinct[0], distinct[0] + 1]), np.array([0])
            cuts.append((distinct[below] + distinct[below + 1]) / 2)
            gaps.append(distinct[below + 1] - distinct[below])
        return cls(cuts, gaps)

    def transform(self, x: Floats) -> Array:
        """[columns, rows] uint8."""
        binned = np.empty(x.shape[::-1], np.uint8)
        for column, cuts in enumerate(self.cuts):
            binned[column] = np.searchsorted(cuts, x[:, column])
        return binned


def boost(
    train: Batch,
    bias: Floats,
    loss: Loss,
    plan: Boosting,
    *,
    x_valid: Floats | None,
    score: Callable[[Floats], float],
    rng: np.random.Generator,
    deadline: Deadline,
    record: Callable[[int, float], None],
) -> HardTrees:
    """Add trees until the validation score stalls, and keep those up to the best one."""
    x, weight = train.inputs[0].numpy(), train.weight.numpy()
    bins = Bins.fit(x, plan.n_bins)
    grower = _Grower(bins, x, len(bias), plan, rng)
    raw = np.tile(bias, (len(x), 1))
    valid_bins = bins.transform(x[:0] if x_valid is None else x_valid)
    valid_raw = np.tile(bias, (valid_bins.shape[1], 1))
    trees: list[tuple[list[_Question], Floats]] = []
    best_score, best_count = -math.inf, 0

    while len(trees) < plan.most_trees:
        derivatives = loss.newton(torch.from_numpy(raw), train)
        gradient, curvature = (part.contiguous().numpy() for part in derivatives)
        questions, nodes = grower.grow(gradient, curvature, weight)
        leaves = np.empty((2**plan.depth, len(bias)), np.float32)
        kernels.fit_leaves(gradient, curvature, weight, nodes, plan.penalty, plan.rate, leaves)
        kernels.add_leaves(leaves, nodes, raw)
        kernels.add_leaves(leaves, _leaf_numbers(valid_bins, questions), valid_raw)
        trees.append((questions, leaves))

        last = deadline.passed or len(trees) == plan.most_trees
        if len(trees) >= plan.fewest_trees and (last or len(trees) % _TREES_PER_CHECK == 0):
            current = math.nan if x_valid is None else score(valid_raw)
            record(len(trees), current)
            if not current <= best_score:  # also when there is no score
                best_score, best_count = current, len(trees)
            if last or len(trees) - best_count >= plan.patience:
                break

    asked = [questions for questions, _ in trees[:best_count]]
    return HardTrees(
        columns=np.array([[q.column for q in tree] for tree in asked]),
        thresholds=np.array([[bins.cuts[q.column][q.cut] for q in tree] for tree in asked]),
        gaps=np.array([[bins.gaps[q.column][q.cut] for q in tree] for tree in asked]),
        leaves=np.array([leaves for _, leaves in trees[:best_count]]),
    )


class _Question(NamedTuple):
    column: int
    cut: int


class _Grower:
    """Chooses each tree's questions, on a fresh sample of the rows."""

    def __init__(
        self, bins: Bins, x: Floats, n_outputs: int, plan: Boosting, rng: np.random.Generator
    ) -> None:
        self.binned, self.plan, self.rng = bins.transform(x), plan, rng
        self.n_bins = np.array([len(cuts) + 1 for cuts in bins.cuts])
        n_rows = min(plan.most_rows, math.ceil(plan.row_share * len(x)))
        self.statistics = np.zeros((n_rows, kernels.statistics_width(n_outputs)), np.float32)
        self.n_candidates = min(_MOST_CANDIDATES, math.ceil(plan.column_share * x.shape[1]))

    def grow(
        self, gradient: Floats, curvature: Floats, weight: Floats
    ) -> tuple[list[_Question], Ints]:
        """Each level's question, and each row's leaf."""
        n_columns, n_rows = self.binned.shape
        drawn = self.rng.choice(n_rows, len(self.statistics), replace=False, shuffle=False)
        rows = np.sort(drawn.astype(np.uint32))
        kernels.gather_statistics(gradient, curvature, weight, rows, self.statistics)
        orders = self.rng.random((self.plan.depth, n_columns)).argsort(axis=1)
        nodes, questions = np.zeros(n_rows, np.uint32), []
        for level, order in enumerate(orders):
            gains = self._gains(order[: self.n_candidates], rows, nodes, 1 << level)
            top = gains.max(axis=1)
            best = (top + self.plan.jitter * top.std() * self.rng.normal(size=len(top))).argmax()
            question = _Question(order[best], gains[best].argmax())
            kernels.descend(self.binned[question.column], question.cut, level, nodes)
            questions.append(question)
        return questions, nodes

    def _gains(self, candidates: Ints, rows: Ints, nodes: Ints, n_nodes: int) -> Floats:
        gains = np.empty((len(candidates), self.plan.n_bins), np.float32)
        room = self.plan.n_bins * n_nodes * self.statistics.shape[1]

        def score_some(first: int, last: int) -> None:
            kernels.score_columns(
                self.binned, self.n_bins, candidates[first:last], rows, nodes, n_nodes,
                self.statistics, self.plan.penalty, np.empty(room, np.float32), gains[first:last],
            )  # fmt: skip

        split_range(
            score_some, len(candidates), grain=1 + _CELLS_PER_THREAD // self.statistics.size
        )
        return gains


def _leaf_numbers(binned: Array, questions: list[_Question]) -> Ints:
    nodes = np.zeros(binned.shape[1], np.uint32)
    for level, question in enumerate(questions):
        kernels.descend(binned[question.column], question.cut, level, nodes)
    return nodes
