"""Estimators with related tables, and the bad input that such tables come with."""

import json
import pickle
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exporting import assert_exports
from helpers import TREES
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_score

from tabgrove import (
    BoostedTreesClassifier,
    BoostedTreesRegressor,
    InputError,
    InputWarning,
    OptunaSearch,
    Related,
    backtest,
    load,
    read_table,
)
from tabgrove.datasets import make_sales

SETTINGS = TREES | {"time_column": "month", "column_kinds": {"customer": "ignore"}, "nested": False}


def related_of(shop, **changed):
    tables = shop | changed
    return {
        "customers": Related(tables["customers"], on="customer"),
        "orders": Related(tables["orders"], on="customer", time="ordered"),
        "products": Related(tables["products"], on="product", via="orders"),
    }


def fit(shop, related=None, **changed):
    months = changed.get("months", shop["months"])
    X, y = months[["customer", "month"]], months["orders_again"]
    model = BoostedTreesClassifier(**SETTINGS)
    return model.fit(X, y, related=related or related_of(shop, **changed))


@pytest.fixture(scope="module")
def model(shop):
    return fit(shop)


def test_the_orders_tell_what_the_table_alone_cannot(shop):
    is_late = shop["months"]["month"] >= "2025-04"
    late, own = shop["months"][is_late], fit(shop, months=shop["months"][~is_late])
    found = own.predict_proba(late, related=related_of(shop))[:, 1]
    assert roc_auc_score(late["orders_again"], found) > 0.8  # without them, it is chance
    assert "days since the last of orders" in own.feature_names_in_
    assert any("orders" in each for each in own.explain(late[:5], related=shop).top(1)["reason"])


def test_a_target_of_noise_gets_hardly_any_aggregate(shop):
    noise = np.random.default_rng(0).random(len(shop["months"])) < 0.5
    own = fit(shop, months=shop["months"].assign(orders_again=noise))
    assert sum("orders" in name for name in own.feature_names_in_) <= 2


def test_later_rows_change_neither_a_fit_nor_a_prediction(shop, model):
    rows, orders = shop["months"].query("month == '2025-01-01'"), shop["orders"]
    expected = model.predict_proba(rows, related=shop)
    known = shop | {"orders": orders[orders["ordered"] < "2025-01-01"]}
    assert_array_equal(model.predict_proba(rows, related=known), expected)
    cut = fit(shop, orders=orders[orders["ordered"] < shop["months"]["month"].max()])
    assert_array_equal(cut.predict_proba(rows, related=shop), expected)


def test_one_row_a_stranger_and_an_empty_table_get_the_same_columns(shop, model):
    rows = model.join(shop["next"], shop)
    one = shop["next"].iloc[7].to_dict()
    assert_array_equal(model.predict_proba(one, related=shop), model.predict_proba(rows)[7:8])
    stranger = model.join({"customer": -1, "month": "2025-07-01"}, shop)
    nothing = model.join(shop["next"], shop | {"orders": shop["orders"][:0].astype(object)})
    assert list(stranger) == list(nothing) == list(rows)
    of_orders = [name for name in rows if "orders" in name]
    assert (nothing[of_orders].isna() | nothing[of_orders].isin([0])).all(axis=None)
    assert len(model.predict(shop["next"][:0], related=shop)) == 0


def test_a_stored_model_has_the_recipe_and_no_related_row(shop, model, tmp_path):
    model.save(tmp_path / "m")
    assert len(pickle.dumps(model)) < 1.2 * len(pickle.dumps(load(tmp_path / "m"))) + 50_000
    for copy in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(
            copy.predict(shop["next"], related=shop), model.predict(shop["next"], related=shop)
        )
        with pytest.raises(InputError, match=r"needs the related table.*'orders'"):
            copy.predict(shop["next"])
    assert_exports(model, tmp_path, model.join(shop["next"], shop))


def test_the_tables_of_the_fit_serve_until_they_are_out_of_date(shop, model):
    assert_array_equal(model.predict(shop["next"]), model.predict(shop["next"], related=shop))
    with pytest.raises(InputError, match="out of date"):
        model.predict(shop["next"].assign(month=pd.Timestamp("2026-06-01")))


