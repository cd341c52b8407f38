"""Triton's kernels, against their twins in float64."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import child_environment
from hypothesis import given, settings
from hypothesis import strategies as st

from tabgrove import InputWarning
from tabgrove.layers import NODELayer, TabNetEncoder
from tabgrove.neural.torch import entmax
from tabgrove.neural.torch.backends import using_gpu_kernels
from tabgrove.neural.torch.twins import CheckedKernel, values_and_gradients
from tabgrove.node import layers as trees
from tabgrove.tabnet import norms

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def drawn(*shape, spread=1.0, learned=True, seed=0):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))
    return (values * spread).to(DEVICE).requires_grad_(learned)


def assert_like_twin(checked, *arguments):
    exact = tuple(x.double() if isinstance(x, torch.Tensor) else x for x in arguments)
    wanted = values_and_gradients(checked.twin, exact)
    for ours, theirs in zip(values_and_gradients(checked.kernel, arguments), wanted, strict=True):
        assert (ours - theirs).norm() <= 2e-4 * theirs.norm() + 1e-5


@given(
    n=st.sampled_from([1, 2, 7, 28, 300, 4096]),
    n_columns=st.sampled_from([1, 5, 70]),
    alpha=st.sampled_from([1.5, 2.0]),
    spread=st.sampled_from([0.001, 0.1, 1, 30]),
)
def test_entmax(n, n_columns, alpha, spread):
    logits = drawn(n, min(n_columns, 10_000 // n), spread=spread)
    assert_like_twin(entmax.ON_GPU, logits, alpha)


@given(
    depth=st.sampled_from([1, 3, 6, 10]),
    n_rows=st.sampled_from([1, 9, 70]),
    n_outputs=st.sampled_from([1, 3]),
    alpha=st.sampled_from([1.0, 1.5, 2.0]),
    spread=st.sampled_from([0.5, 3, 100]),
)
@settings(max_examples=25)
def test_trees(depth, n_rows, n_outputs, alpha, spread):
    z, leaves = drawn(2 * depth, n_rows, spread=spread), drawn(2, 2**depth, n_outputs)
    assert_like_twin(trees.ON_GPU, z, leaves, alpha)


@pytest.mark.parametrize(("n_rows", "n_ghosts"), [(3, 1), (64, 1), (100, 3), (257, 8)])
def test_ghost_norm(n_rows, n_ghosts):
    tracked = drawn(5, learned=False, seed=1), drawn(5, learned=False, seed=2).abs()
    x, scale, shift = drawn(5, n_rows) + 10, drawn(5), drawn(5, seed=3)
    assert_like_twin(norms.ON_GPU, x, scale, shift, *tracked, n_ghosts, 0.1)


@pytest.mark.parametrize("summed", [False, True])
def test_a_layer_of_trees_takes_the_kernels_and_computes_the_same(summed, monkeypatch):
    layer = trees.ObliviousTrees(n_inputs=5, n_trees=3, depth=3, n_outputs=2).to(DEVICE)
    for number, weights in enumerate(layer.parameters()):
        weights.data = drawn(*weights.shape, spread=0.5, seed=number).detach()
    kernels = [trees.ON_GPU, entmax.ON_GPU]
    assert_same_in_kernels(layer, lambda x: layer(x, summed=summed), kernels, monkeypatch)


def test_tabnets_encoder_takes_the_kernels_and_computes_the_same(monkeypatch):
    torch.manual_seed(0)
    encoder = TabNetEncoder(5, n_d=2, n_a=2, n_steps=2).to(DEVICE)
    kernels = [norms.ON_GPU, entmax.ON_GPU]
    assert_same_in_kernels(encoder, lambda x: encoder(x)[0], kernels, monkeypatch)


def assert_same_in_kernels(module, function, kernels, monkeypatch):
    def results():
        module.load_state_dict(start)
        out = function(x)
        gradients = torch.autograd.grad(out.sin().sum(), [x, *module.parameters()])
        return [out, *gradients, *(each.clone() for each in module.buffers())]

    x, start = drawn(20, 5), {name: each.clone() for name, each in module.state_dict().items()}
    wanted = results()
    for each in kernels:
        monkeypatch.setattr(each, "_checked", set())
    with using_gpu_kernels():
        torch.testing.assert_close(results(), wanted, rtol=1e-3, atol=1e-4)
    assert all(each._checked and each.is_trusted for each in kernels)


def test_no_kernel_is_taken_unasked(monkeypatch):
    monkeypatch.setattr(trees.ON_GPU, "_checked", set())
    NODELayer(5, 3).to(DEVICE)(drawn(20, 5))
    assert not trees.ON_GPU._checked


class _WrongSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, d_out):
        return 3 * d_out


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (lambda x: 2.1 * x, "differs"),
        (lambda x: x * torch.nan, "differs"),
        (_WrongSlope.apply, "differs"),
        (lambda x: 1 / 0, "fails .ZeroDivisionError"),
    ],
)
def test_a_kernel_that_is_wrong_gives_way_to_its_twin(kernel, fault):
    doubling, x = CheckedKernel("doubling", kernel, lambda x: 2 * x), drawn(4)
    with pytest.warns(InputWarning, match=f"doubling {fault}"):
        assert torch.equal(doubling(x), 2 * x)
    assert torch.autograd.grad(doubling(x).sum(), x)[0].tolist() == [2] * 4


def lines_outside_the_interpreter(script, cache):
    environment = child_environment() | {"TRITON_CACHE_DIR": os.fspath(cache)}
    environment.pop("TRITON_INTERPRET", None)
    command = [sys.executable, Path(__file__).with_name(script)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_kernels_compile_for_an_h100(tmp_path):
    """The interpreter accepts programs that the compiler refuses. Compiling needs no GPU."""
    lines = lines_outside_the_interpreter("compile_kernels.py", tmp_path)
    assert len(list(tmp_path.rglob("*.cubin"))) == len(lines) > 0


def test_bags_that_meet_a_kernel_at_once_compile_it_once(tmp_path):
    compiled = lines_outside_the_interpreter("race_kernels.py", tmp_path)
    assert len(compiled) == len(set(compiled)) == 7
