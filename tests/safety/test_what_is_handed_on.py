"""A model file, its pickle, its export and its report hold no one's row."""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import FOREST, LINEAR, SMALL_NODE, TABPET
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tabgrove import (
    AutoRegressor,
    DeepForestClassifier,
    DeepForestRegressor,
    DependenceWarning,
    InputWarning,
    LinearRegressor,
    NODERegressor,
    TabNetPretrainer,
    TabPETRegressor,
)
from tabgrove.estimator.internals import fitted_of, table_of
from tabgrove.table.anonymity import pooled_values, shared_ranges
from tabgrove.table.contacts import without_contacts
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.text import FOR_SCORES
from tabgrove.targets.naive import LATEST, NaiveForecaster, Timeline

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "salary": RNG.lognormal(11, 0.5, 320).astype(np.float32),
        "weight": RNG.normal(75, 12, 320).astype(np.float32),
        "town": RNG.choice(["Oslo", "Bergen", "Bodø"], 320),
    }
)
SPENT = (PEOPLE["salary"] / 50 + RNG.normal(0, 300, 320)).rename("spent")


def numbers_in(state):
    """Every number that a model's state holds, as float32."""
    if isinstance(state, dict | list | tuple):
        parts = state.values() if isinstance(state, dict) else state
        return np.concatenate([[], *map(numbers_in, parts)]).astype(np.float32)
    is_float = np.asarray(state).dtype.kind == "f"
    return np.ravel(state).astype(np.float32) if is_float else np.empty(0, np.float32)


def kinds_of(**columns):
    table = pd.DataFrame(columns).assign(x=lambda own: np.arange(len(own)) / 7)
    return {each.name: each for each in Schema.learn(as_frame(table)).columns}


def test_no_family_stores_a_cell_that_is_one_persons(regressor):
    stored = numbers_in(fitted_of(regressor().fit(PEOPLE, SPENT)).to_state())
    assert np.count_nonzero((stored > 2e4) & (stored < 3e5)) >= 24  # numbers like the salaries
    assert not np.isin(PEOPLE[["salary", "weight"]], stored).any()


@pytest.mark.filterwarnings("ignore::tabgrove.CompactWarning")
def test_a_compact_model_stores_no_cell_although_its_lesson_repeats_each():
    model = AutoRegressor(members=["linear"], compact=True, n_bags=2, nested=False, verbose=0)
    stored = numbers_in(fitted_of(model.fit(PEOPLE, SPENT)).to_state())
    assert not np.isin(PEOPLE[["salary", "weight"]], stored).any()


@pytest.mark.parametrize("settings", [{"max_interaction": 1}, {"monotonic_cst": {"salary": 1}}])
def test_hard_trees_do_not_cut_between_the_highest_salaries(settings):
    fitted = fitted_of(
        NODERegressor(n_bags=1, n_trees=200, verbose=0, **settings).fit(PEOPLE, SPENT)
    )
    top = np.sort(PEOPLE["salary"])[-5:]
    assert top[0] / 2 < fitted.bags[0].layers[0].thresholds.max() < top[-3:].mean()


def test_saint_attends_to_made_up_rows():
    model = TabPETRegressor(**TABPET | {"max_epochs": 1}, backbone="saint").fit(PEOPLE, SPENT)
    references = fitted_of(model).bags[0].arrays["references"]
    assert len(np.unique(references, axis=0)) == 48
    gaps = np.abs(references[:, None] - model.torch_inputs(PEOPLE).numpy()).max(axis=2)
    assert gaps.min() > 1e-4


def test_the_base_value_is_typical_and_values_still_add_up():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3))
    x[:, 1] = x[:, 0] + x[:, 1] / 1000  # parting these two would give wild predictions
    y = 1000 * (x[:, 1] - x[:, 0]) + x[:, 2] ** 2
    model = LinearRegressor(**LINEAR).fit(x, y)
    explained = model.explain(x[:5])
    assert abs(explained.base_values[0, 0] - y.mean()) < y.std()
    total = explained.base_values + explained.values.sum(axis=1)
    assert_allclose(total[:, 0], model.predict(x[:5]), atol=1e-4)
    own = model.explain(x[:5], reference=x[:9]).base_values[0, 0]
    assert own == pytest.approx(model.predict(x[:9]).mean())


