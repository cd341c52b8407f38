"""The blend finds columns that the table lacks, and they are a part of the model."""

import json

import numpy as np
import pandas as pd
import pytest
from exporting import assert_exports
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest
from sklearn.metrics import log_loss, roc_auc_score

from tabgrove import AutoClassifier, AutoRegressor, load
from tabgrove.auto.portfolio import Candidate, Portfolio
from tabgrove.inputs import formula_search, subset_search
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.inputs.formulas import MINUS, NOTHING, OVER, PLUS, TIMES, Formula, learn_formulas
from tabgrove.inputs.residuals import Residuals
from tabgrove.inputs.searched import SearchedColumns, search_columns
from tabgrove.inputs.subsets import learn_subset
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.targets.samples import Sample

QUICK = {"n_bags": 3, "random_state": 0, "verbose": 0}


@pytest.fixture(autouse=True, scope="module")
def only_small_members():
    """The usual portfolio, less its forests and MLPs, and with few trees."""
    named = Portfolio._of.__func__

    def small(cls, first, later):
        trees = [Candidate("node", {"n_trees": 60, "max_epochs": 2})]
        return named(cls, first[:1] + trees, [Candidate("mlp", {"max_epochs": 8, "width": 32})])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Portfolio, "_of", classmethod(small))
        yield


def loans(n_rows, seed=0):
    """The risk rises and falls quickly with a ratio, and with the days between two dates."""
    rng = np.random.default_rng(seed)
    income, ratio, days = (
        rng.lognormal(10, 2, n_rows),
        rng.random(n_rows),
        rng.integers(30, size=n_rows),
    )
    asked = pd.Timestamp("2015") + pd.to_timedelta(rng.integers(3000, size=n_rows), "D")
    X = pd.DataFrame({"debt": ratio * income, "income": income, "age": rng.normal(40, 9, n_rows)})
    X = X.assign(
        asked=asked, paid=asked + pd.to_timedelta(days, "D"), town=rng.choice(list("abc"), n_rows)
    )
    X.loc[::50, "debt"], X.loc[1::50, "income"] = np.nan, 0
    return X, np.sin(12 * ratio) + (days % 20 > 9) + rng.normal(0, 0.3, n_rows)


def households(n_rows, seed=0):
    """Each combination of three numbers and a category has a level of its own."""
    rng, levels = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(4,) * 4)
    codes = rng.integers(4, size=(n_rows, 7))
    X = pd.DataFrame(codes * 1.5 - 1.5, columns=list("abcdefg"))
    X["d"] = X["d"].map("kind {}".format)
    X["a"] = X["a"].where(codes[:, 0] < 3)
    return X, levels[tuple(codes[:, :4].T)] + rng.normal(0, 0.3, n_rows) > 0


(X, Y), (X_NEW, Y_NEW) = loans(1500), loans(1000, seed=1)


def sample_of(X, y, **more):
    schema, n = Schema.learn(frame := as_frame(X)), len(X)
    y = np.asarray(y, float)[:, None]
    return schema, Sample(schema.encode(frame), np.arange(n), y, np.ones(n, np.float32), **more)


