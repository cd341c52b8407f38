"""Boosting in rounds of a few trees, on all the idle cores.

A round's trees choose their splits side by side, each on its own sample. Then they get their leaves
one after the other, from all the rows. So only the splits rest on slopes that are a little old.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats, Ints, aligned_zeros
from tabgrove.losses.objective import Objective, Outputs, Rows, differentiate
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.teams import Team, claim_part, in_team, own_part
from tabgrove.trees.routing import ROWS_AT_ONCE, Trees, add_leaves, find_leaves
from tabgrove.trees.splitting import GROUP, Rules, Search, draw_rows, split_leaves

TREES_PER_ROUND = 4  # fixed, so that the result does not depend on the threads
_MOST_PARTS = 32  # of the rows
_COPIES = 4  # of a leaf's sums, so that a row need not wait for the row before it
_SPARE_ROOM = 1.1  # times the rows that a sample is meant to have


class Sizes(NamedTuple):
    n_leaves: int
    n_drawn: int
    n_features: int  # that one tree may ask about


class BinnedRows(NamedTuple):
    """The training rows, with the outputs of the trees so far."""

    objective: Objective
    bins: Array  # uint8 [features, rows]
    n_bins: Ints  # [features]
    outputs: Outputs
    leaves: Array  # uint8: each row's leaf in the latest tree
    sums: Floats  # [parts of the rows, outputs, _COPIES * leaves, 2]


class Draws(NamedTuple):
    """What is left to chance, by tree."""

    features: Ints  # [trees, features], with the most bins first
    outputs: Ints  # the one whose slopes choose the splits
    seeds: Ints
    n_rows: int
    is_first: bool  # so that the rows have no slopes yet


class Grower:
    """The kernel's arrays, and its random draws. `raw` has the outputs to start from."""

    def __init__(
        self,
        bins: Array,
        n_bins: Ints,
        train: Rows,
        raw: Floats,
        objective: Objective,
        sizes: Sizes,
        rules: Rules,
    ) -> None:
        n_rows, n_outputs = len(train.weight), objective.n_outputs
        outputs = Outputs.room(objective, n_rows)._replace(losses=aligned_zeros(0))
        outputs.targets[:, :n_rows], outputs.weight[:n_rows] = train.targets.T, train.weight
        outputs.raw[:, :n_rows] = raw
        n_parts = min(_MOST_PARTS, -(-n_rows // (2 * ROWS_AT_ONCE)))
        sums = aligned_zeros(n_parts, n_outputs, _COPIES * sizes.n_leaves, 2)
        self._rows = BinnedRows(objective, bins, n_bins, outputs, np.zeros(n_rows, np.uint8), sums)
        self._sizes, self._rules, self._n_trees = sizes, rules, 0
        room = min(n_rows, int(_SPARE_ROOM * sizes.n_drawn) + 100)
        most_bins = np.sort(n_bins)[::-1][: sizes.n_features : GROUP]
        self._searches = defaultdict[int, Search](
            lambda: Search.room(room, len(most_bins), int(most_bins.sum()), sizes.n_leaves)
        )

    def grow(self, n_trees: int, rate: float, rng: np.random.Generator) -> Trees:
        rows, sizes = self._rows, self._sizes
        features = rng.random((n_trees, len(rows.n_bins))).argsort(axis=1)[:, : sizes.n_features]
        by_bins = np.argsort(-rows.n_bins[features], axis=1, kind="stable")
        draws = Draws(
            features=np.ascontiguousarray(np.take_along_axis(features, by_bins, axis=1)),
            outputs=(self._n_trees + np.arange(n_trees)) % rows.objective.n_outputs,
            seeds=rng.integers(2**31, size=n_trees),
            n_rows=sizes.n_drawn,
            is_first=self._n_trees == 0,
        )
        trees = Trees.blank(n_trees, sizes.n_leaves, rows.objective.n_outputs)
        shared = rows, draws, self._rules, float(rate), trees
        in_team(lambda seat, team: _grow(team, *shared, self._searches[seat]), TREES_PER_ROUND)
        self._n_trees += n_trees
        return trees


@bare_kernel
def _grow(
    team: Team,
    rows: BinnedRows,
    draws: Draws,
    rules: Rules,
    rate: float,
    trees: Trees,
    search: Search,
) -> None:
    # A first call starts with a round of no trees, which gives the rows their slopes.
    for first in range(-TREES_PER_ROUND * draws.is_first, len(trees.leaves), TREES_PER_ROUND):
        stop = first if first < 0 else min(first + TREES_PER_ROUND, len(trees.leaves))
        while claim_part(team, stop - first):
            tree = first + own_part(team)
            features, output = draws.features[tree], draws.outputs[tree]
            slopes, curvatures = rows.outputs.slopes[output], rows.outputs.curvatures[output]
            n_drawn = draw_rows(
                rows.bins, features, slopes, curvatures, draws.n_rows, draws.seeds[tree], search
            )
            split_leaves(search, n_drawn, features, rows.n_bins, rules, trees, tree)
        for tree in range(first, stop + 1):
            while claim_part(team, len(rows.sums)):
                _pass_over_rows(rows, own_part(team), trees, tree, tree > first, tree < stop)
            while claim_part(team, rows.objective.n_outputs * (tree < stop)):
                output = own_part(team)
                _fit_leaves(rows.sums, output, rules.penalty, rate, trees.leaves[tree, output])


@bare_kernel
def _pass_over_rows(
    rows: BinnedRows, part: int, trees: Trees, tree: int, adds_previous: bool, sums_up: bool
) -> None:
    """Add the previous tree, and sum the new slopes by this one's leaves, a block at a time."""
    n_rows, outputs, sums = len(rows.leaves), rows.outputs, rows.sums[part]
    n_blocks, n_parts = -(-n_rows // ROWS_AT_ONCE), len(rows.sums)
    for block in range(part * n_blocks // n_parts, (part + 1) * n_blocks // n_parts):
        first = block * ROWS_AT_ONCE
        leaves = rows.leaves[first : first + ROWS_AT_ONCE]
        if adds_previous:
            add_leaves(trees.leaves[tree - 1], leaves, first, outputs.raw)
        if adds_previous or not sums_up:
            differentiate(rows.objective, outputs, first, first + len(leaves))
        if sums_up:
            find_leaves(trees, tree, rows.bins, first, leaves)
            for output in range(len(sums)):
                own = sums[output]
                slopes, bends = outputs.slopes[output, first:], outputs.curvatures[output, first:]
                for row in range(len(leaves)):
                    at = np.uintp(np.intp(leaves[row]) * _COPIES + (row & _COPIES - 1))
                    own[at, 0] += slopes[row]
                    own[at, 1] += bends[row]


@bare_kernel
def _fit_leaves(sums: Floats, output: int, penalty: float, rate: float, values: Floats) -> None:
    """Take one shrunken Newton step per leaf, and clear the sums for the next tree."""
    for leaf in range(len(values)):
        slope, curvature = 0.0, penalty
        for part in range(len(sums)):
            own = sums[part, output, leaf * _COPIES :]
            for copy in range(_COPIES):
                slope, curvature = slope + own[copy, 0], curvature + own[copy, 1]
                own[copy, 0] = own[copy, 1] = 0
        values[leaf] = -rate * slope / curvature
