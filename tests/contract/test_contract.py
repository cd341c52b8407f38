"""What every family promises. `helpers.py` lists the estimators."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import CLASSIFIERS, QUICK, REGRESSORS, labels_of, mixed_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabgrove import InputError, NODEClassifier, NODERanker, TabNetRegressor

WEIGHT_EQUIVALENCE = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "Repeated rows fall into other folds and batches; weights are tested at the loss.",
)
X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)
LABELS = labels_of(SIGNAL)


@pytest.mark.filterwarnings("ignore:No qid")
@parametrize_with_checks(
    [
        kind(**settings | {"n_bags": 1})
        for kind, settings in [*CLASSIFIERS, *REGRESSORS, (NODERanker, QUICK)]
    ],
    expected_failed_checks=lambda _: WEIGHT_EQUIVALENCE,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_raw_frame_works_in_pipelines_searches_and_cross_validation(classifier):
    pipeline = make_pipeline(FunctionTransformer(), classifier())
    assert cross_val_score(pipeline, X, LABELS, scoring="roc_auc", cv=2).min() > 0.95

    search = GridSearchCV(classifier(), {"n_bags": [1, 3]}, cv=2).fit(X, LABELS)
    assert search.best_estimator_.n_bags_ == search.best_params_["n_bags"]


def test_unseen_missing_and_extreme_cells_predict_finitely(regressor):
    model = regressor().fit(X.assign(flat=[np.nan] + [0.5] * 399, empty=None), SIGNAL)
    odd = X_NEW[:3].assign(colour="mauve", size=[np.inf, 1e300, np.nan], flat=9, empty="x")
    assert np.isfinite(model.predict(odd)).all()
    assert r2_score(SIGNAL_NEW, model.predict(X_NEW.assign(flat=0.5, empty=None))) > 0.85


@pytest.mark.parametrize("columns", [["size"], ["colour"], ["joined"]])
def test_a_table_of_one_kind_trains(classifier, columns):
    model = classifier().fit(X[columns], LABELS)
    assert_allclose(model.predict_proba(X_NEW[columns]).sum(axis=1), 1)


def test_constant_columns_alone_give_the_class_shares(classifier):
    model = classifier().fit(np.ones((200, 2)), np.arange(200) % 4 == 0)
    assert model.predict_proba(np.ones((1, 2)))[0, 1] == pytest.approx(0.25, abs=0.03)


def test_a_row_predicts_the_same_alone_and_among_thousands(classifier):
    model = classifier().fit(X, LABELS)
    together = model.predict_proba(pd.concat([X_NEW] * 8))[-400:]
    for row in (0, 17, 399):
        alone = model.predict_proba(X_NEW[row : row + 1])[0]
        assert_allclose(alone, together[row], rtol=0)
    assert model.predict_proba(X_NEW[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    "classes",
    [[100, 101, 102], ["low", "mid", "high"], [False, True], [1.0, 2.0], ["007", "7", "x"]],
)
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_predictions_are_the_users_own_labels(classes, container):
    assert_own_labels(NODEClassifier(**QUICK), classes, container)


def test_every_family_predicts_the_users_own_labels(classifier):
    assert_own_labels(classifier(), [100, 101, 102], list)


def assert_own_labels(model, classes, container):
    y = [classes[i] for i in pd.qcut(X["size"], len(classes), labels=False)]
    model.fit(X, container(y))
    assert model.classes_.tolist() == sorted(classes)
    assert_array_equal(model.predict(X), model.classes_[model.predict_proba(X).argmax(axis=1)])
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("rows", [1, 2])
def test_a_tiny_class_keeps_its_probability_column(classifier, rows):
    y = LABELS.where(np.arange(400) >= rows, "rare")
    model = classifier(n_bags=5).fit(X, y)
    assert model.classes_.tolist() == ["no", "rare", "yes"]
    assert (model.predict_proba(X_NEW) > 0).all()


def test_multi_label_probabilities_are_independent(classifier):
    def labels(X):
        return pd.DataFrame({"big": X["size"] > 0, "red": X["colour"] == "red", "never": False})

    model = classifier().fit(X, labels(X))
    assert (model.predict(X_NEW) == labels(X_NEW)).all(axis=1).mean() > 0.95
    assert model.predict_proba(X_NEW).sum(axis=1).max() > 1.5


def test_several_targets_keep_their_own_scales(regressor):
    def targets(X, signal):
        return np.c_[signal * 1e6 + 1e9, X["size"] * 1e-6]

    model = regressor().fit(X, targets(X, SIGNAL))
    scores = r2_score(targets(X_NEW, SIGNAL_NEW), model.predict(X_NEW), multioutput="raw_values")
    assert scores.min() > 0.85


def test_a_column_target_is_a_flat_one_and_a_constant_one_is_exact(regressor):
    flat = regressor().fit(X, SIGNAL).predict(X_NEW)
    assert_array_equal(regressor().fit(X, SIGNAL.to_frame()).predict(X_NEW), flat)
    for loss in ("squared_error", "absolute_error", "poisson"):
        assert_array_equal(regressor(loss=loss).fit(X, np.zeros(400)).predict(X_NEW), 0)
    assert_array_equal(regressor().fit(X, np.full(400, 0.1)).predict(X_NEW), 0.1)


@pytest.mark.parametrize(
    ("settings", "of_unit_exponential"),
    [
        ({"loss": "squared_error"}, 1),
        ({"loss": "poisson"}, 1),
        ({"loss": "absolute_error"}, np.log(2)),
        ({"loss": "quantile", "quantile": 0.9}, np.log(10)),
    ],
)
def test_each_loss_estimates_its_own_statistic(regressor, settings, of_unit_exponential):
    rng = np.random.default_rng(0)
    scale = rng.choice([1.0, 3.0], (8000, 1))
    fewer_steps = {"batch_size": 512} if "batch_size" in regressor.keywords else {}
    if regressor.func is TabNetRegressor:  # at its usual rate, the last steps jump about
        fewer_steps["learning_rate"] = 0.02
    model = regressor(**settings, **fewer_steps).fit(scale, rng.exponential(scale[:, 0]))
    assert_allclose(model.predict([[1], [3]]), np.array([1, 3]) * of_unit_exponential, rtol=0.12)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [({}, [1, 9]), ({"class_weight": {1: 9}}, [1, 1]), ({"class_weight": "balanced"}, [1, 1])],
)
def test_weights_shift_probabilities_as_repeated_rows_would(classifier, settings, weights):
    y = (np.arange(1000) % 10 == 0).astype(int)
    model = classifier(**settings).fit(np.ones((1000, 1)), y, np.array(weights)[y])
    assert model.predict_proba([[1]])[0, 1] == pytest.approx(0.5, abs=0.03)


def test_rows_without_weight_have_no_influence(regressor):
    weight = np.arange(400) % 2
    spoiled = regressor().fit(X[["size"]], SIGNAL.where(weight == 1, 1e6), weight)
    without = regressor().fit(X[["size"]][1::2], SIGNAL[1::2])
    assert_allclose(spoiled.predict(X_NEW), without.predict(X_NEW), atol=1e-4)


def test_calibration_lowers_the_held_out_loss_of_an_underfit_model():
    underfit = {"n_trees": 8, "max_epochs": 0, "boosting_rate": 0.05}
    fits = [NODEClassifier(**QUICK | underfit, calibrate=on).fit(X, LABELS) for on in (False, True)]
    raw, calibrated = (log_loss(labels_of(SIGNAL_NEW), fit.predict_proba(X_NEW)) for fit in fits)
    assert calibrated < 0.8 * raw
    assert fits[0].temperature_ == 1
    assert_array_equal(*(fit.predict(X_NEW) for fit in fits))


def test_many_levels_of_noise_leak_no_labels(classifier):
    rng = np.random.default_rng(0)
    noise, y = (
        pd.DataFrame({"id": [f"u{i}" for i in rng.integers(0, 600, 1200)]}),
        rng.integers(0, 2, 1200),
    )
    model = classifier(validation=None, n_bags=1).fit(noise[:800], y[:800])
    chance = log_loss(y[800:], DummyClassifier().fit(noise, y).predict_proba(noise[800:]))
    assert log_loss(y[800:], model.predict_proba(noise[800:])) < 1.06 * chance


def test_the_seed_decides_the_model_and_the_threads_do_not(regressor):
    model = regressor(n_jobs=1, n_bags=3)
    first = model.fit(X, SIGNAL).predict(X_NEW)
    assert_array_equal(model.fit(X, SIGNAL).predict(X_NEW), first)
    assert_array_equal(model.set_params(n_jobs=4).fit(X, SIGNAL).predict(X_NEW), first)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X_NEW), first)
    assert not np.array_equal(model.set_params(random_state=1).fit(X, SIGNAL).predict(X_NEW), first)


def test_embeddings_tell_the_target_and_belong_to_one_bag(network_regressor):
    model = network_regressor().fit(X, SIGNAL)
    seen, new = model.embed(X), model.embed(X_NEW)
    assert Ridge(1e-3).fit(seen.astype(float), SIGNAL).score(new, SIGNAL_NEW) > 0.85
    assert_allclose(model.embed(X_NEW[3:4])[0], new[3], atol=1e-5)
    assert not np.array_equal(model.embed(X, bag=1), seen)
    with pytest.raises(InputError, match="bag must be from 0 to 1"):
        model.embed(X, bag=2)


def test_help_describes_every_setting(classifier, regressor):
    for model in (classifier(), regressor()):
        described = re.findall(r"^([\w, ]+?) : ", type(model).__doc__, re.MULTILINE)
        assert set(", ".join(described).split(", ")) == set(model.get_params())


@pytest.mark.filterwarnings("ignore:.*It was left out")
def test_a_fit_that_fails_in_training_leaves_the_earlier_model_whole(classifier):
    model, scores = classifier(n_jobs=1).fit(X, LABELS), []
    before, attributes = model.predict_proba(X_NEW), dict(vars(model))

    def fail_after_a_score(*_, **__):
        scores.append(0.0)
        return scores[0] if len(scores) == 1 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        model.set_params(scoring=fail_after_a_score).fit(X[["size"]], X["colour"])
    assert_array_equal(model.predict_proba(X_NEW), before)
    assert [name for name in attributes if vars(model)[name] is not attributes[name]] == ["scoring"]


def test_verbose_zero_is_silent_and_progress_goes_to_standard_error(classifier, capfd):
    classifier(verbose=0).fit(X, LABELS)
    assert capfd.readouterr() == ("", "")
    classifier(verbose=1).fit(X, LABELS)
    out, err = capfd.readouterr()
    assert not out
    assert "2 of 2" in err


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"n_bags": 0}, {}, "n_bags must be a whole number of 1 or more, or 'auto'; got 0"),
        ({"validation": 1.5}, {}, "validation must be a number between 0 and 1"),
        ({"validation": "time"}, {}, "validation must be"),
        ({"time_limit": np.nan}, {}, "time_limit must be"),
        ({"scoring": "best"}, {}, "scoring='best' is unknown"),
        ({"scoring": "r2"}, {}, "scoring='r2' cannot score"),
        ({"class_weight": {"Yes": 2}}, {}, "class_weight names 'Yes'"),
        ({"class_weight": {"yes": -2}}, {}, "class_weight for 'yes'"),
        ({"time_column": "when"}, {}, "time_column names the column 'when'"),
        ({"time_column": "colour"}, {}, "time column 'colour' must hold dates"),
        ({}, {"y": LABELS[:9]}, "one entry for each of the 400 rows"),
        ({}, {"y": LABELS.where(SIGNAL < 3)}, "'answer' is missing"),
        ({}, {"y": ["a", "b", np.nan, "a"] * 100}, "is missing"),
        ({}, {"y": ["a", 1] * 200}, "mixes text"),
        ({}, {"y": SIGNAL}, "Use a regressor"),
        ({}, {"sample_weight": SIGNAL}, "sample_weight must be finite and not negative"),
        ({}, {"groups": X["town"]}, "groups is missing in row"),
        ({}, {"X_val": X}, "both X_val and y_val"),
        ({}, {"X_val": X, "y_val": ["maybe"] * 400}, "validation rows.*'maybe'"),
    ],
)
def test_bad_settings_and_arguments_are_named(classifier, settings, arguments, message):
    with pytest.raises(InputError, match=message):
        classifier(**settings).fit(**{"X": X, "y": LABELS, **arguments})
