"""The boosted trees' kernels, against plain twins and scikit-learn's histogram booster."""

import numpy as np
import pytest
from exporting import assert_exports
from helpers import mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from tabgrove import BoostedTreesClassifier, BoostedTreesRegressor, InputError
from tabgrove.runtime.clock import Deadline, Ledger
from tabgrove.trees.routing import NO_SPLIT, Trees, find_leaves
from tabgrove.trees.splitting import Rules, Search, draw_rows, split_leaves
from tabgrove.trees.training import _Pace

ONE_BAG = {"n_bags": 1, "random_state": 0, "verbose": 0}


def plain_leaves(trees, tree, bins):
    leaves = np.zeros(bins.shape[1], np.uint8)
    splits = zip(trees.parents[tree], trees.features[tree], trees.cuts[tree], strict=True)
    for new, (parent, feature, cut) in enumerate(splits, 1):
        leaves[(leaves == parent) & (bins[feature] > cut)] = new
    return leaves


def plain_splits(bins, slopes, curvatures, n_leaves, rules):
    """Try every cut of every feature in every leaf, and take the best, again and again."""
    leaves, found = np.zeros(len(slopes), int), []

    def worth(rows):
        return slopes[rows].sum() ** 2 / (curvatures[rows].sum() + rules.penalty)

    for new in range(1, n_leaves):
        options = []
        for leaf, feature, cut in np.ndindex(new, len(bins), bins.max()):
            rows = leaves == leaf
            low, high = rows & (bins[feature] <= cut), rows & (bins[feature] > cut)
            least = rules.fewest_rows * curvatures[rows].mean()
            if min(curvatures[low].sum(), curvatures[high].sum()) >= least:
                options.append((worth(low) + worth(high) - worth(rows), leaf, feature, -cut))
        _, leaf, feature, cut = max(options)
        leaves[(leaves == leaf) & (bins[feature] > -cut)] = new
        found.append((leaf, feature, -cut))
    return found


@given(
    n_rows=st.sampled_from([1, 31, 32, 33, 511, 512, 545, 1100]),
    n_leaves=st.sampled_from([2, 9, 256]),
    first=st.integers(0, 40),
    seed=st.integers(0, 999),
)
def test_rows_find_their_leaves_in_a_batch_of_any_size(n_rows, n_leaves, first, seed):
    rng, trees = np.random.default_rng(seed), Trees.blank(1, n_leaves, 1)
    n_splits = rng.integers(n_leaves)
    trees.parents[0] = rng.integers(np.arange(1, n_leaves))
    trees.features[0] = rng.integers(5, size=n_leaves - 1)
    trees.cuts[0, :n_splits] = rng.integers(NO_SPLIT, size=n_splits)
    bins = rng.integers(256, size=(5, first + n_rows), dtype=np.uint8)
    find_leaves(trees, 0, bins, first, found := np.full(n_rows, 77, np.uint8))
    assert_array_equal(found, plain_leaves(trees, 0, bins)[first:])


