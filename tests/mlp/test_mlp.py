import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from tabgrove import MLPClassifier
from tabgrove.arrays import aligned_empty
from tabgrove.datasets import make_syn
from tabgrove.mlp import kernels


@pytest.mark.parametrize("n_outputs", [1, 4, 7])
@pytest.mark.parametrize("with_silu", [False, True])
def test_the_kernel_is_a_dense_layer(n_outputs, with_silu):
    rng = np.random.default_rng(0)
    weights, biases, x = (
        rng.standard_normal(s, np.float32) for s in [(n_outputs, 5), n_outputs, (3, 5, 16)]
    )
    kernels.dense(weights, biases, x, with_silu, out := aligned_empty(3, n_outputs, 16))
    expected = torch.tensor(weights @ x + biases[:, None])
    assert_allclose(out, torch.nn.functional.silu(expected) if with_silu else expected, atol=1e-5)


def test_members_differ_and_each_learns_an_interaction():
    X, y, chance, _ = make_syn(1, 3000, random_state=0)
    model = MLPClassifier(n_members=3, width=32, n_bags=1, random_state=0, verbose=0).fit(
        X.iloc[:, :3], y
    )
    network = model.torch_module().train()
    each = network(model.torch_inputs(X.iloc[:, :3])).detach().view(3, -1).sigmoid().numpy()
    agreement = np.corrcoef([chance, *each])
    assert agreement[0].min() > 0.85
    assert agreement[1, 2] < 0.9999
