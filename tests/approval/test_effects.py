import io

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import labels_of, mixed_table
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from tabgrove import InputError, NODEClassifier, NODERegressor, load, plot

pytestmark = pytest.mark.filterwarnings("ignore::tabgrove.DriftWarning")


def table(rows, seed):
    X, signal = mixed_table(rows, seed)
    X = X.drop(columns="joined").astype({"count": float, "town": object})
    X["year"] = 2000 + X.index % 9  # such a column is stored less its middle
    return X, signal + 2 * (X["noise"] > 0) * (X["count"] > 4) + (X["year"] > 2004)


X, SIGNAL = table(900, 0)
NEW = table(200, 1)[0]
NEW.loc[:9, ["size", "colour", "town"]] = np.nan, "mauve", "nowhere"
NEW.loc[10:19, "size"] = 1e6
SMALL = {"n_trees": 80, "n_bags": 2, "random_state": 0, "verbose": 0}


def line_of(cell, labels):
    """Find a cell in a table as a person would."""
    if pd.isna(cell):
        return "(missing)"
    bands = [each for each in labels if isinstance(each, pd.Interval) and float(cell) in each]
    return bands[0] if bands else cell if cell in labels else "(unseen)"


def looked_up(effects, rows):
    total = np.full(len(rows), effects.base)
    for term, found in effects.tables.items():
        lines = dict(found["effect"].items())
        labels = {name: list(found.index.unique(name)) for name in found.index.names}
        keys = [[line_of(cell, labels[name]) for cell in rows[name]] for name in labels]
        total += [
            lines[key] for key in (keys[0] if isinstance(term, str) else zip(*keys, strict=True))
        ]
    return total


@pytest.fixture(scope="module")
def model():
    return NODERegressor(**SMALL, max_interaction=2, n_interactions=3).fit(X, SIGNAL)


@pytest.mark.parametrize("output", ["no", "yes"])
def test_the_tables_of_a_refitted_classifier_include_its_shift(output):
    model = NODEClassifier(**SMALL, max_interaction=1, time_column="year").fit(X, labels_of(SIGNAL))
    chances = model.predict_proba(NEW)[:, int(output == "yes")]
    assert_allclose(expit(looked_up(model.effects(output), NEW)), chances, atol=1e-9)


def test_the_tables_add_up_to_the_predictions(model):
    for rows in (X[:200], NEW):
        assert_allclose(looked_up(model.effects(), rows), model.predict(rows), atol=1e-9)


def test_the_true_pair_is_found_and_effects_average_zero(model):
    tables = model.effects().tables
    pairs = [term for term in tables if not isinstance(term, str)]
    assert (pairs[0], len(pairs)) == (("noise", "count"), 3)
    colour = tables["colour"]
    assert colour["effect"]["red"] - colour["effect"]["blue"] == pytest.approx(2, abs=0.15)
    assert colour["share"]["red"] == pytest.approx((X["colour"] == "red").mean())
    assert colour["share"] @ colour["effect"] == pytest.approx(0, abs=1e-12)


def test_with_a_log_link_they_are_factors_of_the_exposure():
    years = np.random.default_rng(0).uniform(0.2, 1, len(X))
    claims = np.random.default_rng(1).poisson(years * np.exp(SIGNAL / 3))
    settings = {"max_interaction": 1, "n_bands": 5, "loss": "poisson", "exposure_column": "years"}
    model = NODERegressor(**SMALL, **settings).fit(X.assign(years=years), claims)
    effects = model.effects()
    assert set(effects.tables) <= set(X)
    size = effects.tables["size"]
    assert len(size) == 6
    assert_allclose(size["factor"], np.exp(size["effect"]))
    assert_allclose(3 * np.exp(looked_up(effects, NEW)), model.predict(NEW.assign(years=3)))


def test_classes_add_up_in_logits():
    model = NODEClassifier(**SMALL, max_interaction=2, positive_class="no").fit(
        X, labels_of(SIGNAL)
    )
    assert (model.effects().output, model.effects().link) == ("no", "logit")
    assert_allclose(expit(looked_up(model.effects(), NEW)), model.predict_proba(NEW)[:, 0])
    model = NODEClassifier(**SMALL, max_interaction=1).fit(X, pd.qcut(SIGNAL, 3, labels=False))
    logits = np.transpose([looked_up(model.effects(each), NEW) for each in range(3)])
    assert_allclose(softmax(logits, axis=1), model.predict_proba(NEW))
    with pytest.raises(InputError, match="Name one of 0, 1, 2"):
        model.effects()


def test_they_survive_saving_and_the_model_is_still_a_node(model, tmp_path):
    model.save(tmp_path / "m")
    pd.testing.assert_frame_equal(
        load(tmp_path / "m").effects().to_frame(), model.effects().to_frame()
    )
    assert (model.selectors().groupby("tree").sum().astype(bool).sum(axis=1) <= 2).all()
    with torch.no_grad():
        raw = model.torch_module()(model.torch_inputs(X))
    assert np.corrcoef(raw[:, 0], model.predict(X))[0, 1] > 0.98


def test_each_effect_is_drawn(model):
    for term, found in model.effects().tables.items():
        ax = plot.effect(model, term, ax=Figure().add_subplot())
        if term == "size":
            assert_allclose(ax.patches[0].get_data().values, found["effect"][:-1])
        assert set(found.index.names) <= {ax.get_xlabel(), ax.get_ylabel()}
    with pytest.raises(InputError, match="No effect of 'sise'"):
        plot.effect(model, "sise")


def test_a_model_that_is_no_sum_says_so():
    with pytest.raises(InputError, match="max_interaction"):
        NODERegressor(**SMALL, max_epochs=0).fit(X, SIGNAL).effects()


def test_the_command_and_the_report_show_them(run, tmp_path):
    settings = "--set max_interaction=2 --set n_interactions=2 --set n_trees=30 --set n_bags=2"
    run(f"fit train.csv --target answer --model node {settings} --out m --report r.html")
    assert "The effect of colour" in (tmp_path / "r.html").read_text()
    found = pd.read_csv(io.StringIO(run("effects m").out))
    assert_allclose(found["effect"], load("m").effects().to_frame()["effect"])
    assert found.query("column == 'size'")["cell"].iloc[0].startswith("up to -")
    assert_allclose(
        pd.read_csv(io.StringIO(run("effects m --class no").out))["effect"], -found["effect"]
    )