def test_a_sparse_background_has_no_column_that_one_row_alone_fills():
    common = sparse.random_array((400, 30), density=0.2, rng=0)
    x = sparse.hstack([common, sparse.eye_array(400)], "csr")
    model = DeepForestClassifier(**FOREST).fit(x, common.toarray()[:, 0] > 0)
    background = fitted_of(model).background.numbers
    assert background[:, :30].nnz > 50
    assert background[:, 30:].nnz == 0
    assert not np.isin(background.data, x.data.astype(np.float32)).any()
    assert fitted_of(model).bags[0].encoder.numbers.columns.max() < 30


def test_no_leaf_of_a_forest_is_one_rows_target():
    def n_stored(**settings):
        fitted = fitted_of(DeepForestRegressor(**FOREST, **settings).fit(PEOPLE, SPENT))
        leaves = np.concatenate([each.values for each in fitted.bags[0].levels[0].learners])
        targets = fitted.task.standardise(SPENT.to_numpy()[:, None])
        return np.count_nonzero(np.abs(leaves - targets.T).min(axis=0) < 3e-8)

    assert n_stored() < 10 < 100 < n_stored(min_samples_leaf=1)  # some means meet one by chance


@given(st.lists(st.integers(-20, 20) | st.floats(-1e6, 1e6, width=32), min_size=1, max_size=60))
def test_pools_keep_shared_values_and_count_every_row(values):
    values = np.array(values, np.float32)
    points, counts = pooled_values(values)
    distinct, repeats = np.unique(values, return_counts=True)
    assert (np.diff(points) > 0).all()
    assert counts.sum() == len(values)
    assert np.isin(distinct[repeats >= 3], points).all()
    assert len(points) <= max(1, len(values) // 3)


@given(st.lists(st.floats(-1e6, 1e6, width=32) | st.just(np.nan), min_size=1, max_size=30))
def test_a_range_reaches_just_past_the_third_value_from_either_end(values):
    column = np.array(values, np.float32)[:, None]
    low, high = shared_ranges(column, np.arange(len(column)), np.arange(1))[:, 0]
    known = np.sort(column[~np.isnan(column)]).astype(float)
    if len(known) < 3 or known[2] > known[-3]:
        assert np.isnan([low, high]).all()
    else:
        slack = 0.0101 * (known[-3] - known[2]) + 1e-6 * np.abs(known[[2, -3]]).max()
        assert_allclose([low, high], known[[2, -3]], rtol=0, atol=slack + 1e-37)


@pytest.mark.parametrize("dtype", [str, "category"])
def test_a_level_of_one_or_two_rows_is_unseen_unless_the_column_is_declared(dtype):
    jobs = pd.Series(["nurse"] * 100 + ["baker"] * 97 + ["pope"] * 1 + ["spy"] * 2, dtype=dtype)
    X, y = pd.DataFrame({"job": jobs, "x": np.arange(200) % 7}), np.r_[np.zeros(197), 9, 5, 5]
    asked = pd.DataFrame({"job": ["pope", "spy", "never seen"], "x": 1})
    model = LinearRegressor(**LINEAR, nested=False).fit(X, y)
    assert b"pope" not in pickle.dumps(model)
    assert len(set(model.predict(asked))) == 1
    assert (
        len(set(model.set_params(column_kinds={"job": "category"}).fit(X, y).predict(asked))) == 3
    )


@pytest.mark.parametrize("build", [LinearRegressor, NODERegressor])
@pytest.mark.parametrize("n_each", [1, 3])
def test_only_combinations_that_three_people_share_are_stored(build, n_each):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(25, size=(2000, 2))).map("level {}".format).add_prefix("c")
    y = rng.normal(size=(25, 25))[tuple(X.map(lambda cell: int(cell[6:])).T.to_numpy())]
    settings = {"max_epochs": 1, "n_trees": 5} if build is NODERegressor else {}
    model = build(category_crosses=2, n_bags=1, verbose=0, **settings)
    who = X.index.repeat(n_each)
    model.fit(X.iloc[who], y[who], groups=who if n_each > 1 else None)
    bag, table = fitted_of(model).bags[0], table_of(model, X)
    cross = bag.basis.crosses[-1] if build is LinearRegressor else bag.encoder.crosses[-1].cross
    assert len(cross.slots) == 2
    assert np.bincount(cross.codes(table.codes, table.layout))[1:].min() == 3


