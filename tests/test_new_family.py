"""One folder and one line in the registry make a family that works everywhere."""

import json
import pickle
from pathlib import Path

import pytest
from exporting import assert_exports
from helpers import MEMBERS, labels_of, mixed_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks
from toy.estimators import ToyClassifier, ToyRegressor

from tabgrove import AutoRegressor, InputError, OptunaSearch, load
from tabgrove.estimator import registry

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)
COMMON = {"random_state": 0, "verbose": 0}


@pytest.fixture(autouse=True)
def the_one_line(monkeypatch):
    monkeypatch.setitem(registry.FAMILIES, "toy", registry.Entry("toy", "Toy"))


@parametrize_with_checks(
    [ToyClassifier(**COMMON), ToyRegressor(**COMMON)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "Repeated rows fall into other folds."
        for kind in ("dense", "sparse")
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_bags_calibrates_explains_saves_pickles_and_exports(tmp_path):
    model = ToyClassifier(**COMMON, n_bags=4, threshold="f1").fit(X, labels_of(SIGNAL))
    found = model.predict_proba(X_NEW)
    assert model.score(X_NEW, labels_of(SIGNAL_NEW)) > 0.9
    assert (model.n_bags_, model.temperature_ < 1) == (4, True)
    explained = model.explain(X_NEW[:3])
    assert_allclose(explained.base_values + explained.values.sum(axis=1), found[:3])
    model.save(tmp_path / "m")
    for copy in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_proba(X_NEW), found)
    assert_exports(model, tmp_path)
    with pytest.raises(InputError, match="penalty must be"):
        ToyClassifier(penalty=0).fit(X, labels_of(SIGNAL))


def test_it_joins_a_blend_that_saves_and_exports(tmp_path):
    AutoRegressor(members=["toy", MEMBERS[1]], n_bags=2, **COMMON).fit(X, SIGNAL).save(
        tmp_path / "m"
    )
    blend = load(tmp_path / "m")
    assert blend.leaderboard_["weight"]["toy"] > 0.5  # the signal is linear
    assert blend.member("toy").score(X_NEW, SIGNAL_NEW) > 0.95
    assert_exports(blend, tmp_path)


def test_it_is_tuned_in_its_own_space():
    search = OptunaSearch(ToyRegressor(penalty=1e4, **COMMON), n_trials=3, **COMMON).fit(X, SIGNAL)
    assert 0.01 <= search.best_params_["penalty"] <= 10


def test_the_commands_fit_compare_and_report_it(run):
    run("fit train.csv --target answer --model toy --report r.html")
    assert "One per input." in Path("r.html").read_text()
    compared = json.loads(run("compare train.csv --target answer --model toy --json").out)
    assert [each["model"] for each in compared["results"]] == ["toy", "baseline"]
