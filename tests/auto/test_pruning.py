"""The blend pays only for what helps."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from helpers import AUTO, MEMBERS, MLP, labels_of, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy
from sklearn.metrics import root_mean_squared_error

from tabgrove import AutoClassifier, AutoRegressor, DeepForestRegressor, load
from tabgrove.auto.distance import BlendDistance, recombined_rows
from tabgrove.auto.portfolio import Candidate, Portfolio
from tabgrove.auto.pruning import Member, prune
from tabgrove.losses.base import LossSettings
from tabgrove.losses.deviances import Poisson
from tabgrove.model.bags import BagModel, predict_raw
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import UNKNOWN_CODE
from tabgrove.targets.given import Targets
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Classification, Regression

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(2000, seed=1)
NOISY = SIGNAL + np.random.default_rng(0).normal(size=len(X))
NUMBERS = Regression.learn(Targets.read([0.0, 1.0], 2, ""), np.ones(2), LossSettings())


@dataclass
class StandIn(BagModel):
    """A bag with given outputs, size and time."""

    raw: np.ndarray
    n_bytes: int
    nanoseconds_per_row: float = 0

    def predict_raw(self, _):
        return self.raw

    def to_state(self):
        return {"cells": np.random.default_rng(0).integers(256, size=self.n_bytes, dtype=np.uint8)}


def bend(rows):
    return 2 * rows["size"] * rows["member"]


def noisy_bags(rng, spread, n_bytes=1000, nanoseconds=0):
    return [StandIn(rng.normal(0, spread, (2000, 1)), n_bytes, nanoseconds) for _ in range(8)]


def count_kept(*members):
    even = [Member(bags, 1 / len(members), 1.0) for bags in members]
    return [len(kept.bags) for kept in prune(even, NUMBERS, None, lambda _: 1.0)]


def test_bags_are_kept_as_far_as_they_disagree_and_are_cheap():
    rng = np.random.default_rng(0)
    assert count_kept(noisy_bags(rng, 0.001)) == [1]
    assert count_kept(noisy_bags(rng, 0.3)) == [8]
    assert count_kept(noisy_bags(rng, 0.1, n_bytes=4_000_000))[0] in (2, 3)
    assert count_kept(noisy_bags(rng, 0.1, nanoseconds=20_000))[0] in (2, 3)


def test_of_two_members_that_say_the_same_the_heavier_goes():
    rng = np.random.default_rng(0)
    assert count_kept(noisy_bags(rng, 0.001, n_bytes=10**6), noisy_bags(rng, 0.001)) == [0, 1]


def test_outputs_that_cannot_be_compared_leave_the_blend_whole():
    counts = replace(NUMBERS, loss=Poisson())
    (kept,) = prune(
        [Member([StandIn(np.full((9, 1), 1e4), 1)] * 3, 1, 1)], counts, None, lambda _: 1
    )
    assert (kept.weight, len(kept.bags)) == (1, 3)


@given(seed=st.integers(0, 999), n_classes=st.integers(2, 5))
def test_the_divergence_is_kullback_and_leiblers_and_deviations_approach_it(seed, n_classes):
    task = Classification.learn(Targets.read(range(n_classes), n_classes, ""), np.ones(n_classes))
    raw, change = np.random.default_rng(seed).normal(size=(2, 30, task.n_outputs))
    distance, other = BlendDistance(task, raw), raw + 0.01 * change
    expected = entropy(task.respond(raw), task.respond(other), axis=1).mean()
    assert distance.divergence(other) == pytest.approx(expected)
    assert np.square(distance.deviations(other)).sum() == pytest.approx(expected, rel=0.02)


def test_recombined_rows_take_whole_cells_from_the_given_rows_alone():
    cells = np.arange(50.0)[:, None] + np.zeros(40)
    table = Schema.learn(as_frame(cells + 0.5)).encode(as_frame(cells))
    sample = Sample(table, np.arange(10, 40), np.zeros((30, 1)), np.ones(30, np.float32))
    found = recombined_rows(sample, 500, 0.2, np.random.default_rng(0)).numbers
    assert set(found.ravel()) == set(range(10, 40))
    assert max(len(set(row)) for row in found) == 2
    assert 0.17 < (found != np.median(found, axis=1, keepdims=True)).mean() < 0.26


def test_some_rare_levels_become_unseen_ones():
    frame = as_frame({"town": ["common"] * 100 + [f"town {i}" for i in range(100)]})
    table = Schema.learn(frame, {"town": "category"}).encode(frame)
    sample = Sample(table, np.arange(200), np.zeros((200, 1)), np.ones(200, np.float32))
    codes = recombined_rows(sample, 4000, 0.2, np.random.default_rng(0)).codes
    assert np.mean(codes == table.codes[0]) == pytest.approx(0.5, abs=0.03)
    assert np.mean(codes == UNKNOWN_CODE) == pytest.approx(0.15, abs=0.03)


def test_a_pruned_blend_is_far_smaller_and_all_but_as_good(tmp_path):
    members = [
        "linear",
        *MEMBERS,
        {"family": "mlp"} | MLP,
        {"family": "deep-forest", "n_trees": 30},
    ]
    settings, sizes, errors = AUTO | {"members": members, "n_bags": 6}, [], []
    for prunes in (False, True):
        model = AutoRegressor(**settings, prune=prunes).fit(X, NOISY + bend(X))
        model.save(path := tmp_path / "m")
        assert_array_equal(load(path).predict(X_NEW), found := model.predict(X_NEW))
        sizes.append(path.stat().st_size)
        errors.append(np.hypot(1, root_mean_squared_error(SIGNAL_NEW + bend(X_NEW), found)))
        kept = model.leaderboard_.query("weight > 0")
        assert kept["weight"].sum() == pytest.approx(1)
        assert (kept["microseconds"] > 0).all()
        assert kept["megabytes"].sum() * 1e6 == pytest.approx(sizes[-1], rel=0.3, abs=40_000)
        assert kept["bags"].tolist() == [model.member(name).n_bags_ for name in kept.index]
        assert model.n_bags_ == 6
        assert not np.isnan(model.oof_predictions_).any()
    assert sizes[1] < 0.7 * sizes[0]
    assert errors[1] < 1.005 * errors[0]


def test_a_cascades_lighter_forms_have_fewer_levels_and_trees_and_predict_alike():
    curved = np.sin(3 * X["size"]) + SIGNAL
    model = DeepForestRegressor(n_trees=12, min_gain=0, random_state=0, verbose=0).fit(X, curved)
    whole, table = model._learned.bags[0], model._table(X_NEW)
    forms = whole.lighter_forms()
    assert len(whole.levels) > 1
    assert [len(each.levels) for each in forms] == [len(whole.levels)] * 2 + [1, 1]
    n_trees = [len(each.levels[0].learners[0].roots) for each in (whole, *forms)]
    assert n_trees == [60, 60, 20, 60, 20]
    for each in forms:
        assert np.std(predict_raw([each], table) - predict_raw([whole], table)) < 0.3


def test_a_timed_search_ends_once_members_stop_helping_and_says_so(monkeypatch, capsys):
    same = [Candidate("linear", name=f"linear-{number}") for number in range(6)]
    monkeypatch.setattr(Portfolio, "automatic", lambda *_, **__: Portfolio(same[:1], same[1:]))
    settings = {"n_bags": 2, "random_state": 0, "n_jobs": 1}
    first = AutoClassifier(**settings, time_limit=600).fit(X, labels_of(NOISY))
    assert first.leaderboard_["status"].tolist() == ["trained"] * 4 + ["not needed"] * 2
    assert "further members had stopped helping" in capsys.readouterr().err

    again = AutoClassifier(**settings, replay=first.work_).fit(X, labels_of(NOISY))
    assert again.leaderboard_.equals(first.leaderboard_)
    whole = AutoClassifier(**settings, time_limit=600, prune=False).fit(X, labels_of(NOISY))
    assert set(whole.leaderboard_["status"]) == {"trained"}
    assert_allclose(whole.predict_proba(X_NEW), first.predict_proba(X_NEW), atol=0.05)
