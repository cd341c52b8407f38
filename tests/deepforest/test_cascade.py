import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import labels_of, mixed_table
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, r2_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from tabgrove import DeepForestClassifier, DeepForestRegressor, InputError, load
from tabgrove.deepforest.cascade import Flow
from tabgrove.deepforest.training import screening_confidence
from tabgrove.runtime import clock
from tabgrove.targets.samples import Sample

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)
DIGITS, DIGIT = load_digits(return_X_y=True)
QUICK = {"n_trees": 8, "random_state": 0, "verbose": 0}


def scores_in_turn(*scores):
    remaining = iter(scores)
    return lambda *_: next(remaining)


def test_prediction_comes_from_the_best_level():
    model = DeepForestRegressor(**QUICK, patience=2, scoring=scores_in_turn(1, 3, 2, 2.5, 9))
    model.fit(X, SIGNAL)
    assert model.history_["val_score"].tolist() == [1, 3, 2, 2.5]
    assert model.n_levels_ == 2
    two = DeepForestRegressor(**QUICK, max_levels=2, scoring=scores_in_turn(1, 2)).fit(X, SIGNAL)
    assert_array_equal(model.predict(X_NEW), two.predict(X_NEW))


@pytest.mark.parametrize("n_folds", [None, 3])
def test_held_out_vectors_know_nothing_of_random_labels(n_folds):
    y = np.random.default_rng(0).integers(0, 2, 400)
    model = DeepForestClassifier(**QUICK, n_folds=n_folds, max_levels=1, combine="mean").fit(X, y)
    assert model.score(X, y) > 0.85
    assert np.mean(model.oof_predictions_.argmax(axis=1) == y) < 0.58


def test_calibration_sharpens_the_votes():
    fits = [
        DeepForestClassifier(**QUICK, max_levels=1, calibrate=on).fit(DIGITS[::2], DIGIT[::2])
        for on in (False, True)
    ]
    raw, calibrated = (log_loss(DIGIT[1::2], fit.predict_proba(DIGITS[1::2])) for fit in fits)
    assert calibrated < raw / 2


def test_later_levels_correct_a_forests_bias():
    x = np.random.default_rng(0).random((3000, 8))
    fits = [
        DeepForestRegressor(**QUICK, max_levels=n).fit(x[:1500], x[:1500].sum(1)) for n in (1, 3)
    ]
    one, several = (1 - fit.score(x[1500:], x[1500:].sum(1)) for fit in fits)
    assert several < one / 2


@pytest.mark.parametrize("residual", [False, True])
def test_splits_on_class_vectors_are_credited_to_their_columns(residual):
    model = DeepForestRegressor(**QUICK, residual=residual, max_features=1.0, max_levels=3)
    model.set_params(scoring=scores_in_turn(1, 2, 3)).fit(X, SIGNAL)
    variances = np.array([X["size"].var(), (SIGNAL - X["size"]).var()])
    assert model.n_levels_ == 3
    assert_allclose(model.feature_importances_[:2], variances / variances.sum(), atol=0.08)


@pytest.mark.parametrize("like", [-1, 1])
def test_one_split_sends_missing_cells_either_way(like):
    x = np.tile([-1, 1, np.nan], 50)[:, None]
    y = np.nan_to_num(x[:, 0], nan=like)
    model = DeepForestRegressor(**QUICK, max_depth=1, max_features=1.0, forests=["random"])
    assert_allclose(model.set_params(max_levels=1).fit(x, y).predict(x), y, atol=1e-6)


def test_one_split_parts_a_categorys_levels_by_their_targets():
    level = np.arange(8000) % 20
    table, y = pd.DataFrame({"c": [f"level {i}" for i in level]}), level % 3 == 0
    model = DeepForestClassifier(**QUICK, max_depth=1, max_levels=1, forests=["random"])
    assert model.fit(table, y).score(table, y) == 1


