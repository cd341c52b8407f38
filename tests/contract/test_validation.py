"""Splits, bagging, refits, warm starts, scoring and time limits."""

import numpy as np
import pandas as pd
import pytest
from helpers import labels_of, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, TimeSeriesSplit

from tabgrove import InputError, InputWarning
from tabgrove.losses.ranking import ndcg
from tabgrove.runtime import clock
from tabgrove.targets.splits import random_splits, time_split

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)
numbers = st.lists(st.integers(0, 6), min_size=2, max_size=200).map(np.array)


def held_out(model):
    return ~np.isnan(model.oof_predictions_)


@given(strata=numbers, n_bags=st.integers(2, 9), seed=st.integers(0, 99))
def test_folds_share_each_class_evenly_and_never_take_its_last_row(strata, n_bags, seed):
    rng, sizes = np.random.default_rng(seed), np.bincount(strata)
    splits = random_splits(len(strata), n_bags, 1 / n_bags, strata=strata, groups=None, rng=rng)
    times_held_out = np.bincount(np.concatenate([b for _, b in splits]), minlength=len(strata))
    assert_array_equal(times_held_out, sizes[strata] > 1)
    for train, valid in splits:
        assert sorted([*train, *valid]) == list(range(len(strata)))
        assert set(strata[train]) == set(strata)
        assert np.abs(np.bincount(strata[valid], minlength=len(sizes)) - sizes / n_bags).max() < 1


@given(groups=numbers, n_bags=st.integers(1, 9), fraction=st.floats(0.05, 0.9))
def test_a_group_is_never_on_both_sides(groups, n_bags, fraction):
    rng = np.random.default_rng(0)
    for train, valid in random_splits(
        len(groups), n_bags, fraction, strata=None, groups=groups, rng=rng
    ):
        assert len(train) > 0
        assert (len(valid) > 0) == (len(set(groups)) > 1)
        assert not set(groups[train]) & set(groups[valid])


@given(times=numbers.filter(lambda times: np.ptp(times) > 0), fraction=st.floats(0.01, 0.99))
def test_held_out_times_are_all_later(times, fraction):
    train, valid = time_split(times.astype(float), fraction, "t")
    assert times[train].max() < times[valid].min()


def test_out_of_fold_predictions_come_from_models_that_never_saw_the_row(regressor):
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 40, 400)
    x, y = rng.normal(size=(40, 3))[groups], rng.normal(size=40)[groups]  # only memory can help
    at_random = regressor(validation=KFold(2, shuffle=True, random_state=0)).fit(x, y)
    assert metrics.r2_score(y, at_random.oof_predictions_) > 0.6
    for validation in ("auto", GroupKFold(2)):
        model = regressor(validation=validation).fit(x, y, groups=groups)
        assert metrics.r2_score(y, model.oof_predictions_) < 0.25


def test_each_kind_of_validation_holds_out_the_right_rows(regressor):
    assert held_out(regressor(n_bags=4).fit(X, SIGNAL)).all()
    assert held_out(regressor(n_bags=1, validation=0.25).fit(X, SIGNAL)).sum() == 100
    unvalidated = regressor(validation=None).fit(X, SIGNAL)
    assert_array_equal(held_out(unvalidated), unvalidated._family().validates_itself)

    with pytest.warns(InputWarning, match="not in the order of 'joined'"):
        late = regressor(n_bags="auto", validation=TimeSeriesSplit(3)).fit(X, SIGNAL)
    assert late.n_bags_ == 3
    assert_array_equal(held_out(late), np.arange(400) >= 100)

    by_date = held_out(regressor(time_column="joined", validation=0.2).fit(X, SIGNAL))
    assert X["joined"][by_date].min() > X["joined"][~by_date].max()
    assert by_date.sum() == pytest.approx(0.2 * X["joined"].count(), abs=3)


def test_validation_rows_do_not_reach_the_scalers(regressor):
    is_valid = np.arange(400) >= 300
    wild = X.assign(noise=X["noise"].where(~is_valid, 1e9))
    split = PredefinedSplit(np.where(is_valid, 0, -1))
    options = {"validation": split, "scoring": lambda *_, **__: np.nan}  # so stopping is the same
    fits = [regressor(**options).fit(table, SIGNAL) for table in (X, wild)]
    assert_array_equal(*(fit.predict(X_NEW) for fit in fits))


