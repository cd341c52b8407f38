"""Tweedie, gamma and Huber losses, several quantiles, exposure, and their scores."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from exporting import assert_exports
from helpers import LINEAR, QUICK, SMALL_NODE, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import PoissonRegressor, TweedieRegressor

from tabgrove import AutoRegressor, InputError, LinearRegressor, NODERegressor, load, scan_table
from tabgrove.targets.measures import gini_of

pytestmark = pytest.mark.filterwarnings(
    "ignore::tabgrove.DriftWarning", "ignore::tabgrove.NoSkillWarning"
)

RNG = np.random.default_rng(0)
X, SIGNAL = mixed_table(600)
INSURED = X.assign(years=RNG.uniform(0.1, 1, 600).round(2))
RATE = np.exp(SIGNAL / 2)
COUNTS = RNG.poisson(RATE * INSURED["years"])
CLAIMS = pd.Series(RNG.gamma(COUNTS, 900), name="claims")
NUMBERS = X[["size", "member"]].astype(float)
PLAIN = LINEAR | {"penalty": 1e-3, "curves": False, "validation": None, "n_bags": 1}
PREMIUM = {"loss": "tweedie", "exposure_column": "years"}


def test_a_premium_is_proportional_to_the_exposure_and_meets_the_total(regressor, tmp_path):
    model = regressor(**PREMIUM).fit(INSURED, CLAIMS)
    found, rates = model.predict(INSURED), model.predict(INSURED.assign(years=1))
    assert_allclose(found, rates * INSURED["years"], rtol=1e-6)
    assert found.sum() == pytest.approx(CLAIMS.sum(), rel=1e-5)
    assert np.corrcoef(np.log(rates), SIGNAL)[0, 1] > 0.4
    assert np.nansum(model.oof_predictions_) == pytest.approx(CLAIMS.sum(), rel=0.5)
    model.save(tmp_path / "m")
    assert_allclose(load(tmp_path / "m").predict(INSURED), found, rtol=1e-6)


def test_quantiles_never_cross_and_each_has_its_share_below(regressor, tmp_path):
    y = SIGNAL + np.random.default_rng(1).exponential(size=600)
    model = regressor(loss="quantile", quantile=[0.2, 0.21, 0.8]).fit(X, y)
    found = model.predict(pd.concat([X, X.assign(size=X["size"] * 50)]))
    assert found.shape == (1200, 3)
    assert (np.diff(found) >= 0).all()
    assert_allclose(
        (y.to_numpy()[:, None] < model.oof_predictions_).mean(0), [0.2, 0.21, 0.8], atol=0.15
    )
    assert model.score(X, y) > 0.2
    if type(model).__name__ in ("DeepForestRegressor", "NODERegressor"):
        assert_exports(model, tmp_path)


def test_wild_targets_hardly_move_the_huber_loss(regressor):
    wild = SIGNAL.where(X.index % 40 > 0, 1e4)
    assert regressor(loss="huber").fit(X, wild).score(*mixed_table(seed=1)) > 0.6


@pytest.mark.parametrize(("loss", "power", "added"), [("tweedie", 1.3, 0), ("gamma", 2, 100)])
def test_the_linear_model_is_scikit_learns_glm(loss, power, added):
    model = LinearRegressor(**PLAIN, loss=loss, tweedie_power=1.3).fit(NUMBERS, CLAIMS + added)
    expected = TweedieRegressor(power=power, alpha=0).fit(NUMBERS, CLAIMS + added).predict(NUMBERS)
    expected *= (CLAIMS + added).sum() / expected.sum()
    assert_allclose(model.predict(NUMBERS), expected, rtol=0.02)


def test_exposure_is_the_glms_offset():
    rows, years = NUMBERS.assign(years=INSURED["years"]), INSURED["years"]
    model = LinearRegressor(**PLAIN, loss="poisson", exposure_column="years").fit(rows, COUNTS)
    glm = PoissonRegressor(alpha=0).fit(NUMBERS, COUNTS / years, sample_weight=years)
    assert_allclose(model.predict(rows), glm.predict(NUMBERS) * years, rtol=0.01)


def test_hubers_delta_is_in_the_targets_units():
    y = 100 * (SIGNAL + np.random.default_rng(2).exponential(size=600))
    found = LinearRegressor(**PLAIN, loss="huber", huber_delta=70).fit(NUMBERS, y).predict(NUMBERS)
    assert (y - found).clip(-70, 70).mean() == pytest.approx(0, abs=0.5)
    assert (y - found).mean() > 10


@pytest.mark.filterwarnings("ignore::tabgrove.CompactWarning")
def test_totals_hold_with_weights_for_squared_errors_and_in_a_compact_model():
    weight = np.random.default_rng(3).uniform(0, 2, 600)
    for model in (
        NODERegressor(**QUICK | {"n_bags": 1}),
        AutoRegressor(**LINEAR, **PREMIUM, members=["linear"], compact=True),
    ):
        found = model.fit(INSURED, CLAIMS, weight).predict(INSURED)
        assert weight @ found == pytest.approx(weight @ CLAIMS, rel=0.01)


def test_exposure_reaches_the_export_the_intervals_and_the_explanations(tmp_path):
    model = NODERegressor(**QUICK, **PREMIUM).fit(INSURED, CLAIMS / 1000)
    assert_exports(model, tmp_path, INSURED)
    half, whole = (INSURED[:5].assign(years=each) for each in (0.5, 1))
    assert_allclose(2 * model.predict_interval(half), model.predict_interval(whole))
    reasons = model.explain(half).to_frame()
    assert (reasons["years"] < 0).all()
    assert not model.explain(whole).to_frame()["years"].any()


def test_a_file_in_parts_has_its_exposure_too(tmp_path, small_parts):
    INSURED.assign(claims=CLAIMS).to_parquet(path := tmp_path / "t.parquet")
    model = NODERegressor(**QUICK, **PREMIUM).fit(scan_table(path), "claims")
    assert model.predict(scan_table(path)).sum() == pytest.approx(CLAIMS.sum(), rel=1e-5)


def test_rows_without_exposure_or_claims_are_left_out():
    rows = NUMBERS.assign(number=COUNTS)
    model = LinearRegressor(**PLAIN, loss="gamma", exposure_column="number").fit(rows, CLAIMS)
    assert not model.predict(rows)[COUNTS == 0].any()
    assert_allclose(model.predict(rows.assign(number=1)).mean(), 900, rtol=0.15)


@pytest.mark.parametrize(
    ("settings", "years", "message"),
    [
        (PREMIUM, np.nan, "'years' must be 0 or more, but row 0 has nan"),
        (PREMIUM, -1, "'years' must be 0 or more"),
        (PREMIUM, 0, "which has no exposure"),
        ({"exposure_column": "colour"}, 1, "'colour' must be a column of numbers"),
        (PREMIUM | {"loss": "absolute_error"}, 1, "Only a mean is proportional"),
        (PREMIUM | {"monotonic_cst": {"years": -1}}, 1, "Take it out of monotonic_cst"),
        ({"loss": "gamma"}, 1, "needs values above 0. Use loss='tweedie'"),
        ({"quantile": [0.1, 0.9]}, 1, "needs loss='quantile'"),
        ({"loss": "quantile", "quantile": [0.9, 0.1]}, 1, "a rising list"),
        ({"tweedie_power": 2}, 1, "between 1 and 2"),
    ],
)
def test_mistakes_are_named(settings, years, message):
    with pytest.raises(InputError, match=message):
        LinearRegressor(**LINEAR, **settings).fit(X.assign(years=years), CLAIMS)


@given(st.integers(0, 999))
def test_gini_is_the_ratio_of_weighted_differences_over_all_pairs(seed):
    predictions, y, weight = np.random.default_rng(seed).integers(1, 6, (3, 25)).astype(float)
    gaps = np.outer(weight, weight) * (y[:, None] - y)
    expected = (gaps * np.sign(predictions[:, None] - predictions)).sum() / np.abs(gaps).sum()
    assert gini_of(predictions, y)(weight) == pytest.approx(expected)


def test_the_commands_score_rates_and_totals(run):
    INSURED.assign(claims=CLAIMS).to_csv("train.csv", index=False)
    fit = run(f"fit train.csv --target claims --loss tweedie --exposure years {SMALL_NODE} --out m")
    assert "The actual total is" in fit.out
    found = json.loads(run("evaluate m train.csv --by size --json").out)
    years, predictions = INSURED["years"], load("m").predict(INSURED)
    for figure, rates in (
        ("value", predictions / years),
        ("baseline", [CLAIMS.sum() / years.sum()] * 600),
    ):
        expected = metrics.mean_tweedie_deviance(
            CLAIMS / years, rates, sample_weight=years, power=1.5
        )
        assert found["scores"]["deviance"][figure] == pytest.approx(expected, rel=1e-5)
    assert found["scores"]["gini"]["low"] > 0.3
    assert found["totals"] == pytest.approx(
        {"actual": CLAIMS.sum(), "predicted": predictions.sum()}
    )
    tenths = pd.DataFrame(found["tenths"])
    assert tenths["predicted"].is_monotonic_increasing
    assert tenths["actual"].mean() == pytest.approx(CLAIMS.sum() / years.sum(), rel=0.02)
    lowest = X["size"].rank() <= 60
    assert [each["rows"] for each in found["segments"]] == [60] * 10
    assert found["segments"][0]["source"].startswith("up to -1.")
    assert found["segments"][0]["totals"]["actual"] == pytest.approx(CLAIMS[lowest].sum())
    assert run("evaluate m train.csv --by colour").out.count("actual/predicted") == 2


def test_a_loss_implies_a_regression_and_quantiles_get_a_column_each(run, tmp_path):
    X.assign(claims=COUNTS.clip(max=3)).to_csv("train.csv", index=False)
    fit = f"fit train.csv --target claims {SMALL_NODE} --out m"
    assert "Task: regression (implied by loss)" in run(f"{fit} --set loss=poisson").err
    assert "coverage" in run(f"{fit} --loss quantile --set quantile=[0.1,0.9] --report r.html").out
    assert "quantiles enclosed" in (tmp_path / "r.html").read_text()
    found = pd.read_csv(io.StringIO(run("predict m new.parquet").out))
    assert list(found) == ["prediction_0.1", "prediction_0.9"]
