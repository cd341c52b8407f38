"""On many rows the members have trials on a sample, and only those that add enough train on all."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_auc_score

from tabgrove import AutoClassifier, AutoRegressor, load
from tabgrove.auto import portfolio, racing
from tabgrove.targets.samples import Sample

QUIET = {"random_state": 0, "verbose": 0}


@pytest.fixture(autouse=True)
def few_rows_count_as_many(monkeypatch):
    monkeypatch.setattr(portfolio, "_MANY_ROWS", 3000)
    monkeypatch.setattr(portfolio, "_VERY_MANY_ROWS", 3000)
    monkeypatch.setattr(racing, "_FEWEST_ROWS", 1000)


def numbers(n_rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=list("abcd")), rng


def test_on_a_line_the_linear_model_wins_and_learns_from_all_rows(tmp_path):
    X, rng = numbers()
    model = AutoRegressor(**QUIET).fit(X, X @ [3, 2, 1, 1] + rng.normal(0, 0.1, len(X)))
    board = model.leaderboard_
    assert board.loc["linear", "weight"] > 0.9
    assert set(board.loc[["node", "deep-forest"], "status"]) == {"lost its trial"}
    assert set(model.history_["member"]) == set(board.query("status == 'trained'").index)
    model.save(tmp_path / "m")
    assert load(tmp_path / "m").leaderboard_["status"].equals(board["status"])


def test_a_seed_repeats_on_any_threads_and_the_race_finds_columns():
    X, rng = numbers()
    y = np.sin(3 * X["a"] * X["b"]) + rng.normal(0, 0.2, len(X))
    one, two = (AutoRegressor(n_jobs=n, **QUIET).fit(X, y) for n in (1, 2))
    assert_array_equal(one.predict(X), two.predict(X))
    assert "a * b" in one.searched_columns_


def test_columns_that_only_the_trees_have_are_named(monkeypatch):
    monkeypatch.setattr(racing.Race, "_side_by_side", lambda *_: [])
    X, rng = numbers()
    model = AutoClassifier(**QUIET).fit(X, np.sin(3 * X["a"] * X["b"]) > rng.normal(0, 0.2, len(X)))
    assert list(model.leaderboard_.index) == ["trees"]
    assert "a * b" in model.searched_columns_


def test_a_timed_race_can_be_replayed(monkeypatch):
    X, rng = numbers()
    y = X["a"] * X["b"] + rng.logistic(size=len(X)) > 0
    monkeypatch.setattr(racing, "_FEWEST_CORE_SECONDS", 0)
    first = AutoClassifier(time_limit=3, **QUIET).fit(X, y)
    again = AutoClassifier(replay=first.work_, **QUIET).fit(X, y)
    assert_array_equal(again.predict_proba(X), first.predict_proba(X))


def test_noise_stays_at_chance():
    X, rng = numbers(12_000)
    y = rng.integers(2, size=len(X))
    chances = AutoClassifier(**QUIET).fit(X, y).oof_predictions_[:, 1]
    is_known = ~np.isnan(chances)
    assert roc_auc_score(y[is_known], chances[is_known]) < 0.535  # three deviations


def test_without_time_for_trials_the_trees_train_and_a_trend_goes_on(monkeypatch):
    monkeypatch.setattr(racing, "_FEWEST_CORE_SECONDS", 1e9)
    X, rng = numbers()
    y = 3 * X["a"] + 3 * (X["b"] * X["c"] > 0) + rng.normal(0, 0.1, len(X))
    model = AutoRegressor(time_limit=5, n_bags=2, **QUIET).fit(X, y)
    assert set(model.leaderboard_["family"]) == {"trees", "linear"}
    near, far = (model.predict(X[:100].assign(a=a)).mean() for a in (5, 10))
    assert far - near == pytest.approx(15, rel=0.2)


@given(n_rare=st.integers(1, 40), most=st.integers(1000, 5000), seed=st.integers(0, 99))
def test_a_sample_keeps_a_rare_class_and_its_share_of_the_weight(n_rare, most, seed):
    y = np.random.default_rng(seed).permutation(np.arange(50_000) < n_rare).astype(int)
    some = Sample(None, np.arange(len(y)), y, np.ones(len(y), np.float32)).thinned_by_class(most)
    assert some.y.sum() == n_rare
    assert len(some) == pytest.approx(most, rel=0.2)
    assert np.average(some.y, weights=some.weight) == pytest.approx(y.mean(), rel=0.2)
