import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from exporting import feed
from helpers import LINEAR, MEMBERS, labels_of, mixed_table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from tabgrove import (
    AutoClassifier,
    AutoRegressor,
    DeepForestRegressor,
    InputError,
    InputWarning,
    LinearRegressor,
    MLPRegressor,
    NODEClassifier,
    NODERanker,
    NODERegressor,
    TabNetRegressor,
    TabPETRegressor,
    load,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::tabgrove.DriftWarning", "ignore::tabgrove.CompactWarning"
)

X, SIGNAL = mixed_table(600)
X = X.astype({"count": float})
# Within these waves the truth runs against the constraints, so only they can keep a model in line.
WAVY = SIGNAL + np.sin(4 * X["size"]) - np.cos(2 * X["count"].fillna(0)) - X["count"].fillna(0) / 9
RULES = {"size": 1, "count": -1, "noise": 1}
HELD = {"monotonic_cst": RULES, "n_bags": 2, "random_state": 0, "verbose": 0}
MODELS = {
    "node": (NODERegressor(**HELD, n_trees=60), WAVY),
    "classes": (NODEClassifier(**HELD, n_trees=60, depth=4), labels_of(WAVY)),
    "pairs": (NODERegressor(**HELD, n_trees=60, max_interaction=2, loss="gamma"), np.exp(WAVY / 3)),
    "quantiles": (NODERegressor(**HELD, n_trees=40, loss="quantile", quantile=[0.3, 0.4]), WAVY),
    "linear": (LinearRegressor(**HELD), WAVY),
    "blend": (AutoRegressor(**HELD, members=["linear", {"family": "node", "n_trees": 40}]), WAVY),
    "default blend": (AutoClassifier(**HELD), labels_of(WAVY)),
    "compact": (AutoRegressor(**HELD, members=["linear", "node"], compact=True), WAVY),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    estimator, y = MODELS[request.param]
    return estimator.fit(X, y)


def outputs(model, rows):
    found = model.predict_proba(rows)[:, 1] if hasattr(model, "classes_") else model.predict(rows)
    return found.reshape(len(rows), -1)


def steps_along(predict, rows, name, values):
    """How each row's outputs change as that column goes through the values, in their order."""
    grid = rows.loc[rows.index.repeat(len(values))].assign(**{name: np.tile(values, len(rows))})
    return np.diff(predict(grid).reshape(len(rows), len(values), -1), axis=1)


def test_no_step_goes_the_wrong_way_not_even_by_rounding(model):
    seen = np.unique(X["size"].astype(np.float32))[::3]
    values = np.unique([-np.inf, -1e9, -9, *seen, *np.nextafter(seen, 9), *range(10), 1e9, np.inf])
    for name, direction in RULES.items():
        steps = direction * steps_along(lambda rows: outputs(model, rows), X[:25], name, values)
        assert steps.min() >= 0
        assert name != "size" or steps.max() > 0


@given(st.integers(0, 2**32 - 1), st.lists(st.floats(0, 1e40), min_size=3, max_size=3))
def test_generated_rows_keep_to_all_constraints_at_once(model, seed, rises):
    rng = np.random.default_rng(seed)
    rows = X.apply(lambda cells: cells.sample(12, random_state=rng).reset_index(drop=True))
    rows["size"] *= rng.choice([1, 1e-20, 1e20], 12)
    rows.loc[:2, "colour"] = "mauve"
    moved = {
        name: rows[name] + sign * by for (name, sign), by in zip(RULES.items(), rises, strict=True)
    }
    alone = np.vstack([outputs(model, rows[i : i + 1]) for i in range(2)])
    after = outputs(model, rows.assign(**moved))
    assert (after >= outputs(model, rows)).all()
    assert (after[:2] >= alone).all()


def test_the_saved_model_and_the_export_keep_to_them_too(model, tmp_path):
    model.save(tmp_path / "m")
    assert (outputs(loaded := load(tmp_path / "m"), X) == outputs(model, X)).all()
    assert loaded.monotonic_cst == RULES
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")

    def predict(rows):
        found = session.run(None, feed(rows))[-1].reshape(len(rows), -1)
        return found[:, 1:] if hasattr(model, "classes_") else found

    assert_allclose(predict(X), outputs(model, X), atol=1e-5)
    for name, direction in RULES.items():
        assert (direction * steps_along(predict, X[:20], name, np.linspace(-9, 12, 211))).min() >= 0


def test_constraints_that_are_true_cost_nothing():
    (new, truth), noise = mixed_table(seed=1), np.random.default_rng(5).normal(size=600)
    scores = [
        NODERegressor(**HELD | {"monotonic_cst": rules}, max_interaction=1)
        .fit(X, SIGNAL + noise)
        .score(new, truth)
        for rules in (None, {"size": 1})
    ]
    assert scores[1] > max(0.9, scores[0] - 0.005)


def test_the_linear_model_is_least_squares_with_bounds():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 5)) + rng.normal(size=(300, 1))
    y = x @ [1, -1, 0.5, 2, -0.5] + rng.normal(size=300)
    settings = {"penalty": 1e-3, "curves": False, "validation": None, "n_bags": 1}
    model = LinearRegressor(**LINEAR | settings, monotonic_cst=[1, 1, -1, 0, -1]).fit(x, y)
    bounds = np.array([[0, 0, -1, -1, -1, -1], [1, 1, 0, 1, 0, 1]]) * 99
    design = np.c_[x, np.ones(300)]
    assert_allclose(model.predict(x), design @ lsq_linear(design, y, bounds).x, atol=0.02)


