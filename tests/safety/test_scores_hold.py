"""What a fit says about its held-out rows is true of new rows too."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from helpers import AUTO, LINEAR, QUICK, SMALL_NODE, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import KFold

from tabgrove import (
    AutoRegressor,
    DependenceWarning,
    InputError,
    LeakWarning,
    LinearClassifier,
    LinearRegressor,
    NODEClassifier,
    OptunaSearch,
    load,
    scan_table,
)
from tabgrove.datasets import make_sales
from tabgrove.estimator.internals import family_of, options_of
from tabgrove.fitting.dependence import read_training_rows
from tabgrove.fitting.rows import RowArguments, with_scored_texts
from tabgrove.inputs.target_means import cross_fitted_means
from tabgrove.runtime.clock import Deadline
from tabgrove.targets.agreement import agreement
from tabgrove.targets.samples import Sample

QUIET = pytest.mark.filterwarnings("ignore::tabgrove.DependenceWarning")


def visits(seed=0, n_keys=150, n_each=8, name="customer_id", form="C{}"):
    """Whether a customer leaves has nothing to do with any column."""
    rng, who = np.random.default_rng(seed), np.arange(n_keys).repeat(n_each)
    keys = 1000 * (seed + 1) + who
    X = pd.DataFrame({name: keys if form is None else [form.format(key) for key in keys]})
    X["income"], X["amount"] = rng.lognormal(size=n_keys)[who], rng.normal(size=len(who))
    return X, (rng.random(n_keys) < 0.4)[who]


def daily(seed=0, n=600):
    """A level that wanders from day to day, and a column that helps."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=n), "x": rng.normal(size=n)})
    return X, 100 + rng.normal(size=n).cumsum() + 2 * X["x"] + rng.normal(size=n)


def read(X, y, **settings):
    model = (LinearClassifier if np.asarray(y).dtype == bool else LinearRegressor)(**settings)
    return read_training_rows(RowArguments(X, y), family_of(model), options_of(model))


