import numpy as np
import pandas as pd
import pytest
import torch
from exporting import assert_exports
from helpers import QUICK, labels_of, mixed_table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor

from tabgrove import (
    InputError,
    InputWarning,
    NODEClassifier,
    NODERanker,
    NODERegressor,
    TrainingError,
    load,
)
from tabgrove.neural.torch.entmax import entmax
from tabgrove.node.autograd import module_of
from tabgrove.node.settings import Recipe
from tabgrove.node.starts import random_start

X, SIGNAL = mixed_table()
X_NEW, SIGNAL_NEW = mixed_table(seed=1)
DEVICES = [
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    pytest.param(
        "mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no GPU")
    ),
]


def node(**settings):
    return NODERegressor(**QUICK | {"n_bags": 1} | settings)


def test_defaults_beat_gradient_boosting_and_their_own_start_on_a_smooth_function():
    x, y = make_friedman1(2000, noise=0.5, random_state=0)
    models = [
        NODERegressor(n_bags=2, random_state=0, verbose=0),
        NODERegressor(n_bags=2, max_epochs=0, random_state=0, verbose=0),
        HistGradientBoostingRegressor(random_state=0),
    ]
    errors = [1 - model.fit(x[:1000], y[:1000]).score(x[1000:], y[1000:]) for model in models]
    assert errors[0] < 0.8 * min(errors[1:])


@pytest.mark.parametrize("init", ["boosted", "random"])
@pytest.mark.parametrize(
    "settings",
    [
        {"choice": "entmax", "entmax_alpha": 1.2},
        {"choice": "sparsemax"},
        {"choice": "softmax"},
        {"choice": "gumbel"},
        {"n_layers": 3, "extra_outputs": 2, "max_layer_inputs": 50, "input_dropout": 0.05},
        {"n_layers": 2, "max_layer_inputs": 0, "optimizer": "qhadam", "averaging": "checkpoints"},
        {"depth": 1, "averaging": None},
    ],
)
def test_every_variant_learns_and_its_sparse_form_predicts_as_it_validated(
    init, settings, tmp_path
):
    model = node(init=init, max_epochs=25, batch_size=50, **settings)
    model.fit(X, SIGNAL, X_val=X_NEW, y_val=SIGNAL_NEW).save(tmp_path / "m")
    predictions = load(tmp_path / "m").predict(X_NEW)
    rmse = np.sqrt(np.mean((predictions - SIGNAL_NEW) ** 2))
    assert rmse < 0.5 * SIGNAL_NEW.std()
    assert rmse == pytest.approx(
        -model.history_.query("stage == 'epoch'")["val_score"].max(), abs=2e-3
    )
    assert model.predict(X_NEW[:1]) == pytest.approx(predictions[0], abs=1e-9)


@pytest.mark.parametrize("init", ["boosted", "random"])
def test_inputs_that_are_scaled_already_train_as_they_are(init):
    model = node(init=init, max_epochs=25, batch_size=50, scaling=None)
    assert model.fit(X[["size", "colour"]], SIGNAL).score(X_NEW, SIGNAL_NEW) > 0.9


def test_the_boosted_start_predicts_nearly_as_the_hard_trees_do():
    history = node(n_layers=2, max_epochs=0).fit(X, SIGNAL, X_val=X_NEW, y_val=SIGNAL_NEW).history_
    hard, soft = (history.query("stage == @s")["val_score"].max() for s in ("trees", "epoch"))
    assert soft == pytest.approx(hard, rel=0.2)


def test_the_random_start_cuts_at_a_row_and_slopes_over_the_whole_batch():
    rng = np.random.default_rng(0)
    recipe = Recipe.of(
        node(init="random", mirror_inputs=False), n_rows=50, n_columns=5, validated=True
    )
    batch = torch.tensor(rng.normal(size=(50, 5)), dtype=torch.float32)
    start = random_start(recipe, batch.numpy(), np.zeros(1, np.float32), rng)
    layer = module_of(recipe, start).layers[0]
    z = (batch @ entmax(layer.logits, 1.5, 0) - layer.thresholds) / layer.log_temperatures.exp()
    assert_allclose(z.detach().abs().amin(0), 0, atol=1e-6)
    assert_allclose(z.detach().abs().amax(0), 1, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"fused": False}, *(pytest.param({"device": d.values[0]}, marks=d.marks) for d in DEVICES)],
)
def test_plain_torch_trains_the_same_model_as_the_kernels(options):
    settings = {"init": "random", "n_layers": 2, "validation": None, "learning_rate": 0.01}
    fused = node(device="cpu", **settings).fit(X, SIGNAL).predict(X_NEW)
    assert_allclose(node(**settings | options).fit(X, SIGNAL).predict(X_NEW), fused, atol=2e-3)