def test_they_are_about_the_positive_class():
    settings = HELD | {"monotonic_cst": {"size": -1}, "n_trees": 20, "positive_class": "no"}
    model = NODEClassifier(**settings).fit(X, labels_of(SIGNAL))
    steps = steps_along(lambda rows: model.predict_proba(rows)[:, 0], X[:9], "size", [-2, 0, 2])
    assert steps.max() < 0


def test_a_ranker_keeps_to_them():
    grades = pd.qcut(WAVY, 4, labels=False)
    model = NODERanker(**HELD, n_trees=30, loss="listwise", max_interaction=2)
    model.fit(X, grades, qid=X.index % 40)
    steps = steps_along(model.predict, X[:20], "size", np.linspace(-3, 3, 50))
    assert steps.min() >= 0 < steps.max()


@pytest.mark.parametrize(
    "kind", [DeepForestRegressor, MLPRegressor, TabNetRegressor, TabPETRegressor]
)
def test_other_families_refuse_before_they_read_a_row(kind):
    with pytest.raises(InputError, match=f"{kind.__name__} cannot keep to monotonic_cst"):
        kind(**HELD).fit(None, None)


def test_the_blend_leaves_out_members_that_cannot():
    with pytest.warns(InputWarning, match="'deep-forest' cannot keep to monotonic_cst"):
        model = AutoRegressor(**HELD, members=MEMBERS).fit(X, WAVY)
    assert list(model.leaderboard_.index) == ["node"]
    with pytest.raises(InputError, match="Add 'node' or 'linear'"):
        AutoRegressor(**HELD, members=["mlp"]).fit(X, WAVY)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotonic_cst": {"colour": 1}}, "'colour', which is read as 'category'"),
        ({"monotonic_cst": {"joined": 1}}, "'joined', which is read as 'date'"),
        ({"monotonic_cst": {"sise": 1}}, "Is 'size' meant"),
        ({"monotonic_cst": {"size": 2}}, "1 .rising., -1 .falling. or 0"),
        ({"monotonic_cst": [1, 0]}, "2 entries for 7 columns"),
        ({"n_layers": 2, "init": "random"}, "cannot take init or n_layers"),
    ],
)
def test_what_cannot_hold_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        NODERegressor(**HELD | settings).fit(X, WAVY)


def test_many_classes_and_further_epochs_are_refused():
    with pytest.raises(InputError, match="there are 3 classes"):
        NODEClassifier(**HELD).fit(X.drop(columns="colour"), X["colour"])
    with pytest.raises(InputError, match="partial_fit"):
        NODERegressor(**HELD, n_trees=5).fit(X, WAVY).partial_fit(X, WAVY)


def test_the_flags_name_the_columns(run):
    fit = "fit train.csv --target answer --model node --set n_trees=20 --out m"
    run(f"{fit} --increasing SIZE --increasing noise --decreasing 3")
    assert load("m").monotonic_cst == RULES
    assert "both --increasing and" in run(f"{fit} --increasing size --decreasing size", 2).err
    scores = json.loads(run("evaluate m new.parquet --json").out)["scores"]
    assert scores["gini"]["value"] == pytest.approx(2 * scores["roc_auc"]["value"] - 1)
