"""A setting does what it says or is refused, and wild values give no wild model."""

import numpy as np
import pandas as pd
import pytest
from exporting import assert_exports
from helpers import AUTO, FOREST, LINEAR, MLP, QUICK
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score, mean_absolute_error
from sklearn.model_selection import cross_val_score

from tabgrove import (
    AutoRegressor,
    DeepForestRegressor,
    InputError,
    LinearClassifier,
    LinearRegressor,
    MLPRegressor,
    NODERegressor,
    OptunaSearch,
)
from tabgrove.losses.base import LossSettings
from tabgrove.targets.given import Targets
from tabgrove.targets.tasks import Regression
from tabgrove.targets.wild import tamed

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(3000, 4)), columns=list("abcd"))
SIGNAL = X["a"] + np.sin(2 * X["b"]) * X["c"]
Y = SIGNAL + RNG.normal(size=len(X))
SEARCH = {"n_trials": 4, "random_state": 0, "verbose": 0}


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_the_units_of_one_target_do_not_change_anothers_predictions(loss):
    found = [
        AutoRegressor(**AUTO, loss=loss).fit(X[:600], np.c_[X["d"] * unit + Y * unit, SIGNAL][:600])
        for unit in (1, 2**20)
    ]
    assert_allclose(*(each.predict(X)[:, 1] for each in found), atol=1e-5)


def test_a_search_over_class_weights_scores_rows_as_they_are():
    y, space = Y > 2.5, {"class_weight": [{True: 3}, {True: 100}]}
    search = OptunaSearch(LinearClassifier(**LINEAR, scoring="f1"), space, **SEARCH)
    search.fit(X[:1500], y[:1500])
    assert search.best_params_ == {"class_weight": {True: 3}}
    assert search.best_score_ == pytest.approx(
        f1_score(y[1500:], search.predict(X[1500:])), abs=0.15
    )


def test_the_estimators_own_class_weight_is_no_advantage_in_such_a_search():
    model, space = LinearClassifier(**LINEAR, class_weight={True: 3}), {"class_weight": [{True: 3}]}
    scores = OptunaSearch(model, space, **SEARCH | {"n_trials": 2}).fit(X, Y > 2).trials_["score"]
    assert scores[0] == pytest.approx(scores[1])


def test_a_search_over_losses_scores_each_by_the_estimators_own():
    y, space = np.exp(Y / 2) * 100, {"loss": ["gamma", "squared_error", "huber"]}
    search = OptunaSearch(LinearRegressor(**LINEAR, loss="absolute_error"), space, **SEARCH)
    error = mean_absolute_error(y, search.fit(X, y).predict(X))
    assert_allclose(-search.trials_["score"].dropna(), error, rtol=0.15)
    with pytest.raises(InputError, match="space has time_column"):
        search.set_params(space={"time_column": ["a", "b"]}).fit(X, y)


def test_a_warm_start_keeps_each_rows_fold_whatever_rows_join_it():
    model = NODERegressor(**QUICK | {"n_bags": 1}, warm_start=True)
    before = pd.Series(model.fit(X[:600], Y[:600]).oof_predictions_).notna()
    rows = np.random.default_rng(1).permutation(np.arange(100, 800))
    after = pd.Series(model.fit(X.loc[rows], Y[rows]).oof_predictions_, rows).notna()
    assert_array_equal(after.sort_index()[:500], before[100:])
    assert 0.1 < after.mean() < 0.2


def test_a_late_warm_start_takes_new_rows_but_is_not_scored_on_learned_ones():
    settings = {"n_trees": 300, "depth": 6, "max_epochs": 1, "n_bags": 6}

    def fitted():
        model = NODERegressor(**QUICK | settings).fit(X[:600], SIGNAL[:600])
        return model.set_params(warm_start=True)

    for rows in (slice(630), slice(100, 650)):
        with pytest.raises(InputError, match="rows that the model has learned"):
            fitted().fit(X[rows], SIGNAL[rows])
    for rows in (slice(600), slice(600, 1200)):
        assert np.isfinite(fitted().fit(X[rows], SIGNAL[rows]).oof_predictions_).all()


@pytest.mark.parametrize("change", [{"loss": "huber"}, {"quantile": 0.9}, {"exposure_column": "d"}])
def test_a_model_is_not_continued_with_another_loss(change):
    model = MLPRegressor(**MLP | {"max_epochs": 1}, loss="quantile", warm_start=True).fit(X, Y)
    for method in (model.set_params(**change).fit, model.partial_fit):
        with pytest.raises(InputError, match=f"{next(iter(change))} has changed"):
            method(X, Y)


def test_one_quantile_is_scored_as_a_list_of_one_is():
    one, listed = (LinearRegressor(**LINEAR, loss="quantile", quantile=q) for q in (0.95, [0.95]))
    assert one.fit(X, Y).score(X, Y) == pytest.approx(listed.fit(X, Y).score(X, Y))


def test_two_labels_work_with_a_scorer_of_probabilities():
    model, labels = LinearClassifier(**LINEAR, scoring="roc_auc"), (X[["a", "b"]] > 0).astype(int)
    assert (
        cross_val_score(model, X, labels, cv=2, scoring="roc_auc", error_score="raise").min() > 0.99
    )


def test_a_wild_cell_under_a_log_link_stays_near_the_largest_target(tmp_path):
    y = np.random.default_rng(1).poisson(np.exp(X["a"] / 2))
    model, wild = LinearRegressor(**LINEAR, loss="poisson").fit(X, y), X[:50].assign(a=999.0)
    assert y.max() < model.predict(wild).max() <= 4 * y.max()
    assert_exports(model, tmp_path, wild)


def test_later_batches_raise_that_ceiling():
    model, y = (
        MLPRegressor(**MLP | {"n_bags": 1}, loss="poisson"),
        np.random.default_rng(1).poisson(1, 500),
    )
    for rounds, factor in ((1, 1), (20, 100)):
        for _ in range(rounds):
            model.partial_fit(X[:500], factor * y)
    assert model.predict(X).mean() > 4 * y.max()


@pytest.mark.filterwarnings("error::tabgrove.NoSkillWarning")
@pytest.mark.parametrize("loss", ["absolute_error", "quantile"])
def test_a_few_wild_targets_under_a_robust_loss_reach_no_prediction(loss):
    model = DeepForestRegressor(**FOREST, loss=loss, quantile=0.9)
    assert model.fit(X[:900], Y.mask(X.index < 5, 999_999)[:900]).predict(X).max() < 2 * Y.max()


def test_a_long_tail_is_not_wild():
    y = np.exp(2 * Y.to_numpy()[:, None])
    task = Regression.learn(Targets(y, None), np.ones(len(y)), LossSettings("absolute_error"))
    assert_array_equal(tamed(task, task.standardise(y)), task.standardise(y))


@pytest.mark.filterwarnings("error::tabgrove.DriftWarning")
@pytest.mark.parametrize("kinds", [None, {"product": "category"}])
def test_rows_like_the_training_rows_show_no_drift_however_many_levels_there_are(kinds):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"product": [f"p{i}" for i in rng.integers(5000, size=25_000)]})
    table["x"] = rng.normal(size=len(table))
    model = LinearRegressor(**LINEAR, column_kinds=kinds).fit(table[:20_000], table["x"][:20_000])
    assert model.column_kinds_["product"] == "category"
    model.predict(table[20_000:])