def test_a_refit_learns_from_the_rows_that_were_held_out(regressor):
    table = pd.DataFrame({"t": np.arange(400.0)})
    options = {"time_column": "t", "validation": 0.3, "nested": False}
    stale = regressor(refit=False, **options).fit(table, table["t"] ** 2 / 400)
    refitted = regressor(**options).fit(table, table["t"] ** 2 / 400)
    late = table[280:]
    before, after = (
        metrics.root_mean_squared_error(late["t"] ** 2 / 400, model.predict(late))
        for model in (stale, refitted)
    )
    assert after < 0.8 * before  # a refit that lacked those rows would do no better
    assert_array_equal(refitted.oof_predictions_, stale.oof_predictions_)
    assert set(refitted.history_["refit"]) == {False, True}


@pytest.mark.parametrize(
    "scoring", [None, "roc_auc", "accuracy", metrics.get_scorer("neg_brier_score")]
)
def test_the_best_score_in_the_history_is_the_models_weighted_score(classifier, scoring):
    weight, y, y_val = (
        np.random.default_rng(0).random(400),
        SIGNAL > 0,
        SIGNAL_NEW + X_NEW["size"] > 0,
    )
    model = classifier(n_bags=1, scoring=scoring, calibrate=False)
    if hasattr(model, "members"):  # a blend of several is better than any
        model.set_params(members=model.members[:1])
    model.fit(X, y, X_val=X_NEW, y_val=y_val, sample_weight_val=weight)
    scorer = metrics.get_scorer(scoring or "neg_log_loss")
    best = model.history_.query("stage in ('epoch', 'level', 'round', 'solved')")["val_score"].max()
    assert best == pytest.approx(scorer(model, X_NEW, y_val, sample_weight=weight), abs=2e-3)


def test_a_warm_start_goes_on_from_the_fitted_model(network_regressor):
    model = network_regressor(warm_start=True, validation=None, max_epochs=1).fit(X, SIGNAL)
    before = model.predict(X_NEW)
    assert_allclose(model.set_params(max_epochs=0).fit(X, SIGNAL).predict(X_NEW), before, atol=0.01)

    after = model.set_params(max_epochs=30).fit(X, SIGNAL).predict(X_NEW)
    assert (
        metrics.mean_squared_error(SIGNAL_NEW, after)
        < metrics.mean_squared_error(SIGNAL_NEW, before) / 2
    )
    with pytest.raises(InputError, match="warm_start continues 2 bag"):
        model.set_params(n_bags=3).fit(X, SIGNAL)


def test_a_time_limit_is_shared_between_the_bags(network_classifier, monkeypatch, ticks):
    monkeypatch.setattr(clock, "time", ticks)
    options = {"max_epochs": 10**6, "patience": None, "n_bags": 3, "n_jobs": 1}
    network_classifier(time_limit=1, **options).fit(X, labels_of(SIGNAL))  # any one-off work
    started = ticks.now
    model = network_classifier(time_limit=6, **options).fit(X, labels_of(SIGNAL))
    epochs = model.history_.query("stage == 'epoch'").groupby("bag")["step"].max()
    assert 5 < ticks.now - started < 6.3
    assert len(epochs) == 3
    assert epochs.min() > epochs.max() / 2


def test_a_time_limit_that_is_already_over_still_gives_a_model(classifier):
    model = classifier(time_limit=1e-9).fit(X, labels_of(SIGNAL))
    assert model.n_bags_ == 1
    assert np.isfinite(model.predict_proba(X_NEW)).all()


@pytest.mark.parametrize("top", [None, 3])
def test_ndcg_equals_scikit_learns_with_ties(top):
    rng = np.random.default_rng(0)
    scores, relevance = rng.integers(0, 5, (6, 9)).astype(float), rng.integers(0, 4, (6, 9))
    order, query = rng.permutation(54), np.repeat(np.arange(6), 9)
    found = ndcg(scores.ravel()[order], relevance.ravel()[order], query[order], top)
    assert found == pytest.approx(metrics.ndcg_score(2**relevance - 1, scores, k=top))
