"""A column as people type it gives the numbers of a clean one, or an error with the remedy."""

import datetime as dt

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from exporting import assert_exports
from helpers import LINEAR
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tabgrove import InputError, InputWarning, LinearClassifier, LinearRegressor, load, read_table
from tabgrove.export.dates import date_parts
from tabgrove.export.graph import Graph
from tabgrove.table import conventions
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema

NUMBERS = [10 + 1.25 * i for i in range(40)]
DAYS = pd.date_range("2021-01-01", periods=36, freq="MS")


@pytest.fixture(autouse=True)
def this_year_is_2026(monkeypatch):
    today = type("date", (), {"today": staticmethod(lambda: dt.date(2026, 6, 1))})
    monkeypatch.setattr(conventions, "date", today)


@pytest.fixture(params=["frame", "file"])
def learn(request, tmp_path):
    """Learn one column from cells, or from a file of them, and return it with its numbers."""

    def learn(cells, name="c"):
        table = pd.DataFrame({name: cells, "other": "x"})
        if request.param == "file":
            table.to_csv(tmp_path / "t.csv", sep=";", index=False)
            table = read_table(tmp_path / "t.csv")
        schema = Schema.from_state(Schema.learn(frame := as_frame(table)).to_state())
        return schema.columns[0], frame.column(0)

    return learn


def days_of(column, raw):
    return pd.to_datetime(column.seconds(raw), unit="s").tolist()


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        ([*NUMBERS, "<5", "> 100"], [*NUMBERS, 4.5, 100.5]),
        ([*[5, 6, 7] * 30, "<5"], [*[5, 6, 7] * 30, 4.5]),
        ([f"{x}".replace(".", ",."[i % 2]) for i, x in enumerate(NUMBERS)], NUMBERS),
        ([f"{x} kg" for x in NUMBERS], NUMBERS),
        ([*NUMBERS, "3KG"], [*NUMBERS, 3]),
    ],
)
def test_bounds_units_and_both_decimal_marks_are_numbers(learn, cells, wanted):
    column, raw = learn(cells)
    assert_array_equal(column.numbers(raw), wanted)


@pytest.mark.parametrize("clean", [NUMBERS, [1, 2] * 40, list(DAYS)])
def test_a_stray_word_is_missing_at_fit_and_later(learn, clean):
    with pytest.warns(InputWarning, match="1 other cell.*'pending'"):
        column, raw = learn([*clean, "pending"])
    tidy, own = learn([*clean, None])
    assert_array_equal(column.encode(raw), tidy.encode(own))
    assert np.isnan(column.encode(as_frame({"c": "lost"}).column(0))).all()
    assert "pending" not in repr(column)


@pytest.mark.parametrize(
    "cells",
    [
        ["<5", "5", "6", "7+"],
        [*range(400, 440), "V57", "E909"],
        [f"{i}{'ABC'[i % 3]}" for i in range(25)],
        [f"{i} {['Elm', 'Ash', 'Oak'][i % 3]}" for i in range(25)],
    ],
)
def test_grades_and_codes_stay_categories(learn, cells):
    assert learn(cells * 3)[0].kind == "category"


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"{'$€'[i % 2]}{i + 1}" for i in range(50)], "several units"),
        ([f"{i} {['kg', 'lb'][i % 2]}" for i in range(50)], "several units"),
        ([f"{i}{['k', ''][i % 2]}" for i in range(50)], "several units"),
        ([f"01/{month:02}/2021" for month in range(1, 7)], "day or the month first"),
        ([f"{d}/01/2021" for d in range(13, 25)] + ["01/25/2021"], "others with the month first"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_setting_that_settles_it(learn, cells, message):
    with pytest.raises(InputError, match=f"'c'.*{message}.*column_kinds"):
        learn(cells)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%y", "%Y%m", "%Y%m%d"])
def test_the_first_of_each_month_is_a_date(learn, form):
    assert days_of(*learn(DAYS.strftime(form))) == list(DAYS)


def test_numbers_are_dates_only_if_all_could_be_and_they_are_named_or_many(learn):
    assert days_of(*learn([202401, 202402], "week")) == list(
        pd.to_datetime(["2024-01-01", "2024-01-08"])
    )
    for numbers in ([200001, 200002, 200003], [*DAYS.strftime("%Y%m").astype(int), 202113]):
        assert learn(numbers)[0].kind == "number"


def test_serial_numbers_among_dates_are_dates(learn):
    serials = (DAYS - pd.Timestamp("1899-12-30")).days
    cells = [day.date() if i % 4 == 0 else int(serials[i]) for i, day in enumerate(DAYS)]
    assert days_of(*learn(cells)) == days_of(*learn(serials, "order_date")) == list(DAYS)
    assert learn(serials, "sales to date")[0].kind == "number"
    column, raw = learn(serials + 0.25, "date")
    assert_allclose(parts_in_onnx(column, np.array(serials + 0.25)), column.encode(raw), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        ("born", 1930, 1960),
        ("dob", 1928, 2025),
        ("c", 1940, 1999),
        ("c", 1930, 2005),
        ("due", 2020, 2055),
    ],
)
def test_years_of_two_digits_stay_in_one_piece(learn, name, first, last):
    column, raw = learn([f"25/03/{year % 100:02}" for year in range(first, last + 1)], name)
    assert [day.year for day in days_of(column, raw)] == list(range(first, last + 1))
    for year in (first, last):  # as one row of a later table
        assert days_of(column, as_frame({name: f"01/02/{year % 100:02}"}).column(0))[0].year == year