def test_rare_words_and_contacts_in_a_text_leave_no_trace():
    rng = np.random.default_rng(0)
    words = ["good", "poor", "quick", "slow", "service", "food", "very", "rather"]
    texts = [" ".join(rng.choice(words, 6)) for _ in range(400)]
    texts[:2] = [f"{each} zyxwv" for each in texts[:2]]
    texts[2:22] = [f"{each} jo@jqk.org +44 20 7946 0958" for each in texts[2:22]]
    y = np.r_[np.full(22, 9.0), rng.normal(size=378)]
    model = LinearRegressor(**LINEAR).fit(pd.DataFrame({"note": texts}), y)
    column = fitted_of(model).schema.columns[0]
    own = np.flatnonzero(FOR_SCORES.count_texts(["zyxwv jqk 7946 0958"])[2**FOR_SCORES.bits :])
    assert not np.isin(own + 2**FOR_SCORES.bits, column.scorer.vocabulary.buckets).any()
    asked = ["good food", "good food zyxwv", "good food jo@jqk.org +44 20 7946 0958"]
    assert np.ptp(model.predict(pd.DataFrame({"note": asked}))) < 0.05


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("to", "person{}@example.org"),
        ("to", "Jo Doe <jo.{}@mail.example.co.uk>"),
        ("a", "+49 30 12345{:02}"),
        ("a", "(555) 123-45{:02}"),
        ("a", "020 7946 09{:02}"),
        ("a", "06.12.34.56.{:02}"),
        ("Mobile No.", "98765 432{:02}"),
        ("homePhone", "55512345{:02}"),
    ],
)
@pytest.mark.parametrize("dtype", [str, "category"])
def test_contacts_are_no_input_however_often_they_repeat(name, form, dtype):
    cells = pd.Series([form.format(i % 4) for i in range(100)], dtype=dtype)
    with pytest.warns(InputWarning, match=f"Left out '{name}'.*e-mail addresses or phone numbers"):
        assert kinds_of(**{name: cells})[name].kind == "ignore"


def test_a_phone_may_be_a_number_or_one_level_among_others():
    with pytest.warns(InputWarning, match="Left out 'phone'"):
        found = kinds_of(
            phone=15551234500 + np.arange(60) % 4,
            mobile=1_000_000 + np.arange(60),
            PhoneService=["yes", "no"] * 30,
            source=["web", "shop", "jo@example.org"] * 20,
        )
    assert [each.kind for each in found.values()][:3] == ["ignore", "number", "category"]
    assert found["source"].levels == ["shop", "web"]


@pytest.mark.parametrize(
    "text",
    ["2024-03-25 10:30", "01-02-2024 10:30", "1 234 567 890", "978-3-16-148410-0", "12345-6789",
     "+12.5", "@airline late again", "3@4.50", "192.168.100.200", "0002-3227-30"],
)  # fmt: skip
def test_dates_amounts_and_codes_are_no_contacts(text):
    assert without_contacts(text) == text


