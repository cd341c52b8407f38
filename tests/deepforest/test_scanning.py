from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabgrove import (
    DeepForestClassifier,
    DeepForestRegressor,
    InputError,
    MultiGrainedScanner,
    load,
)
from tabgrove.deepforest.cascade import grain_of
from tabgrove.deepforest.geometry import Grain
from tabgrove.deepforest.scanning import ScanPlan
from tabgrove.deepforest.settings import ScanSettings
from tabgrove.runtime import memory

QUICK = {"scan_trees": 12, "random_state": 0}
CASCADE = QUICK | {"n_trees": 6, "verbose": 0}


def pulses(rows, seed=0):
    """A rise or a fall, anywhere in the row."""
    rng = np.random.default_rng(seed)
    x, y = rng.normal(0, 0.3, (rows, 48)), rng.integers(0, 2, rows)
    for row, at in enumerate(rng.integers(0, 46, rows)):
        x[row, at : at + 2] += [-2, 2] if y[row] else [2, -2]
    return x, y


@parametrize_with_checks(
    [MultiGrainedScanner(**QUICK)],
    expected_failed_checks=lambda _: dict.fromkeys(
        [
            "check_sample_weight_equivalence_on_dense_data",
            "check_sample_weight_equivalence_on_sparse_data",
            "check_transformer_general",
            "check_transformer_data_not_an_array",
        ],
        "Rows are drawn at random, and fit_transform gives held-out vectors.",
    ),
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_offsets_read_the_same_cells_as_copied_windows():
    image = np.arange(9 * 7 * 3).reshape(9, 7, 3)
    grain = Grain([9, 7], 3, [3, 5], stride=2, pool=2)
    copied = sliding_window_view(image, (3, 5, 3))[::2, ::2]
    assert_array_equal(grain.positions[:, None] + grain.offsets, copied.reshape(8, -1))
    assert grain.pools.tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    uneven = Grain([1, 10], 1, [1, 4], stride=4, pool=1)
    assert uneven.positions.tolist() == [0, 4, 6]


@pytest.mark.parametrize(
    ("shape", "window", "n_features"), [((400,), 100, 1806), ((20, 20), 10, 726)]
)
def test_the_papers_examples_give_its_numbers_of_features(shape, window, n_features):
    x, y = np.random.default_rng(0).random((9, *shape)), np.arange(9) % 3
    scanner = MultiGrainedScanner(**QUICK, input_shape=shape, windows=[window], stride=1, pool=1)
    vectors = scanner.fit_transform(x, y)
    assert vectors.shape == (9, n_features) == (9, len(scanner.get_feature_names_out()))
    assert_allclose(vectors.reshape(9, -1, 3).sum(axis=2), 1, atol=1e-5)


def test_pooling_averages_neighbouring_windows():
    x, y = pulses(40)
    fine, pooled = (
        MultiGrainedScanner(**QUICK, windows=[9], pool=pool).fit(x, y).transform(x)
        for pool in (1, 4)
    )
    assert_allclose(pooled, fine.reshape(40, 2, 10, 4, 2).mean(axis=3).reshape(40, -1), atol=1e-6)


@pytest.mark.parametrize("n_folds", [None, 3])
def test_no_label_leaks_between_the_windows_of_a_row_or_group(n_folds):
    rng = np.random.default_rng(0)
    x, y = np.repeat(rng.random((100, 1)), 16, axis=1), rng.integers(0, 2, 100)  # windows are equal
    groups, scanner = np.arange(200) % 100, MultiGrainedScanner(**QUICK, n_folds=n_folds)

    def accuracy(vectors):
        return np.mean(vectors.reshape(200, -1, 2).mean(axis=1).argmax(axis=1) == y[groups])

    assert accuracy(scanner.fit_transform(x[groups], y[groups], groups=groups)) < 0.62
    assert accuracy(scanner.transform(x[groups])) > 0.95


def test_scanning_finds_a_pattern_wherever_it_is(tmp_path):
    (x, y), (x_new, y_new) = pulses(150), pulses(300, seed=1)
    assert DeepForestClassifier(**CASCADE).fit(x, y).score(x_new, y_new) < 0.8
    alone = make_pipeline(MultiGrainedScanner(**QUICK), LogisticRegression())
    assert alone.fit(x, y).score(x_new, y_new) > 0.95

    model = DeepForestClassifier(**CASCADE, input_shape=(48,), max_windows=5000)
    assert model.fit(x + 1e9, y).score(x_new + 1e9, y_new) > 0.85
    model.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict_proba(x + 1e9), model.predict_proba(x + 1e9))


