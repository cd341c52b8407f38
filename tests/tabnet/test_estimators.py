import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TABNET, labels_of, mixed_table
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy.stats import entropy
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabgrove import InputError, TabNetClassifier, TabNetPretrainer, TabNetRegressor, load
from tabgrove.datasets import make_syn
from tabgrove.tabnet.recipe import Recipe

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)
PRETRAINER = {"n_d": 16, "max_epochs": 25, "batch_size": 128, "random_state": 0, "verbose": 0}


def related_columns(rows, seed=0):
    """Every column tells of one hidden number."""
    rng = np.random.default_rng(seed)
    hidden = rng.normal(size=rows)
    table = pd.DataFrame({f"n{i}": hidden + rng.normal(0, 0.3, rows) for i in range(3)})
    table["price"] = 1e9 + 100 * hidden
    table["count"] = pd.array(np.round(10 * hidden), "Int64")
    table["side"] = pd.Categorical(np.where(hidden > 0, 7, -7))
    table["word"] = np.where(hidden > 0.5, "high", "low")
    table["day"] = pd.Timestamp("2020-06-01", tz="UTC") + pd.to_timedelta(hidden.round(1), "D")
    return table, hidden


@pytest.fixture(scope="module")
def pretrainer():
    return TabNetPretrainer(**PRETRAINER).fit(related_columns(2000)[0])


@parametrize_with_checks([TabNetPretrainer(**PRETRAINER | {"max_epochs": 1})])
def test_scikit_learns_checks_of_the_pretrainer(estimator, check):
    check(estimator)


def test_masks_follow_the_columns_that_matter_for_each_row():
    train, test = make_syn(5, 8000, random_state=0), make_syn(5, 2000, random_state=1)
    model = TabNetClassifier(n_bags=1, max_epochs=30, random_state=0, verbose=0).fit(*train[:2])
    best = roc_auc_score(test.y, test.probability)
    assert roc_auc_score(test.y, model.predict_proba(test.X)[:, 1]) > best - 0.03
    masks = model.masks(test.X)
    assert (masks.aggregate * test.relevant).sum(axis=1).mean() > 0.75 > test.relevant.mean() * 2
    by_the_paper = np.einsum("rs,rsc->rc", masks.step_weights, masks.steps)
    assert_allclose(masks.aggregate, by_the_paper / by_the_paper.sum(1, keepdims=True), atol=1e-5)


def test_sharp_masks_leave_little_on_columns_that_do_not_matter():
    train, test = make_syn(6, random_state=10), make_syn(6, 2000, random_state=11)
    model = TabNetClassifier.from_preset("sharp-masks", n_bags=1, random_state=0, verbose=0)
    masks = model.fit(train.X, train.y).masks(test.X)
    assert (masks.aggregate * test.relevant).sum(axis=1).mean() > 0.92  # the defaults have 0.87


def test_masks_have_one_entry_per_column_and_groups_share_theirs():
    model = TabNetRegressor(**TABNET, column_groups=[["size", 4]]).fit(X.assign(flat=1), SIGNAL)
    for bag in (None, 1):
        masks = model.masks(X_NEW.assign(flat=1), bag=bag)
        assert list(masks.aggregate) == [*X.columns, "flat"]
        assert_allclose(masks.steps.sum(axis=2), np.ones((400, 3)), atol=1e-5)
        assert_array_equal(masks.aggregate["size"], masks.aggregate["member"])
        assert not masks.aggregate["flat"].any()


def test_the_sparsity_loss_sharpens_the_masks():
    fits = [TabNetRegressor(**TABNET, lambda_sparse=w).fit(X, SIGNAL) for w in (0, 0.3)]
    loose, sharp = (entropy(fit.masks(X, bag=0).steps, axis=2).mean() for fit in fits)
    assert sharp < loose / 2


def test_the_plain_path_trains_the_same_model():
    settings = TABNET | {"max_epochs": 1, "validation": None, "n_bags": 1, "learning_rate": 1e-3}
    fits = [TabNetRegressor(**settings, fused=on).fit(X, SIGNAL) for on in (False, True)]
    assert_allclose(*(fit.predict(X_NEW) for fit in fits), atol=2e-3)


