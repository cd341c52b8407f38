import numpy as np
import pytest
from helpers import FOREST, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tabgrove import DeepForestRegressor, InputError, NODERegressor, load
from tabgrove.model.intervals import Intervals
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.targets.samples import Sample

X, SIGNAL = mixed_table()


def uneven_noise(rows, seed):
    """The second column sets the size of the noise, which is skewed, and not the mean."""
    rng = np.random.default_rng(seed)
    x = np.c_[rng.normal(size=rows), rng.random(rows) < 0.5]
    return x, 3 * x[:, 0] + (0.3 + 2 * x[:, 1]) * (rng.exponential(size=rows) - 1)


def test_easy_and_hard_rows_are_both_covered_and_each_side_misses_alike(regressor, tmp_path):
    (x, y), (x_new, y_new) = uneven_noise(2500, 0), uneven_noise(6000, 1)
    model, hard = regressor().fit(x, y), x_new[:, 1] == 1
    low, high = model.predict_interval(x_new, 0.8).T
    covered = (low <= y_new) & (y_new <= high)
    assert covered.mean() == pytest.approx(0.81, abs=0.04)
    assert covered[hard].mean() > 0.67
    assert np.mean(y_new < low) == pytest.approx(np.mean(y_new > high), abs=0.05)
    assert np.mean((high - low)[hard]) > 3 * np.mean((high - low)[~hard])
    model.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict_interval(x_new, 0.8).T, [low, high])


@given(n=st.integers(19, 39), percent=st.integers(10, 90))
def test_bounds_are_the_conformal_order_statistics(n, percent):
    frame = as_frame(np.zeros((n, 1)))
    rows = Sample(Schema.learn(frame).encode(frame), np.arange(n), np.zeros(n), np.ones(n))
    found = Intervals.fit(rows, np.zeros(n), np.arange(n) - 9.5, np.arange(1), 0)
    rank = (n + 1) * (100 - percent) // 200
    size = found.sizes[found.roots].mean()
    expected = size * found.ratios[[rank - 1, -rank]]
    assert found.reach(rows.table, np.zeros(n), percent / 100)[0] == pytest.approx(expected)


def test_several_targets_counts_and_constants():
    y = np.c_[np.random.default_rng(0).poisson(np.exp(SIGNAL - 1)), np.zeros(400)]
    bounds = DeepForestRegressor(**FOREST, loss="poisson").fit(X, y).predict_interval(X)
    assert bounds.shape == (400, 2, 2)
    assert bounds[:, 0].min() == 0 < bounds[:, 0, 1].min()
    assert not bounds[:, 1].any()


def test_what_cannot_be_promised_is_refused():
    model = DeepForestRegressor(**FOREST).fit(X[:15], SIGNAL[:15])
    with pytest.raises(InputError, match="at least 19 held-out rows, and the fit had 15"):
        model.predict_interval(X)
    with pytest.raises(InputError, match="between 0 and 1; got 90"):
        model.predict_interval(X, 90)
    with pytest.raises(InputError, match="Set a validation"):
        NODERegressor(n_trees=2, validation=None, verbose=0).fit(X, SIGNAL).predict_interval(X)
