import numpy as np
import pandas as pd
import pytest
from helpers import FOREST, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn import metrics

from tabgrove import DeepForestClassifier, InputError, NODEClassifier, load
from tabgrove.model.decisions import tuned_threshold

X, SIGNAL = mixed_table()
NOISY = SIGNAL + np.random.default_rng(5).normal(size=400)
COSTS = {"false_positive": 1, "false_negative": 6}
GOALS = [
    ("f1", metrics.f1_score),
    ("accuracy", metrics.accuracy_score),
    ("balanced_accuracy", metrics.balanced_accuracy_score),
    ("matthews_corrcoef", metrics.matthews_corrcoef),
    (COSTS, lambda y, said, sample_weight: -sample_weight @ ((said > y) + 6 * (said < y))),
]


@given(seed=st.integers(0, 999), goal=st.sampled_from(GOALS))
def test_no_threshold_beats_the_tuned_one(seed, goal):
    rng, (name, metric) = np.random.default_rng(seed), goal
    chances, weight = rng.integers(0, 6, 30) / 5, rng.random(30)
    y = np.r_[True, False, rng.random(28) < chances[2:]]
    cuts = [tuned_threshold(name, chances, y, weight), *np.arange(-0.1, 1.2, 0.2)]
    tuned, *others = (metric(y, chances >= cut, sample_weight=weight) for cut in cuts)
    assert tuned == pytest.approx(max(others))


def test_costs_move_the_decision_but_not_the_probabilities(classifier, tmp_path):
    y = np.where(NOISY > 1, "fraud", "honest")
    plain = classifier().fit(X, y)
    classifier(threshold=COSTS, positive_class="fraud").fit(X, y).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert plain.threshold_ is None
    assert 0.03 < model.threshold_ < 0.4
    assert_array_equal(model.predict_proba(X), plain.predict_proba(X))
    assert_array_equal(
        model.predict(X) == "fraud", plain.predict_proba(X)[:, 0] >= model.threshold_
    )


def test_below_the_threshold_the_likeliest_other_class_wins():
    y = pd.qcut(NOISY, 3, labels=False)
    model = DeepForestClassifier(**FOREST, threshold=0.7, positive_class=0).fit(X, y)
    p = model.predict_proba(X)
    assert_array_equal(model.predict(X), np.where(p[:, 0] >= 0.7, 0, 1 + p[:, 1:].argmax(axis=1)))


def test_each_label_gets_its_own_threshold():
    y = np.c_[NOISY > 2, NOISY > -2]
    model = DeepForestClassifier(**FOREST, threshold="balanced_accuracy").fit(X, y)
    assert model.threshold_[0] < 0.5 < model.threshold_[1]
    assert_array_equal(model.predict(X), model.predict_proba(X) >= model.threshold_)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": 0.3}, "positive_class must be one of 'a', 'b', 'c'; got None"),
        ({"positive_class": "d"}, "got 'd'"),
        ({"threshold": {"false_positive": 1}}, "threshold must be"),
        ({"threshold": "f1", "positive_class": "a", "validation": None}, "tuned on held-out rows"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        NODEClassifier(**settings).fit(X, pd.qcut(NOISY, 3, labels=list("abc")))