def test_screening_retires_the_longest_safe_prefix():
    confidence, wrong = np.linspace(1, 0.55, 30), np.isin(np.arange(30), [9, *range(20, 28)])
    sample = Sample(None, np.arange(30), np.where(wrong, 1, 0), np.ones(30))
    # The level errs on 30% of the rows, and the first 21 on 2, which is under 10%.
    assert screening_confidence(np.c_[confidence, 1 - confidence], sample) == confidence[20]


def test_screened_rows_keep_their_prediction_and_the_rest_get_more_trees():
    model = DeepForestClassifier(
        **QUICK, screening=True, max_levels=2, scoring=scores_in_turn(1, 2)
    )
    (cascade,) = model.fit(DIGITS[::2], DIGIT[::2])._learned.bags
    grains = cascade.encoder.transform(model._table(DIGITS[1::2]))
    first = Flow.start(cascade.encoder, grains, 10).through(cascade.levels[0])
    second, sure = first.through(cascade.levels[1]), first.result.max(1) >= cascade.levels[1].screen
    assert 0.5 < sure.mean() < 0.97
    assert_array_equal((second.result == first.result).all(axis=1), sure)
    assert len(cascade.levels[1].learners[0].roots) > len(cascade.levels[0].learners[0].roots)
    assert model.score(DIGITS[1::2], DIGIT[1::2]) > 0.94


def test_a_users_estimators_work_in_the_levels_and_on_top(tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 5))
    y = x @ np.arange(5)
    for own in (
        {"forests": ["random", LinearRegression()]},
        {"final_estimator": LinearRegression()},
    ):
        model = DeepForestRegressor(**QUICK, **own).fit(x[:200], y[:200])
        assert r2_score(y[200:], model.predict(x[200:])) > 0.99
        assert model.feature_importances_.argmax() == 4
        assert_array_equal(pickle.loads(pickle.dumps(model)).predict(x), model.predict(x))
        with pytest.raises(InputError, match="Nothing was written"):
            model.save(tmp_path / "m")
        assert not list(tmp_path.iterdir())


def test_a_users_classifier_copes_with_gaps_rare_classes_and_several_labels():
    own = {"forests": [KNeighborsClassifier(1), LogisticRegression(max_iter=999)], "max_levels": 1}
    y = labels_of(SIGNAL).where(np.arange(400) > 0, "a rare one")
    model = DeepForestClassifier(**QUICK, **own).fit(X[["size", "colour", "noise"]], y)
    assert model.score(X_NEW, labels_of(SIGNAL_NEW)) > 0.9
    assert np.mean(model.classes_[model.oof_predictions_.argmax(axis=1)] == y) < 0.995

    labels = np.c_[X["size"] > 0, X["size"] > 1]
    model.set_params(forests=[KNeighborsClassifier()]).fit(X[["size"]], labels)
    assert model.score(X[["size"]], labels) > 0.95


def test_sparse_text_stays_sparse_from_fit_to_file(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 600)
    words = np.c_[rng.integers(10, 30_000, (600, 12)), 3 + y]
    at = (np.repeat(np.arange(600), 13), words.ravel())
    text = sparse.csr_matrix((rng.uniform(0.1, 1, words.size), at), (600, 30_000))
    dense_rows = text[400:403].toarray()
    with monkeypatch.context() as patch:
        patch.setattr(sparse.csr_array, "toarray", None)
        model = DeepForestClassifier(**QUICK).fit(text[:400], y[:400])
        assert model.score(text[400:].tocoo(), y[400:]) > 0.97
        model.save(tmp_path / "m")
    loaded, expected = load(tmp_path / "m"), model.predict_proba(text[400:403])
    assert_array_equal(loaded.predict_proba(dense_rows), expected)
    assert set(np.argsort(model.feature_importances_)[-2:]) == {3, 4}
    found = loaded.explain(text[400:403])
    assert_allclose(found.base_values + found.values.sum(axis=1), expected, atol=1e-9)
    assert set(found.top(1)["column"]) <= {"x3", "x4"}


