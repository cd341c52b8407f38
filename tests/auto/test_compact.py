"""The blend, distilled into one small model."""

import signal

import numpy as np
import pandas as pd
import pytest
from exporting import assert_exports
from helpers import AUTO, MEMBERS, labels_of, mixed_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

from tabgrove import (
    AutoClassifier,
    AutoRegressor,
    CompactWarning,
    InputWarning,
    NODEClassifier,
    load,
)
from tabgrove.auto import distilling
from tabgrove.auto.distance import recombined_rows

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(1500, seed=1)
NOISY, NOISY_NEW = (
    each + 0.7 * np.random.default_rng(len(each)).normal(size=len(each))
    for each in (SIGNAL, SIGNAL_NEW)
)
BLEND = AUTO | {"members": ["linear", *MEMBERS]}

pytestmark = pytest.mark.filterwarnings("ignore::tabgrove.CompactWarning")


@pytest.fixture(autouse=True)
def short_lessons(monkeypatch):
    monkeypatch.setattr(distilling, "_MOST_RECOMBINED", 3000)
    monkeypatch.setitem(distilling._SETTINGS, "n_trees", 60)
    monkeypatch.setitem(distilling._SETTINGS, "max_epochs", 5)


@pytest.mark.parametrize(
    "y",
    [
        labels_of(NOISY),
        pd.qcut(NOISY, 4, labels=list("abcd")),
        np.c_[NOISY > 0, X["size"] + NOISY > 1],
    ],
    ids=["two", "many", "labels"],
)
def test_it_gives_the_blends_probabilities_with_its_calibration_and_threshold(y):
    settings = BLEND | {
        "threshold": "f1",
        "positive_class": "a" if np.ndim(y) == 1 and "a" in set(y) else None,
    }
    blend, compact = (AutoClassifier(**settings, compact=c).fit(X, y) for c in (False, True))
    assert np.abs(compact.predict_proba(X_NEW) - blend.predict_proba(X_NEW)).mean() < 0.025
    assert (compact.temperature_, compact.threshold_) == (blend.temperature_, blend.threshold_)
    assert isinstance(compact.member("compact"), NODEClassifier)
    assert compact.leaderboard_.query("weight > 0")["bags"].to_dict() == {"compact": 1}
    assert "distilled" in set(compact.leaderboard_["status"])
    found = compact.explain(X_NEW[:3])
    assert_allclose(found.base_values + found.values.sum(axis=1), compact.predict_proba(X_NEW[:3]))


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "quantile"])
def test_it_gives_the_blends_numbers_and_intervals(loss):
    y, y_new = (np.exp(each / 3) if loss == "poisson" else each for each in (NOISY, NOISY_NEW))
    settings = BLEND | {"loss": loss, "quantile": 0.8}
    blend, compact = (AutoRegressor(**settings, compact=c).fit(X, y) for c in (False, True))
    assert np.std(compact.predict(X_NEW) - blend.predict(X_NEW)) < 0.1 * np.std(y)
    assert abs(np.mean(compact.predict(X_NEW) - blend.predict(X_NEW))) < 0.02 * np.std(y)
    low, high = compact.predict_interval(X_NEW, 0.8).T
    assert 0.73 < np.mean((low <= y_new) & (y_new <= high)) < 0.88


def test_it_follows_a_trend_beyond_the_training_range():
    model = AutoRegressor(**BLEND, compact=True).fit(X, SIGNAL)
    far = X_NEW[:20].assign(size=8.0)
    assert_allclose(model.predict(far), 7.3 + 2 * (far["colour"] == "red"), atol=1)  # flat is 5 off


def test_recombined_rows_that_part_two_close_columns_do_not_drown_the_lesson():
    rng = np.random.default_rng(0)
    before, (used, other) = rng.normal(5000, 1000, 1500), rng.normal(size=(2, 1500))
    x, y = np.c_[before, before + used, other], used + 2 * other + rng.normal(0, 0.2, 1500)
    model = AutoRegressor(**AUTO | {"members": ["linear"]}, compact=True)
    with pytest.warns(CompactWarning):  # trees cannot learn the difference, but only `other`
        model.fit(x[:1000], y[:1000])
    assert model.score(x[1000:], y[1000:]) > 0.7


