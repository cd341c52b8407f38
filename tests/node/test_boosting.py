import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from tabgrove.neural.objective import SOFTMAX, SQUARED_ERROR, Objective, Rows
from tabgrove.node.boosting import Bins, Boosting, boost
from tabgrove.runtime.clock import Deadline

RNG = np.random.default_rng(0)
X = RNG.integers(0, 9, (301, 4)).astype(np.float32)
SIGNAL = X[:, 0] * X[:, 1] - 3 * X[:, 2] + RNG.normal(size=301)
WEIGHT = RNG.uniform(0.5, 1.5, 301).astype(np.float32)


def boosted(kind, y, n_outputs, n_trees, *, score=None):
    plan = Boosting(
        most_trees=n_trees, fewest_trees=1, depth=3, rate=0.5, penalty=2.0, n_bins=16,
        row_share=1.0, most_rows=1000, column_share=1.0, jitter=0.0, patience=20,
    )  # fmt: skip
    rows = Rows(X, y.reshape(len(X), -1).astype(np.float32), WEIGHT, np.zeros(0, np.int64))
    return boost(
        rows,
        np.zeros(n_outputs, np.float32),
        Objective(kind, n_outputs),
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
        (SQUARED_ERROR, SIGNAL[:, None], 1),
        (SOFTMAX, np.digitize(SIGNAL, [-8, -2, 4, 15]), 5),  # 5 overruns a tile of 4
    ],
)
def test_boosting_equals_an_exhaustive_search(kind, y, n_outputs):
    trees = boosted(kind, y, n_outputs, 4)
    raw = np.zeros((len(X), n_outputs), np.float32)
    assert len(trees.leaves) == 4
    for columns, thresholds, leaves in zip(
        trees.columns, trees.thresholds, trees.leaves, strict=True
    ):
        if kind == SOFTMAX:
            p = softmax(raw, axis=1)
            update = naive_tree(p - np.eye(n_outputs)[y], p * (1 - p))
        else:
            update = naive_tree(raw - y, np.ones_like(raw))
        assert_allclose(leaves[(X[:, columns] > thresholds) @ [1, 2, 4]], update, atol=1e-4)
        raw += update


def test_boosting_keeps_the_trees_up_to_the_best_score():
    scores = iter([-3, -1, -2, -2])  # after 10, 20, 30 and 40 trees; a fifth look would raise
    trees = boosted(SQUARED_ERROR, SIGNAL, 1, 99, score=lambda _: next(scores))
    assert len(trees.leaves) == 20


def test_bins_agree_with_their_cuts_and_respect_the_limit():
    x = np.c_[RNG.lognormal(size=999), RNG.random(999) < 0.01, np.ones(999)].astype(np.float32)
    bins = Bins.fit(x, 32)
    assert [len(cuts) for cuts in bins.cuts[1:]] == [1, 1]
    assert 24 < len(bins.cuts[0]) < 32
    for column, cuts, binned in zip(x.T, bins.cuts, bins.transform(x), strict=True):
        assert ((column[:, None] > cuts).sum(axis=1) == binned).all()
