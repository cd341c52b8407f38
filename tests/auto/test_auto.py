import json
import threading

import numpy as np
import pytest
from helpers import AUTO, MEMBERS, labels_of, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, root_mean_squared_error

from tabgrove import AutoClassifier, AutoRegressor, InputError, InputWarning, TrainingError, load
from tabgrove.auto import family
from tabgrove.auto.portfolio import Portfolio, count_folds
from tabgrove.auto.selection import greedy_weights, handicap_of
from tabgrove.estimator.loading import estimator_for
from tabgrove.fitting import bagging
from tabgrove.runtime import clock, threads
from tabgrove.storage.checkpoints import Checkpoint
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)
ENDLESS = [
    {"family": "node", "n_trees": 40, "depth": 3, "max_epochs": 10**6, "patience": None},
    {"family": "deep-forest", "n_trees": 400, "patience": None},
    {"family": "mlp", "width": 8, "max_epochs": 10**6, "patience": None},
]
DIVERGING = {"family": "mlp", "learning_rate": 1e30, "max_epochs": 3}


def test_greedy_selection_finds_the_mix_whose_errors_cancel():
    error, noise = np.random.default_rng(0).normal(size=(2, 100, 1))
    weights = greedy_weights([error, -3 * error, 9 * noise], lambda raw: -np.abs(raw).mean())
    assert_allclose(weights, [0.75, 0.25, 0])


@given(seed=st.integers(0, 999), n=st.integers(1, 5))
def test_a_blend_never_scores_below_its_best_member(seed, n):
    outputs = np.random.default_rng(seed).normal(size=(n, 20, 2))

    def score(raw):
        return -np.square(raw - 1).mean()

    weights = greedy_weights(list(outputs), score)
    assert weights.sum() == pytest.approx(1)
    assert score(np.tensordot(weights, outputs, 1)) >= max(map(score, outputs)) - 1e-12


def test_a_lead_that_stopping_could_give_by_luck_earns_less_weight():
    outputs = list(np.random.default_rng(0).normal(size=(2, 200, 1)) * 0.1 + 1)
    outputs[0] = outputs[0] * 0.96  # about eight nats better, on 200 rows

    def weight_with(stops):
        handicap = handicap_of(np.array(stops), unit=1 / 200)
        return greedy_weights(outputs, lambda raw: -np.sqrt(np.mean(raw**2)), handicap)[0]

    assert weight_with([16, 0]) < 0.5 < weight_with([0, 0]) < 0.8


def test_the_blend_is_its_members_by_the_leaderboards_weights(tmp_path):
    members = [{"family": "deep-forest", "n_trees": 2, "max_levels": 1}] * 2
    AutoRegressor(**AUTO | {"members": members}).fit(X, SIGNAL).save(tmp_path / "m")
    board = (model := load(tmp_path / "m")).leaderboard_
    assert (board["weight"] > 0).all()
    assert (board["seconds"] > 0).all()
    mixed = sum(
        weight * model.member(name).predict(X_NEW) for name, weight in board["weight"].items()
    )
    assert_allclose(model.predict(X_NEW), mixed, atol=1e-6)
    assert model.member("deep-forest-2").paths(X_NEW).predictions.shape == (400, 1, 1)
    with pytest.raises(InputError, match="no member 'tabnet'"):
        model.member("tabnet")


def test_the_leaderboard_has_out_of_fold_scores_and_the_blend_beats_their_mean():
    alone = AutoRegressor(**AUTO | {"members": MEMBERS[:1]}).fit(X, SIGNAL)
    score = -root_mean_squared_error(SIGNAL, alone.oof_predictions_)
    assert alone.leaderboard_["score"].item() == pytest.approx(score)

    model = AutoClassifier(**AUTO).fit(X, labels_of(SIGNAL))
    # The log loss is convex in the logits. The pull to equal weights may cost more than that gains.
    weighted = model.leaderboard_["score"] @ model.leaderboard_["weight"]
    assert -log_loss(labels_of(SIGNAL), model.oof_predictions_) >= weighted


def test_a_member_that_fails_is_reported_and_left_out():
    with pytest.warns(InputWarning, match="mlp failed: Training diverged"):
        model = AutoRegressor(**AUTO | {"members": [DIVERGING, MEMBERS[0]]}).fit(X, SIGNAL)
    assert model.leaderboard_["weight"].to_dict() == {"node": 1, "mlp": 0}
    assert model.score(X_NEW, SIGNAL_NEW) > 0.85
    with pytest.raises(TrainingError):
        AutoRegressor(**AUTO | {"members": [DIVERGING]}).fit(X, SIGNAL)


def test_the_limit_is_shared_and_a_member_without_time_is_left_out(monkeypatch, ticks):
    model = AutoRegressor(**AUTO | {"members": ENDLESS}, n_jobs=1, time_limit=1e-9).fit(X, SIGNAL)
    assert model.leaderboard_["status"].tolist() == ["trained", "out of time", "out of time"]
    monkeypatch.setattr(clock, "time", ticks)
    model.set_params(time_limit=10).fit(X, SIGNAL)
    assert 8 < ticks.now < 11
    assert set(model.leaderboard_["status"]) == {"trained"}


