"""Captured training, against plain training on the CPU."""

import numpy as np
import pytest
import torch
from gpu_helpers import ON_CPU, SHORT, SIGNAL, X, assert_trains_alike
from helpers import AUTO, MLP, QUICK, TABNET, TABPET, labels_of, mixed_table
from numpy.testing import assert_allclose

from tabgrove import (
    AutoRegressor,
    MLPRegressor,
    NODERanker,
    NODERegressor,
    TabNetPretrainer,
    TabPETRegressor,
    load,
)
from tabgrove.compat.pytorch_tabnet.tab_model import TabNetRegressor as TheirTabNet
from tabgrove.losses.catalogue import REGRESSION_LOSSES
from tabgrove.neural import resuming
from tabgrove.neural.torch import devices


def test_a_regressor_takes_the_same_steps(network_regressor, on_gpu, replays):
    assert_trains_alike(network_regressor, on_gpu, optimizer="qhadam", lr_schedule="cosine")
    assert len(replays) == 5 * 7 - 2 * 3  # of two sizes, each first taken three times


def test_a_classifier_takes_the_same_steps(network_classifier, on_gpu, replays):
    assert_trains_alike(network_classifier, on_gpu, labels_of(SIGNAL), validation=0.2)
    assert replays


@pytest.mark.parametrize("loss", [each.name for each in REGRESSION_LOSSES])
def test_every_loss_can_be_captured(loss, on_gpu, replays):
    y = SIGNAL.abs() + 0.1
    assert_trains_alike(MLPRegressor, on_gpu, y, **MLP | SHORT, loss=loss, averaging=None)
    assert replays


RANDOM = [
    (MLPRegressor, MLP | {"dropout": 0.3}),
    (TabPETRegressor, TABPET | {"dropout": 0.3, "attention_dropout": 0.2, "backbone": "saint"}),
    (TabPETRegressor, TABPET | {"dropout": 0.3, "backbone": "tabtransformer"}),
    (NODERegressor, QUICK | {"input_dropout": 0.2, "choice": "gumbel", "n_layers": 2}),
    (TabNetPretrainer, TABNET),
]


@pytest.mark.parametrize(("kind", "settings"), RANDOM)
def test_replayed_steps_draw_anew_as_uncaptured_ones_do(
    kind, settings, on_gpu, replays, monkeypatch
):
    def losses_by_epoch():
        own = {k: v for k, v in (settings | SHORT | on_gpu).items() if k in kind().get_params()}
        return kind(**own).fit(X, SIGNAL).history_["train_loss"]

    replayed = losses_by_epoch()
    assert replays
    monkeypatch.setattr("tabgrove.neural.torch.captured_learner._STEPS_BEFORE_CAPTURE", -1)
    assert_allclose(replayed, losses_by_epoch(), rtol=1e-3)


@pytest.mark.parametrize("mixed_precision", [False, True])
def test_bags_side_by_side_are_saved_and_go_on_anywhere(
    network_regressor, on_gpu, mixed_precision, tmp_path
):
    model = network_regressor(**on_gpu, mixed_precision=mixed_precision).fit(X, SIGNAL)
    model.save(tmp_path / "m")
    assert_allclose((loaded := load(tmp_path / "m")).predict(X), model.predict(X))
    for where in (ON_CPU | {"fused_gpu": False}, on_gpu):
        loaded.set_params(**where, warm_start=True, max_epochs=2)
        assert loaded.fit(X, SIGNAL).score(X, SIGNAL) > 0.85


def test_a_killed_fit_goes_on_to_the_same_model(on_gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(resuming, "_MOST_OVERHEAD", np.inf)
    epochs = []

    def killed_once(report):
        epochs.append(report.epoch)
        if epochs == [1, 2, 3]:
            raise SystemExit

    settings = MLP | SHORT | on_gpu | {"dropout": 0.2}
    model = MLPRegressor(**settings, checkpoint=tmp_path, callbacks=[killed_once])
    with pytest.raises(SystemExit):
        model.fit(X, SIGNAL)
    resumed = model.fit(X, SIGNAL).predict(X)
    assert epochs == [1, 2, 3, 4, 5]
    assert_allclose(resumed, MLPRegressor(**settings).fit(X, SIGNAL).predict(X), atol=1e-5)


def test_the_users_own_python_runs_at_every_step(on_gpu, replays):
    calls = []

    def squares(found, y):
        calls.append(len(y))
        return (found - y).square()

    MLPRegressor(**MLP | SHORT | on_gpu, loss_fn=squares).fit(X, SIGNAL)
    assert sum(calls) >= 5 * len(X)
    NODERanker(**QUICK | on_gpu, loss="listwise").fit(X, SIGNAL > 0, qid=X.index // 10)
    assert not replays


def test_the_blend_gives_its_networks_the_device(on_gpu, replays):
    members = [{"family": "mlp", **MLP, "fused": False}, "linear"]
    del on_gpu["fused"]
    blend = AutoRegressor(**AUTO | on_gpu | {"members": members}).fit(X, SIGNAL)
    assert blend.score(X, SIGNAL) > 0.95
    assert replays


def test_tab_pet_predicts_and_explains_large_batches_on_the_gpu(on_gpu, device, monkeypatch):
    model = TabPETRegressor(**TABPET | SHORT).fit(X, SIGNAL)
    rows = mixed_table(600, seed=1)[0]
    wanted = model.predict(rows), model.explain(rows[:3]).values
    model.set_params(device="cuda:99", fused_gpu=True)  # as if it were loaded elsewhere
    assert_allclose(model.predict(rows), wanted[0])
    monkeypatch.setattr(devices, "resolve_device", lambda _: torch.device(device))
    assert_allclose(model.predict(rows), wanted[0], atol=1e-3)
    assert_allclose(model.explain(rows[:3]).values, wanted[1], atol=1e-3)
    assert model._learned.bags[0]._predictors["cuda:99"]._gpu == torch.device(device)


def test_the_layer_for_pytorch_tabnet_learns_as_on_the_cpu(device):
    x = np.random.default_rng(0).normal(size=(400, 4)).astype(np.float32)
    losses_by_device = []
    for name in ("cpu", device):
        model = TheirTabNet(device_name=name, verbose=0)
        model.fit(x, x[:, :1], max_epochs=3, batch_size=100)
        losses_by_device.append(model.history["loss"])
    assert_allclose(*losses_by_device, rtol=0.05)
    assert losses_by_device[1][-1] < losses_by_device[1][0]
