"""Whole fits in kernels, against the same fits in plain torch."""

import numpy as np
import pytest
from helpers import labels_of, mixed_table
from numpy.testing import assert_allclose, assert_array_equal

import tabgrove
from tabgrove.neural import kernel_learner
from tabgrove.runtime import threads

X, SIGNAL = mixed_table(700)
FAMILIES = {
    "NODE": {"n_trees": 40, "depth": 3, "batch_size": 690},
    "NODE, deep": {"n_layers": 3, "n_trees": 20, "depth": 3, "extra_outputs": 1, "init": "random"},
    "TabPET": {"width": 12, "batch_size": 300, "dropout": 0.0, "attention_dropout": 0.0},
    "TabPET, SAINT": {
        "backbone": "saint",
        "dropout": 0.0,
        "attention_dropout": 0.0,
        "learning_rate": 0.001,
    },
    "MLP": {"width": 20, "batch_size": 300},
    # Its norm cancels some gradients of embedded numbers, and Adam would magnify their rounding.
    "TabNet": {"n_d": 6, "number_width": 0, "batch_size": 300, "virtual_batch_size": 64},
}
SHARED = {"max_epochs": 3, "n_bags": 1, "validation": None, "random_state": 0, "verbose": 0}
CASES = {
    "classes": ("Classifier", labels_of(SIGNAL), {"optimizer": "qhadam"}),
    "two targets": ("Regressor", np.c_[SIGNAL, -(SIGNAL**2)], {"averaging": None}),
    "a schedule": ("Regressor", SIGNAL, {"lr_schedule": "cosine", "steps_per_epoch": 3}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_fit_in_kernels_follows_the_one_in_torch(family, case):
    task, y, settings = CASES[case]
    weight = np.random.default_rng(0).uniform(0.2, 2, len(X))
    kind, settings = (
        getattr(tabgrove, family.split(",")[0] + task),
        SHARED | FAMILIES[family] | settings,
    )
    ours, twin = (kind(**settings, fused=f).fit(X, y, sample_weight=weight) for f in (True, False))
    losses = [model.history_["train_loss"].dropna() for model in (ours, twin)]
    assert losses[0].iloc[-1] < losses[0].iloc[0]  # an epoch of three batches is too noisy for more
    assert_allclose(*losses, rtol=1e-3)
    predict = "predict_proba" if task == "Classifier" else "predict"
    found, expected = (getattr(model, predict)(X) for model in (ours, twin))
    assert_allclose(found, expected, atol=0.01 * expected.std())


@pytest.mark.parametrize("family", FAMILIES)
def test_a_team_of_any_size_and_stretches_of_any_length_give_the_same_bits(family, monkeypatch):
    settings = SHARED | FAMILIES[family] | ({"dropout": 0.0} if family == "MLP" else {})
    model = getattr(tabgrove, family.split(",")[0] + "Regressor")(**settings)
    alone = model.set_params(n_jobs=1).fit(X, SIGNAL).predict(X)
    monkeypatch.setattr(threads, "_usable_cores", lambda _: 5)
    monkeypatch.setattr(kernel_learner, "_WORK_PER_STRETCH", 1)
    assert_array_equal(model.set_params(n_jobs=5).fit(X, SIGNAL).predict(X), alone)


@pytest.mark.parametrize(
    "settings",
    [
        {"choice": "sparsemax", "max_layer_inputs": 7},
        {"choice": "softmax", "n_layers": 1, "mirror_inputs": False},
        {"entmax_alpha": 1.3},
        {"entmax_alpha": 3.0, "n_trees": 5, "depth": 9},
        {"init": "boosted", "depth": 6},  # whose sharp gates are walked
        {"init": "boosted", "depth": 6, "extra_outputs": 0},
    ],
)
def test_a_stack_follows_torch_with_every_choice_function(settings):
    settings = SHARED | FAMILIES["NODE, deep"] | {"validation": 0.2} | settings
    ours, twin = (tabgrove.NODERegressor(**settings, fused=f).fit(X, SIGNAL) for f in (True, False))
    for name in ("train_loss", "val_score"):
        assert_allclose(ours.history_[name], twin.history_[name], rtol=2e-3)
    assert_allclose(ours.predict(X), twin.predict(X), atol=0.01 * SIGNAL.std())


@pytest.mark.parametrize("noise", [{"input_dropout": 0.4}, {"choice": "gumbel"}])
def test_a_stack_learns_under_noise_as_it_does_in_torch(noise):
    """The draws differ, so only the losses' level can agree. Without the noise it is far lower."""
    settings = (
        SHARED | FAMILIES["NODE, deep"] | {"max_epochs": 40, "learning_rate": 0.05, "n_bags": 3}
    )
    quiet = {"choice": "softmax"} if "choice" in noise else {}
    ours, twin, without = (
        tabgrove.NODERegressor(**settings | own)
        .fit(X, SIGNAL)
        .history_.query("step > 20")["train_loss"]
        .mean()
        for own in (noise, noise | {"fused": False}, quiet)
    )
    assert ours == pytest.approx(twin, rel=0.15)
    assert without < 0.7 * ours


def test_pretraining_in_kernels_follows_the_one_in_torch():
    settings = FAMILIES["TabNet"] | {"max_epochs": 3, "random_state": 0, "verbose": 0}
    ours, twin = (tabgrove.TabNetPretrainer(**settings, fused=f).fit(X) for f in (True, False))
    assert ours.history_["train_loss"].notna().sum() == 3
    for name in ("train_loss", "val_score"):
        assert_allclose(ours.history_[name], twin.history_[name], rtol=2e-3)
    assert_allclose(ours.embed(X), twin.embed(X), atol=0.02 * twin.embed(X).std())


def test_tabnets_statistics_can_move_once_a_batch_in_kernels_and_in_torch():
    """With weights that stand still, the statistics' distance from their goal halves each step."""
    settings = SHARED | FAMILIES["TabNet"] | {"batch_size": 700, "averaging": None}
    still = settings | {"lr_schedule": lambda _: 0, "momentum": 0.5, "momentum_per": "batch"}
    for fused in (True, False):
        seen = []
        tabgrove.TabNetRegressor(**still, fused=fused, callbacks=[seen.append]).fit(X, SIGNAL)
        sizes = [each.weights["body.encoder.transformers.norms.variance"].mean() for each in seen]
        assert (sizes[2] - sizes[1]) / (sizes[1] - sizes[0]) == pytest.approx(0.5, abs=0.04)