def test_a_short_year_after_a_fit_on_long_ones_lies_near_those(learn):
    column, _ = learn([f"{year}-03-25" for year in range(1930, 1990)])
    assert days_of(column, as_frame({"c": "25/03/45"}).column(0))[0].year == 1945


HOURS = pd.Series(pd.date_range("2024-03-20", "2024-04-10", freq="h", tz="Europe/Berlin"))
IS_WINTER = pd.Timestamp("2024-03-30", tz="Europe/Berlin") > HOURS


@pytest.mark.parametrize("is_winter", [IS_WINTER, IS_WINTER | True])
@pytest.mark.parametrize("as_text", [False, True])
def test_hours_are_those_of_the_columns_own_clock(learn, as_text, is_winter):
    cells = HOURS.astype(str) if as_text else HOURS
    column, _ = learn(cells[is_winter])
    assert_array_equal(column.encode(as_frame(cells.to_frame()).column(0))[:, 4], HOURS.dt.hour)
    elsewhere = as_frame(HOURS[is_winter].dt.tz_convert("Asia/Tokyo").to_frame()).column(0)
    assert_array_equal(column.encode(elsewhere)[:, 4], HOURS[is_winter].dt.hour)


def parts_in_onnx(column, cells):
    graph = Graph(["c"])
    parts = date_parts(graph.input("c", cells.dtype), column, [])
    model = graph.to_model({"parts": (parts, [column.width])}, {})
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"c": cells})[
        0
    ]


@given(
    st.lists(
        st.datetimes(dt.datetime(1971, 1, 1), dt.datetime(2069, 1, 1)), min_size=1, max_size=50
    ),
    st.sampled_from(["UTC", "+0530", "Europe/Berlin", "America/St_Johns", "Australia/Lord_Howe"]),
)
def test_onnx_reads_moments_in_utc_or_with_offsets_as_the_model_does(moments, clock):
    column = Schema.learn(as_frame(HOURS.to_frame())).columns[0]
    column = type(column)("c", column.centre, clock=clock)
    utc = pd.Series([*moments, dt.datetime(2024, 2, 29), dt.datetime(2024, 3, 31, 1)]).dt.floor("s")
    for zone in ("UTC", "America/Lima", "Asia/Dhaka"):
        zoned = utc.dt.tz_localize("UTC").dt.tz_convert(zone)
        texts = np.array([str(each) for each in (utc if zone == "UTC" else zoned)], object)
        wanted = column.encode(as_frame(zoned.to_frame()).column(0))
        assert_allclose(parts_in_onnx(column, texts), wanted, rtol=1e-6, atol=1e-5)


def test_onnx_takes_no_rows_and_missing_dates_but_no_impossible_one():
    column = Schema.learn(as_frame(HOURS.to_frame())).columns[0]
    assert parts_in_onnx(column, np.array([], object)).shape == (0, 5)
    assert np.isnan(parts_in_onnx(column, np.array(["NaT", ""], object))).all()
    with pytest.raises(Exception, match="Cast"):
        parts_in_onnx(column, np.array(["2024-13-45"], object))


@pytest.mark.parametrize(("name", "form"), [("month", "%Y%m"), ("day", "%Y%m%d"), ("week", "%G%V")])
def test_dates_in_digits_have_a_season_and_stay_numbers_in_onnx(tmp_path, name, form):
    days = pd.date_range("2016-01-04", periods=400, freq="7D")
    X, y = pd.DataFrame({name: days.strftime(form).astype(int)}), np.sin(days.day_of_year / 58)
    model = LinearRegressor(**LINEAR, time_column=name, nested=False).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.8
    assert_exports(model, tmp_path, X.mask(X % 7 == 0))


@pytest.mark.parametrize(
    ("good", "bad", "plain", "joint"),
    [
        ("ดีมาก", "ผิดหวัง", "สินค้า ราคา ร้าน วันนี้ กล่อง ขนส่ง ขนาด", ""),
        ("अच्छी", "बुरी", "सेवा कीमती दुकानें पैसा मिला डिब्बा था", " "),
    ],
)
def test_text_without_spaces_or_with_vowel_signs_is_learned_from(good, bad, plain, joint):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    texts = [
        joint.join(rng.permutation([(bad, good)[k], *rng.choice(plain.split(), 5)])) for k in y
    ]
    X = pd.DataFrame({"remark": texts})
    assert LinearClassifier(**LINEAR).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.95


@pytest.mark.parametrize(
    ("lines", "empty"),
    [(["a,b", ",", "1,2", "", ",", "3,4", ","], [0, 2, 4]), (["a", "1", "", '""', "3"], [1, 2])],
)
def test_an_empty_row_gets_its_prediction(run, lines, empty):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    X = X[lines[0].split(",")]
    LinearRegressor(**LINEAR).fit(X, X.sum(axis=1)).save("m")
    with open("x.csv", "w") as file:
        print(*lines, sep="\n", file=file)
    run("predict m x.csv --out out.csv")
    found = pd.read_csv("out.csv")["prediction"]
    is_empty = np.isclose(found, load("m").predict(dict.fromkeys(X))[0], atol=1e-5)
    assert (np.flatnonzero(is_empty).tolist(), len(found)) == (empty, len(empty) + 2)
