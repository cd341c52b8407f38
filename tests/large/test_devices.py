"""The GPU path: on a GPU where there is one, and what can be checked of it on a CPU."""

import pytest
import torch
from helpers import MLP, QUICK, TABNET, TABPET, labels_of, mixed_table
from numpy.testing import assert_array_equal
from torch.utils._python_dispatch import TorchDispatchMode

from tabgrove import (
    AutoRegressor,
    InputError,
    MLPRegressor,
    NODERanker,
    TabNetPretrainer,
    TabPETRegressor,
    load,
)

X, SIGNAL = mixed_table()
GPUS = [
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
    pytest.param(
        "mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no GPU")
    ),
]


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("mixed_precision", [False, True])
def test_a_model_moves_between_a_gpu_and_the_cpu(
    network_regressor, device, mixed_precision, tmp_path
):
    model = network_regressor(device=device, mixed_precision=mixed_precision).fit(X, SIGNAL)
    model.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert_array_equal(loaded.predict(X), model.predict(X))
    for where in ("cpu", device):
        loaded.set_params(device=where, warm_start=True, max_epochs=2)
        assert loaded.fit(X, SIGNAL).score(X, SIGNAL) > 0.85


class Watcher(TorchDispatchMode):
    """Notes the types that torch makes, and the operations that would not repeat on CUDA."""

    def __init__(self):
        super().__init__()
        self.kinds, self.unrepeatable = set(), set()

    def __torch_dispatch__(self, function, types, given=(), named=None):
        out = function(*given, **named or {})
        self.kinds.add(getattr(out, "dtype", None))
        name = function.overloadpacket.__name__.strip("_")
        if name in UNREPEATABLE and UNREPEATABLE[name](given):
            self.unrepeatable.add(name)
        return out


# From the documentation of `torch.use_deterministic_algorithms`. The gradients of `gather`,
# `index_select` and `repeat_interleave` come down to the first two.
UNREPEATABLE = {
    **dict.fromkeys(
        ["index_add", "scatter_add", "scatter", "index_copy", "put", "histc", "bincount", "median"],
        lambda _: True,
    ),
    "nll_loss2d_forward": lambda _: True,
    "cumsum": lambda given: given[0].is_floating_point(),
    "scatter_reduce": lambda given: given[4] not in ("amax", "amin"),
    "index_put": lambda given: len(given) < 4 or not given[3],  # unless it accumulates
}
BRIEF = {"fused": False, "max_epochs": 1, "n_jobs": 1}


def assert_suits_any_gpu(model, y, **keywords):
    with Watcher() as watcher:
        model.set_params(**BRIEF).fit(X[:60], y[:60], **keywords)
    assert torch.float32 in watcher.kinds
    assert torch.float64 not in watcher.kinds  # Apple's lack it
    assert not watcher.unrepeatable


def test_the_plain_path_repeats_on_cuda_and_makes_no_float64(network_classifier):
    assert_suits_any_gpu(network_classifier(n_bags=1), labels_of(SIGNAL))


@pytest.mark.parametrize(
    ("model", "keywords"),
    [
        (TabPETRegressor(**TABPET, backbone="saint"), {}),
        (TabPETRegressor(**TABPET, backbone="tabtransformer"), {}),
        (MLPRegressor(**MLP, loss="quantile", quantile=[0.1, 0.9]), {}),
        (NODERanker(**QUICK, loss="listwise", n_layers=2), {"qid": X.index[:60] // 6}),
        (TabNetPretrainer(**{k: v for k, v in TABNET.items() if k != "n_bags"}), {}),
    ],
    ids=["saint", "tabtransformer", "quantiles", "listwise", "pretraining"],
)
def test_so_do_the_other_networks_and_losses(model, keywords):
    assert_suits_any_gpu(model, SIGNAL.abs().round(), **keywords)


@pytest.mark.parametrize("device", GPUS[:1])
@pytest.mark.parametrize("fused_gpu", [False, True])
def test_a_seed_repeats_on_cuda(network_regressor, device, fused_gpu):
    models = (network_regressor(device=device, fused_gpu=fused_gpu) for _ in range(2))
    assert_array_equal(*(model.fit(X, SIGNAL).predict(X) for model in models))


@pytest.mark.parametrize("kind", [MLPRegressor, AutoRegressor])
def test_captured_steps_ask_for_a_new_torch_before_any_work(kind, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cu128"))
    monkeypatch.setattr("tabgrove.fitting.rows.read_inputs", None)
    with pytest.raises(InputError, match=r"needs torch 2\.13 or newer, and this is 2\.9\.1"):
        kind(device="cuda", fused_gpu=True).fit(X, SIGNAL)