@pytest.mark.parametrize("batch_size", [4, 1024])
def test_awkward_batches_still_learn(batch_size):
    settings = {"batch_size": batch_size, "virtual_batch_size": 3 + batch_size // 8}
    settings["learning_rate"] = 0.01 if batch_size < 10 else 0.04  # or luck decides on four rows
    model = TabNetRegressor(
        **TABNET | settings | {"validation": None, "max_epochs": 40, "n_bags": 1}
    )
    assert model.fit(X[["size"]][:101], X["size"][:101]).score(X_NEW, X_NEW["size"]) > 0.4


@pytest.mark.parametrize(
    ("name", "steps", "last_rate"),
    [
        ("paper", 130_000, 0.02 * 0.95**260),
        ("paper-poker", 50_000, 0.01 * 0.95**100),
        ("paper-adult", 7700, 0.02 * 0.4**3.08),
        ("paper-syn", 4000, 0.02 * 0.7**20),
    ],
)
def test_the_presets_take_the_papers_steps_and_rates(name, steps, last_rate):
    model = TabNetClassifier.from_preset(name)
    recipe = Recipe.of(model, 1000, 10, validated=True)
    assert recipe.max_epochs * recipe.steps_per_epoch == steps
    assert (recipe.patience is None) == (name != "paper-poker")
    assert recipe.learning_rate * recipe.rate_curve(100)(steps) == pytest.approx(last_rate)


def test_the_glorot_start_has_torchs_spread():
    model = TabNetRegressor(init="glorot", n_d=40, max_epochs=0, n_bags=1, verbose=0)
    encoder = model.fit(X, SIGNAL).torch_module().body.encoder
    matrix = encoder.design.stack.matrix(encoder.transformers.linear.detach(), 0, 1)
    expected = torch.nn.init.xavier_uniform_(torch.empty_like(matrix))
    assert matrix.abs().max().item() == pytest.approx(expected.abs().max().item(), rel=0.01)


def test_the_papers_preset_learns_from_unscaled_columns():
    model = TabNetClassifier.from_preset("paper", n_d=8, n_a=8, max_epochs=1, random_state=0)
    table = X[["size", "colour"]].assign(size=X["size"] * 1e4 + 5e4)
    assert model.set_params(verbose=0).fit(table, SIGNAL > 0).score(table, SIGNAL > 0) > 0.9


def test_pretraining_fills_cells_of_every_kind_in_their_own_types(pretrainer, tmp_path):
    whole, _ = related_columns(800, seed=1)
    gaps = np.arange(800)[:, None] % 8 == np.arange(8)
    table = whole.mask(gaps).set_axis(np.arange(800)[::-1])
    filled = pretrainer.fill_missing(table)
    assert_frame_equal(filled.mask(gaps), table)
    assert_series_equal(filled.dtypes, table.dtypes)
    for number, name in enumerate(whole):
        found, truth = (
            each[name].iloc[number::8].reset_index(drop=True) for each in (filled, whole)
        )
        if name in ("side", "word"):
            assert (found == truth).mean() > 0.85
        else:
            assert abs(found - truth).mean() < 0.5 * truth.std()
    pretrainer.save(tmp_path / "m")
    assert_frame_equal(load(tmp_path / "m").fill_missing(table), filled)


def test_a_pretrained_start_is_kept_and_survives_a_search(pretrainer, tmp_path):
    (table, hidden), (new, new_hidden) = related_columns(40, seed=1), related_columns(500, seed=2)
    start = TabNetClassifier(**TABNET | {"max_epochs": 0}, pretrained=pretrainer)
    assert_array_equal(start.fit(table, hidden > 1).embed(new), pretrainer.transform(new))
    assert start.n_d_ == 16

    search = GridSearchCV(TabNetClassifier(**TABNET), {"pretrained": [pretrainer]}, cv=2)
    fits = [search, TabNetClassifier(**TABNET)]
    with_it, without = (
        log_loss(new_hidden > 0.2, fit.fit(table, hidden > 0.2).predict_proba(new)) for fit in fits
    )
    assert with_it < without
    search.best_estimator_.save(tmp_path / "m")
    assert_array_equal(load(tmp_path / "m").predict_proba(new), search.predict_proba(new))


def test_a_column_that_is_constant_in_a_batch_keeps_pretraining_steady():
    table = X.assign(rare=(np.arange(400) == 0) * 1.0, flat=3)
    history = (
        TabNetPretrainer(**PRETRAINER | {"batch_size": 16, "max_epochs": 2}).fit(table).history_
    )
    assert history["train_loss"].max() < 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_shared": 0, "n_independent": 0}, "both 0"),
        ({"column_groups": [["size"], ["size", "noise"]]}, "'size' twice"),
        ({"column_groups": [["sise"]]}, "column_groups names the column 'sise'"),
        ({"column_groups": ["size"]}, "a list of lists"),
        ({"pretrained": TabNetPretrainer()}, "a fitted TabNetPretrainer"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        TabNetClassifier(**TABNET | settings).fit(X, labels_of(SIGNAL))


@pytest.mark.parametrize("number", range(1, 7))
def test_syn_tasks_follow_their_formulas(number):
    data = make_syn(number, 4000, random_state=0)
    g = [
        data.X.eval("x1 * x2"),
        data.X.eval("x3**2 + x4**2 + x5**2 + x6**2 - 4"),
        data.X.eval("-10 * sin(0.2 * x7) + abs(x8) + x9 + exp(-x10) - 2.4"),
    ]
    g += [g[a].where(data.X["x11"] < 0, g[b]) for a, b in ((0, 1), (0, 2), (1, 2))]
    assert_allclose(data.probability, 1 / (1 + np.exp(g[number - 1])))
    assert np.mean((data.y - data.probability) * data.probability) == pytest.approx(0, abs=0.01)
    assert set(data.relevant.sum(axis=1)) == [{2}, {4}, {4}, {3, 5}, {3, 5}, {5}][number - 1]
