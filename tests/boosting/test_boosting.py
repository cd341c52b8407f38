import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from scipy.special import softmax

from tabgrove.boosting.booster import Boosting, boost
from tabgrove.boosting.kernels import _make_monotone
from tabgrove.inputs.bins import Cuts
from tabgrove.losses.classes import Softmax
from tabgrove.losses.objective import Objective, Rows
from tabgrove.losses.squared import SquaredError
from tabgrove.runtime.clock import Deadline

RNG = np.random.default_rng(0)
X = RNG.integers(0, 9, (301, 4)).astype(np.float32)
SIGNAL = X[:, 0] * X[:, 1] - 3 * X[:, 2] + RNG.normal(size=301)
WEIGHT = RNG.uniform(0.5, 1.5, 301).astype(np.float32)


def boosted(kind, y, n_outputs, n_trees, *, score=None, **limits):
    plan = Boosting(
        most_trees=n_trees, fewest_trees=1, depth=3, rate=0.5, penalty=2.0, n_bins=16,
        row_share=1.0, most_rows=1000, column_share=1.0, jitter=0.0, patience=20, **limits,
    )  # fmt: skip
    rows = Rows(X, y.reshape(len(X), -1).astype(np.float32), WEIGHT, np.zeros(0, np.int64))
    return boost(
        rows,
        np.zeros(n_outputs, np.float32),
        Objective.of(kind, n_outputs),
        plan,
        x_valid=X if score else None,
        score=score,
        rng=np.random.default_rng(0),
        deadline=Deadline(),
        record=lambda *_: None,
    )


def naive_tree(gradient, curvature):
    """Try every question at every level; return each row's update."""

    def sums(nodes):
        member = (nodes[:, None] == np.arange(8)) * WEIGHT[:, None]
        return member.T @ gradient, member.T @ curvature + 2.0

    nodes = np.zeros(len(X), int)
    for level in range(3):
        options = [nodes + (column > cut) * 2**level for column in X.T for cut in range(8)]
        nodes = max(options, key=lambda option: (sums(option)[0] ** 2 / sums(option)[1]).sum())
    g, h = sums(nodes)
    return (-0.5 * g / h)[nodes]


@pytest.mark.parametrize(
    ("kind", "y", "n_outputs"),
    [
        (SquaredError(), SIGNAL[:, None], 1),
        (Softmax(), np.digitize(SIGNAL, [-8, -2, 4, 15]), 5),  # 5 overruns a tile of 4
    ],
)
def test_boosting_equals_an_exhaustive_search(kind, y, n_outputs):
    trees = boosted(kind, y, n_outputs, 4)
    raw = np.zeros((len(X), n_outputs), np.float32)
    assert len(trees.leaves) == 4
    for columns, thresholds, leaves in zip(
        trees.columns, trees.thresholds, trees.leaves, strict=True
    ):
        if kind == Softmax():
            p = softmax(raw, axis=1)
            update = naive_tree(p - np.eye(n_outputs)[y], p * (1 - p))
        else:
            update = naive_tree(raw - y, np.ones_like(raw))
        assert_allclose(leaves[(X[:, columns] > thresholds) @ [1, 2, 4]], update, atol=1e-4)
        raw += update


def test_boosting_keeps_the_trees_up_to_the_best_score():
    scores = iter([-3, -1, -2, -2])  # after 10, 20, 30 and 40 trees; a fifth look would raise
    trees = boosted(SquaredError(), SIGNAL, 1, 99, score=lambda _: next(scores))
    assert len(trees.leaves) == 20


def test_bins_agree_with_their_cuts_and_respect_the_limit():
    x = np.c_[RNG.lognormal(size=999), RNG.random(999) < 0.01, np.ones(999)].astype(np.float32)
    bins = Cuts.fit(x, 32)
    assert [len(cuts) for cuts in bins.places[1:]] == [1, 1]
    assert 24 < len(bins.places[0]) < 32
    for column, cuts, binned in zip(x.T, bins.places, bins.transform(x), strict=True):
        assert ((column[:, None] > cuts).sum(axis=1) == binned).all()


def test_limits_that_do_not_bind_change_no_tree():
    y = X[:, 0] - X[:, 2]
    free = boosted(SquaredError(), y, 1, 1)
    held = boosted(SquaredError(), y, 1, 1, directions=np.array([0, 1, 0, -1]))
    assert_allclose(held.leaves, free.leaves)
    assert (held.columns == free.columns).all()


@given(st.lists(st.floats(-9, 9, width=32), min_size=8, max_size=8), st.integers(0, 999))
def test_leaves_are_put_in_order_near_their_isotonic_regression(values, seed):
    rng = np.random.default_rng(seed)
    directions, weights = rng.integers(-1, 2, 3), rng.uniform(1, 20, 8)
    rises = [
        direction * (np.eye(8)[leaf | 1 << level] - np.eye(8)[leaf & ~(1 << level)])
        for level, direction in enumerate(directions)
        for leaf in range(8)
    ]
    leaves = np.array(values, np.float32)
    _make_monotone(leaves, weights, np.arange(3), directions)
    assert (np.array(rises) @ leaves.astype(float) >= 0).all()
    roots = np.sqrt(weights)  # the distance to a cone is the length of the projection on its dual
    pulls, _ = nnls((np.array(rises) / roots).T, -roots * values, maxiter=999)
    least = np.square((np.array(rises) / roots).T @ pulls).sum()
    assert weights @ np.square(leaves - np.array(values)) <= 1.6 * least + 1e-6
    assert weights @ leaves == pytest.approx(weights @ values, abs=0.05)


def test_a_tree_keeps_to_the_groups_that_may_share_it():
    groups, partners = np.array([0, 1, 2, 2]), np.eye(3, dtype=bool)
    partners[0, 1] = partners[1, 0] = partners[0, 2] = partners[2, 0] = True
    trees = boosted(SquaredError(), SIGNAL, 1, 40, groups=groups, partners=partners)
    shared = {tuple(np.unique(groups[columns]).tolist()) for columns in trees.columns}
    assert {(0, 1), (0, 2)} <= shared <= {(0,), (1,), (2,), (0, 1), (0, 2)}
