"""One forest: growing it on all cores, and the class vectors that it gives."""

import math
import threading
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Literal, Self

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.deepforest.growing import GrownTrees, Limits, TreeTargets, Work, grow_trees
from tabgrove.deepforest.holdout import DRAWS, Draw, Holdout, tree_seeds
from tabgrove.deepforest.instances import Instances
from tabgrove.deepforest.packing import packed_trees, unpacked_trees
from tabgrove.deepforest.walking import add_leaves, new_walks
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.threads import map_tasks
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.storage.state import State, checked, require, require_indices

Kind = Literal["random", "extra", "completely-random"]
KINDS = ("random", "extra", "completely-random")

_INSTANCES_PER_CALL = 100_000  # small trees are grown several at a time, to hide Python
_SPARSE_BREADTH = 0.4  # draws favour the common columns there, so each tells and costs more
_BLOCK_BYTES = 2**23
_EVERY_TREE = np.zeros((0, 0), bool)
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class ForestPlan:
    kind: Kind = "random"
    n_trees: int = 100  # per fold, if there are folds
    max_features: Literal["sqrt"] | float = "sqrt"  # a count, or a share if it is a float
    breadth: float = 1  # multiplies "sqrt"
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    most_instances: int | None = None  # windows that one tree learns from
    quantile: float | list[float] | None = None
    draws_most: bool = False  # without folds, take 85% of the rows rather than a bootstrap

    def draw(self, holdout: Holdout) -> Draw:
        if self.kind != "random" and holdout.n_folds:
            return "all"
        return "most" if self.draws_most else "bootstrap"

    def limits(self, data: Instances) -> Limits:
        tried = self.max_features
        if self.kind == "completely-random":
            tried = 1
        elif tried == "sqrt":
            is_sparse = len(data.features.column_rows) > 0
            tried = math.sqrt(data.n_features) * (_SPARSE_BREADTH if is_sparse else self.breadth)
        elif not isinstance(tried, Integral):
            tried = round(tried * data.n_features)
        per_row = -(-(self.most_instances or 2**62) // len(data))
        return Limits(
            max(1, int(tried)), self.kind != "random", int(self.max_depth or 2**31),
            int(self.min_samples_split), int(self.min_samples_leaf), min(per_row, data.n_positions),
        )  # fmt: skip


@dataclass(frozen=True)
class Forest:
    """`growing.GrownTrees` describes the arrays."""

    kind: Kind
    draw: Draw
    roots: Ints
    splits: Ints
    values: Floats
    gains: Floats  # float32 [features]: the fall in impurity that each brings, per row
    n_pure: int
    prior: Floats  # for a training row that no tree left out
    seed: int
    quantile: float | list[float] | None  # one for all outputs, or one each

    @classmethod
    def grow(
        cls,
        plan: ForestPlan,
        data: Instances,
        targets: TreeTargets,
        holdout: Holdout,
        seed: int,
        deadline: Deadline,
    ) -> Self:
        """When time runs out, the forest has fewer trees."""
        batches = _grow_batches(plan, data, targets, holdout, seed, deadline)
        n_pure = 0 if len(targets.vectors) else targets.vectors.shape[1]
        n_splits = n_values = 0
        for trees in batches:
            for children in (trees.roots, trees.splits[:, 1:]):
                children += np.where(children >= 0, n_splits, -n_values * (~children >= n_pure))
            n_splits, n_values = n_splits + len(trees.splits), n_values + len(trees.values)
        roots, splits, values = map(np.concatenate, zip(*(t[:3] for t in batches), strict=True))
        gains = sum(trees.gains for trees in batches) / (len(roots) * len(data))
        gains = np.nan_to_num(gains, posinf=0).astype(np.float32)
        kind, draw, prior = plan.kind, plan.draw(holdout), _mean_target(targets)
        return cls(kind, draw, roots, splits, values, gains, n_pure, prior, seed, plan.quantile)

    @property
    def shares(self) -> Floats:
        return self.gains.astype(np.float64) / (self.gains.sum(dtype=np.float64) or 1)

    @property
    def nanoseconds_per_row(self) -> float:
        return len(self.roots) * 7 * math.log2(2 + len(self.splits) / len(self.roots))

    def thinned(self, share: float) -> Self:
        """Keep that share of the trees, and round their leaves."""
        trees: State = {"roots": self.roots, "splits": self.splits, "values": self.values}
        if share < 1:
            roots = self.roots[: math.ceil(share * len(self.roots))]
            packed = packed_trees(roots, self.splits, self.values, self.n_pure)
            trees = unpacked_trees(packed, self.n_pure)
        trees["values"] = in_half_precision(trees["values"])
        return replace(self, **trees)

    def predict(self, data: Instances, holdout: Holdout | None = None) -> Floats:
        """[rows, pools, outputs]. With the training rows' `holdout`, no tree describes a row that
        it has seen."""
        out = np.empty((len(data), data.n_pools, len(self.prior)), np.float32)
        seeds = None if holdout is None else tree_seeds(self.seed, len(self.roots))
        per_row = data.width + len(self.roots) * (1 if self.quantile is None else len(self.prior))
        size = min(max(len(data) // 8, 1024 // data.n_positions), _BLOCK_BYTES // per_row) + 1

        def predict_block(start: int) -> None:
            rows = slice(start, start + size)
            wanted = _EVERY_TREE
            if holdout is not None and seeds is not None:
                wanted = holdout.left_out(seeds, rows, self.draw)
            out[rows] = self._block_vectors(data, rows, len(out[rows]), wanted)

        map_tasks(predict_block, range(0, len(data), size))
        return out

    def _block_vectors(self, data: Instances, rows: slice, n_rows: int, wanted: Array) -> Floats:
        by_tree = self.quantile is not None
        parts = len(self.roots) if by_tree else data.n_pools
        sums = np.zeros((n_rows, parts, len(self.prior)), np.float32)
        add_leaves(
            data.block(rows), self.roots, self.splits, self.values, self.n_pure, wanted,
            int(by_tree), new_walks(data.n_positions), sums,
        )  # fmt: skip
        n_trees = wanted.sum(axis=0) if wanted.size else np.array([len(self.roots)])
        n_trees = n_trees[:, None, None]
        if self.quantile is None:
            sums /= (np.maximum(n_trees, 1) * np.bincount(data.pools)[:, None]).astype(np.float32)
        else:
            if wanted.size:
                sums[~wanted.T] = np.inf
            sums.sort(axis=1)
            sums = np.take_along_axis(sums, (n_trees * self.quantile).astype(int), axis=1)
        return np.where(n_trees > 0, sums, self.prior) if wanted.size else sums

    def to_state(self) -> State:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        trees = packed_trees(own.pop("roots"), own.pop("splits"), own.pop("values"), self.n_pure)
        return own | {"trees": trees}

    @classmethod
    def from_state(cls, state: State, width: int, n_outputs: int) -> Self:
        if "trees" in (state := dict(state)):  # before format 3 they were not packed
            state |= unpacked_trees(state.pop("trees"), state["n_pure"])
        forest = cls(**state)
        require(forest.draw in DRAWS, "a forest's rows are unknown")
        require(len(checked(forest.roots, np.int32, None)) > 0, "a forest has no trees")
        n_splits = len(checked(forest.splits, np.int32, None, 3))
        n_values = len(checked(forest.values, np.float32, None, n_outputs))
        checked(forest.gains, np.float32, width)
        checked(forest.prior, np.float32, n_outputs)
        require(type(forest.n_pure) is int and forest.n_pure in (0, n_outputs), "a class is absent")
        levels = np.broadcast_to(0.5 if forest.quantile is None else forest.quantile, n_outputs)
        require(((levels > 0) & (levels < 1)).all(), "a quantile is out of range")
        require_indices(forest.splits[:, 0] >> 8, width)
        parents = np.arange(n_splits)[:, None]
        for children, after in ((forest.roots, -1), (forest.splits[:, 1:], parents)):
            inside = (children < n_splits) & (~children < forest.n_pure + n_values)
            require((inside & ((children < 0) | (children > after))).all(), "a tree is broken")
        n_links = np.count_nonzero(forest.roots >= 0) + np.count_nonzero(forest.splits[:, 1:] >= 0)
        require(n_links == n_splits, "a tree is absent")
        return forest


def class_targets(labels: Ints, n_classes: int, weight: Floats) -> TreeTargets:
    order = np.argsort(labels, kind="stable").astype(np.uint32)
    no_vectors = np.zeros((0, n_classes), np.float32)
    return TreeTargets(order, labels.astype(np.uint32), no_vectors, _usable(weight))


def vector_targets(vectors: Floats, weight: Floats) -> TreeTargets:
    rows = np.arange(len(vectors), dtype=np.uint32)
    vectors = np.ascontiguousarray(vectors.clip(-1e15, 1e15), np.float32)  # squares must fit
    return TreeTargets(rows, rows, vectors, _usable(weight))


def _usable(weight: Floats) -> Floats:
    """The product of two weights must not vanish in float32."""
    return np.maximum(weight, 1e-9, dtype=np.float32)


def _mean_target(targets: TreeTargets) -> Floats:
    if len(targets.vectors):
        return np.average(targets.vectors, axis=0, weights=targets.weight).astype(np.float32)
    sums = np.bincount(targets.labels, targets.weight, targets.vectors.shape[1])
    return (sums / sums.sum()).astype(np.float32)


def _grow_batches(
    plan: ForestPlan,
    data: Instances,
    targets: TreeTargets,
    holdout: Holdout,
    seed: int,
    deadline: Deadline,
) -> list[GrownTrees]:
    features, limits, own = data.features, plan.limits(data), threading.local()
    n_trees = plan.n_trees * max(1, holdout.n_folds)
    seeds, n_instances = tree_seeds(seed, n_trees), len(data) * limits.positions_per_row
    at_once = min(1 + _INSTANCES_PER_CALL // n_instances, 1 + n_trees // 12)
    # Each tree's leaves hold another quantile, so together they sample the whole distribution.
    levels = (np.arange(n_trees) * _GOLDEN + seed % 997 / 997) % 1 - (plan.quantile is None)

    late = threading.Event()

    def grow_batch(first: int) -> GrownTrees | None:
        if first >= max(1, holdout.n_folds) and (late.is_set() or deadline.is_over):
            late.set()
            return None
        if not hasattr(own, "work"):
            own.work = Work.allocate(features, targets, limits)
            own.splits = np.empty((at_once * n_instances, 3), np.int32)
            own.values = np.empty((at_once * n_instances, targets.vectors.shape[1]), np.float32)
        batch = range(first, min(first + at_once, n_trees))
        counts = holdout.counts(seeds, batch, slice(None), plan.draw(holdout))
        roots, gains = np.empty(len(batch), np.int32), np.zeros(data.width)
        n_splits, n_values = grow_trees(
            features, targets, limits, counts, seeds[batch], levels[batch],
            own.work, GrownTrees(roots, own.splits, own.values, gains),
        )  # fmt: skip
        return GrownTrees(roots, own.splits[:n_splits].copy(), own.values[:n_values].copy(), gains)

    batches = [*map_tasks(grow_batch, range(0, n_trees, at_once)), None]
    gap = next(i for i, trees in enumerate(batches) if trees is None)  # seeds go by position
    gap = len(batches) - 1 - deadline.settle(len(batches) - 1 - gap)
    return [trees for trees in batches[:gap] if trees is not None]
