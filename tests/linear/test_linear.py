import numpy as np
import pandas as pd
import pytest
from helpers import LINEAR
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import (
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    lars_path,
)
from sklearn.preprocessing import scale

from tabgrove import LinearClassifier, LinearRegressor, load
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import RowArguments, read_rows
from tabgrove.linear import tuning
from tabgrove.linear.family import LinearFamily
from tabgrove.linear.lasso import entry_order
from tabgrove.linear.settings import LinearSettings
from tabgrove.linear.whitening import leftovers, products_of, root_of, whiten

RNG = np.random.default_rng(0)
X = scale(RNG.normal(size=(300, 5)) @ RNG.normal(size=(5, 5)))
SIGNAL = X @ [1, -1, 0.5, 0, 0] + RNG.normal(size=300)
PLAIN = LINEAR | {"penalty": 3.0, "curves": False, "n_bags": 1, "validation": None}


@pytest.mark.parametrize("n_classes", [2, 4])
def test_without_curves_it_is_scikit_learns_logistic_regression(n_classes):
    y, weight = pd.qcut(SIGNAL, n_classes, labels=False), np.arange(300) % 3 / 2 + 0.5
    expected = LogisticRegression(C=1 / 3, tol=1e-8).fit(X, y, weight).predict_proba(X)
    assert_allclose(
        LinearClassifier(**PLAIN).fit(X, y, weight).predict_proba(X), expected, atol=0.01
    )


def test_without_curves_it_is_ridge_or_poisson_regression():
    found = LinearRegressor(**PLAIN).fit(X, SIGNAL).predict(X)
    assert_allclose(found, Ridge(3).fit(X, SIGNAL).predict(X), atol=3e-3)
    counts = np.random.default_rng(1).poisson(np.exp(SIGNAL / 3))
    peer = PoissonRegressor(alpha=3 / 300, tol=1e-8).fit(X, counts / counts.mean())
    found = LinearRegressor(**PLAIN, loss="poisson").fit(X, counts).predict(X)
    assert_allclose(found, peer.predict(X) * counts.mean(), rtol=0.01)


def test_numbers_enter_in_the_order_of_the_exact_lasso_path():
    rng = np.random.default_rng(1)
    x = scale(rng.normal(size=(200, 300)) + 0.5 * rng.normal(size=(200, 1)))
    y = x[:, [7, 100, 3, 250]] @ [8, -5, 3, 2] + rng.normal(size=200)
    rows = read_rows(RowArguments(x, y), LinearFamily(LinearSettings()), FitOptions())
    order = entry_order(rows.everything, np.arange(300))
    assert order[:4].tolist() == lars_path(x, y - y.mean(), method="lasso", max_iter=4)[1]
    assert sorted(order) == list(range(300))


def test_curves_bend_where_the_target_does_and_not_elsewhere():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (3000, 2))
    for truth, most in ((np.sin(2 * x[:, 0]) + np.abs(x[:, 1]), 0.08), (x @ [1, 2], 0.03)):
        y = truth + 0.3 * rng.normal(size=3000)
        found = LinearRegressor(**LINEAR).fit(x[:2000], y[:2000]).predict(x[2000:])
        assert np.std(found - truth[2000:]) < most


def test_a_few_of_thousands_of_columns_are_found():
    x = np.random.default_rng(0).standard_normal((400, 3000), np.float32)
    y = x[:, 10:15].sum(axis=1)
    model = LinearRegressor(**LINEAR).fit(x[:300], y[:300])
    assert model.score(x[300:], y[300:]) > 0.99
    assert sorted(np.argsort(model.feature_importances_)[-5:]) == list(range(10, 15))


def test_a_wide_table_keeps_the_penalties_that_its_columns_were_judged_with(monkeypatch):
    monkeypatch.setattr(tuning, "_FACTORS", ())  # as when no step gains
    x = np.random.default_rng(0).normal(size=(200, 1000))
    model = LinearRegressor(**LINEAR).fit(x[:100], x[:100, 3])
    assert model.score(x[100:], x[100:, 3]) > 0.995


@pytest.mark.parametrize("seed", range(3))
def test_a_heavy_tail_is_followed_only_if_the_target_is_seen_to_follow_it(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(sigma=2, size=(500, 1))
    far, noise = np.array([[1.5], [5]]) * x.max(), rng.normal(size=500)
    straight = LinearRegressor(**LINEAR).fit(x, 3 * x[:, 0] + noise)
    assert_allclose(straight.predict(far), 3 * far[:, 0], rtol=0.01)
    bent = LinearRegressor(**LINEAR).fit(x, np.log(x[:, 0]) + noise)
    assert_allclose(bent.predict([[1e9]]), bent.predict(far[1:]))


def close_columns(seed, n_parts, gap):
    """The last of some columns is the sum of the others, but for a gap that decides the target."""
    rng = np.random.default_rng(seed)
    parts, (own, other, noise) = rng.normal(5, 1, (1500, n_parts)), rng.normal(size=(3, 1500))
    return np.c_[parts, parts.sum(axis=1) + gap * own, other], own + other + 0.2 * noise


@pytest.mark.parametrize(("n_parts", "gap"), [(1, 1e-2), (1, 1e-3), (1, 1e-4), (3, 1e-3)])
def test_the_small_difference_of_close_columns_is_found(n_parts, gap):
    x, y = close_columns(0, n_parts, gap)
    found = LinearRegressor(**LINEAR).fit(x[:1000], y[:1000]).predict(x[1000:])
    expected = LinearRegression().fit(x[:1000], y[:1000]).predict(x[1000:])
    assert np.std(found - y[1000:]) < 1.03 * np.std(expected - y[1000:])
    found = LinearClassifier(**LINEAR).fit(x[:1000], y[:1000] > 0).predict(x[1000:])
    assert np.mean(found == (y[1000:] > 0)) > 0.9  # 0.75 without the difference


def test_a_row_that_lacks_one_of_two_close_columns_is_predicted_from_the_rest(tmp_path):
    x, y = close_columns(1, 1, 1e-3)
    model = LinearRegressor(**LINEAR).fit(x, y)
    x[:500, 0] = x[500:1000, 1] = np.nan
    found = model.predict(x)
    assert np.std(found[:1000] - x[:1000, 2]) < 0.15
    assert np.std(found[1000:] - y[1000:]) < 0.25
    model.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(x), found)


@pytest.mark.parametrize("seed", range(3))
def test_whitening_solves_the_equations_of_the_correlations(seed):
    rng = np.random.default_rng(seed)
    terms, weight = rng.random((50, 6), np.float32), rng.random(50, np.float32)
    products = products_of(terms, weight)
    full = (terms.T * weight.astype(float)) @ terms + np.eye(6)
    whiten(root_of(products, np.ones(6)), found := np.arange(6.0))
    scales = np.sqrt(full.diagonal())
    assert_allclose(full / np.outer(scales, scales) @ found, np.arange(6), atol=1e-9)
    triangle = np.linalg.qr(terms * np.sqrt(weight.astype(float))[:, None], "r")
    assert_allclose(leftovers(products), triangle.diagonal() ** 2)
