import datetime as dt
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from tabgrove import InputError, InputWarning
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import MISSING_CODE, UNKNOWN_CODE


def learn(X, kinds=None):
    return Schema.learn(as_frame(X), kinds)


def encode(schema, X):
    return schema.encode(as_frame(X, keep_dtypes=False))


def assert_same_table(found, expected):
    assert_array_equal(found.numbers, expected.numbers)
    assert_array_equal(found.codes, expected.codes)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 2, 3], "number"),
        ([True, None, False], "number"),
        (pd.array([True, None, False], "boolean"), "number"),
        (pd.array([1.5, None, 2], "Float32"), "number"),
        (pd.array([1, 2, 3], "int64[pyarrow]"), "number"),
        (pd.arrays.SparseArray([0, 0, 3]), "number"),
        (pd.arrays.SparseArray([np.nan, 0, 3]), "number"),
        ([Decimal("1.5"), None, Decimal(2)], "number"),
        (pd.to_timedelta([1, None, 3], "h"), "number"),
        (["1.5", " ", "NA"], "number"),
        (["007", "012", "100"], "category"),
        (["2020_01", "2020_02", "2020_03"], "category"),
        (["NA", "DE", None], "category"),
        (["a", 1, 2.5], "category"),
        (pd.Categorical([1, 2, None]), "category"),
        (pd.cut([1, 2, 3], 2), "category"),
        (["2020-01-31", "", "2020-02-01T10:00:00"], "date"),
        (["31/01/2020", "01/02/2020", None], "date"),
        ([dt.date(2020, 1, 1), None, dt.date(2021, 1, 1)], "date"),
        (pd.to_datetime(["2020-01-01", None, "2021-01-01"], utc=True), "date"),
        (pd.array([dt.date(2020, 1, 1), None, dt.date(2021, 1, 1)], "date32[pyarrow]"), "date"),
    ],
)
def test_kinds_are_inferred_and_few_rows_read_like_many(values, kind):
    few = pd.DataFrame({"c": values})
    many = pd.concat([few] * 20)
    schema = learn(many)
    assert schema.columns[0].kind == learn(few).columns[0].kind == kind
    assert_same_table(encode(schema, few), encode(schema, many).take(slice(3)))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype(object),
        lambda X: X.to_dict("records"),
        lambda X: X.to_dict("list"),
        lambda X: X[X.columns[::-1]].assign(extra=[[1]] * len(X)),
    ],
)
def test_every_container_gives_the_same_table(convert):
    X, _ = mixed_table(60)
    schema = learn(X)
    assert_same_table(encode(schema, convert(X)), encode(schema, X))
    assert_same_table(encode(schema, convert(X[:1])), encode(schema, X[:1]))
    kinds = {"extra": "ignore"} if "extra" in as_frame(convert(X)).names else None
    learned = {column.name: column for column in learn(convert(X), kinds).columns}
    assert [learned[name] for name in X] == schema.columns


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.dok_array, np.ndarray.tolist])
def test_unnamed_matrices_give_the_same_table(convert):
    X = np.random.default_rng(0).integers(0, 3, (30, 4))
    assert_array_equal(encode(learn(convert(X)), convert(X)).numbers, X)


def test_a_frame_with_numbered_columns_is_matched_by_number():
    X = pd.DataFrame(np.arange(6).reshape(2, 3))
    assert_array_equal(encode(learn(X), X[[2, 0, 1]]).numbers, X)


def test_dates_become_calendar_parts():
    moments = pd.Series(pd.date_range("1965-12-25", periods=300, freq="2017h"))
    table = encode(learn(moments.to_frame("at")), moments.to_frame("at"))
    parts = [
        moments.dt.day_of_year - 1,
        moments.dt.day - 1,
        moments.dt.day_of_week,
        moments.dt.hour,
    ]
    assert_array_equal(table.numbers[:, 1:], np.transpose(parts))
    assert (np.diff(table.numbers[:, 0]) > 0).all()


def test_the_date_format_learned_at_fit_reads_an_ambiguous_row():
    schema = learn(pd.DataFrame({"day": ["31/01/2020", "01/02/2020"]}))
    expected = encode(schema, [{"day": dt.date(2020, 4, 3)}])
    assert_same_table(encode(schema, [{"day": "03/04/2020"}]), expected)


def test_ambiguous_dates_are_refused_and_a_format_settles_them():
    X = pd.DataFrame({"day": ["01/02/2020", "03/04/2020"]})
    with pytest.raises(InputError, match=r"'day' could be dates.*column_kinds"):
        learn(X)
    assert encode(learn(X, {"day": "%m/%d/%Y"}), X).numbers[:, 2].tolist() == [1, 3]


@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + np.arange(50.0),
        1e300 * np.arange(50.0),
        1e-300 * np.arange(50.0),
        np.logspace(-20, 3, 50),
        np.r_[-np.inf, np.arange(48.0), 1e300],
    ],
)
def test_float32_keeps_awkward_numbers_finite_and_apart(values):
    numbers = encode(learn(values[:, None]), values[:, None]).numbers[:, 0]
    assert np.isfinite(numbers).all()
    assert (np.diff(numbers) > 0).all()


