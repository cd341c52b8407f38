"""A value means at prediction what it meant at fit, or a message says otherwise."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exporting import assert_exports
from helpers import LINEAR
from numpy.testing import assert_array_equal

from tabgrove import InputError, InputWarning, LinearClassifier, LinearRegressor, load, read_table
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import MISSING_CODE, UNKNOWN_CODE

RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=200)})
Y = 2 * X["a"] + RNG.normal(size=200)
HOURS = pd.Series(pd.date_range("2023-03-01", periods=40, freq="5h"))


def learned(cells, kind=None):
    schema = Schema.learn(as_frame(pd.DataFrame({"c": cells})), kind and {"c": kind})
    return Schema.from_state(schema.to_state())


def encoded(schema, cells):
    """As a few rows and as many, which take different paths."""
    tables = [pd.DataFrame({"c": cells})] * 2 if not hasattr(cells, "columns") else [cells] * 2
    few, many = (
        schema.encode(as_frame(table, keep_dtypes=keeps))
        for table, keeps in zip(tables, (False, True), strict=True)
    )
    found = [np.c_[each.numbers, each.codes] for each in (few, many)]
    assert_array_equal(*found)
    return found[0]


@pytest.mark.parametrize("as_text", [False, True])
def test_a_zone_on_one_side_only_is_warned_of(as_text):
    tokyo = HOURS.dt.tz_localize("Asia/Tokyo")
    plain, tokyo, utc, oslo = (
        each.astype(str) if as_text else each
        for each in (HOURS, tokyo, tokyo.dt.tz_convert("UTC"), tokyo.dt.tz_convert("Europe/Oslo"))
    )
    for then, now, message in ((tokyo, plain, "had a time zone"), (plain, tokyo, "had no time")):
        with pytest.warns(InputWarning, match=message):
            encoded(learned(then), now[:3])
    for same in (utc, oslo):
        assert_array_equal(encoded(learned(tokyo), same[:3]), encoded(learned(tokyo), tokyo[:3]))


@pytest.mark.filterwarnings("always::tabgrove.InputWarning")
def test_a_file_tells_of_the_zone_that_it_had(run):
    table = pd.DataFrame({"at": HOURS.dt.tz_localize("Asia/Tokyo"), "y": HOURS.dt.hour / 7})
    table.to_csv("zoned.csv", index=False)
    table.assign(at=HOURS).to_csv("plain.csv", index=False)
    run("fit zoned.csv --target y --model linear --out m")
    assert "time zone" not in run("predict m zoned.csv").err
    assert "had a time zone" in run("predict m plain.csv").err
    assert_array_equal(load("m").predict(read_table("zoned.csv")), load("m").predict(table))


def test_periods_are_their_first_moment():
    months = pd.Series(pd.period_range("2021-01", periods=9, freq="M"))
    schema = learned(months)
    assert_array_equal(encoded(schema, months), encoded(schema, months.dt.start_time))
    assert_array_equal(encoded(schema, months), encoded(schema, months.astype(str)))


def test_a_model_that_knew_months_as_categories_finds_them_as_dates():
    schema = learned(["2021-07", "2021-08"], "category")
    dates = pd.to_datetime(["2021-07-01", "2021-08-01"])
    assert_array_equal(encoded(schema, dates), encoded(schema, ["2021-07", "2021-08"]))


def test_long_codes_keep_their_digits_beside_a_gap():
    codes = [2**60, 2**60 + 1, 2**60 + 2]
    schema = learned(codes, "category")
    wanted = [*encoded(schema, codes).ravel(), MISSING_CODE]
    assert len(set(wanted)) == 4
    for gappy in (pd.array([*codes, None], "Int64"), pl.DataFrame({"c": [*codes, None]})):
        assert encoded(schema, gappy).ravel().tolist() == wanted
    with pytest.warns(InputWarning, match="lost their last digits"):
        assert encoded(schema, [*codes, np.nan])[0].item() == UNKNOWN_CODE


@pytest.mark.parametrize(("then", "now"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_levels_are_the_same_in_either_precision(then, now):
    levels = np.array([0.1, 0.2, 0.7])
    schema = learned(levels.astype(then), "category")
    assert_array_equal(encoded(schema, levels.astype(now)), encoded(schema, levels.astype(then)))


@pytest.mark.parametrize(
    "genes", [["AA", "Aa", "aa"], ["A/A", "A/a", "a/a"], ["AaBb", "AABB", "aabb"]]
)
def test_case_counts_in_genotypes_and_declared_levels(genes):
    words = ["Ash", "ASH", "ash"]
    for cells, kind in ((genes * 3, None), (pd.Categorical(words * 3), None), (words, "exact")):
        assert len(set(encoded(learned(cells, kind), cells).ravel())) == 3
    assert learned(words * 3).columns[0].levels == ["ASH"]


def test_case_counts_where_the_target_shows_that_it_does():
    table = X.assign(unit=np.resize(["mW", "MW", "oslo", "Oslo", "OSLO"], len(X)))
    model = LinearRegressor(**LINEAR).fit(table, Y + 9 * (table["unit"] == "MW"))
    found = model.predict(pd.DataFrame({"a": 0.0, "unit": table["unit"][:5]}))
    assert found[1] - found[0] == pytest.approx(9, abs=1)
    assert found[2] == found[3] == found[4]


def test_a_column_that_was_empty_changes_no_prediction(tmp_path):
    model = LinearRegressor(**LINEAR).fit(X.assign(remark=np.nan), Y)
    wanted = model.predict(X.assign(remark=None))
    for later in ("call back", 7.5):
        with pytest.warns(InputWarning, match="'remark' was empty at fit"):
            assert_array_equal(model.predict(X.assign(remark=later)), wanted)
    with pytest.warns(InputWarning, match="was empty"):
        assert_exports(model, tmp_path, X.assign(remark=7.5))


def test_an_index_in_another_order_is_refused():
    model = LinearRegressor(**LINEAR).fit(X, Y)
    for method in (model.fit, model.score):
        with pytest.raises(InputError, match=r"y has the index of X in another order"):
            method(X.sort_values("a"), Y)
    assert model.score(X, Y.set_axis([0, 1] * 100)) == model.score(X, Y)


@pytest.mark.parametrize("then", [None, 0.5, "f1"])
def test_a_threshold_that_is_set_after_the_fit_decides_everywhere(run, tmp_path, then):
    model = LinearClassifier(**LINEAR, threshold=then).fit(X, Y > 0).set_params(threshold=0.9)
    wanted = model.predict_proba(X)[:, 1] >= 0.9
    assert_array_equal(model.predict(X), wanted)
    assert model.threshold_ == 0.9
    assert_exports(model, tmp_path, X)
    model.save("m")
    X.to_csv("x.csv", index=False)
    run("predict m x.csv --out out.csv")
    assert_array_equal(pd.read_csv("out.csv")["prediction"], wanted)
    with pytest.raises(InputError, match="tuned on held-out rows"):
        load("m").set_params(threshold="accuracy").predict(X)


def test_a_dict_gets_the_same_answer_or_error_beside_any_other():
    model = LinearRegressor(**LINEAR).fit(X.assign(b=X["a"] ** 2), Y)
    usual, spelled = {"a": 1.0, "b": 2.0}, {"A ": 3.0, "b": 1.0}
    assert model.predict([usual, spelled])[1] == model.predict(spelled)[0]
    assert model.predict(pd.Series(usual))[0] == model.predict(usual)[0]
    for rows in ({"b": 1.0}, [usual, {"b": 1.0}]):
        with pytest.raises(InputError, match=r"lacks 1 column.*'a'"):
            model.predict(rows)
    sparse = [{"a": a} | ({"b": a} if a > 0 else {}) for a in X["a"]]
    assert np.isfinite(LinearRegressor(**LINEAR).fit(sparse, Y).predict(sparse)).all()


def test_a_code_for_missing_belongs_to_the_model(run, tmp_path):
    table = X.assign(a=X["a"].round(2), plan=np.resize(["x", "y", "-9"], len(X)))
    table.loc[::9, "a"] = -9
    table.assign(y=Y).to_csv("coded.csv", index=False)
    run("fit coded.csv --target y --model linear --missing -9 --out m")
    from_python = read_table("coded.csv", missing=[-9]).drop(columns="y")
    for model in (load("m"), LinearRegressor(**LINEAR).fit(from_python, Y)):
        assert_array_equal(model.predict(table), model.predict(table.replace([-9, "-9"], np.nan)))
        assert model.predict({"a": -9, "plan": -9}) == model.predict({"a": None, "plan": None})
        assert_exports(model, tmp_path, table)


def test_the_code_zero_is_not_the_answer_no(tmp_path):
    X.assign(paid=np.where(Y > 0, "yes", "no")).to_csv(tmp_path / "t.csv", index=False)
    schema = Schema.learn(as_frame(read_table(tmp_path / "t.csv", missing=[0])))
    assert schema.columns[1].levels == ["no", "yes"]


def test_bands_from_cut_are_labels_that_can_be_saved(tmp_path):
    model = LinearClassifier(**LINEAR).fit(X, pd.cut(Y, [-np.inf, -1, 1, np.inf]))
    model.save(tmp_path / "m")
    assert load(tmp_path / "m").predict(X).tolist() == model.predict(X).tolist()
    assert model.classes_[1] == pd.Interval(-1.0, 1.0)