@pytest.mark.filterwarnings("default::tabgrove.InputWarning")
def test_the_commands_name_no_one(run):
    people = PEOPLE.assign(email=[f"person{i % 80}@example.org" for i in range(320)], spent=SPENT)
    people["member_no"] = [f"M{7000 + i % 64}" for i in range(320)]
    people["town"] = ["Zzyzx", "ZZYZX", *people["town"][2:]]
    people["visits"] = ["ask Zzyzx", *(i % 30 for i in range(319))]  # which a warning quotes
    people.to_csv("people.csv", index=False)
    run(f"fit people.csv --target spent --report people.html {SMALL_NODE}")
    run("export people.tabgrove")
    description = zipfile.ZipFile(io.BytesIO(Path("people.tabgrove").read_bytes())).read(
        "model.json"
    )
    report = Path("people.html").read_bytes()
    assert b"so 1 other cell(s), such as" in report
    for content in (description, Path("people.onnx").read_bytes(), report):
        assert b"Bergen" in content
        assert not any(word in content for word in (b"@example", b"M70", b"Zzyzx", b"ZZYZX"))
    assert (
        str(int(PEOPLE["salary"].max()))[:4].encode() not in report.split(b"How the table was")[1]
    )


@pytest.mark.filterwarnings("ignore::tabgrove.DependenceWarning")
def test_what_one_persons_many_rows_share_is_not_stored():
    rng, who = np.random.default_rng(0), np.arange(100).repeat(5)
    X = pd.DataFrame({"patient": [f"P{each}" for each in who], "x": rng.normal(size=500)})
    X["job"] = np.r_[["pope"] * 5, np.array(["nurse", "baker"])[who[5:] % 2]]
    X["note"] = [f"{'zyxwv' * int(each == 0)} visit {i} was fine" for i, each in enumerate(who)]
    y = rng.normal(size=100)[who] + rng.normal(size=500)
    fitted = fitted_of(LinearRegressor(**LINEAR, nested=False).fit(X, y))
    assert fitted.schema.columns[2].levels == ["baker", "nurse"]
    own = np.flatnonzero(FOR_SCORES.count_texts(["zyxwv"])[2**FOR_SCORES.bits :])
    buckets = fitted.schema.columns[3].scorer.vocabulary.buckets
    assert not np.isin(own + 2**FOR_SCORES.bits, buckets).any()


def test_a_pretrainer_leaves_out_a_persons_key():
    X = PEOPLE.assign(patient=[f"P{i % 80}" for i in range(320)])
    with pytest.warns(DependenceWarning, match="Left out 'patient'"):
        model = TabNetPretrainer(n_d=4, max_epochs=1, verbose=0).fit(X)
    assert model.column_kinds_["patient"] == "ignore"


def daily(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": pd.date_range("2024", periods=80).repeat(4), name: list("abcd") * 80})
    return X, rng.normal(500, 50, 320)


@pytest.mark.parametrize(("name", "is_kept"), [("shop", True), ("patient", False)])
def test_the_last_targets_of_a_shop_are_stored_but_not_those_of_a_person(name, is_kept):
    X, y = daily(name)
    model = LinearRegressor(**LINEAR, time_column="day", series_column=name).fit(X, y)
    stored = numbers_in(fitted_of(model).to_state())
    assert np.isin(y[-4:].astype(np.float32), stored).tolist() == [is_kept] * 4
    assert LATEST in model.oof_baselines_
    assert not hasattr(pickle.loads(pickle.dumps(model)), "oof_baselines_")


def test_single_rows_last_targets_are_rounded_and_short_series_forgotten():
    y = np.random.default_rng(0).normal(500, 50, (100, 1))
    times, weight = np.arange(100.0), np.ones(100)
    whole = Timeline(times, np.zeros(100, int), False, [0])
    kept = NaiveForecaster.learn(whole, y, weight, 7, anonymous=True).recent
    assert 0 < np.abs(kept - y[:-8:-1]).min() <= np.abs(kept - y[:-8:-1]).max() < 50 / 8
    named = Timeline(times, np.r_[np.zeros(97, int), 1, 1, 2], False, [0, 1])
    assert_array_equal(NaiveForecaster.learn(named, y, weight, 7, anonymous=True).series, [0])