def test_cross_validation_a_backtest_and_a_search_take_related_tables(shop):
    X, y, related = (
        shop["months"][["customer", "month"]],
        shop["months"]["orders_again"],
        related_of(shop),
    )
    own = BoostedTreesClassifier(**SETTINGS)
    scores = cross_val_score(
        own,
        X,
        y,
        groups=X["customer"],
        cv=GroupKFold(2),
        scoring="roc_auc",
        params={"related": related},
    )
    assert scores.min() > 0.8
    losses = backtest(own, X, y, n_origins=2, related=related).scores.loc["all"]
    assert losses["model"] < 0.75 * losses["a constant"]
    search = OptunaSearch(own, n_trials=2, cv=2, verbose=0).fit(X, y, related=related)
    assert search.best_score_ > -0.5
    assert search.score(X, y, related=related) > 0.75


def test_validation_rows_and_a_warm_start_use_the_recipe(shop):
    months, related = shop["months"], related_of(shop)
    early, late = months[months["month"] < "2025-03"], months[months["month"] >= "2025-03"]
    given = {
        "X": early.iloc[:, :2],
        "y": early.iloc[:, 2],
        "X_val": late.iloc[:, :2],
        "y_val": late.iloc[:, 2],
    }
    own = BoostedTreesClassifier(**SETTINGS, refit=False, warm_start=True)
    names = list(own.fit(**given, related=related).feature_names_in_)
    assert list(own.fit(**given, related=related).feature_names_in_) == names
    assert own.score(given["X_val"], given["y_val"], related=related) > 0.75


WRITINGS = {
    "keys as text": lambda x: x.assign(customer=x["customer"].astype(str)),
    "keys with zeros": lambda x: x.assign(customer=x["customer"].map("{:05}".format)),
    "keys as floats": lambda x: x.assign(customer=x["customer"].astype(float)),
    "keys as a category": lambda x: x.assign(customer=x["customer"].astype("category")),
    "rows without a key": lambda x: pd.concat([x, x[:50].assign(customer=None)]),
    "times as text": lambda x: x.assign(ordered=x["ordered"].astype(str)),
    "numbers as text": lambda x: x.assign(amount=x["amount"].astype(str)),
    "other spellings": lambda x: x.rename(columns=str.upper),
    "another order": lambda x: x.sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("writing", WRITINGS)
def test_the_same_orders_written_otherwise_give_the_same_prediction(shop, model, writing):
    found = model.predict_proba(
        shop["next"], related=shop | {"orders": WRITINGS[writing](shop["orders"])}
    )
    assert_array_equal(found, model.predict_proba(shop["next"], related=shop))


def test_times_in_words_or_in_other_zones_give_the_same_fit_on_any_host(shop, model, monkeypatch):
    orders, months = shop["orders"], shop["months"]
    written = orders.assign(ordered=orders["ordered"].dt.strftime("%d/%m/%Y %H:%M:%S"))
    expected = model.join(months, shop).filter(like="orders").iloc[:, 1:]
    assert_allclose(fit(shop, orders=written).predict_proba(months), model.predict_proba(months))
    zoned = {
        "orders": orders.assign(
            ordered=orders["ordered"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").astype(str)
        ),
        "months": months.assign(month=months["month"].dt.tz_localize("UTC")),
        "customers": shop["customers"].assign(
            joined=shop["customers"]["joined"].dt.tz_localize("UTC")
        ),
    }
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "America/Denver")
        time.tzset()
        found = fit(shop, **zoned).join(zoned["months"])
    time.tzset()
    pd.testing.assert_frame_equal(found[list(expected)], expected)


def test_a_row_dated_today_does_not_count_before_the_day_is_over():
    days = pd.date_range("2024-01-01", periods=200)
    visits = pd.DataFrame({"shop": "a", "day": days, "sold": np.cos(2.5 * np.arange(200))})
    X = visits[["shop"]].assign(noon=days + pd.Timedelta(hours=12))
    own = BoostedTreesRegressor(**TREES, time_column="noon", nested=False)
    own.fit(X, visits["sold"], related={"visits": Related(visits, "shop", "day")})
    changed = visits.assign(sold=visits["sold"].mask(visits.index == 150, 99))
    differs = (own.join(X, {"visits": changed}) != own.join(X)).any(axis=1)
    assert differs[150:152].tolist() == [False, True]


def test_a_parents_date_is_unknown_until_it_has_come(shop):
    customers = shop["customers"].assign(left=pd.Timestamp("2025-01-15"))
    rows = fit(shop, customers=customers).join(shop["months"])
    assert_array_equal(rows["days since left of customers"].notna(), rows["month"] > "2025-01-15")


def test_keys_of_several_columns_and_a_path_through_a_parent():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"land": rng.choice(["x", "y"], 600), "zip": rng.integers(40, size=600)})
    towns = X.drop_duplicates().set_axis(["country", "code"], axis=1)
    towns["county"] = rng.integers(30, size=len(towns))
    wells = pd.DataFrame({"county": rng.integers(30, size=300), "depth": rng.normal(size=300)})
    counties = X.merge(towns, left_on=["land", "zip"], right_on=["country", "code"], how="left")[
        "county"
    ]
    y = counties.map(wells.groupby("county")["depth"].sum())
    related = {
        "wells": Related(wells, "county", via="towns"),
        "towns": Related(towns, {"land": "country", "zip": "code"}),
    }
    own = BoostedTreesRegressor(**TREES, validation="random", column_kinds={"zip": "ignore"}).fit(
        X, y, related=related
    )
    assert_allclose(own.join(X)["total depth of wells in towns"], y, atol=1e-4)


