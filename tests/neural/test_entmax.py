import entmax as reference
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tabgrove.neural.torch.entmax import entmax, entmax_gate


def values_and_gradient(function, logits):
    logits = logits.clone().requires_grad_()
    p = function(logits)
    upstream = torch.arange(p.numel()).reshape(p.shape).cos()
    return p.detach(), torch.autograd.grad((p * upstream).sum(), logits)[0]


@given(
    shape=st.sampled_from([(1, 1), (3, 129), (700, 5), (4, 6, 9)]),
    dim=st.sampled_from([0, -1]),
    spread=st.sampled_from([0.0, 0.01, 1.0, 30.0]),
    shift=st.sampled_from([0.0, 1e4]),
    seed=st.integers(0, 99),
)
def test_fused_entmax_equals_the_authors_sorting_version(shape, dim, spread, shift, seed):
    logits = torch.randn(shape, generator=torch.Generator().manual_seed(seed)) * spread + shift
    found = values_and_gradient(lambda z: entmax(z, 1.5, dim), logits)
    expected = values_and_gradient(lambda z: reference.entmax15(z.double(), dim).float(), logits)
    assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("alpha", "oracle"),
    [
        (1.0, lambda z: z.softmax(-1)),
        (1.3, lambda z: reference.entmax_bisect(z, 1.3)),
        (1.5, reference.entmax15),
        (2.0, reference.sparsemax),
        (3.0, lambda z: reference.entmax_bisect(z, 3.0)),
    ],
)
def test_plain_entmax_and_its_gate_equal_the_authors(alpha, oracle):
    logits = torch.randn(50, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    found = values_and_gradient(lambda z: entmax(z, alpha), logits)
    assert_close(found, values_and_gradient(oracle, logits), atol=1e-6, rtol=0)

    z = torch.linspace(-5, 5, 101, dtype=torch.float64)
    expected = oracle(torch.stack([z, torch.zeros_like(z)], dim=-1))[:, 0]
    assert_close(entmax_gate(z, alpha), expected, atol=1e-6, rtol=0)


def test_alpha_near_one_is_nearly_softmax():
    logits = torch.randn(20, 9, generator=torch.Generator().manual_seed(0))
    assert_close(entmax(logits, 1.00001), logits.softmax(-1), atol=1e-4, rtol=0)
