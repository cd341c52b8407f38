"""Boosting hard oblivious trees. NODE trains on from them, or keeps them under constraints."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple, dataclass

import numpy as np

from tabgrove.arrays import Array, Floats, Ints, aligned_empty, aligned_zeros
from tabgrove.boosting import kernels
from tabgrove.boosting.kernels import BinnedRows, Draws, Grown, Limits, TreeSearch
from tabgrove.inputs.bins import Cuts
from tabgrove.losses.objective import Objective, Outputs, Rows
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.teams import in_team

_TREES_PER_CHECK = 10
_CELLS_PER_THREAD = 50_000  # of one level's search
_MANY_CELLS = 50_000_000  # a tree that searches more is grown alone, to watch the clock
_ROWS_PER_PART = 4096
_FINELY_BINNED_ROWS, _MOST_ROWS = 10_000, 500_000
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
    random_share: float = 0.0  # of the trees, whose cuts are drawn: that smooths their sum
    patience: int = 30  # in trees
    directions: Ints | None = None  # these three are as in `Limits`
    groups: Ints | None = None
    partners: Array | None = None


@dataclass(frozen=True)
class HardTrees:
    columns: Ints  # [trees, depth]
    thresholds: Floats  # [trees, depth]: a row above it sets the level's bit
    gaps: Floats  # [trees, depth]: between the training values on either side
    leaves: Floats  # [trees, 2**depth, outputs]

    def followed_by(self, later: "HardTrees") -> "HardTrees":
        return HardTrees(*map(np.concatenate, zip(astuple(self), astuple(later), strict=True)))


def boost(
    train: Rows,
    bias: Floats,
    objective: Objective,
    plan: Boosting,
    *,
    x_valid: Floats | None,
    score: Callable[[Floats], float],
    rng: np.random.Generator,
    deadline: Deadline,
    record: Callable[[int, float], None],
    bins: Cuts | None = None,
    earlier: Callable[[Floats], Floats] | None = None,
) -> HardTrees:
    """Add trees until the validation score stalls, and keep those up to the best one.

    `earlier` takes inputs to the outputs of any trees that these are to follow.
    """
    if len(train.query):
        train = train.take(np.argsort(train.query, kind="stable"))
    bins = bins or Cuts.fit(train.inputs, plan.n_bins)
    held_out = train.inputs[:0] if x_valid is None else x_valid
    grower = _Grower(bins, train, held_out, objective, plan)
    grower.start_from(*(bias + (earlier(x) if earlier else 0) for x in (train.inputs, held_out)))
    grown: list[Grown] = []
    n_trees, best_score, best_count = 0, -math.inf, 0

    while n_trees < plan.most_trees:
        grown.append(grower.grow(min(grower.trees_per_call, plan.most_trees - n_trees), rng))
        n_trees += len(grown[-1].leaves)
        last = deadline.passed or n_trees == plan.most_trees
        if n_trees >= plan.fewest_trees and (last or n_trees % _TREES_PER_CHECK == 0):
            current = math.nan if x_valid is None else score(grower.held_out_raw())
            record(n_trees, current)
            if not current <= best_score:  # also when there is no score
                best_score, best_count = current, n_trees
            if last or n_trees - best_count >= plan.patience:
                break

    columns, cuts, leaves = (np.concatenate(part)[:best_count] for part in zip(*grown, strict=True))
    places = np.cumsum([0, *map(len, bins.places)])[columns] + cuts
    thresholds, gaps = np.concatenate(bins.places)[places], np.concatenate(bins.gaps)[places]
    return HardTrees(columns, thresholds, gaps, leaves)


class _Grower:
    """The kernel's arrays, and its random draws."""

    def __init__(
        self, bins: Cuts, train: Rows, x_valid: Floats, objective: Objective, plan: Boosting
    ) -> None:
        (n_rows, n_columns), n_outputs = train.inputs.shape, objective.n_outputs
        n_drawn = min(plan.most_rows, math.ceil(plan.row_share * n_rows))
        n_candidates = min(_MOST_CANDIDATES, math.ceil(plan.column_share * n_columns))
        outputs = Outputs.room(objective, n_rows)._replace(losses=aligned_zeros(0))
        outputs.targets[:, :n_rows], outputs.weight[:n_rows] = train.targets.T, train.weight
        outputs.query[: len(train.query)] = train.query
        self.plan = plan
        self.rows = BinnedRows(
            objective,
            bins=bins.transform(train.inputs),
            n_bins=np.array([len(cuts) + 1 for cuts in bins.places]),
            outputs=outputs,
            nodes=np.zeros(n_rows, np.uint32),
            held_out_bins=bins.transform(x_valid),
            held_out_raw=aligned_zeros(n_outputs, len(x_valid)),
            held_out_nodes=np.zeros(len(x_valid), np.uint32),
            rows_per_part=n_rows if objective.joins_rows else _ROWS_PER_PART,
        )
        self.search = TreeSearch(
            drawn=np.zeros(n_drawn, np.uint32),
            nodes=np.zeros(n_drawn, np.uint32),
            statistics=aligned_zeros(n_drawn, kernels.statistics_width(n_outputs)),
            gains=np.zeros(n_candidates, np.float32),
            cuts=np.zeros(n_candidates, np.int64),
            penalty=float(plan.penalty),
            rate=float(plan.rate),
        )
        unlimited = np.zeros(n_columns, np.int64)
        self.limits = Limits(
            directions=unlimited if plan.directions is None else plan.directions,
            groups=unlimited if plan.groups is None else plan.groups,
            partners=np.zeros((0, 0), bool) if plan.partners is None else plan.partners,
            n_allowed=np.array([n_candidates]),
        )
        cells = self.search.statistics.size * n_candidates
        self._most_threads = min(n_candidates, 1 + cells // _CELLS_PER_THREAD)
        self.trees_per_call = _TREES_PER_CHECK if cells * plan.depth < _MANY_CELLS else 1
        room = int(self.rows.n_bins.max()) * 2 ** (plan.depth - 1) * self.search.statistics.shape[1]
        self._workspaces = defaultdict[int, tuple[Floats, Floats]](
            lambda: (aligned_empty(room), np.empty((2**plan.depth, 3)))
        )

    def start_from(self, raw: Floats, held_out_raw: Floats) -> None:
        """Each is [rows, outputs], or [outputs] for all rows."""
        self.rows.outputs.raw[:, : len(self.rows.nodes)] = np.atleast_2d(raw).T
        self.rows.held_out_raw[:] = np.atleast_2d(held_out_raw).T

    def held_out_raw(self) -> Floats:
        return np.ascontiguousarray(self.rows.held_out_raw.T)

    def grow(self, n_trees: int, rng: np.random.Generator) -> Grown:
        (n_columns, n_rows), levels = self.rows.bins.shape, (n_trees, self.plan.depth)
        draws = Draws(
            rows=rng.random((n_trees, n_rows), np.float32),
            columns=rng.random((*levels, n_columns)).argsort(axis=2),
            jitter=rng.normal(0, self.plan.jitter, (*levels, len(self.search.gains))),
            places=np.full((*levels, len(self.search.gains)), -1.0),
        )
        if self.plan.random_share:
            is_random = rng.random(n_trees) < self.plan.random_share
            draws.places[is_random] = rng.random(draws.places[is_random].shape)
        leaves = np.empty((n_trees, 2**self.plan.depth, self.rows.objective.n_outputs), np.float32)
        grown = Grown(np.empty(levels, np.int64), np.empty(levels, np.int64), leaves)
        shared = self.rows, self.search, self.limits, draws, grown
        in_team(
            lambda seat, team: kernels.grow(team, *shared, *self._workspaces[seat]),
            self._most_threads,
        )
        return grown


def rows_to_boost(rows: Rows, rng: np.random.Generator) -> Rows:
    """Boosting works in memory, so of very many rows it gets a sample, with queries whole."""
    n_rows, query = len(rows.inputs), rows.query
    if n_rows <= _MOST_ROWS:
        return rows
    kept = rng.random(query.max() + 1 if len(query) else n_rows, np.float32) < _MOST_ROWS / n_rows
    return rows.take(np.flatnonzero(kept[query] | (query == query[0]) if len(query) else kept))


def count_bins(n_rows: int) -> int:
    return 128 if n_rows < _FINELY_BINNED_ROWS else 255
