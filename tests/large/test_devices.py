"""The GPU path: on a GPU where there is one, and what can be checked of it on a CPU."""

import pytest
import torch
from helpers import mixed_table
from numpy.testing import assert_array_equal
from torch.utils._python_dispatch import TorchDispatchMode

from tabgrove import load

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


def test_the_plain_path_makes_no_float64_which_apples_gpus_lack(network_regressor):
    kinds = set()

    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, given=(), named=None):
            out = function(*given, **named or {})
            kinds.add(getattr(out, "dtype", None))
            return out

    with Watcher():
        network_regressor(fused=False, max_epochs=1, n_bags=1, n_jobs=1).fit(X[:60], SIGNAL[:60])
    assert torch.float32 in kinds
    assert torch.float64 not in kinds