FAULTS = {
    r"'customer' of the related table 'orders' has 'C\d+'.*same type": lambda x: x.assign(
        customer="C" + x["customer"].astype(str)
    ),
    "has both '01' and '1'": lambda x: pd.concat(
        [x.astype({"customer": str}), x[:1].assign(customer="01")]
    ),
    "too long for a floating": lambda x: x.assign(customer=x["customer"] * 1e17),
    "No 'customer' of the related table 'orders' occurs": lambda x: x.assign(
        customer=-x["customer"]
    ),
    "'ordered' of the related table 'orders' has times with a zone": lambda x: x.assign(
        ordered=x["ordered"].dt.tz_localize("UTC")
    ),
    "'ordered' of the related table 'orders' has numbers": lambda x: x.assign(
        ordered=np.arange(len(x)) / 7
    ),
    "with a zone and others without": lambda x: x.assign(
        ordered=x["ordered"].astype(str) + np.where(x.index % 2, "", "+02:00")
    ),
    "'ordered' of the related table 'orders' must hold dates": lambda x: x.assign(
        ordered=x["delivery"]
    ),
    "'orders'.*'ordered', which the table lacks": lambda x: x.drop(columns="ordered"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_orders_that_cannot_be_matched_are_refused_by_name(shop, message):
    with pytest.raises(InputError, match=message):
        fit(shop, orders=FAULTS[message](shop["orders"]))


def test_rows_without_a_time_never_count_and_are_told_of(shop):
    with pytest.warns(InputWarning, match="3 row.*'orders' have no 'ordered'"):
        fit(shop, orders=pd.concat([shop["orders"], shop["orders"][:3].assign(ordered=pd.NaT)]))


def test_many_rows_for_a_key_need_a_time_or_the_word_that_they_are_timeless(shop, model):
    with pytest.raises(InputError, match=r"'orders' has several rows for one 'customer'.*timeless"):
        fit(shop, {"orders": Related(shop["orders"], "customer")})
    own = fit(shop, {"orders": Related(shop["orders"], "customer", timeless=True)})
    counts = shop["next"]["customer"].map(shop["orders"]["customer"].value_counts()).fillna(0)
    assert_array_equal(own.join(shop["next"])["number of orders"], counts)
    twice = shop | {"customers": pd.concat([shop["customers"], shop["customers"][4:5]])}
    with pytest.raises(
        InputError, match="one row for each 'customer' at fit, but now has several for 5"
    ):
        model.predict(shop["next"], related=twice)
    with pytest.raises(InputError, match="Set time_column"):
        BoostedTreesClassifier().fit(
            shop["months"].iloc[:, :2], shop["months"].iloc[:, 2], related=related_of(shop)
        )


SALES = make_sales(random_state=0)
FORECAST = TREES | {"time_column": "month", "series_column": "shop", "nested": False}


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_forecast_has_each_series_past_from_its_horizon_back(horizon):
    X, y = SALES.drop(columns="sales"), SALES["sales"]
    own = BoostedTreesRegressor(**FORECAST, horizon=horizon).fit(X, y)
    rows, earlier = own.join(X), SALES.groupby("shop")["sales"].shift
    assert_allclose(rows["latest known sales"], earlier(horizon))
    assert_allclose(rows["sales 12 months earlier"], earlier(12))
    last = X["month"] == X["month"].max()
    assert_allclose(own.oof_baselines_["the latest value"][last], earlier(horizon)[last])
    is_unknown = X["month"] > X["month"].max() - pd.DateOffset(months=horizon)
    for history in (SALES[~is_unknown], SALES.assign(sales=y.mask(is_unknown, 1e6))):
        assert_array_equal(own.predict(X[last], related={"history": history}), own.predict(X[last]))
    further = X[last].assign(month=X["month"].max() + pd.DateOffset(months=horizon + 1))
    with pytest.raises(InputError, match=f"{horizon + 1} steps after.*horizon of {horizon}"):
        own.predict(further, related={"history": SALES})


def test_a_wandering_series_needs_its_past():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": np.tile(np.arange(80), 30), "tank": np.repeat(np.arange(30), 80)})
    y = rng.normal(size=(30, 80)).cumsum(axis=1).ravel()
    settings = TREES | {"time_column": "day", "series_column": "tank", "nested": False}
    scores = backtest(BoostedTreesRegressor(**settings, horizon=2), X, y, n_origins=3).scores.loc[
        "all"
    ]
    assert scores["the latest value"] == pytest.approx(2**0.5, rel=0.15)
    assert 0.9 < scores["model"] / scores["the latest value"] < 1.6
    assert scores["model"] < 0.4 * scores["a constant"]


def test_a_word_among_numbers_is_missing_and_one_among_times_is_refused(shop):
    rows, orders = shop["months"][["customer", "month"]], shop["orders"]
    spent = rows["customer"].map(orders.groupby("customer")["amount"].mean()).fillna(0)
    model = BoostedTreesRegressor(**SETTINGS).fit(rows, spent, related=related_of(shop))
    orders = orders.astype({"amount": object, "ordered": str})
    orders.loc[::7, "amount"] = np.nan
    expected = model.join(shop["next"], related=related_of(shop, orders=orders))
    assert any("amount" in name for name in expected)
    orders.loc[::7, "amount"] = "ask Ann"
    with pytest.warns(InputWarning, match="'amount' of the related table 'orders'.*'ask Ann'"):
        found = model.join(shop["next"], related=related_of(shop, orders=orders))
    pd.testing.assert_frame_equal(found, expected)
    orders.loc[3, "ordered"] = "soon"
    with pytest.raises(InputError, match=r"'ordered' of the related table 'orders'.* has 'soon'"):
        model.join(shop["next"], related=related_of(shop, orders=orders))


@pytest.mark.parametrize("folder", sorted(Path(__file__).parents[1].glob("data/format-*/related")))
def test_a_stored_recipe_predicts_as_it_did(folder):
    related = {name: folder / f"{name}.csv" for name in ("customers", "orders", "products")}
    found = load(folder / "model.tabgrove").predict_proba(
        read_table(folder / "next.csv"), related=related
    )
    assert_allclose(found, json.loads((folder / "model.json").read_text()), atol=1e-5)
