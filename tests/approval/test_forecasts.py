import json

import numpy as np
import pandas as pd
import pytest
from helpers import LINEAR
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import TimeSeriesSplit

from tabgrove import (
    InputError,
    InputWarning,
    LinearClassifier,
    LinearRegressor,
    NoSkillWarning,
    backtest,
)
from tabgrove.datasets import make_sales
from tabgrove.targets.naive import LATEST, SEASONAL, NaiveForecaster, Timeline

pytestmark = pytest.mark.filterwarnings("ignore::tabgrove.NoSkillWarning")

SALES = make_sales(6, 48, random_state=0)
BY_SHOP = SALES.groupby("shop")["sales"]
SHUFFLED = SALES.sample(frac=1, random_state=0)
X, Y = SHUFFLED.drop(columns="sales"), SHUFFLED["sales"]
OVER_TIME = LINEAR | {"time_column": "month", "series_column": "shop"}


def test_the_baselines_are_each_shops_latest_and_last_years_value():
    model = LinearRegressor(**OVER_TIME).fit(X, Y)
    is_late = ~np.isnan(model.oof_predictions_)
    latest = SHUFFLED[~is_late].sort_values("month").groupby("shop")["sales"].last()
    assert_allclose(model.oof_baselines_[LATEST][is_late], X["shop"][is_late].map(latest))
    assert_allclose(model.oof_baselines_[SEASONAL][is_late], BY_SHOP.shift(12)[Y.index[is_late]])


def test_a_model_that_loses_to_last_years_value_says_so():
    own_seasons = np.random.default_rng(0).normal(500, 200, 72)[Y.index % 72] + Y / 100
    with pytest.warns(NoSkillWarning, match="no better than the value a season earlier"):
        LinearRegressor(**OVER_TIME).fit(X, own_seasons)


@pytest.mark.parametrize(
    ("step", "season"),
    [("h", 24), ("30min", 48), ("D", 7), ("W", 52), ("MS", 12), ("ME", 12), ("QS", 4), ("YS", 0)],
)
def test_the_season_follows_the_step_and_repeats_beyond_one(step, season):
    times = (
        pd.date_range("1900-01-01", periods=200, freq=step).as_unit("s").astype(int).to_numpy(float)
    )
    timeline, y = Timeline(times, np.zeros(200, int), True, [0]), np.arange(200.0)[:, None]
    known = NaiveForecaster.learn(timeline.take(slice(70)), y[:70], np.ones(70), None)
    found = known.predict(timeline.take(slice(70, None)), np.zeros(1))
    assert (found[LATEST] == 69).all()
    assert (SEASONAL in found) == bool(season)
    if season:
        assert_array_equal(found[SEASONAL][:, 0], np.resize(y[70 - season : 70, 0], 130))


def test_gaps_new_series_and_earlier_rows_fall_back():
    known = Timeline(np.array([1.0, 2, 3, 3, 1]), np.array([7, 7, 7, 7, 8]), False, [0])
    y = np.array([[10.0], [20], [30], [60], [5]])
    forecaster = NaiveForecaster.learn(known, y, np.array([1.0, 1, 2, 1, 1]), season=2)
    new = Timeline(np.array([4, 5, 4, 4, 3, np.nan]), np.array([7, 7, 8, 9, 7, 7]), False, [0])
    found = forecaster.predict(new, np.array([-1.0]))
    assert list(found[LATEST][:, 0]) == [40, 40, 5, -1, -1, -1]
    assert list(found[SEASONAL][:, 0]) == [20, 40, 5, -1, -1, -1]


