"""The blend learns what many equal rows say, and its score is still that for new rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from exporting import assert_exports
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss, roc_auc_score

from tabgrove import AutoClassifier, AutoRegressor, load

QUICK = {"members": ["linear"], "n_bags": 4, "nested": False, "random_state": 0, "verbose": 0}
N_KINDS = 150


def kinds_of_rows(seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(N_KINDS, 3)), columns=list("abc"))
    X.loc[::7, "a"] = np.nan
    return X.assign(town=rng.choice(list("xyz"), N_KINDS)), rng


def repeated(X, y, times):
    rows = np.arange(len(X)).repeat(times)
    return X.iloc[rows], y[rows]


def without_repeats(model):
    fitted = model._learned
    return replace(fitted, bags=[replace(bag, repeats=None) for bag in fitted.bags])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_random_labels_of_repeated_rows_are_learned_but_do_not_flatter(n_classes, tmp_path):
    X, rng = kinds_of_rows()
    y = rng.integers(n_classes, size=N_KINDS)
    model = AutoClassifier(**QUICK).fit(*repeated(X, y, 6))
    assert log_loss(y, model.predict_proba(X)) < 0.1
    assert log_loss(y.repeat(6), model.oof_predictions_) > 0.97 * np.log(n_classes)
    model.save(tmp_path / "model.tabgrove")
    assert_array_equal(load(tmp_path / "model.tabgrove").predict_proba(X), model.predict_proba(X))
    assert_exports(model, tmp_path, pd.concat([X, kinds_of_rows(1)[0]]))


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_noisy_copies_give_their_mean_and_leave_new_rows_alone(loss):
    X, rng = kinds_of_rows()
    means = rng.uniform(10, 100, N_KINDS)
    rows, y = repeated(X, means, 8)
    model = AutoRegressor(loss=loss, **QUICK).fit(rows, y := rng.poisson(y))
    own_error = np.std(y.reshape(N_KINDS, 8).mean(axis=1) - means)
    assert np.sqrt(np.mean((model.predict(X) - means) ** 2)) < 1.1 * own_error
    new = X.assign(b=X["b"] + 1e-4)
    plain = without_repeats(model)
    assert_array_equal(model.predict(new), plain.predict(model._table(new))[:, 0])


def test_a_row_that_was_seen_twice_is_not_remembered():
    X, rng = kinds_of_rows()
    y, times = rng.integers(2, size=N_KINDS), np.resize([2, 3], N_KINDS)
    chances = AutoClassifier(**QUICK).fit(*repeated(X, y, times)).predict_proba(X)[:, 1]
    assert roc_auc_score(y[times == 3], chances[times == 3]) == 1
    assert roc_auc_score(y[times == 2], chances[times == 2]) < 0.7


def test_a_persons_rows_and_constraints_rule_it_out():
    X, rng = kinds_of_rows()
    rows, y = repeated(X, rng.normal(size=N_KINDS), 5)
    by_person = AutoRegressor(**QUICK).fit(rows, y, groups=np.arange(N_KINDS).repeat(5))
    monotone = AutoRegressor(monotonic_cst={"b": 1}, **QUICK).fit(rows, y)
    assert max(by_person.score(rows, y), monotone.score(rows, y)) < 0.2
    assert AutoRegressor(**QUICK).fit(rows, y).score(rows, y) > 0.98
