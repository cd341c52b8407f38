"""The builder and predictor, against scikit-learn's trees and a plain walk."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from tabgrove.deepforest.forest import Forest, ForestPlan, class_targets, vector_targets
from tabgrove.deepforest.holdout import Holdout, tree_seeds
from tabgrove.deepforest.instances import Columns
from tabgrove.inputs.bins import Binner, Binning, SparseBinner
from tabgrove.runtime.clock import Deadline


def columns_of(bins):
    return Columns(np.ascontiguousarray(bins.T, np.uint8))


def grow(data, targets, n_folds=None, seed=0, **plan):
    holdout = Holdout.plan(len(data), None, None, n_folds, seed)
    return Forest.grow(ForestPlan(**plan), data, targets, holdout, seed, Deadline()), holdout


def counts_of(forest, holdout):
    seeds = tree_seeds(forest.seed, len(forest.roots))
    return holdout.counts(seeds, range(len(seeds)), slice(None), forest.draw)


def walk(forest, tree, row):
    node = forest.roots[tree]
    while node >= 0:
        question, left, right = forest.splits[node]
        node = right if row[question >> 8] >= question & 255 else left
    return np.r_[np.eye(forest.n_pure, len(forest.prior)), forest.values][~node]


@pytest.mark.parametrize("limits", [{"max_depth": 3}, {"min_samples_leaf": 25}])
@pytest.mark.parametrize(
    ("n_classes", "n_outputs"), [(2, 0), (3, 0), (19, 0), (0, 1), (0, 2), (0, 11)]
)
def test_a_tree_is_scikit_learns_tree(n_classes, n_outputs, limits):
    rng = np.random.default_rng(n_classes + n_outputs)
    bins, weight = rng.integers(0, [3, 20, 70, 256], (700, 4)), rng.uniform(0.5, 2, 700)
    signal = bins / bins.max(axis=0) @ rng.normal(size=(4, n_classes or n_outputs))
    signal = signal - signal.mean(axis=0) + rng.normal(0, 0.7, signal.shape)
    y = signal.argmax(axis=1) if n_classes else signal + 50
    targets = class_targets(y, n_classes, weight) if n_classes else vector_targets(y, weight)

    forest, holdout = grow(columns_of(bins), targets, n_trees=1, max_features=1.0, **limits)

    drawn = counts_of(forest, holdout)[0]
    peer = (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(**limits)
    peer.fit(bins, y, weight * drawn)
    expected = getattr(peer, "predict_proba", peer.predict)(bins[drawn > 0])
    found = forest.predict(columns_of(bins))[drawn > 0, 0]
    assert_allclose(found, expected.reshape(found.shape), atol=1e-4)
    assert_allclose(forest.shares, peer.feature_importances_, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "peer"),
    [
        ("random", RandomForestClassifier()),
        ("extra", ExtraTreesClassifier(bootstrap=True)),
        ("completely-random", ExtraTreesClassifier(bootstrap=True, max_features=1)),
    ],
)
def test_a_forest_is_as_accurate_and_as_large_as_scikit_learns(kind, peer):
    X, y = load_digits(return_X_y=True)
    forest, _ = grow(columns_of(X[::2]), class_targets(y[::2], 10, np.ones(899)), kind=kind)
    peer.set_params(random_state=0).fit(X[::2], y[::2])
    accuracy = np.mean(forest.predict(columns_of(X[1::2]))[:, 0].argmax(axis=1) == y[1::2])
    assert accuracy == pytest.approx(peer.score(X[1::2], y[1::2]), abs=0.015)
    n_splits = sum(tree.tree_.node_count // 2 for tree in peer.estimators_)
    assert len(forest.splits) == pytest.approx(n_splits, rel=0.06)


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(1, 60), st.integers(0, 6)),
    kind=st.sampled_from(["random", "extra", "completely-random"]),
    n_folds=st.sampled_from([None, 2, 3]),
    n_classes=st.integers(2, 12),
)
def test_full_trees_fit_their_rows_and_never_describe_them(seed, shape, kind, n_folds, n_classes):
    rng = np.random.default_rng(seed)
    bins = rng.choice([0, 0, 1, 128, 255], shape)
    y = bins @ rng.integers(1, 99, shape[1]) % n_classes
    data, targets = columns_of(bins), class_targets(y, n_classes, np.ones(len(y)))
    forest, holdout = grow(data, targets, n_folds, seed, kind=kind, n_trees=3, draws_most=seed % 2)

    leaves = np.array([[walk(forest, t, row) for row in bins] for t in range(len(forest.roots))])
    drawn = counts_of(forest, holdout) > 0
    assert drawn.any(axis=1).all()
    assert_array_equal(leaves[drawn], np.tile(np.eye(n_classes)[y], (len(drawn), 1, 1))[drawn])
    assert_allclose(forest.predict(data)[:, 0], leaves.mean(axis=0), atol=1e-6)
    unseen = holdout.left_out(tree_seeds(seed, len(drawn)), slice(None), forest.draw)
    assert not (unseen & drawn).any()
    for row, found in enumerate(forest.predict(data, holdout)[:, 0]):
        trees = unseen[:, row]
        assert_allclose(
            found, leaves[trees, row].mean(0) if trees.any() else forest.prior, atol=1e-6
        )


@pytest.mark.parametrize("kind", ["random", "extra"])
def test_sparse_columns_grow_the_same_trees_as_dense_ones(kind):
    rng = np.random.default_rng(0)
    bins = rng.integers(1, 256, (900, 9)) * (rng.random((900, 9)) < np.linspace(0.01, 1, 9))
    targets = class_targets(rng.integers(0, 4, 900), 4, np.ones(900))
    dense = columns_of(bins)
    mixed = Columns(dense.dense[:2], sparse.csr_array(bins[:, 2:].astype(np.uint8)))
    vars(mixed)["features"] = mixed.features._replace(candidates=dense.features.candidates)
    forests = [
        grow(data, targets, kind=kind, n_trees=4, max_features=3)[0] for data in (dense, mixed)
    ]
    assert_array_equal(forests[0].splits, forests[1].splits)
    assert_array_equal(forests[0].predict(dense), forests[1].predict(mixed))


def test_a_cut_lies_midway_between_the_bins_that_occur():
    bins, y = np.repeat([[10], [21]], 20, axis=0), np.repeat([0, 1], 20)
    forest, _ = grow(columns_of(bins), class_targets(y, 2, np.ones(40)), n_trees=9)
    assert_array_equal(forest.predict(columns_of(np.array([[15], [16]])))[:, 0], np.eye(2))


def test_draws_are_poisson_independent_and_shared_by_a_group():
    groups = np.arange(4000) // 2
    holdout = Holdout.plan(4000, None, groups, None, 0)
    counts = holdout.counts(tree_seeds(0, 50), range(50), slice(None), "bootstrap")
    assert_array_equal(counts[:, ::2], counts[:, 1::2])
    shares = np.bincount(counts.ravel())[:4] / counts.size
    assert_allclose(shares, stats.poisson.pmf(range(4), 1), atol=0.006)
    assert np.abs(np.corrcoef(counts) - np.eye(50)).max() < 0.11


def test_folds_share_each_class_evenly():
    y = np.random.default_rng(0).integers(0, 4, 101)
    table = np.histogram2d(y, Holdout.plan(101, y, None, 5, 0).units % 5, [4, 5])[0]
    assert np.ptp(table, axis=1).max() <= 1


cells = st.floats(-(2.0**99), 2.0**99, width=32) | st.just(np.nan)


@given(
    st.lists(cells, min_size=2, max_size=300),
    st.sampled_from(["quantile", "uniform"]),
    st.sampled_from([1, 3]),
)
def test_bins_keep_the_order_and_few_shared_values_exactly(values, spacing, repeats):
    values = np.array(values * repeats, np.float32)[:, None]
    binner = Binner.fit(values, Binning(16, spacing))
    bins, known = binner.transform(values).astype(int), ~np.isnan(values[:, 0])
    for own in bins:
        assert (np.diff(own[known][np.argsort(values[known, 0])]) >= 0).all()
        assert not set(own[known]) & set(own[~known])
    if len(bins) and repeats == 3 and len(np.unique(values[known])) <= 16:
        assert_array_equal(binner.values_of(bins)[known, 0], values[known, 0])


def test_a_spike_leaves_the_other_values_their_bins():
    values = np.r_[np.zeros(50_000), np.arange(1000.0)].astype(np.float32)[:, None]
    assert len(np.unique(Binner.fit(values, Binning()).transform(values))) > 250


def test_sparse_bins_tell_signs_sizes_and_missing_cells_apart():
    values = np.array([[0, 1, 2, 40, -3, -900, np.nan] * 3], np.float32).T
    binner = SparseBinner.fit(sparse.csr_array(values), Binning())
    bins = binner.transform(sparse.csr_array(values))
    assert len(np.unique(bins.toarray(), axis=0)) == 7
    assert_allclose(binner.values_of(bins).sum(axis=1)[:6], values[:6, 0], rtol=0.02)
