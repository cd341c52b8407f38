"""A scorer of your own is called as scikit-learn calls it."""

import numpy as np
import pytest
from helpers import MLP, mixed_table

from tabgrove import InputWarning, MLPClassifier, MLPRegressor

X, SIGNAL = mixed_table()


def test_a_scorer_gets_the_users_own_rows():
    seen = []

    def weighted_by_size(model, rows, y):
        np.testing.assert_allclose(SIGNAL[rows.index], y, atol=1e-5)
        seen.append(list(rows))
        return -np.average(abs(model.predict(rows) - y), weights=abs(rows["size"]))

    assert MLPRegressor(**MLP, scoring=weighted_by_size).fit(X, SIGNAL).score(X, SIGNAL) > 0.8
    assert seen[0] == list(X)


def test_a_scorer_that_takes_no_weights_is_called_without_them():
    model = MLPClassifier(**MLP, class_weight="balanced", scoring=lambda e, X, y: e.score(X, y))
    with pytest.warns(InputWarning, match="takes no sample_weight"):
        assert model.fit(X, SIGNAL > 0.5).score(X, SIGNAL > 0.5) > 0.85
    with pytest.warns(InputWarning, match="takes no sample_weight"):
        MLPRegressor(**MLP, scoring="neg_max_error").fit(X, SIGNAL, abs(SIGNAL))