def test_the_fused_kernels_are_the_default_path(monkeypatch):
    monkeypatch.setattr("tabgrove.node.layers.trees_plain", None)
    assert node(device="cpu").fit(X, SIGNAL).score(X_NEW, SIGNAL_NEW) > 0.8
    with pytest.raises(TypeError):
        node(fused=False).fit(X, SIGNAL)


def test_the_paper_preset_has_the_papers_settings_and_takes_overrides():
    paper = NODEClassifier.from_preset("paper", max_epochs=0, verbose=0).fit(X, labels_of(SIGNAL))
    assert (paper.patience_ * paper.steps_per_epoch, paper.validation) == (5000, 0.2)
    deep = NODEClassifier.from_preset("paper-deep", n_trees=4, max_epochs=0, verbose=0)
    assert deep.fit(X, labels_of(SIGNAL)).embed(X).shape[1] == 4 * (7 * 3 + 1)
    assert (paper.n_trees_, paper.depth, paper.learning_rate_, paper.n_bags_) == (2048, 6, 0.001, 1)
    assert (paper.init, paper.optimizer, paper.averaging) == ("random", "qhadam", "checkpoints")
    with pytest.raises(InputError, match="no preset 'big'"):
        NODEClassifier.from_preset("big")


@pytest.mark.parametrize(("rows", "batch_size"), [(100, 1024), (101, 4)])
def test_any_batch_size_learns(rows, batch_size):
    model = node(init="random", batch_size=batch_size, validation=None, max_epochs=20)
    assert model.fit(X[:rows], SIGNAL[:rows]).score(X[:rows], SIGNAL[:rows]) > 0.3


def test_divergence_is_reported_and_gives_no_model():
    model = node(learning_rate=1e20, batch_size=32)
    with pytest.raises(TrainingError, match="learning_rate"):
        model.fit(X, SIGNAL)
    assert not hasattr(model, "history_")