@pytest.mark.parametrize("n_features", [3, 8, 11])
def test_the_splits_are_those_of_trying_every_cut(n_features):
    rng, rules = np.random.default_rng(n_features), Rules(penalty=2.0, fewest_rows=10.0)
    bins = rng.integers(7, size=(n_features, 900), dtype=np.uint8)
    slopes = (np.sin(bins[0] * bins[1]) + bins[-1] / 3 + rng.normal(size=900)).astype(np.float32)
    curvatures, features = rng.uniform(0.5, 1.5, 900).astype(np.float32), np.arange(n_features)
    n_groups = -(-n_features // 8)
    search, trees = Search.room(900, n_groups, 7 * n_groups, 10), Trees.blank(1, 10, 1)
    assert draw_rows(bins, features, slopes, curvatures, 10**6, 0, search) == 900
    split_leaves(search, 900, features, np.full(n_features, 7), rules, trees, 0)
    found = list(zip(trees.parents[0], trees.features[0], trees.cuts[0], strict=True))
    assert found == plain_splits(bins, slopes, curvatures, 10, rules)


def test_a_sample_favours_large_slopes_and_its_sums_are_unbiased():
    rng, n_rows = np.random.default_rng(0), 20_000
    is_large = np.arange(n_rows) % 10 == 0
    slopes = (rng.uniform(0.5, 1.5, n_rows) * np.where(is_large, 1, 0.02)).astype(np.float32)
    bins, search, sums = is_large[None].astype(np.uint8), Search.room(2000, 1, 2, 2), []
    for seed in rng.integers(2**31, size=60):
        count = draw_rows(bins, np.arange(1), slopes, np.ones_like(slopes), 1500, seed, search)
        assert count == pytest.approx(1500, rel=0.1)
        assert search.bins[0, :count, 0].mean() > 0.5
        sums.append(search.statistics[:count].sum(axis=0))
    assert_allclose(np.mean(sums, axis=0), [slopes.sum(), n_rows], rtol=0.02)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_it_is_as_good_as_scikit_learns_booster(n_classes):
    X, y = make_friedman1(9000, noise=1, random_state=0)
    kinds = BoostedTreesRegressor, HistGradientBoostingRegressor
    if n_classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y)
        kinds = BoostedTreesClassifier, HistGradientBoostingClassifier
    ours, theirs = (
        model.fit(X[:6000], y[:6000]).score(X[6000:], y[6000:])
        for model in (kinds[0](**ONE_BAG), kinds[1](max_iter=60, random_state=0))
    )
    assert ours > theirs - 0.01


def test_no_leaf_is_for_fewer_than_three_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 3)), rng.standard_cauchy(300)
    settings = {"n_leaves": 256, "min_samples_leaf": 3, "n_trees": 30, "validation": None}
    model = BoostedTreesRegressor(**settings, **ONE_BAG).fit(
        X, y, sample_weight=rng.exponential(size=300) ** 3
    )
    bag = model._learned.bags[0]
    bins = bag.binner.transform(bag.encoder.transform(model._table(X)))
    sizes = np.concatenate([np.bincount(plain_leaves(bag.trees, t, bins)) for t in range(30)])
    assert sizes.min() == 3


def test_the_threads_do_not_change_it():
    X, y = make_friedman1(30_000, random_state=0)
    one, three = (BoostedTreesRegressor(n_trees=18, n_jobs=n, **ONE_BAG).fit(X, y) for n in (1, 3))
    assert_array_equal(one.predict(X), three.predict(X))


def test_a_missing_number_can_go_with_the_high_ones_and_exports(tmp_path):
    X, _ = mixed_table(1500)
    y = (X["count"] >= X["count"].median()).fillna(True).astype(bool)
    model = BoostedTreesClassifier(n_trees=40, learning_rate=0.3, **ONE_BAG).fit(X, y)
    assert X["count"].isna().any()
    assert model.score(X, y) == 1
    assert_exports(model, tmp_path)


def test_a_warm_start_adds_trees_to_the_same_bins():
    X, y = make_friedman1(2000, random_state=0)
    model = BoostedTreesRegressor(n_trees=8, warm_start=True, **ONE_BAG).fit(X, y)
    before = model.score(X, y)
    assert model.fit(X, y).n_trees_ == 16
    assert model.score(X, y) > before + 0.1
    with pytest.raises(InputError, match="cannot change n_leaves"):
        model.set_params(n_leaves=3).fit(X, y)


@pytest.mark.parametrize(("milliseconds_used", "rate"), [(1, 0.04), (300, 0.15), (5000, 0.5)])
def test_the_rate_rises_so_that_the_trees_in_time_are_enough(milliseconds_used, rate):
    answers = {"": {"0": 10_000, "1": 10_000 - milliseconds_used}}
    pace = _Pace(0.04, Deadline(ledger=Ledger(answers, replayed_seed=0)), 1000, may_hurry=True)
    assert [pace.rate_after(n_trees) for n_trees in (0, 4, 8, 12)] == [0.04, 0.04, rate, rate]
