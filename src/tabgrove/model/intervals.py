"""Prediction intervals by normalised conformal prediction (Papadopoulos et al., 2008).

A small forest learns how large the held-out errors are, from a row's prediction and its main
columns. Each error is divided by that forest's out-of-bag guess for it, and the quantiles of these
ratios turn the guess for a new row into its interval. Over time, the level of the errors may wander
as well, which widens the interval the more the further a row lies ahead.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import FILTERS, InputError
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.dates import DateColumn
from tabgrove.table.schema import Schema
from tabgrove.table.table import Layout, Table
from tabgrove.targets.samples import Sample

_MOST_ROWS = 10_000
_MOST_SLOTS = 16
_TREES, _LEAVES, _ROWS_PER_LEAF = 16, 64, 20
_FLOOR = 0.1  # of the mean error: no row is taken to be easier than about this


@dataclass(frozen=True)
class Wandering:
    """The variance of the part of an error that all rows of about one time share."""

    slot: int | None  # the number that has a row's time; without one, there is one variance
    times: Floats  # rising, on the scale of that slot
    variances: Floats  # at those times

    def variances_for(self, table: Table) -> Floats:
        times = np.zeros(len(table)) if self.slot is None else table.numbers[:, self.slot]
        variances = np.interp(times, self.times, self.variances)
        return np.where(np.isnan(times), np.median(self.variances), variances)


@dataclass(frozen=True)
class Intervals:
    """The intervals of one target. The trees lie in flat arrays, and a leaf is its own child."""

    slots: Ints  # of the table's numbers and then its codes; the prediction comes before them
    roots: Ints
    features: Ints
    cuts: Floats
    children: Ints  # [nodes, 2]
    sizes: Floats  # the mean error in a node
    ratios: Floats  # rising
    shares: Floats  # of the held-out weight, up to and with each ratio
    wandering: Wandering | None = None  # in the units of the ratios

    @classmethod
    def fit(
        cls,
        held_out: Sample,
        predictions: Floats,
        errors: Floats,
        slots: Ints,
        seed: int,
        wandering: Wandering | None = None,
    ) -> Self:
        """Learn from the held-out rows' predictions and errors, in the task's encoded units."""
        from sklearn.ensemble import ExtraTreesRegressor

        rng = np.random.default_rng(seed)
        used = np.sort(rng.permutation(len(held_out))[:_MOST_ROWS])
        sample, errors = held_out.take(used), errors[used]
        x = _inputs(sample.table.take(sample.rows), predictions[used], slots)
        sizes = np.abs(errors) + (_FLOOR * np.abs(errors).mean() or 1e-30)
        forest = ExtraTreesRegressor(
            _TREES, max_leaf_nodes=_LEAVES, min_samples_leaf=_ROWS_PER_LEAF, bootstrap=True
        ).set_params(random_state=seed)
        is_unseen = np.ones((_TREES, len(x)), bool)
        with FILTERS:  # scikit-learn resets them for each tree
            by_tree = [tree.predict(x) for tree in forest.fit(x, sizes)]
        for tree, drawn in enumerate(forest.estimators_samples_):
            is_unseen[tree, drawn] = False
        totals = (is_unseen * by_tree).sum(axis=0)
        guesses = totals / np.maximum(is_unseen.sum(axis=0), 1)
        ratios = errors / np.where(guesses > 0, guesses, sizes.mean())  # 0 if every tree drew it
        order = np.argsort(ratios)
        weight = np.cumsum(sample.weight[order], dtype=np.float64)
        shares = weight / (weight[-1] * (1 + 1 / len(weight)))  # the new row counts as one more
        if wandering is not None:
            wandering = replace(wandering, variances=wandering.variances / sizes.mean() ** 2)
        trees = _flattened([each.tree_ for each in forest])
        return cls(slots, *trees, ratios[order], shares, wandering)

    def reach(self, table: Table, predictions: Floats, coverage: float) -> Floats:
        """Return what to add to the predictions, [rows, 2]. Each side misses equally often."""
        tail = (1 - coverage) / 2
        low, high = np.searchsorted(self.shares, [tail + 1e-12, 1 - tail - 1e-12]) - [1, 0]
        if low < 0 or high == len(self.shares):
            raise InputError(
                f"coverage={coverage} needs at least {np.ceil(1 / tail - 1 - 1e-9):.0f} held-out "
                f"rows, and the fit had {len(self.shares)}. Lower it, or fit on more rows."
            )
        x, rows = _inputs(table, predictions, self.slots), np.arange(len(table))[:, None]
        before, nodes = None, np.tile(self.roots, (len(table), 1))
        while not np.array_equal(before, nodes):  # type: ignore[arg-type]
            is_right = x[rows, self.features[nodes]] > self.cuts[nodes]
            before, nodes = nodes, self.children[nodes, is_right.astype(np.intp)]
        ratios = self.ratios[[low, high]]
        if self.wandering is not None:  # the two parts of an error add up as normal ones would
            middle = self.ratios[len(self.ratios) // 2]
            shared = ndtri(tail) * np.sqrt(self.wandering.variances_for(table))[:, None]
            ratios = middle + np.hypot(ratios - middle, shared) * [-1, 1]
        return np.asarray(self.sizes[nodes].mean(axis=1)[:, None] * ratios)

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        found, n_numbers = cls(**state), len(layout.number_sources)
        if state.get("wandering") is not None:
            found = replace(found, wandering=(own := Wandering(**state["wandering"])))
            variances = checked(
                own.variances, np.float64, len(checked(own.times, np.float64, None))
            )
            is_known = own.slot is None or (type(own.slot) is int and 0 <= own.slot < n_numbers)
            require(is_known and len(variances) and variances.min() >= 0, "an interval is wrong")
        n_nodes = len(checked(found.children, np.int64, None, 2))
        require_indices(checked(found.slots, np.int64, None), n_numbers + len(layout.code_sources))
        require_indices(checked(found.features, np.int64, n_nodes), 1 + len(found.slots))
        require_indices(
            np.r_[checked(found.roots, np.int64, None), found.children.ravel()], n_nodes
        )
        require((np.arange(n_nodes) <= found.children.T).all(), "a tree has a loop")
        checked(found.cuts, np.float64, n_nodes)
        checked(found.sizes, np.float64, n_nodes)
        checked(found.shares, np.float64, len(checked(found.ratios, np.float64, None)))
        return found


def slots_for_intervals(schema: Schema, importances: Floats, time_column: int | None) -> Ints:
    """Choose the most important slots, but none that tells how late a row is.

    The forest would learn from those which of the held-out days happened to be hard.
    """
    layout = schema.layout
    sources = np.r_[layout.number_sources, layout.code_sources]
    slots = np.argsort(-importances[sources], kind="stable")
    if time_column in schema.slots:
        is_late = slots < schema.slots[time_column] + DateColumn.parts.index("weekday")
        slots = slots[(sources[slots] != time_column) | ~is_late]
    return slots[: 0 if layout.sparse else _MOST_SLOTS]


def _inputs(table: Table, predictions: Floats, slots: Ints) -> Floats:
    """Return what the forest reads. A missing number lies below all others."""
    n_numbers = len(table.layout.number_sources)
    columns = [
        table.numbers[:, i] if i < n_numbers else table.codes[:, i - n_numbers] for i in slots
    ]
    x = np.column_stack([predictions, *columns])
    return np.nan_to_num(np.arcsinh(x), nan=-80).astype(np.float32)


def _flattened(trees: list[Any]) -> tuple[Array, Array, Array, Array, Array]:
    roots = np.cumsum([0] + [tree.node_count for tree in trees], dtype=np.int64)[:-1]
    children = []
    for root, tree in zip(roots, trees, strict=True):
        own = np.c_[tree.children_left, tree.children_right]
        children.append(root + np.where(own < 0, np.arange(len(own))[:, None], own))
    return (
        roots,
        np.concatenate([np.maximum(tree.feature, 0) for tree in trees], dtype=np.int64),
        np.concatenate([tree.threshold for tree in trees]),
        np.concatenate(children, dtype=np.int64),
        np.concatenate([tree.value.ravel() for tree in trees]),
    )