@pytest.mark.parametrize(
    "settings",
    [
        {"members": ENDLESS},
        {"members": "auto", "n_bags": "auto"},
        {"members": ENDLESS, "time_column": "joined"},
    ],
)
@pytest.mark.usefixtures("steady_machine")
def test_a_time_limited_fit_replays_exactly(settings, tmp_path):
    first = AutoRegressor(**AUTO | settings | {"random_state": None}, time_limit=1.5, n_jobs=2).fit(
        X, SIGNAL
    )
    first.save(tmp_path / "m")
    work = json.loads(json.dumps(load(tmp_path / "m").work_))
    again = AutoRegressor(**AUTO | settings, replay=work, n_jobs=1).fit(X, SIGNAL)
    assert_array_equal(again.predict(X_NEW), first.predict(X_NEW))
    assert again.leaderboard_.equals(first.leaderboard_)


@pytest.mark.usefixtures("steady_machine")
def test_with_more_cores_than_folds_members_train_at_once_and_replay_in_turn(monkeypatch):
    monkeypatch.setattr(threads, "_usable_cores", lambda _: 6)
    all_three, fit_family = threading.Barrier(3, timeout=60), bagging.fit_family

    def fit_together(family, plan):
        if plan.resources.monitor.member:
            assert plan.resources.threads == 2
            all_three.wait()
        return fit_family(family, plan)

    settings = AUTO | {"members": ENDLESS, "n_bags": 2}
    with monkeypatch.context() as patch:
        patch.setattr(bagging, "fit_family", fit_together)
        first = AutoRegressor(**settings, time_limit=2, n_jobs=6).fit(X, SIGNAL)
    again = AutoRegressor(**settings, replay=first.work_, n_jobs=1).fit(X, SIGNAL)
    assert_array_equal(again.predict(X_NEW), first.predict(X_NEW))
    assert again.leaderboard_.equals(first.leaderboard_)


def test_without_a_limit_more_cores_change_nothing(monkeypatch):
    monkeypatch.setattr(threads, "_usable_cores", lambda _: 8)
    one, many = (AutoRegressor(**AUTO, n_jobs=n).fit(X, SIGNAL) for n in (1, 8))
    assert_array_equal(many.predict(X_NEW), one.predict(X_NEW))


def test_the_folds_follow_the_measured_speed_and_a_resumed_fit_keeps_them(monkeypatch, tmp_path):
    def count_bags(cores, **settings):
        monkeypatch.setattr(family, "measure_cores", lambda _: cores)
        settings = AUTO | {"members": MEMBERS[:1], "n_bags": "auto", "n_jobs": 16} | settings
        return AutoRegressor(**settings, time_limit=60).fit(X, SIGNAL).n_bags_

    assert (count_bags(0.01), count_bags(1)) == (2, 8)
    monkeypatch.setattr(Checkpoint, "remove", lambda _: None)  # as if the fit had been killed
    assert [count_bags(cores, checkpoint=tmp_path) for cores in (0.01, 1)] == [2, 2]


def test_no_default_member_needs_torch():
    portfolio = Portfolio.automatic(
        Schema.learn(as_frame(X)).layout, 20_000, is_timed=True, searches=True
    )
    for each in portfolio.all:
        own = estimator_for(each.family, "regression")(**each.settings)._family()
        assert not getattr(own, "needs_torch", bool)()


def test_the_plan_follows_the_table_and_the_time():
    assert count_folds(1000, 120) == (8, None)
    assert count_folds(100_000, 120) == (2, 0.1)
    assert count_folds(100_000, 10_000) == (8, 0.1)
    assert count_folds(2_000_000, 120) == (1, 0.1)
    small, large = (
        Portfolio.automatic(Schema.learn(as_frame(X)).layout, rows, is_timed=False, searches=False)
        for rows in (1000, 9000)
    )
    assert len(small.first + small.later) > len(large.first + large.later)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"members": ["catboost"]}, "members must be"),
        ({"members": [{"family": "node", "trees": 3}]}, "Did you mean n_trees"),
        ({"members": [{"family": "node", "depth": 0}]}, "depth must be"),
        ({"replay": {}}, "work_ of a fitted blend"),
        ({"warm_start": True}, "cannot be continued"),
    ],
)
def test_bad_settings_are_named_before_any_training(settings, message):
    with pytest.raises(InputError, match=message):
        AutoRegressor(**settings).fit(X, SIGNAL)


def test_a_regression_forest_on_many_rows_has_far_fewer_leaves_than_rows():
    x = np.random.default_rng(0).random((10_000, 2))
    members = [{"family": "deep-forest", "n_trees": 1, "max_levels": 1}]
    model = AutoRegressor(**AUTO | {"members": members, "n_bags": 1}).fit(x, x.sum(axis=1))
    forests = model.member("deep-forest")._learned.bags[0].levels[0].learners
    assert max(len(forest.values) for forest in forests) < 1500