def test_its_score_is_not_flattered_by_labels_that_the_blend_learned_by_heart():
    x, y = np.random.default_rng(0).normal(size=(100, 10)), np.arange(100) % 2
    members = [{"family": "deep-forest", "forests": ["extra"], "min_samples_leaf": 1}]
    model = AutoClassifier(**AUTO | {"members": members}, calibrate=False, compact=True).fit(x, y)
    assert log_loss(y, model.predict_proba(x)) < 0.55  # chance is 0.69
    assert model._learned.score["value"] == pytest.approx(log_loss(y, model.oof_predictions_))
    assert model._learned.score["value"] > np.log(2)


def test_the_fit_says_when_the_small_model_loses(monkeypatch):
    monkeypatch.setitem(distilling._SETTINGS, "n_trees", 1)
    monkeypatch.setitem(distilling._SETTINGS, "max_epochs", 0)
    with pytest.warns(CompactWarning, match="above the blend's, on 400 held-out rows"):
        model = AutoRegressor(**BLEND, compact=True).fit(X, NOISY)
    assert model.compact_loss_ratio_ > 1.2


def test_the_blend_is_kept_if_the_small_model_fails_or_is_stopped(
    monkeypatch, usual_ctrl_c, capsys
):
    expected = AutoRegressor(**BLEND).fit(X, NOISY).predict(X_NEW)
    model = AutoRegressor(**BLEND | {"verbose": 1}, compact=True)
    with monkeypatch.context() as patch:
        patch.setitem(distilling._SETTINGS, "learning_rate", 1e30)
        with pytest.warns(InputWarning, match="The blend is kept"):
            assert_array_equal(model.fit(X, NOISY).predict(X_NEW), expected)
    assert "without a compact model" in capsys.readouterr().err

    def interrupted(*arguments):
        if not calls:
            calls.append(signal.raise_signal(signal.SIGINT))
        return recombined_rows(*arguments)

    calls, model = [], AutoRegressor(**BLEND, compact=True)
    monkeypatch.setattr(distilling, "recombined_rows", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, NOISY)
    assert_array_equal(model.predict(X_NEW), expected)


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({"time_column": "joined"}, {}),
        ({"validation": None}, {}),
        ({}, {"X_val": X_NEW, "y_val": NOISY_NEW}),
        ({}, {"groups": X.index // 4, "sample_weight": X.index % 3}),
    ],
)
def test_it_works_with_every_validation(settings, arguments):
    rows = X.fillna({"joined": X["joined"].min()})
    model = AutoRegressor(**BLEND | settings, compact=True).fit(rows, NOISY, **arguments)
    assert model.score(X_NEW, SIGNAL_NEW) > 0.85
    assert (model.compact_loss_ratio_ is None) == ("validation" in settings)


@pytest.mark.usefixtures("steady_machine")
def test_a_timed_one_replays_and_saves_and_its_graph_is_about_as_small(tmp_path):
    first = AutoClassifier(**BLEND, compact=True, time_limit=2).fit(X, labels_of(NOISY))
    first.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    again = AutoClassifier(**BLEND, compact=True, replay=loaded.work_).fit(X, labels_of(NOISY))
    for other in (loaded, again):
        assert_array_equal(other.predict_proba(X_NEW), first.predict_proba(X_NEW))
        assert other.leaderboard_.equals(first.leaderboard_)
    assert_exports(first, tmp_path)
    assert (tmp_path / "m.onnx").stat().st_size < 1.5 * (tmp_path / "m").stat().st_size + 20_000


def test_the_command_makes_one_and_shows_its_cost(run):
    found = run(
        ["fit", "train.csv", "--target", "answer", "--compact", "--set", f"members={MEMBERS}"]
    )
    header, first = found.out.splitlines()[1:3]
    assert header.split() == [
        "member",
        "score",
        "seconds",
        "weight",
        "bags",
        "MB",
        "us/row",
        "status",
    ]
    assert first.split()[0] == "compact"
    assert "of the blend's loss" in found.err
    assert "compact" in run("fit train.csv --target answer --compact --model node", 2).err


def test_it_is_not_taught_the_wild_outputs_of_rows_that_part_two_close_columns():
    before, used, other = np.random.default_rng(0).normal(size=(3, 1000))
    x, y = np.c_[before, before + used / 1000, other], used + 3 * other
    with pytest.warns(CompactWarning):  # trees cannot see so small a difference
        model = AutoRegressor(**AUTO | {"members": ["linear"]}, compact=True).fit(x[:700], y[:700])
    assert np.std(model.predict(x[700:]) - y[700:]) < 1.4