def residuals_of(sample, n_folds):
    slopes = np.ascontiguousarray(sample.y.T - sample.y.mean(), np.float32)
    starts = np.r_[np.arange(n_folds + 1) * len(sample) // n_folds, len(sample)]
    return Residuals(sample, starts, slopes, np.full_like(slopes, slopes.var()))


@pytest.fixture(scope="module")
def model(only_small_members):
    return AutoRegressor(**QUICK, validation="random").fit(X, Y)


def test_a_ratio_and_a_difference_of_dates_are_found_and_named(model):
    assert {"debt / income", "asked - paid"} == set(model.searched_columns_[:2])
    plain = AutoRegressor(**QUICK, validation="random", search_columns=False).fit(X, Y)
    assert plain.searched_columns_ == []
    assert "node-searched" not in plain.leaderboard_.index
    assert plain.score(X_NEW, Y_NEW) < 0.5 < 0.75 < model.score(X_NEW, Y_NEW)
    questions = model.member("node-searched").tree_rules().questions["question"]
    assert questions.str.match(r"(debt / income|asked - paid) > ").any()


def test_they_are_saved_exported_and_explained_by_the_users_columns(model, tmp_path):
    model.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict(X_NEW), model.predict(X_NEW))
    assert load(tmp_path / "m").searched_columns_ == model.searched_columns_
    assert_exports(model, tmp_path, X_NEW)
    explained = model.explain(X_NEW[:20])
    assert_allclose(
        (explained.base_values + explained.values.sum(1))[:, 0], model.predict(X_NEW[:20])
    )
    assert set(X.columns[np.argsort(model.feature_importances_)[:2]]) == {"age", "town"}


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [
        ({"compact": True}, {}),
        ({"time_column": "asked", "nested": False}, {}),
        ({"refit": True}, {}),
        ({}, {"X_val": X_NEW[:300], "y_val": Y_NEW[:300]}),
        ({"validation": None}, {}),
        ({"loss": "absolute_error"}, {}),
    ],
)
@pytest.mark.filterwarnings("ignore::tabgrove.CompactWarning")
def test_every_kind_of_fit_keeps_them(settings, arguments):
    model = AutoRegressor(**QUICK | settings).fit(X, Y, **arguments)
    assert "debt / income" in model.searched_columns_
    assert model.score(X_NEW, Y_NEW) > 0.5  # which no fit without them reaches


def test_rows_that_agree_in_some_columns_share_their_mean(tmp_path):
    (X, y), (X_new, y_new) = households(3000), households(2000, seed=1)
    model, plain = (AutoClassifier(**QUICK, search_columns=x).fit(X, y) for x in (True, False))
    assert model.searched_columns_[0] == "rows with the same 'a', 'b', 'c', 'd'"
    found, before = (log_loss(y_new, each.predict_proba(X_new)) for each in (model, plain))
    assert found < 0.8 * before
    assert log_loss(y, model.oof_predictions_) == pytest.approx(found, rel=0.25)
    X_new.loc[:9, "b"], X_new.loc[10:19, "c"] = 7.25, -0.0
    model.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict_proba(X_new), model.predict_proba(X_new))
    assert_exports(model, tmp_path, X_new)


def test_on_noise_the_score_stays_at_chance_even_if_every_fold_takes_columns(monkeypatch):
    monkeypatch.setattr(formula_search, "_FALSE_FINDS", 2000)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 25)), rng.integers(2, size=600)
    model = AutoClassifier(**QUICK, prune=False).fit(x, y)
    assert model.leaderboard_["score"]["node-searched"] < -0.685
    assert roc_auc_score(y, model.oof_predictions_[:, 1]) < 0.57


def test_a_folds_held_out_targets_have_no_say_in_its_columns():
    X, y = loans(1200)
    y[:400] = np.sin(X["age"] * np.log(X["income"] + 1))[:400]
    (schema, sample), other = sample_of(X, y), y.copy()
    other[:400] = y[:400][::-1]  # with the same mean and variance
    first, second = (
        search_columns(schema, residuals_of(each, 3), 1e7)
        for each in (sample, sample_of(X, other)[1])
    )
    assert first[0] == second[0]
    assert first[0].formulas


def test_chance_scores_are_no_higher_than_a_standard_normals():
    rng = np.random.default_rng(0)
    residuals = residuals_of(sample_of(X, rng.normal(size=len(X)))[1], 2)
    bins = rng.integers(24, size=(500, len(X)), dtype=np.uint8)
    scores = formula_search._scores(bins, *residuals[1:])[:, 0]
    assert kstest(scores, "norm", alternative="less").pvalue > 0.01
    assert scores.std() > 0.8
    keys = rng.integers(150, size=(300, len(X)), dtype=np.int32)
    scores = [
        subset_search._scores(own, residuals.starts, residuals.slopes[0])[0, 1] for own in keys
    ]
    assert kstest(scores, "norm").pvalue > 0.01


