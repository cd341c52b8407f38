import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tabgrove.neural.torch.entmax import entmax_plain
from tabgrove.node.layers import ObliviousTrees, trees_plain
from tabgrove.runtime.threads import thread_budget


def random_layer(n_inputs, n_trees, depth, n_outputs, log_temperature=-1.0, **options):
    generator = torch.Generator().manual_seed(0)
    layer = ObliviousTrees(
        n_inputs=n_inputs, n_trees=n_trees, depth=depth, n_outputs=n_outputs, **options
    )
    with torch.no_grad():
        layer.logits.uniform_(0, 3, generator=generator)
        layer.thresholds.normal_(0, 0.5, generator=generator)
        layer.log_temperatures.normal_(log_temperature, 0.3, generator=generator)
        layer.leaves.normal_(generator=generator)
    return layer


def output_and_gradients(layer, rows, *, fused, summed):
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(rows, len(layer.logits), generator=generator, requires_grad=True)
    layer.fused = fused
    out = layer(x, summed=summed, generator=generator)
    upstream = torch.randn(out.shape, generator=generator)
    gradients = torch.autograd.grad((out * upstream).sum(), [x, *layer.parameters()])
    return [tensor.detach().numpy() for tensor in (out, *gradients)]


def assert_twins_agree(layer, rows, summed, tolerance):
    plain = output_and_gradients(layer, rows, fused=False, summed=summed)
    for walk in (False, True):  # the kernels have two routes, and either must do
        with mock.patch("tabgrove.node.buffers.walking_pays", return_value=walk):
            fused = output_and_gradients(layer, rows, fused=True, summed=summed)
        for found, expected in zip(fused, plain, strict=True):
            assert_allclose(found, expected, atol=tolerance * max(1, np.abs(expected).max()))


def test_the_twin_is_the_papers_sum_over_leaves():
    rng = np.random.default_rng(0)
    gates, leaves = rng.random((5, 2, 3)), rng.normal(size=(2, 8, 4))
    expected = np.zeros((5, 2, 4))
    for bits in itertools.product([0, 1], repeat=3):
        weight = np.where(bits, gates, 1 - gates).prod(axis=2)
        expected += weight[:, :, None] * leaves[:, bits[0] + 2 * bits[1] + 4 * bits[2]]

    assert_allclose(trees_plain(torch.tensor(gates), torch.tensor(leaves)), expected)


@given(
    rows=st.sampled_from([1, 63, 64, 129]),
    n_inputs=st.integers(1, 40),
    n_trees=st.sampled_from([1, 2, 17, 50]),
    depth=st.integers(1, 7),
    n_outputs=st.sampled_from([1, 2, 5, 8, 11]),
    log_temperature=st.sampled_from([-3.0, -1.0, 1.0]),
    summed=st.booleans(),
)
def test_fused_outputs_and_gradients_equal_the_twins(
    rows, n_inputs, n_trees, depth, n_outputs, log_temperature, summed
):
    layer = random_layer(n_inputs, n_trees, depth, n_outputs, log_temperature)
    assert_twins_agree(layer, rows, summed, 2e-4)


@pytest.mark.parametrize("alpha", [1.0, 1.25, 2.0, 2.5])
def test_tabulated_gates_equal_the_twins(alpha):
    assert_twins_agree(random_layer(6, 20, 4, 2, alpha=alpha), 129, False, 3e-3)


def test_gumbel_noise_reaches_both_paths_alike_and_only_in_training():
    layer = random_layer(6, 20, 4, 1, alpha=1.0, gumbel=True)
    assert_twins_agree(layer, 70, True, 3e-3)

    x = torch.zeros(3, 6)
    assert not torch.equal(layer(x), layer(x))
    assert torch.equal(layer.eval()(x), layer(x))


def test_the_twins_gradients_equal_finite_differences():
    layer = random_layer(3, 2, 2, 2).double()
    x = torch.randn(4, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    names, values = zip(*layer.named_parameters(), strict=True)

    def run(*parameters):
        return torch.func.functional_call(layer, dict(zip(names, parameters, strict=True)), x)

    assert torch.autograd.gradcheck(run, values)
    assert (entmax_plain(layer.logits, 1.5, 0) == 0).any()  # the sparse case was covered


@pytest.mark.parametrize("threads", [2, 3])
def test_the_number_of_threads_changes_no_bit(threads):
    layer = random_layer(300, 100, 5, 3)
    serial = output_and_gradients(layer, 200, fused=True, summed=True)
    with thread_budget(threads):
        parallel = output_and_gradients(layer, 200, fused=True, summed=True)
    for found, expected in zip(parallel, serial, strict=True):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("alpha", [1.5, 2.0])
def test_nan_weights_give_nan_and_no_stray_reads(alpha):
    layer = random_layer(4, 3, 3, 1, alpha=alpha)
    layer.logits.data[0, 0] = torch.nan
    assert layer(torch.ones(5, 4), summed=True).isnan().all()


def test_inputs_of_the_wrong_width_are_refused():
    with pytest.raises(ValueError, match=r"\[rows, 4\]"):
        random_layer(4, 3, 3, 1)(torch.ones(5, 3))
