"""Ordinary shapes of table on which a simple model is hard to beat."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from exporting import assert_exports
from helpers import AUTO, LINEAR, MEMBERS, QUICK
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import kstest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import adjusted_rand_score, log_loss, r2_score, root_mean_squared_error
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

from tabgrove import (
    AutoClassifier,
    AutoRegressor,
    DeepForestClassifier,
    LinearClassifier,
    LinearRegressor,
    MLPClassifier,
    NODEClassifier,
    NODERegressor,
    NoSkillWarning,
    load,
)
from tabgrove.fitting import bagging
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import RowArguments, read_rows, with_copies
from tabgrove.inputs.screening import chances_of_no_relation
from tabgrove.inputs.sparse_regression import FoldedRegression
from tabgrove.linear.family import LinearFamily
from tabgrove.linear.settings import LinearSettings
from tabgrove.targets.splits import CrossFolds, random_splits

WITH_LINEAR = AUTO | {"members": ["linear", *MEMBERS]}


def rows_of(X, y):
    return read_rows(RowArguments(X, y), LinearFamily(LinearSettings()), FitOptions())


def test_a_linear_signal_is_learned_as_well_as_by_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1300, 30))
    y = x @ rng.normal(size=30) + 0.5 * rng.normal(size=1300)
    ours, plain = (
        root_mean_squared_error(y[300:], model.fit(x[:300], y[:300]).predict(x[300:]))
        for model in (AutoRegressor(**WITH_LINEAR | {"n_bags": 4}), LinearRegression())
    )
    assert ours < 1.1 * plain


@pytest.mark.parametrize("settings", [{"validation": "random"}, {"time_column": "day"}])
def test_a_trend_goes_on_although_trees_have_most_of_the_weight(settings, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2015", periods=2200), "a": rng.normal(size=2200)})
    X["b"] = rng.normal(size=2200)
    y = X.index / 200 + 3 * ((X["a"] > 0) == (X["b"] > 0))
    trees = {"family": "deep-forest", "n_trees": 30, "max_levels": 1, "max_features": 1.0}
    model = AutoRegressor(**AUTO | {"members": ["linear", trees]}, **settings).fit(
        X[:1500], y[:1500]
    )
    model.save(tmp_path / "m")
    assert model.leaderboard_["weight"]["linear"] < 0.6
    errors = load(tmp_path / "m").predict(X[1500:]) - y[1500:]
    assert abs(np.polyfit(X.index[1500:], errors, 1)[0]) < 0.2 / 200


@pytest.mark.parametrize("settings", [{}, {"n_bags": 1}])
def test_copies_of_a_row_are_held_out_together(classifier, settings):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(150, 4)).repeat(3, axis=0), rng.integers(2, size=150).repeat(3)
    found = classifier(**settings).fit(x, y).oof_predictions_
    held_out = ~np.isnan(found[:, 0])
    assert_allclose(found[::3], found[2::3], atol=1e-5)
    assert log_loss(y[held_out], found[held_out]) > 0.5  # with copies on both sides, under 0.3


@pytest.mark.parametrize(
    ("n_values", "n_columns", "noise", "are_copies"),
    [(2, 3, 0, False), (300, 1, 0, False), (10**6, 3, 0, True), (10**6, 3, 9, False)],
)
def test_rows_that_meet_by_chance_or_disagree_are_no_copies(n_values, n_columns, noise, are_copies):
    rng = np.random.default_rng(0)
    x = rng.integers(n_values, size=(300, n_columns)).repeat(2, axis=0) / n_values
    copies = with_copies(rows_of(x, x[:, 0] + noise * rng.normal(size=600))).copies
    assert (copies is not None) == are_copies
    if are_copies:
        assert_array_equal(copies, np.arange(300).repeat(2))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("change", ["noise", "stamp", "missing"])
def test_copies_that_differ_a_little_are_found(seed, change):
    rng = np.random.default_rng(seed)
    source = rng.permutation(np.arange(200).repeat(rng.integers(1, 5, 200)))
    X = pd.DataFrame(rng.normal(size=(200, 8))).assign(town=rng.choice(list("abc"), 200))
    X = X.rename(columns=str).mask(rng.random(X.shape) < 0.1 * (change == "missing")).iloc[source]
    if change == "stamp":
        X = X.assign(stamp=pd.to_datetime(rng.integers(10**9, size=len(X)), unit="s"))
    else:
        X.iloc[:, :8] += 0.003 * rng.normal(size=(len(X), 8))
    copies = with_copies(rows_of(X, rng.normal(size=200)[source])).copies
    assert adjusted_rand_score(source, copies) == 1


@pytest.mark.parametrize("shape", ["curve", "grid", "own targets"])
def test_neighbours_in_a_dense_table_are_no_near_copies(shape):
    rng = np.random.default_rng(0)
    x = {
        "curve": np.sin(np.outer(rng.random(600), np.arange(1, 9))),
        "grid": np.array(list(product(range(3), repeat=6))),
        "own targets": rng.normal(size=(200, 8)).repeat(3, axis=0) + rng.random((600, 8)) / 100,
    }[shape]
    y = x[:, 0] + (shape == "own targets") * rng.normal(size=len(x))
    assert with_copies(rows_of(x, y)).copies is None


def test_a_users_splitter_is_not_told_of_copies():
    x = np.random.default_rng(0).normal(size=(50, 3)).repeat(2, axis=0)
    with warnings.catch_warnings(action="error"):  # KFold warns of groups
        assert LinearRegressor(**LINEAR, validation=KFold(2)).fit(x, x.sum(axis=1)).n_bags_ == 2


@given(seed=st.integers(0, 99), n_bags=st.integers(2, 8))
def test_copies_leave_every_class_in_every_training_fold(seed, n_bags):
    rng = np.random.default_rng(seed)
    groups = np.arange(60).repeat(rng.integers(1, 4, 60))
    strata = np.r_[2, 3, 3, rng.integers(2, size=57)][groups]
    for train, valid in random_splits(
        len(groups), n_bags, 1 / n_bags, strata=strata, groups=groups, rng=rng
    ):
        assert set(strata[train]) == set(strata)
        assert not set(groups[train]) & set(groups[valid])


def test_a_network_that_stops_on_a_few_rows_does_not_grow_too_certain(monkeypatch):
    def losses_of(model):
        for rng in map(np.random.default_rng, range(4)):
            x = rng.normal(size=(2050, 5))
            y = x @ rng.normal(size=5) + rng.logistic(size=len(x)) > 0
            yield log_loss(y[50:], model.fit(x[:50], y[:50]).predict_proba(x[50:]))

    network = MLPClassifier(n_bags=8, nested=False, random_state=0, verbose=0)
    ours, plain = (np.array([*losses_of(model)]) for model in (network, LogisticRegression()))
    assert np.median(ours / plain) < 1.3
    monkeypatch.setattr("tabgrove.targets.scoring._FEW_HELD_OUT", 0)
    assert ours.mean() < 0.8 * np.mean([*losses_of(network)])  # the same with plain labels


def test_unrelated_numbers_get_honest_p_values_and_a_bend_is_seen():
    x = np.random.default_rng(0).normal(size=(500, 1000))
    chances = chances_of_no_relation(rows_of(x, x[:, 0] + np.abs(x[:, 1]) * 2).everything)
    assert chances[:2].max() < 1e-10
    assert kstest(chances[2:], "uniform", alternative="greater").pvalue > 0.01  # none too small


def test_every_family_finds_a_few_columns_among_thousands(regressor):
    x = np.random.default_rng(0).standard_normal((500, 2000), np.float32)
    y = x[:, 5] + x[:, 1500]
    model = regressor(n_bags=1).fit(x[:400], y[:400])
    assert model.score(x[400:], y[400:]) > 0.5
    assert sorted(np.argsort(model.feature_importances_)[-2:]) == [5, 1500]


def test_screening_does_not_see_the_held_out_rows():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((200, 5000), np.float32), rng.normal(size=200)
    with pytest.warns(NoSkillWarning, match="no better than a constant: on held-out rows its RMSE"):
        model = NODERegressor(**QUICK | {"max_epochs": 0}).fit(x, y)
    assert r2_score(y, model.oof_predictions_) < 0.05


def reviews(n_rows, seed=0):
    """Each of many rare words has a mood, so that no few axes of the text can hold them."""
    rng, own = np.random.default_rng(0), np.random.default_rng(seed)
    words = np.array(["".join(rng.choice(list("abcdefghijklm"), 6)) for _ in range(600)])
    drawn = own.integers(600, size=(n_rows, 10))
    mood = rng.normal(size=600)[drawn].sum(axis=1) + own.logistic(size=n_rows)
    return pd.DataFrame({"review": [" ".join(each) for each in words[drawn]]}), mood > 0


def test_text_is_read_as_well_as_by_logistic_regression_on_its_words(tmp_path):
    (X, y), (X_new, y_new) = reviews(2500), reviews(2000, seed=1)
    peer = make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)).fit(X["review"], y)
    model = AutoClassifier(**WITH_LINEAR).fit(X, y)
    model.save(tmp_path / "m")
    loss = log_loss(y_new, load(tmp_path / "m").predict_proba(X_new))
    assert loss < 1.15 * log_loss(y_new, peer.predict_proba(X_new["review"]))
    assert log_loss(y, model.oof_predictions_) == pytest.approx(loss, rel=0.12)


@pytest.mark.parametrize("kind", [NODEClassifier, DeepForestClassifier])
def test_text_scores_leak_no_labels_even_into_a_warm_start(kind):
    X, y = reviews(600)[0], np.random.default_rng(0).integers(2, size=600)
    model = kind(n_trees=10, n_bags=2, warm_start=True, random_state=0, verbose=0)
    for _ in range(2):
        assert log_loss(y, model.fit(X, y).oof_predictions_) > 0.66


def pairs_table(n_rows, seed=0):
    rng, own = np.random.default_rng(0), np.random.default_rng(seed)
    codes = own.integers(20, size=(n_rows, 3))
    X = pd.DataFrame(codes, columns=list("abc")).map("level {}".format)
    return X, rng.random((20, 20))[codes[:, 0], codes[:, 2]] < 0.5


@pytest.mark.parametrize(
    ("kind", "settings"), [(NODEClassifier, QUICK), (LinearClassifier, LINEAR)]
)
def test_crosses_learn_a_pair_of_categories_and_survive_the_file_and_onnx(kind, settings, tmp_path):
    (X, y), (X_new, y_new) = pairs_table(3000), pairs_table(500, seed=1)
    plain, crossed = (kind(**settings, category_crosses=n).fit(X, y) for n in (0, 3))
    assert plain.score(X_new, y_new) < 0.8 < 0.93 < crossed.score(X_new, y_new)
    crossed.save(tmp_path / "m")
    X_new.loc[:9, "a"] = "unseen"
    assert_array_equal(load(tmp_path / "m").predict_proba(X_new), crossed.predict_proba(X_new))
    assert_exports(crossed, tmp_path, X_new)
    if kind is NODEClassifier:
        assert "a and c (mean target" in crossed.tree_rules().questions["question"].sum()


def test_a_member_with_some_folds_is_kept_before_one_that_learned_nothing(monkeypatch):
    x, fit_bags = np.random.default_rng(0).normal(size=(300, 2)), bagging.fit_bags

    def out_of_time_for_lines(fit_bag, family, jobs, shared):
        return fit_bags(
            fit_bag, family, jobs[: 2 if shared.monitor.member == "linear" else 4], shared
        )

    monkeypatch.setattr(bagging, "fit_bags", out_of_time_for_lines)
    members = [{"family": "mlp", "max_epochs": 0}, "linear"]
    model = AutoRegressor(**AUTO | {"members": members, "n_bags": 4}).fit(x, x[:, 0])
    assert model.n_bags_ == 2
    assert model.score(x, x[:, 0]) > 0.99


@pytest.mark.parametrize(
    "cells", [[None], ["one text", None], ["日本語の文章です", "🙂 \ud800", "", "x"]]
)
def test_text_with_next_to_nothing_in_it_still_trains_and_saves(cells, tmp_path):
    X = pd.DataFrame(
        {"t": np.resize(np.array(cells, object), 24), "x": np.arange(24)}, dtype=object
    )
    LinearRegressor(**LINEAR, column_kinds={"t": "text"}).fit(X, np.arange(24)).save(tmp_path / "m")
    assert load(tmp_path / "m").score(X, np.arange(24)) > 0.95


def test_typed_answers_are_text_once_many_are_unique():
    def kind_with(n_unique):
        answers = [f"answer number {i} here" for i in range(n_unique)]
        X = pd.DataFrame({"a": answers + ["the usual answer"] * (1000 - n_unique)})
        return rows_of(X, np.zeros(1000)).schema.columns[0].kind

    assert (kind_with(150), kind_with(300)) == ("category", "text")


@pytest.mark.parametrize("is_logistic", [False, True])
def test_the_texts_solver_agrees_with_scikit_learn(is_logistic):
    x = normalize(sparse.random_array((300, 80), density=0.1, rng=0, dtype=np.float32).tocsr())
    y, folds = (
        (np.arange(300) % 2)[:, None] * 1.0,
        CrossFolds(np.arange(300) // 30, np.zeros(300, int)),
    )
    weights = FoldedRegression(x, y, np.ones(300), folds, is_logistic).fit(3.0, folds)[1][0]
    found = x[:30] @ weights[:, 0]
    if is_logistic:
        peer = LogisticRegression(C=1 / 3, fit_intercept=False).fit(x[30:], y[30:, 0])
        assert_allclose(found, peer.decision_function(x[:30]), atol=0.01)
    else:
        peer = Ridge(3, fit_intercept=False).fit(x[30:], y[30:, 0] - 0.5)
        assert_allclose(found, peer.predict(x[:30]), atol=0.01)