def test_a_backtest_is_the_fits_that_one_would_make_by_hand():
    model = LinearRegressor(**OVER_TIME)
    found = backtest(model, X, Y, n_origins=2, horizon=3)
    assert list(map(str, found.scores.index)) == ["2024-06-01", "2024-09-01", "all"]
    assert not hasattr(model, "history_")
    for origin, lines in found.predictions.groupby("origin"):
        is_known, rows = X["month"] <= origin, SHUFFLED.iloc[lines.index]
        expected = clone(model).fit(X[is_known], Y[is_known]).predict(rows)
        assert_allclose(lines["model"], expected)
        assert_allclose(lines[SEASONAL], BY_SHOP.shift(12)[rows.index])
        assert found.scores["model"][origin.date()] == pytest.approx(rmse(rows["sales"], expected))
    assert found.scores["rows"].tolist() == [18, 18, 36]
    pooled = rmse(found.predictions["actual"], found.predictions[LATEST])
    assert found.scores[LATEST]["all"] == pytest.approx(pooled)


def test_classes_are_backtested_against_their_shares():
    found = backtest(LinearClassifier(**LINEAR, time_column="month"), X, Y.gt(Y.median()))
    assert (found.metric, list(found.scores)) == ("log loss", ["rows", "model", "a constant"])
    assert found.scores["model"]["all"] < 0.8 * found.scores["a constant"]["all"]


def test_a_backtest_needs_times_and_enough_of_them():
    with pytest.raises(InputError, match="time_column"):
        backtest(LinearRegressor(), X, Y)
    with pytest.raises(InputError, match="need 50 different times, and there are 48"):
        backtest(LinearRegressor(**OVER_TIME), X, Y, horizon=12)
    with pytest.raises(InputError, match="Set time_column"):
        LinearRegressor(series_column="shop").fit(X, Y)


def test_a_splitter_gets_the_rows_in_the_order_of_time():
    splitter = TimeSeriesSplit(2, test_size=33)  # so a cut falls among the rows of one month
    settings = OVER_TIME | {"validation": splitter, "refit": False, "penalty": 1}
    model = LinearRegressor(**settings).fit(X, Y)
    first_month = X["month"][~np.isnan(model.oof_predictions_)].min()
    assert first_month == SALES["month"].iloc[-66]
    cut = SALES["month"].iloc[-33]
    changed = LinearRegressor(**settings).fit(X, Y.where(X["month"] < cut, Y[::-1].to_numpy()))
    is_last = X["month"] > cut
    assert_allclose(changed.oof_baselines_[LATEST][is_last], model.oof_baselines_[LATEST][is_last])


def test_a_time_splitter_on_rows_out_of_order_is_warned_of():
    model = LinearRegressor(**LINEAR, validation=TimeSeriesSplit(2))
    with pytest.warns(InputWarning, match="not in the order of 'month'"):
        model.fit(X, Y)
    model.fit(SALES.drop(columns="sales"), SALES["sales"])  # any warning would be an error


def test_the_commands_compare_with_the_best_baseline(run):
    is_new = SALES["month"] >= "2024-07-01"
    SALES[~is_new].to_csv("train.csv", index=False)
    SALES[is_new].to_csv("new.csv", index=False)
    flags = "train.csv --target sales --time month --series shop --model linear"
    fit = run(f"fit {flags} --drop shop --out m --report r.html")
    assert "The baseline predicts the value a season earlier" in fit.out
    found = json.loads(run("evaluate m new.csv --json").out)
    expected = rmse(SALES["sales"][is_new], BY_SHOP.shift(12)[is_new])
    assert found["scores"]["rmse"]["baseline"] == pytest.approx(expected)
    assert set(found["baselines"]) == {SEASONAL, LATEST, "the training rows' mean"}

    scores = json.loads(run(f"backtest {flags} --origins 2 --horizon 3 --out b.csv --json").out)[
        "scores"
    ]
    rows = pd.read_csv("b.csv")
    assert scores[-1]["model"] == pytest.approx(rmse(rows["actual"], rows["model"]))
    assert "2024-03-01" in run(f"backtest {flags} --origins 1 --horizon 3").out
    assert "needs --time" in run("backtest train.csv --target sales", 2).err
