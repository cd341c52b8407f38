"""The fused encoder and embeddings, against their plain twins."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tabgrove.neural.lookup import KNOTS, Lookups
from tabgrove.neural.torch.embeddings import Embeddings, tensor
from tabgrove.runtime.threads import thread_budget
from tabgrove.tabnet.design import Design
from tabgrove.tabnet.fused import ghost_batches
from tabgrove.tabnet.layers import Encoder, mask_entropy


def twins(rng, **sizes):
    groups = np.array([0, 1, 1, 2, 3, 3, 3, 4, 5])
    design = Design(groups, rng.uniform(0.3, 1, 9).astype(np.float32), **sizes)
    fused = Encoder(design, rng, ghost_size=40, momentum=0.3)
    for weights in fused.parameters():
        weights.data += tensor(rng.normal(0, 0.2, weights.shape))
    plain = copy.deepcopy(fused).double()
    return fused, plain


def run(encoder, x, prior, pull):
    kind = encoder.attention.dtype
    x = x.to(kind).clone().requires_grad_()
    encoder.zero_grad()
    decisions, masks = encoder(x, None if prior is None else prior.to(kind))
    ((decisions * pull).sum() + 3 * mask_entropy(masks, 1e-3)).backward()
    found = [decisions, masks, x.grad, *(w.grad for w in encoder.parameters()), *encoder.buffers()]
    return [each.detach().float() for each in found]


@pytest.mark.parametrize("mask_type", ["sparsemax", "entmax"])
@pytest.mark.parametrize(("n_shared", "n_independent"), [(2, 2), (0, 1), (1, 0)])
@pytest.mark.parametrize(("rows", "hides"), [(16, False), (77, True), (211, False)])
def test_outputs_gradients_and_statistics_equal_the_twins(
    mask_type, n_shared, n_independent, rows, hides
):
    rng = np.random.default_rng(rows)
    sizes = {"n_d": 5, "n_a": 2, "n_shared": n_shared, "n_independent": n_independent}
    fused, plain = twins(rng, mask_type=mask_type, **sizes)
    for n in (rows + 9, rows):  # the second pass finds the first one's leftovers in the buffers
        x, pull = tensor(rng.normal(size=(9, n))), tensor(rng.normal(size=(3, 5, n)))
        prior = tensor(rng.random((6, n)) < 0.7) if hides else None
        for found, expected in zip(*(run(e, x, prior, pull) for e in (fused, plain)), strict=True):
            assert_close(found, expected, rtol=0, atol=2e-3 * float(expected.abs().max()))
    with torch.no_grad():
        expected = plain.eval()(x.double(), prior)
        assert_close(fused.eval()(x, prior), expected, check_dtype=False, rtol=0, atol=1e-3)


def test_threads_do_not_change_a_gradient():
    rng = np.random.default_rng(0)
    x, pull = tensor(rng.normal(size=(9, 400))), tensor(rng.normal(size=(3, 8, 400)))
    one, other = (twins(np.random.default_rng(1))[0] for _ in range(2))
    with thread_budget(3):
        found = run(other, x, None, pull)
    assert_close(found, run(one, x, None, pull), rtol=0, atol=0)


@given(rows=st.integers(2, 500), most=st.integers(2, 130))
def test_ghost_batches_cover_the_rows_and_none_has_one(rows, most):
    sizes = [stop - start for start, stop in ghost_batches(rows, most)]
    assert sum(sizes) == rows
    assert 2 <= min(sizes) <= max(sizes) <= max(most, 3)


def test_embeddings_interpolate_numbers_and_look_up_levels():
    rng = np.random.default_rng(0)
    ranges = np.array([[-1, 2], [0, 0], [0, 0], [0, 1]], np.float32)
    lookups = Lookups(np.array([0, 5, 0, 0]), np.array([2, 3, 0, 1]), ranges)
    fused = Embeddings(lookups, rng, waves=2)
    fused.steps.data.normal_(generator=torch.Generator().manual_seed(0))
    plain = copy.deepcopy(fused)
    plain.fused = False
    x = tensor(np.c_[rng.normal(0, 2, 99), rng.integers(0, 5, 99), rng.normal(size=(99, 2))])
    pull = tensor(rng.normal(size=(7, 99)))
    for embeddings in (fused, plain):
        found, table = embeddings(x), embeddings.table().detach()
        expected = np.interp(x[:, 0], np.linspace(-1, 2, KNOTS), table[KNOTS : 2 * KNOTS])
        assert_close(found[1], tensor(expected), atol=1e-4, rtol=0)
        assert_close(found[3], table[3 * KNOTS + 5 + x[:, 1].long()])
        assert_close(found[5], x[:, 2])
        (found * pull).sum().backward()
    assert_close(*([w.grad for w in e.parameters()] for e in (fused, plain)), atol=1e-4, rtol=1e-4)