@pytest.mark.parametrize(
    "settings",
    [{"depth": 40}, {"n_trees": 2.5}, {"choice": "max"}, {"device": "tpu"}, {"device": "cuda:99"}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        node(**settings).fit(X, SIGNAL)


def test_a_warm_start_cannot_change_the_shape():
    with pytest.raises(InputError, match="warm_start cannot change depth"):
        node(warm_start=True).fit(X, SIGNAL).set_params(depth=4).fit(X, SIGNAL)


def test_permutation_importance_is_the_known_rise_in_error():
    model = node(n_trees=100, max_epochs=20).fit(X, SIGNAL)
    found = model.permutation_importances(X_NEW, SIGNAL_NEW)
    error = np.sqrt(np.mean((model.predict(X_NEW) - SIGNAL_NEW) ** 2))
    # Shuffling an additive term adds twice its variance to the squared error.
    assert_allclose(found[["size", "colour"]] + error, np.sqrt([2 * 1, 2 * 4 * 2 / 9]), rtol=0.12)
    assert found.drop(["size", "colour"]).abs().max() < 0.05


def test_layer_analyses_follow_what_each_layer_does():
    model = node(n_layers=3, n_trees=10, max_epochs=0).fit(X, SIGNAL)
    shares, falls = model.layer_contributions(X_NEW), model.layer_importances(X_NEW, SIGNAL_NEW)
    assert shares.sum() == pytest.approx(1)
    by_tree = model.tree_contributions(X_NEW).groupby("layer").sum()
    assert_allclose(shares, by_tree, rtol=1e-4)
    assert falls["everywhere"].min() > 0

    deep = node(init="random", n_layers=2, max_epochs=30, batch_size=50).fit(X, SIGNAL)
    first, last = deep.layer_importances(X_NEW, SIGNAL_NEW)["as_input"]
    assert first > 0.05
    assert last == pytest.approx(0, abs=1e-5)


def test_a_deep_boosted_start_asks_about_what_the_earlier_layers_learned():
    """No one column tells this target, but a trained layer can."""
    rows = np.random.default_rng(0).normal(size=(2000, 6))
    y = np.sin(rows.sum(axis=1))
    errors = {}
    for n_layers in (1, 2):
        model = NODERegressor(n_layers=n_layers, max_epochs=0, n_bags=1, random_state=0, verbose=0)
        model.set_params(batch_size=32).fit(rows[:1500], y[:1500])
        errors[n_layers] = 1 - model.score(rows[1500:], y[1500:])
    assert errors[2] < 0.5 * errors[1]
    assert model.layer_importances(rows[1500:], y[1500:])["as_input"][0] > 0.05


def test_trees_contributions_are_their_mean_absolute_outputs():
    model = node(n_layers=2, n_trees=5).fit(X, SIGNAL)
    sizes, shares = np.abs(model.embed(X_NEW)).mean(axis=0), model.tree_contributions(X_NEW)
    assert_allclose(shares, sizes / sizes.sum(), rtol=1e-4)
    assert shares.index.names == ["layer", "tree"]


@pytest.mark.parametrize("most", [None, 5])
def test_a_learned_features_importance_is_the_loss_with_it_shuffled_in_torch(most):
    settings = {"init": "random", "n_layers": 3, "n_trees": 4, "extra_outputs": 1, "n_bags": 1}
    model = node(**settings, max_layer_inputs=most, max_epochs=20, batch_size=50).fit(X, SIGNAL)
    found, task = model.learned_importances(X_NEW, SIGNAL_NEW), model._learned.task
    donors = np.random.default_rng(0).permutation(len(X_NEW))

    def error(layer=0, tree=0, output=0, rows=slice(None)):
        def shuffle(_, __, outputs):
            before = outputs[:, tree, 0].clone()
            outputs[:, tree, output] = outputs[rows, tree, output].clone()
            own_share.append(network.scale * (before - outputs[:, tree, 0]))

        network, own_share = model.torch_module(), []
        network.layers[layer].register_forward_hook(shuffle)
        with torch.no_grad():
            raw = network(model.torch_inputs(X_NEW)) + own_share[0][:, None]
        return np.sqrt(np.mean((task.respond(raw.numpy())[:, 0] - SIGNAL_NEW) ** 2))

    expected = [error(*place, donors) - error() for place in found[[0, 1]].index]
    assert_allclose(found[[0, 1]], expected, atol=1e-4)
    assert found.max() > 0.005
    assert (found[2] == 0).all()


def test_hard_gumbel_predicts_with_one_column_and_one_leaf(tmp_path):
    settings = {"init": "random", "n_trees": 6, "n_bags": 1, "max_epochs": 60, "batch_size": 50}
    model = node(**settings, choice="hard-gumbel", patience=None, learning_rate=0.1)
    model.fit(X, SIGNAL, X_val=X_NEW, y_val=SIGNAL_NEW)
    assert set(np.unique(model.selectors())) == {0, 1}
    assert max(len(np.unique(outputs)) for outputs in model.embed(X_NEW).T.round(5)) <= 2**3
    error = np.sqrt(np.mean((model.predict(X_NEW) - SIGNAL_NEW) ** 2))
    assert error == pytest.approx(-model.history_["val_score"].max(), rel=1e-3)
    assert error < 0.7 * SIGNAL_NEW.std()
    assert_exports(model, tmp_path, X_NEW)
    with pytest.raises(InputError, match="cannot train on"):
        model.partial_fit(X, SIGNAL)


def queries(n_queries, seed):
    """Relevance follows `fit` within a query; `mood` shifts whole queries and orders nothing."""
    rng = np.random.default_rng(seed)
    qid = rng.permutation(np.repeat(np.arange(n_queries), 12))
    table = pd.DataFrame({"fit": rng.random(len(qid)), "mood": rng.integers(0, 3, n_queries)[qid]})
    return table, np.floor(3 * table["fit"]) + table["mood"], [f"q{q}" for q in qid]


@pytest.mark.parametrize("loss", ["squared_error", "listwise"])
def test_the_ranker_orders_new_queries(loss):
    (x, y, qid), (x_new, y_new, qid_new) = queries(60, 0), queries(30, 1)
    model = NODERanker(loss=loss, scoring="ndcg@3", **QUICK)
    model.fit(x, y, qid=qid, X_val=x_new, y_val=y_new, qid_val=qid_new)
    assert (
        model.score(x_new, y_new, qid_new)
        > 0.99
        > 0.85
        > model.score(x_new, y_new.to_numpy()[::-1], qid_new)
    )
    assert model.permutation_importances(x_new, y_new, qid=qid_new).idxmax() == "fit"


def test_the_ranker_holds_queries_out_whole_and_says_when_it_has_none():
    x, y, qid = queries(60, 0)
    held_out = ~np.isnan(NODERanker(**QUICK | {"n_bags": 1}).fit(x, y, qid=qid).oof_predictions_)
    assert_array_equal(np.unique(pd.Series(held_out).groupby(qid).mean()), [0, 1])
    with pytest.warns(InputWarning, match="one query"):
        NODERanker(**QUICK).fit(x, y)
    with pytest.raises(InputError, match="qid_val"):
        NODERanker(**QUICK).fit(x, y, qid=qid, X_val=x, y_val=y)