def test_agreement_is_the_correlation_within_pairs():
    rng = np.random.default_rng(0)
    pairs = rng.normal(size=(500, 1)) + rng.normal(size=(500, 2))
    expected = np.corrcoef(pairs.ravel(), pairs[:, ::-1].ravel())[0, 1]
    assert agreement(pairs.reshape(-1, 1), np.arange(1000) // 2) == pytest.approx(expected)


def test_a_key_that_fixes_the_target_is_held_out_whole_and_left_out(tmp_path):
    X, y = visits()
    with pytest.warns(DependenceWarning, match="same 'customer_id'.*groups.*column_kinds") as told:
        model = NODEClassifier(**QUICK).fit(X, y)
    assert len([each for each in told if each.category is DependenceWarning]) == 1
    by_hand = NODEClassifier(**QUICK).fit(X.drop(columns="customer_id"), y, groups=X.index // 8)
    assert_array_equal(model.oof_predictions_, by_hand.oof_predictions_)
    assert roc_auc_score(y, model.oof_predictions_[:, 1]) < 0.65
    model.save(tmp_path / "m")
    assert load(tmp_path / "m").group_column_ == "customer_id"


@QUIET
@pytest.mark.parametrize(
    "shape",
    [
        {"name": "CustomerNo", "form": None},
        {"name": "ref"},
        {"name": "wer", "form": "Anna B{} Meyer"},
        {"name": "device_id", "n_keys": 30, "n_each": 100},
        {"name": "patient", "n_each": 2},
    ],
)
@pytest.mark.parametrize("is_noisy", [False, True])
def test_keys_of_any_shape_are_found(shape, is_noisy):
    X, y = visits(**shape)
    X = X.drop(columns="income").sample(frac=1, random_state=0)
    rows = read(X, y[X.index] ^ (is_noisy & (X.index % 100 == 0)))
    assert (rows.key_column, rows.schema.columns[0].kind) == (0, "ignore")


@QUIET
def test_a_column_of_each_persons_own_stands_in_for_a_key_that_was_dropped():
    X, y = visits()
    rows = read(X.drop(columns="customer_id"), y)
    assert (rows.key_column, rows.schema.columns[0].kind) == (0, "number")
    assert read(X, y, column_kinds={"customer_id": "ignore"}).key_column == 0
    assert read(X[["income", "amount"]], X["income"].to_numpy() > 1).key_column is None  # a cause


def test_shops_and_films_stay_inputs_and_change_nothing():
    rng = np.random.default_rng(0)
    shop, film = rng.integers(40, size=3000), rng.integers(200, size=3000)
    X = pd.DataFrame({"shop_id": shop, "film": [f"F{each}" for each in film]})
    rows = read(
        X, 5 * rng.normal(size=40)[shop] + rng.normal(size=200)[film] + rng.normal(size=3000)
    )
    assert [each.kind for each in rows.schema.columns] == ["number", "category"]
    assert rows.everything.group is None


def test_a_persons_key_over_independent_rows_is_left_out_but_makes_no_groups():
    X, _ = visits()
    with pytest.warns(DependenceWarning, match="Left out 'customer_id': a key that only says who"):
        assert read(X, X["amount"] > 0).everything.group is None


@QUIET
def test_the_users_settings_win():
    (X, y), (days, level) = visits(), daily()
    declared = read(X.drop(columns="income"), y, column_kinds={"customer_id": "category"})
    assert (declared.key_column, len(declared.schema.columns[0].levels)) == (None, 150)
    for validation in ("random", 0.2, KFold(3), None):
        assert read(X, y, validation=validation).key_column is None
        assert read(days, level, validation=validation).timeline is None
    assert read(X, y, time_column="amount").key_column is None
    for given_ in ({"groups": days.index // 50}, {"X_val": days[:50], "y_val": level[:50]}):
        assert LinearRegressor(**LINEAR).fit(days, level, **given_).time_column_ is None
    with pytest.raises(InputError, match="Leave out validation='random'"):
        LinearRegressor(time_column="day", validation="random").fit(days, level)


def test_a_found_time_gives_the_fit_that_naming_it_gives():
    X, y = daily()
    with pytest.warns(DependenceWarning, match="along 'day'.*time_column='day'.*'random'"):
        model = LinearRegressor(**LINEAR).fit(X, y)
    named = LinearRegressor(**LINEAR, time_column="day").fit(X, y)
    assert model.time_column_ == "day"
    assert_array_equal(model.oof_predictions_, named.oof_predictions_)
    assert_array_equal(model.predict_interval(X), named.predict_interval(X))
    with pytest.raises(InputError, match="cannot follow a refit"):
        model.set_params(warm_start=True).fit(X, y)


def dependent_tables():
    rng, (X, y) = np.random.default_rng(1), daily()
    yield X.sample(frac=1, random_state=0), y.sample(frac=1, random_state=0)
    yield X.assign(day=X["day"].dt.strftime("%d %b %Y")), y > y.median()
    yield X.assign(day=np.arange(600)), y
    some = rng.choice(600, 500)  # irregular, and in no order
    yield X.iloc[some].assign(x=rng.normal(size=500)), y.to_numpy()[some] + rng.normal(size=500)
    shops = pd.DataFrame({"day": X["day"][:60].to_numpy().repeat(30), "shop": [*range(30)] * 60})
    yield shops, rng.normal(size=(60, 30)).cumsum(axis=0).ravel()  # each wanders on its own
    sales = make_sales(random_state=0)
    yield sales.drop(columns="sales"), sales["sales"]


@QUIET
@pytest.mark.parametrize(("X", "y"), list(dependent_tables()))
def test_errors_that_run_together_are_found(X, y):
    assert read(X, y).timeline.columns == [0]


@pytest.mark.parametrize("seed", range(8))
def test_a_date_changes_nothing_where_rows_are_independent(seed):
    rng, n = np.random.default_rng(seed), 1100
    noise, days = rng.standard_t(3, n), rng.integers(3000, size=n)
    X = pd.DataFrame({"day": pd.date_range("2021", periods=n), "x": rng.normal(size=n)})
    X["joined"] = pd.Timestamp("2010") + pd.to_timedelta(days, "D")
    seasons = 5 * np.sin(X["day"].dt.day_of_year / 58.1) + 3 * (X["day"].dt.day_of_week > 4)
    for y in (
        X["x"] + noise,
        rng.random(n) < 0.02,
        seasons + noise,
        days / 100 + noise,
        days > 1300,
    ):
        assert read(X, y).timeline is None
    by_class = np.argsort(noise > 0, kind="stable")
    assert (
        read(X.assign(day=X["day"].dt.to_period("M")).iloc[by_class], noise[by_class] > 0).timeline
        is None
    )


@QUIET
def test_a_file_in_parts_is_examined_too(tmp_path, small_parts):
    for (X, y), found in ((visits(), ("customer_id", None)), (daily(), (None, "day"))):
        X.assign(y=1.0 * y).to_csv(tmp_path / "t.csv", index=False)
        model = LinearRegressor(**LINEAR).fit(scan_table(tmp_path / "t.csv"), "y")
        assert (model.group_column_, model.time_column_) == found


@QUIET
def test_a_search_and_a_comparison_hold_out_the_same_way(run):
    X, y = visits()
    search = OptunaSearch(NODEClassifier(**QUICK, scoring="roc_auc"), n_trials=1, verbose=0)
    assert search.fit(X, y).best_score_ < 0.65
    X.assign(left=y).to_csv("t.csv", index=False)
    found = json.loads(run(f"compare t.csv --target left {SMALL_NODE} --json").out)["results"]
    assert max(each["scores"]["roc_auc"] for each in found) < 0.65


def test_intervals_hold_for_later_days_and_widen_with_the_horizon():
    shares, growth = [], []
    for seed in range(40):  # each series is one course of events
        X, y = daily(seed, 690)
        model = LinearRegressor(n_bags=1, penalty=1, verbose=0, time_column="day").fit(
            X[:600], y[:600]
        )
        low, high = model.predict_interval(X[600:]).T
        shares.append(np.mean((low <= y[600:]) & (y[600:] <= high)))
        growth.append((high - low)[-20:].mean() / (high - low)[:20].mean())
    assert 0.85 < np.mean(shares) < 0.97
    assert np.median(growth) > 1.2


def test_intervals_over_time_stay_narrow_where_errors_are_independent():
    X, _ = daily(n=2000)
    y = X["x"] + np.random.default_rng(1).normal(size=2000)
    model = LinearRegressor(**LINEAR, time_column="day").fit(X[:1500], y[:1500])
    assert np.ptp(model.predict_interval(X[1500:]), axis=1).mean() == pytest.approx(3.29, rel=0.12)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rates_and_thresholds_survive_a_refit(n_classes, tmp_path):
    rng, n = np.random.default_rng(0), 12_000
    X = pd.DataFrame({"t": np.arange(n) / 1.0, "a": rng.normal(size=n)})
    lull = (X["t"] > 0.85 * n) * 1.2  # events happen to be rarer in the rows that are held out
    is_event = -3 + X["a"] - lull + rng.logistic(size=n) > 0
    y = np.where(is_event, 0, rng.integers(1, n_classes, n))
    costs = {"false_positive": 1, "false_negative": 9}
    model = LinearClassifier(**LINEAR, time_column="t", column_kinds={"t": "ignore"})
    model.set_params(threshold=costs, positive_class=0).fit(X, y).to_onnx(tmp_path / "m")
    chances = model.predict_proba(X)
    assert_allclose(chances.mean(axis=0), np.bincount(y) / n, rtol=0.01)
    assert model.temperature_ == pytest.approx(1, abs=0.2)
    assert model.threshold_ == pytest.approx(1 / (1 + 9), abs=0.04)  # the best for true chances
    exported = onnxruntime.InferenceSession(tmp_path / "m").run(None, {"a": X["a"].to_numpy()})
    assert_allclose(exported[1], chances, atol=1e-5)


@given(st.integers(0, 10**6), st.integers(2, 300), st.integers(20, 199))
def test_a_target_mean_owes_nothing_to_later_rows(seed, n_times, cut):
    rng = np.random.default_rng(seed)
    times, codes = rng.integers(n_times, size=200) / 1.0, rng.integers(5, size=200)
    sample = Sample(None, np.arange(200), None, np.ones(200, np.float32), times=times)
    is_later, y = times > np.sort(times)[cut], rng.normal(size=(200, 1))
    found = [
        cross_fitted_means(codes, 5, own, sample, np.random.default_rng(0), 1.0)
        for own in (y, y + 9 * is_later[:, None])
    ]
    assert_allclose(found[0][~is_later], found[1][~is_later], atol=1e-9)
    assert np.ptp(found[0]) > 0


def test_a_texts_score_owes_nothing_to_later_rows_or_to_other_held_out_ones():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"t": rng.permutation(600), "note": [f"about topic{i % 150} again" for i in range(600)]}
    )
    model = LinearRegressor(time_column="t", column_kinds={"note": "text"})
    rows = read(X, y := rng.normal(size=150)[np.arange(600) % 150], **model.get_params())
    scored = with_scored_texts(rows, X, family_of(model), Deadline(), is_new=True)
    is_latest = X["t"].to_numpy() >= 510
    rows.everything.y[is_latest] *= 1.01  # too little to change the choice of the penalty
    again = with_scored_texts(rows, X, family_of(model), Deadline(), is_new=True)
    scores = scored.everything.table.numbers[:, -1]
    assert_array_equal(again.everything.table.numbers[:, -1], scores)
    assert np.corrcoef(scores[is_latest], y[is_latest])[0, 1] > 0.5


def test_a_text_that_says_nothing_gets_no_score_from_the_gaps_in_its_own():
    rng, words = np.random.default_rng(0), [f"{a}{b}{a}" for a in "klmnp" for b in "aeio"]
    X = pd.DataFrame(
        {"note": [f"seen by {rng.choice(words)} for {i % 9} of {i % 13}" for i in range(900)]}
    )
    y = rng.normal(size=900)
    assert r2_score(y, LinearRegressor(random_state=0, verbose=0).fit(X, y).oof_predictions_) < 0.01


def test_on_few_rows_no_choice_sees_the_row_that_is_scored():
    X, y = mixed_table(100)

    def fit(own, **more):
        return AutoRegressor(**AUTO, **more).fit(X, own)

    plain, nested = fit(y, nested=False), fit(y)
    assert_array_equal(nested.predict(X), plain.predict(X))
    assert nested.history_.drop(columns="seconds").equals(plain.history_.drop(columns="seconds"))
    # Swapping targets within a fold keeps their mean and spread, which all folds share.
    fold, splitter = slice(50), {"validation": KFold(2)}
    changed = np.r_[y[fold][::-1], y[50:]]
    for is_nested in (True, False):
        before, after = (
            fit(own, nested=is_nested, **splitter).oof_predictions_ for own in (y, changed)
        )
        assert np.allclose(before[fold], after[fold], atol=1e-4) == is_nested


@pytest.mark.filterwarnings("default::tabgrove.LeakWarning")
@pytest.mark.parametrize("command", ["fit", "compare", "tune --trials 1", "backtest --time joined"])
@pytest.mark.parametrize("leak", ["refund", "closed"])
def test_every_command_tells_of_a_leak_once(run, command, leak):
    table = pd.read_csv("train.csv")
    left = table["answer"] == "yes"
    cells = (
        left * (1 + table["size"].abs())
        if leak == "refund"
        else table["joined"].ffill().bfill().where(left)
    )
    table.assign(**{leak: cells}).to_csv("t.csv", index=False)
    name, _, flags = command.partition(" ")
    said = run(
        f"{name} t.csv --target answer --drop size --model linear --set n_bags=1 {flags}"
    ).err
    assert said.count(f"Column '{leak}' alone all but gives the target away") == 1


@pytest.mark.filterwarnings("error::tabgrove.LeakWarning")
def test_a_slowly_changing_series_is_no_leak_but_a_date_that_follows_the_target_is():
    X, y = daily()
    LinearRegressor(**LINEAR, time_column="day").fit(X, np.arange(600.0) ** 2)
    wait = np.random.default_rng(0).integers(400, size=600)
    X = X.assign(day=pd.Timestamp("2024") + pd.to_timedelta(wait, "D"), x=y)
    with pytest.raises(LeakWarning, match="'day'"):
        LinearRegressor(**LINEAR).fit(X, wait)


def test_only_rows_that_were_held_out_are_headed_so(run):
    assert "Held-out score (out-of-fold" in run(f"fit train.csv --target answer {SMALL_NODE}").out
    pd.read_csv("train.csv").sample(frac=1, random_state=0).to_parquet("shuffled.parquet")
    assert run("evaluate train.tabgrove shuffled.parquet").out.startswith(
        "Score on the training rows"
    )
    assert run("evaluate train.tabgrove new.parquet").out.startswith("Score (new.parquet, n = 400)")
    line = f"fit train.csv --target answer --test train.csv --report r.html {SMALL_NODE}"
    assert run(line).out.startswith("Score on the training rows")
    assert "the very rows that it learned from" in Path("r.html").read_text()
