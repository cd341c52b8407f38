"""What breaks for users of similar libraries, beyond `test_contract.py`, for every estimator."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, labels_of, mixed_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

from tabgrove import (
    DriftWarning,
    InputError,
    LeakWarning,
    NODEClassifier,
    NODERegressor,
    TrainingError,
    load,
)

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)


@pytest.fixture(scope="module")
def fitted(regressor):
    return regressor().fit(X, SIGNAL)


def test_columns_are_found_in_any_order_and_case(fitted):
    assert_array_equal(
        fitted.predict(X_NEW.iloc[:, ::-1].rename(columns=str.upper)), fitted.predict(X_NEW)
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colour": "mauve"}, "'colour' is unseen in 100%"),
        (
            {"size": X_NEW["size"].where(X_NEW.index % 4 > 0)},
            "'size' is missing in 25% .* 0% in training",
        ),
        ({"noise": X_NEW["noise"] * 1000}, "'noise' is out of range"),
        ({"joined": None}, "'joined' is missing"),
    ],
)
def test_changed_input_gets_one_warning_per_column(fitted, change, message):
    with pytest.warns(DriftWarning, match=message) as caught:
        fitted.predict(X_NEW.assign(**change))
    assert len(caught) == 1


def test_rows_like_the_training_rows_get_no_warning(fitted):
    with warnings.catch_warnings(action="error", category=DriftWarning):
        fitted.predict(X_NEW.assign(joined=X_NEW["joined"] + pd.Timedelta(days=999)))
        for row in range(30):
            fitted.predict(X_NEW[row : row + 1])


@pytest.mark.parametrize(
    ("kind", "y", "leak"),
    [
        (NODERegressor, SIGNAL, np.exp(SIGNAL)),
        (NODEClassifier, labels_of(SIGNAL), SIGNAL),
        (NODEClassifier, labels_of(SIGNAL), np.where(SIGNAL > 0, X["colour"], "closed")),
        (NODEClassifier, labels_of(SIGNAL), X["size"].where(SIGNAL > 0)),
    ],
)
def test_a_column_that_gives_the_target_away_gets_a_warning(kind, y, leak):
    with pytest.warns(LeakWarning, match="'leak'") as caught:
        kind(**QUICK).fit(X.assign(leak=leak), y)
    assert len(caught) == 1


def test_free_text_is_learned_from_and_survives_the_file(classifier, tmp_path):
    rng = np.random.default_rng(0)
    y, words = (
        rng.integers(0, 2, 500),
        ["parcel", "came", "today", "the", "shop", "was", "and", "very"],
    )
    moods = np.array([["terrible", "broken"], ["excellent", "lovely"]])[y, rng.integers(0, 2, 500)]
    texts = pd.DataFrame({"review": [" ".join([*rng.choice(words, 5), mood]) for mood in moods]})
    model = classifier().fit(texts[:400], y[:400])
    model.save(tmp_path / "m")
    assert model.column_kinds_ == {"review": "text"}
    assert load(tmp_path / "m").score(texts[400:], y[400:]) > 0.9
    assert model.predict([{"review": "LOVELY shop"}, {"review": None}])[0] == 1
    with pytest.raises(InputError, match="ONNX cannot hold the text column 'review'"):
        model.to_onnx(tmp_path / "m.onnx")


@pytest.mark.parametrize(("n_rows", "batch_size"), [(100, 1024), (101, 4)])
def test_awkward_batches_still_learn(network_regressor, n_rows, batch_size):
    model = network_regressor(
        batch_size=batch_size, max_epochs=60 if batch_size > 4 else 5, n_bags=1, validation=None
    )
    columns = ["size", "colour"]
    assert model.fit(X[columns][:n_rows], SIGNAL[:n_rows]).score(X_NEW[columns], SIGNAL_NEW) > 0.5


def test_divergence_is_an_error_and_never_a_model(network_regressor):
    model = network_regressor(learning_rate=1e30, loss="poisson")
    with pytest.raises(TrainingError, match="Lower learning_rate"), np.errstate(all="ignore"):
        model.fit(X, SIGNAL.abs())
    assert not hasattr(model, "n_bags_")


def test_partial_fit_goes_on_and_takes_classes_that_come_later(network_classifier):
    model, y = (
        network_classifier(batch_size=16),
        pd.qcut(X["size"], 3, labels=list("abc")).astype(str),
    )
    model.partial_fit(X[y != "c"], y[y != "c"], classes=list("abc"))
    assert model.classes_.tolist() == list("abc")
    before = model.predict_proba(X)[y == "c", 2].mean()
    for _ in range(5):
        model.partial_fit(X, y)
    assert model.predict_proba(X)[y == "c", 2].mean() > max(0.005, 5 * before)
    assert model.get_params() == network_classifier(batch_size=16).get_params()


def test_the_torch_module_computes_the_models_raw_output(network_regressor):
    model = network_regressor(n_bags=1).fit(X, SIGNAL)
    out = model.torch_module()(model.torch_inputs(X_NEW))
    raw = (out[0] if isinstance(out, tuple) else out)[:, 0]
    assert_allclose(
        raw.detach().numpy() * SIGNAL.std(ddof=0) + SIGNAL.mean(), model.predict(X_NEW), atol=2e-3
    )
    assert raw.requires_grad


def test_mixed_precision_learns_as_well(network_regressor):
    model = network_regressor(mixed_precision=True, n_bags=1).fit(X, SIGNAL)
    assert r2_score(SIGNAL_NEW, model.predict(X_NEW)) > 0.85