@given(st.integers(0, 99), st.integers(1, 4))
def test_keys_number_the_distinct_rows(seed, n_columns):
    codes = np.random.default_rng(seed).integers(6, size=(4, 200), dtype=np.int32)
    keys = subset_search._numbered_keys(codes, np.arange(n_columns), np.full(4, 6))
    assert_array_equal(keys, pd.MultiIndex.from_arrays(codes[:n_columns]).factorize()[0])


@given(*[st.sampled_from([MINUS, PLUS, TIMES, OVER])] * 2, st.booleans())
def test_a_formula_computes_what_its_words_say(first, second, is_pair):
    X = pd.DataFrame(
        np.random.default_rng(0).integers(0, 9, (90, 3)) + np.array([0, 0, 10**6]),
        columns=list("abc"),
    )
    schema, sample = sample_of(X, np.zeros(90))
    formula = Formula(2, first, 1, NOTHING if is_pair else second, 0)
    offsets = tuple(each.centre for each in schema.columns)
    inputs, found = learn_formulas(sample, (formula,), offsets, None), np.zeros((90, 2), np.float32)
    inputs.fill(sample.table, found, 0)
    words = formula.in_words(schema)
    expected = X.astype(float).eval(words).replace([np.inf, -np.inf], np.nan)
    assert_allclose(found[:, 0], expected.fillna(0), rtol=1e-6)
    assert_array_equal(found[:, 1], expected.isna())


@pytest.mark.parametrize("n_each", [1, 3])
def test_a_subset_stores_only_what_three_people_share(n_each):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"a": rng.integers(150, size=400) / 7, "b": rng.integers(2, size=400)})
    who = people.index.repeat(n_each)
    sample = sample_of(people.iloc[who], who % 2, group=who.to_numpy())[1]
    inputs = learn_subset(sample, (0, 1))
    counts = people["a"].astype(np.float32).value_counts()
    assert_array_equal(inputs.subset.levels[0], np.sort(counts.index[counts >= 3]))
    coded = inputs.subset.table_of(sample.table)
    assert np.bincount(inputs.means.cross.codes(coded.codes, coded.layout))[1:].min() == 3 * n_each


def test_no_training_rows_own_target_is_in_its_subsets_mean():
    rng = np.random.default_rng(0)
    sample = sample_of(rng.integers(20, size=(2000, 2)), y := rng.normal(size=2000))[1]
    encoder = InputEncoder.fit(sample, "quantile", columns=SearchedColumns(subsets=((0, 1),)))
    hidden, plain = encoder.training_inputs(sample, rng), encoder.transform_rows(sample)
    assert abs(np.corrcoef(hidden[:, -1], y)[0, 1]) < 0.1 < 0.3 < np.corrcoef(plain[:, -1], y)[0, 1]


def test_with_constraints_there_is_no_search():
    assert AutoRegressor(**QUICK, monotonic_cst={"age": 1}).fit(X, Y).searched_columns_ == []


def test_more_cores_and_a_replay_give_the_same_model(model, monkeypatch, steady_machine):
    monkeypatch.setattr("tabgrove.runtime.threads._usable_cores", lambda _: 9)
    settings = QUICK | {"validation": "random"}
    assert_array_equal(AutoRegressor(**settings, n_jobs=9).fit(X, Y).predict(X), model.predict(X))
    timed = AutoRegressor(**settings, n_jobs=9, time_limit=100).fit(X, Y)
    assert timed.searched_columns_
    again = AutoRegressor(**settings, n_jobs=1, replay=timed.work_).fit(X, Y)
    assert_array_equal(again.predict(X), timed.predict(X))


def test_inspect_and_the_report_name_them(run, tmp_path):
    X.assign(risk=Y).to_csv("loans.csv", index=False)
    run("fit loans.csv --target risk --set n_bags=3 --out m.tabgrove --report m.html")
    assert "debt / income" in run("inspect m.tabgrove").out
    assert "debt / income" in json.dumps(json.loads(run("inspect m.tabgrove --json").out))
    assert "debt / income" in (tmp_path / "m.html").read_text("utf-8")