def test_categories_match_across_types_and_reserve_codes():
    schema = learn(pd.DataFrame({"zip": [7, 12, 12]}), {"zip": "category"})
    rows = [{"zip": cell} for cell in (7, 7.0, "7", " 007", 8, None, "")]
    seven = encode(schema, rows[:1]).codes.item()
    expected = [seven] * 4 + [UNKNOWN_CODE, MISSING_CODE, MISSING_CODE]
    assert encode(schema, rows).codes[:, 0].tolist() == expected
    assert seven not in (UNKNOWN_CODE, MISSING_CODE)


@pytest.mark.filterwarnings("ignore::tabgrove.InputWarning")
@given(st.lists(st.none() | st.text(max_size=4) | st.floats() | st.integers(), min_size=1))
def test_any_cells_encode_alone_as_they_do_together(cells):
    X = pd.DataFrame({"c": pd.Series(cells * 17, dtype=object)})
    schema = learn(X)
    together = encode(schema, X)
    assert not np.isinf(together.numbers).any()
    for row in range(len(cells)):
        assert_same_table(encode(schema, X[row : row + 1]), together.take(slice(row, row + 1)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.rename(columns={"size": "sizes"}), "lacks 1 column.*'size'.*Is 'sizes' meant"),
        (
            lambda X: X.assign(size=[1] * 29 + ["big"]),
            "'size' must hold numbers, but row 29.*'big'",
        ),
        (lambda X: X.assign(size=X["joined"]), "'size' must hold numbers"),
        (lambda X: X.assign(joined="soon"), "'joined' must hold dates"),
        (lambda X: X.assign(joined=5), "'joined' must hold dates"),
        (lambda X: X.assign(colour=[[1]] * 30), "'colour' has a list in row 0"),
        (lambda X: X.rename(columns={"noise": "size"}), r"\['size'\] repeat"),
        (lambda X: X.to_numpy()[:, :3], "has 3 features"),
        (lambda X: X["size"], "Reshape"),
        (lambda X: [[1, 2], [3]], "Row 1 of X has 1 cells"),
        (lambda X: "table.csv", "read_table"),
        (lambda X: pl.from_pandas(X).lazy(), "collect"),
    ],
)
def test_bad_input_is_named(change, message):
    X, _ = mixed_table(30)
    with pytest.raises(InputError, match=message):
        encode(learn(X), change(X))


def test_reading_by_position_is_never_silent():
    X, _ = mixed_table(30)
    with pytest.warns(InputWarning, match="by position"):
        assert_same_table(encode(learn(X), X.to_numpy()), encode(learn(X), X))


def test_an_ignored_column_may_be_absent_and_bad_overrides_are_named():
    X, _ = mixed_table(30)
    schema = learn(X, {"noise": "ignore", 3: "category"})
    assert schema.columns[3].kind == "category"
    assert_same_table(encode(schema, X.drop(columns="noise")), encode(schema, X))
    with pytest.raises(InputError, match="column_kinds names the column 'nois'"):
        learn(X, {"nois": "number"})
    with pytest.raises(InputError, match="'words' for 'noise'"):
        learn(X, {"noise": "words"})


def test_case_spaces_and_spellings_of_yes_do_not_split_a_level_or_hide_a_column():
    X = pd.DataFrame(
        {"Home town": ["Oslo", "Oslo", " OSLO", "St  Ives"], "paid": ["Yes", "no", "Y", "Yes"]}
    )
    schema = learn(pd.concat([X] * 3))
    assert [column.levels for column in schema.columns] == [["Oslo", "St  Ives"], ["Yes", "no"]]
    later = pd.DataFrame(
        {"PAID ": [True, 0, "true", "yes"], "home_town": ["oslo"] * 3 + ["st ives"]}
    )
    assert_same_table(encode(schema, later), encode(schema, X))


def test_written_numbers_in_a_frame_are_numbers_and_keep_their_notation():
    schema = learn(
        pd.DataFrame({"price": ["1.200,50 €", "7 €", "-"], "share": ["5%", "12.5%", "0"]})
    )
    found = encode(schema, [{"price": "2.500 €", "share": "50 %"}]).numbers
    assert found.tolist() == [[2500, 0.5]]


@pytest.mark.parametrize("ids", [[f"C-{i}" for i in range(40)], range(1000, 1040)])
def test_an_identifier_is_left_out_with_a_notice_but_a_price_is_not(ids):
    X = pd.DataFrame({"customerID": ids, "price": range(40), "paid": range(40)})
    with pytest.warns(InputWarning, match="Left out 'customerID'"):
        assert [column.kind for column in learn(X).columns] == ["ignore", "number", "number"]
    assert learn(X, {"customerID": "category"}).columns[0].kind == "category"


def test_a_table_of_bytes_gets_no_float64_copy():
    X = np.random.default_rng(0).integers(0, 9, (100_000, 40), np.int8)
    tracemalloc.start()
    try:
        encode(learn(X), X)
        assert tracemalloc.get_traced_memory()[1] < 5 * X.size
    finally:
        tracemalloc.stop()
