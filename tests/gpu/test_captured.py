"""Captured training, against plain training on the CPU."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import AUTO, MLP, QUICK, TABNET, TABPET, labels_of, mixed_table
from numpy.testing import assert_allclose

from tabgrove import (
    AutoRegressor,
    InputWarning,
    MLPRegressor,
    NODERanker,
    NODERegressor,
    TabNetPretrainer,
    TabNetRegressor,
    TabPETRegressor,
    load,
)
from tabgrove.compat.pytorch_tabnet.tab_model import TabNetRegressor as TheirTabNet
from tabgrove.neural import resuming
from tabgrove.neural.torch import devices, graphs, losses
from tabgrove.node import layers as trees
from tabgrove.tabnet import norms

X, SIGNAL = mixed_table()
SHORT = {"n_bags": 1, "max_epochs": 5, "batch_size": 64, "validation": None}
ON_CPU = {"device": "cpu", "fused": False}


def assert_trains_alike(build, on_gpu, y=SIGNAL, **settings):
    """Rounding grows from step to step, so the fits are short."""
    plain, captured = (build(**SHORT | settings | own).fit(X, y) for own in (ON_CPU, on_gpu))
    assert_allclose(*(each.history_["train_loss"] for each in (captured, plain)), rtol=0.02)
    method = "predict_proba" if hasattr(plain, "predict_proba") else "predict"
    ours, theirs = (getattr(each, method)(X) for each in (captured, plain))
    assert np.abs(ours - theirs).mean() < 0.02 * theirs.std()


def test_a_regressor_takes_the_same_steps(network_regressor, on_gpu, replays):
    assert_trains_alike(network_regressor, on_gpu, optimizer="qhadam", lr_schedule="cosine")
    assert len(replays) == 5 * 7 - 2 * 3  # of two sizes, each first taken three times


def test_a_classifier_takes_the_same_steps(network_classifier, on_gpu, replays):
    assert_trains_alike(network_classifier, on_gpu, labels_of(SIGNAL), validation=0.2)
    assert replays


@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson", "tweedie"])
def test_every_loss_can_be_captured(loss, on_gpu, replays):
    assert_trains_alike(
        MLPRegressor, on_gpu, SIGNAL.abs(), **MLP | SHORT, loss=loss, averaging=None
    )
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
    assert_allclose(resumed, MLPRegressor(**settings).fit(X, SIGNAL).predict(X), atol=1e-3)


def test_a_step_that_waits_for_the_host_is_taken_uncaptured(on_gpu, replays, monkeypatch):
    per_row = losses.OutputByOutput.per_row
    monkeypatch.setattr(
        losses.OutputByOutput,
        "per_row",
        lambda *x: per_row(*x) * (x[1].detach().sum().item() < 1e9),
    )
    with pytest.warns(InputWarning, match="cannot be captured"):
        assert_trains_alike(MLPRegressor, on_gpu, **MLP | SHORT)
    assert not replays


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


@pytest.mark.parametrize(
    ("kind", "settings", "kernel"),
    [
        (NODERegressor, {"n_trees": 2, "depth": 2, "n_layers": 2}, trees.ON_GPU),
        (TabNetRegressor, {"n_d": 1, "n_a": 1, "n_steps": 1, "n_shared": 0}, norms.ON_GPU),
    ],
)
def test_a_fit_in_tritons_kernels_takes_the_same_steps(
    kind, settings, kernel, device, replays, monkeypatch
):
    if device == "cpu":  # an imitated graph cannot hold what the interpreter does
        monkeypatch.setattr("tabgrove.neural.torch.captured_learner._STEPS_BEFORE_CAPTURE", -1)
    monkeypatch.setattr(kernel, "_checked", set())
    own = {"max_epochs": 2, "batch_size": 200, "random_state": 0, "verbose": 0}
    in_triton = {"device": device, "fused": False, "fused_gpu": True}
    assert_trains_alike(kind, in_triton, **settings, **own)
    assert kernel._checked


def test_the_benchmark_runs(device, capsys, monkeypatch):
    import gpu

    quick = ["node_step", "tabnet_epoch", "transformer_epoch", "paper_epoch"]
    monkeypatch.setattr("sys.argv", ["", "--device", device, "--scale", "1e-4", "--only", *quick])
    gpu.main()
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines()[1:]} == set(quick)


def test_no_two_lanes_share_a_stream(monkeypatch):
    pool = itertools.cycle([SimpleNamespace(cuda_stream=-1 - number) for number in range(3)])
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: next(pool))
    monkeypatch.setattr(torch.cuda, "default_stream", lambda _: None)
    lanes = [graphs.Lane(None) for _ in range(4)]
    assert len({lane._stream.cuda_stream for lane in lanes[:3]}) == 3
    with pytest.raises(RuntimeError, match="training at once"):
        lanes[3].captured(None, None)
    freed = lanes.pop(1)._stream
    assert graphs.Lane(None)._stream is freed