def test_a_warm_start_adds_the_levels_that_one_fit_would_have():
    model = DeepForestRegressor(**QUICK, max_levels=1, warm_start=True).fit(X, SIGNAL)
    model.set_params(max_levels=2).fit(X, SIGNAL)
    at_once = DeepForestRegressor(**QUICK, max_levels=2).fit(X, SIGNAL)
    assert model.n_levels_ == 2
    assert_array_equal(model.predict(X_NEW), at_once.predict(X_NEW))
    with pytest.raises(InputError, match="needs the rows"):
        model.fit(X_NEW, SIGNAL_NEW)


def test_a_time_limit_is_shared_between_the_forests(monkeypatch, ticks):
    model = DeepForestRegressor(**QUICK | {"n_trees": 5000}, n_jobs=1, time_limit=0.01)
    model.fit(X, SIGNAL)  # any one-off work
    monkeypatch.setattr(clock, "time", ticks)
    (cascade,) = model.set_params(time_limit=0.8, max_levels=1).fit(X, SIGNAL)._learned.bags
    sizes = [len(forest.roots) for forest in cascade.levels[0].learners]
    assert 0.4 < ticks.now < 0.8
    assert max(sizes) < min(2 * min(sizes), 5000)  # the first forest could have taken all its trees
    assert r2_score(SIGNAL, model.oof_predictions_) > 0.9


def test_the_papers_preset_has_four_forests_of_each_kind_in_three_folds():
    model = DeepForestClassifier.from_preset("paper", verbose=0, random_state=0, max_levels=1)
    (level,) = model.fit(DIGITS[:90], DIGIT[:90])._learned.bags[0].levels
    assert [forest.kind for forest in level.learners] == ["random"] * 4 + ["completely-random"] * 4
    assert {len(forest.roots) for forest in level.learners} == {1500}
    assert_array_equal(level.weights, 0.125)
    for_images = DeepForestClassifier.from_preset("paper", input_shape=(8, 8))
    assert (model.patience, for_images.patience) == (4, 8)


def test_learners_with_their_own_folds_never_describe_a_row_that_they_saw():
    """Labels are noise, and a nearest neighbour would give away any row that it had seen."""
    labels, nearest = np.random.default_rng(0).integers(0, 2, 400), KNeighborsClassifier(1)
    settings = QUICK | {"forests": [nearest, nearest, "extra"], "n_folds": 2, "combine": "mean"}
    own, shared = (
        DeepForestClassifier(**settings, max_levels=1, shared_folds=each).fit(DIGITS[:400], labels)
        for each in (False, True)
    )
    assert np.mean(own.oof_predictions_.argmax(axis=1) == labels) < 0.6
    for model, are_alike in ((own, False), (shared, True)):
        first, second, _ = model._learned.bags[0].levels[0].learners
        assert np.array_equal(first.models[0]._fit_X, second.models[0]._fit_X) == are_alike


def test_a_warm_start_replays_each_forests_own_folds():
    settings = QUICK | {"shared_folds": False, "patience": None, "min_gain": 0}
    at_once = DeepForestRegressor(**settings, max_levels=2).fit(X, SIGNAL)
    in_steps = DeepForestRegressor(**settings, max_levels=1, warm_start=True).fit(X, SIGNAL)
    in_steps.set_params(max_levels=2).fit(X, SIGNAL)
    assert_array_equal(in_steps.history_["val_score"], at_once.history_["val_score"])
    with pytest.raises(InputError, match="shared_folds"):
        in_steps.set_params(shared_folds=True).fit(X, SIGNAL)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"forests": "random"}, "forests must be a list"),
        ({"forests": ["deep"]}, "forests must be"),
        ({"forests": [SVC()]}, "a classifier with predict_proba"),
        ({"forests": [KNeighborsClassifier()], "class_weight": {"no": 2}}, "no sample_weight"),
        ({"max_features": 1.5}, "max_features must be"),
        ({"n_bins": 256}, "n_bins must be a whole number from 2 to 255"),
        ({"n_trees": 10**10}, "Lower n_trees"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        DeepForestClassifier(**QUICK | settings).fit(X, labels_of(SIGNAL))