def test_channels_keep_their_own_bins_and_get_their_own_credit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 6, 6, 2)) * [1e6, 1e-6]
    x[..., 1] += 3e-6 * (y := rng.normal(size=300))[:, None, None]
    x[rng.random(x.shape) < 0.02] = np.nan
    model = DeepForestRegressor(**CASCADE, input_shape=(6, 6, 2)).fit(x[:200], y[:200])
    assert model.score(x[200:], y[200:]) > 0.9
    assert model.feature_importances_[1::2].sum() > 0.75
    found = model.explain(x[:1])
    assert found.base_values + found.values.sum() == pytest.approx(model.predict(x[:1])[0])


def test_grains_take_turns_as_in_the_paper():
    assert [1 + grain_of(level, 3) for level in range(8)] == [1, 1, 2, 3, 1, 2, 3, 1]


def test_a_warm_start_keeps_the_scan():
    x, y = pulses(60)
    model = DeepForestClassifier(
        **CASCADE, input_shape=(48,), max_levels=1, warm_start=True, nested=False
    )
    before = model.fit(x, y).oof_predictions_
    assert_array_equal(model.fit(x, y).oof_predictions_, before)


@pytest.mark.parametrize(
    ("settings", "n_rows", "windows", "leaf"),
    [
        ({}, 300, 50_000, 3),
        ({}, 60_000, 1_920_000, 16),
        ({"scan_trees": 500, "n_folds": 3}, 60_000, 66_666, 3),
        ({"max_windows": None}, 1000, None, 4),  # each image has 484 windows of 7 by 7
    ],
)
def test_more_rows_give_a_tree_more_windows_in_larger_leaves(settings, n_rows, windows, leaf):
    forest = ScanPlan.of(ScanSettings(input_shape=(28, 28), **settings), n_rows).forest
    assert (forest.most_instances, forest.min_samples_leaf) == (windows, leaf)


def test_scanning_trees_keep_to_their_leaves_and_depth():
    def splits_per_tree(**settings):
        scanner = MultiGrainedScanner(**QUICK, windows=[4], stride=1, **settings)
        forests = scanner.fit(np.random.default_rng(0).random((50, 23)), np.arange(50) % 2)
        return max(len(each.splits) / len(each.roots) for each in forests._learned.scan.forests[0])

    assert splits_per_tree() > 100  # of 1,000 windows
    assert 0 < splits_per_tree(scan_min_samples_leaf=100) < 10
    assert 0 < splits_per_tree(scan_max_depth=2) <= 3


def test_a_job_too_large_for_memory_is_refused_at_the_start(monkeypatch):
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=2**27))
    x, y = np.zeros((3000, 40, 40), np.uint8), np.arange(3000) % 10
    model = DeepForestClassifier(**CASCADE, input_shape=(40, 40), stride=1, pool=1)
    with pytest.raises(InputError, match=r"0.1 GB are free. Raise stride or pool"):
        model.fit(x, y)


@pytest.mark.parametrize(
    ("settings", "x", "message"),
    [
        ({"input_shape": (5, 5)}, np.zeros((4, 24)), "makes 25 cells, but X has 24"),
        ({"input_shape": (4, 6)}, np.zeros((4, 6, 4)), "rows of shape"),
        ({"input_shape": (4, 6), "windows": [5]}, np.zeros((4, 24)), "windows has 5"),
        ({"input_shape": 24}, np.zeros((4, 24)), "input_shape must be"),
        ({"input_shape": (2,)}, pd.DataFrame({"id": list("abcd"), "a": 1, "b": 2}), "'id' is a"),
    ],
)
def test_a_wrong_shape_is_named(settings, x, message):
    with pytest.raises(InputError, match=message):
        DeepForestClassifier(**CASCADE, **settings).fit(x, [0, 1, 0, 1])
