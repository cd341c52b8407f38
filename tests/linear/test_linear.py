import numpy as np
import pandas as pd
import pytest
from helpers import LINEAR
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, lars_path
from sklearn.preprocessing import scale

from tabgrove import LinearClassifier, LinearRegressor
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import RowArguments, read_rows
from tabgrove.linear.family import LinearFamily
from tabgrove.linear.lasso import entry_order
from tabgrove.linear.settings import LinearSettings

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


def test_a_wild_value_in_a_heavy_tailed_column_is_not_followed():
    x = np.random.default_rng(0).lognormal(sigma=2, size=(500, 1))
    model = LinearRegressor(**LINEAR, validation=None).fit(x, x[:, 0])
    assert model.predict([[1e9]])[0] == pytest.approx(1.5 * x.max(), rel=0.1)
