"""The kernels against their plain twin, and FT-Transformer against its authors' own."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.testing import assert_close

from tabgrove.neural.noise import dropout_factors
from tabgrove.neural.torch.embeddings import tensor
from tabgrove.runtime.threads import thread_budget
from tabgrove.tabpet import attention, kernels
from tabgrove.tabpet.backbones import Transformer
from tabgrove.tabpet.design import BACKBONES, Design
from tabgrove.tabpet.network import Predictor
from tabgrove.tabpet.weights import initial_weights


def drawn(backbone, n_rows, width=12, n_blocks=2, n_columns=4):
    """Return a design, weights and rows. Two numbers share a column, and the others are codes."""
    rng, n_codes = np.random.default_rng(0), n_columns - 2
    design = Design(
        backbone,
        width,
        n_blocks,
        n_heads=4,
        number_embedding="mlp" if backbone == "saint" else "piecewise",
        n_levels=np.array([0, 0, 0, *[4] * n_codes]),
        ranges=np.tile(np.float32([-3, 3]), (3 + n_codes, 1)),
        columns=np.array([0, 2, 0, 1, *range(3, n_columns)]),
        encodings=rng.normal(size=(n_columns, 2)).astype(np.float32),
        learns_encodings=backbone == "saint",
    )

    def rows(count):
        return np.c_[rng.normal(size=(count, 3)), rng.integers(0, 4, (count, n_codes))]

    weights = initial_weights(design, np.zeros(2), rng)
    for each in weights.values():
        each += rng.normal(0, 0.5 / width**0.5, each.shape)
    weights["references"][:] = rows(len(weights["references"]))
    return design, weights, tensor(rows(n_rows))


def pulled(network, x):
    out = network(x)
    return out, (out * torch.arange(out.numel()).view_as(out).sin()).sum()


def outputs_and_gradients(design, weights, x, **options):
    network = Transformer(design, weights, **options)
    out, total = pulled(network, x)
    total.backward()
    own = [w for w in network.parameters() if w.numel()]
    return [out.detach(), *(torch.zeros_like(w) if w.grad is None else w.grad for w in own)]


SIZES = [(1, 12, 1, 4), (21, 12, 2, 5), (77, 20, 3, 18), (130, 64, 2, 9)]


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("sizes", SIZES)
def test_outputs_and_gradients_equal_the_twins_on_any_threads(backbone, sizes):
    given = drawn(backbone, *sizes)
    fused, plain = (outputs_and_gradients(*given, fused=on) for on in (True, False))
    for found, expected in zip(fused, plain, strict=True):
        assert_close(found, expected, rtol=0, atol=2e-5 + 2e-3 * float(expected.abs().max()))
    with thread_budget(3):
        assert_close(outputs_and_gradients(*given), fused, rtol=0, atol=0)


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("sizes", SIZES)
def test_predictions_equal_the_twins_and_have_the_same_bits_in_any_batch(backbone, sizes):
    design, weights, x = drawn(backbone, *sizes)
    twin = Transformer(design, weights, fused=False).eval()
    for layer, expected in (("head", twin(x)), ("hidden", twin.encode(x))):
        predict = Predictor(design, weights, layer)
        assert_allclose(predict(x.numpy())[..., 0], expected.detach(), rtol=1e-3, atol=2e-4)
        assert_array_equal(predict(x.numpy()[-1:]), predict(x.numpy())[-1:])


@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_backward_pass_drops_what_the_forward_pass_did(backbone):
    """With one seed the network is a fixed function, whose slope a small step can measure."""
    design, weights, x = drawn(backbone, 60)

    def total_at(own, seed=0):
        network = Transformer(design, own, rng=np.random.default_rng(seed), dropouts=(0.3, 0.2))
        return network, pulled(network, x)[1]

    network, total = total_at(weights)
    total.backward()
    assert total_at(weights, seed=1)[1] != total
    for name in ("tokens.bias", "attentions.0.pairs.weight", "feeds.0.up.weight"):
        slope = network.get_parameter(name).grad.numpy()
        size = np.linalg.norm(slope)
        up, down = (
            total_at(weights | {name: weights[name] + np.float32(step) * slope / size})[1].item()
            for step in (1e-3, -1e-3)
        )
        assert (up - down) / 2e-3 == pytest.approx(size, rel=0.05)


def test_dropout_drops_its_share_and_keeps_the_mean():
    n, lanes = 63, 63 * 16
    dropout, ones = kernels.Dropout(dropout_factors(0.3), 7), np.ones((2 * n, lanes), np.float32)
    gated, mixed = np.zeros((2, n, lanes), np.float32)
    kernels.gate(ones, n, dropout, gated)
    ones[n:] = np.eye(n).repeat(16, axis=1)  # each unit then shows one token's weight
    attention.attend(ones[:n], n, ones, n, 1, dropout, np.zeros(8 * lanes, np.float32), mixed)
    for found in (gated, n * mixed):
        assert (found == 0).mean() == pytest.approx(0.3, abs=0.015)
        assert_allclose(found[found != 0], 1 / 0.7, rtol=2e-3)


def test_tabtransformer_needs_no_category():
    design, _, x = drawn("tabtransformer", 20)
    design = replace(design, n_levels=0 * design.n_levels)
    weights = initial_weights(design, np.zeros(2), np.random.default_rng(0))
    fused, plain = (outputs_and_gradients(design, weights, x, fused=on) for on in (True, False))
    assert_close(fused, plain, rtol=1e-3, atol=1e-4)


def test_ft_transformer_is_its_authors_model():
    backbone = pytest.importorskip("rtdl_revisiting_models").FTTransformerBackbone(
        d_out=2, n_blocks=2, d_block=12, attention_n_heads=4, attention_dropout=0, ffn_dropout=0,
        ffn_d_hidden_multiplier=4 / 3, residual_dropout=0,
    )  # fmt: skip
    design, weights, x = drawn("ft-transformer", 21)
    ours = Transformer(design, weights)
    layers = {backbone.output.normalization: ours.norm, backbone.output.linear: ours.head}
    for block, own, feed in zip(backbone.blocks, ours.attentions, ours.feeds, strict=True):
        theirs = block["attention"]
        layers |= {theirs.W_q: own.queries, theirs.W_out: own.out}
        layers |= {block["ffn"].linear1: feed.up, block["ffn"].linear2: feed.down}
        layers[block["ffn_normalization"]] = feed.norm
        if "attention_normalization" in block:
            layers[block["attention_normalization"]] = own.norm
        theirs.W_k.weight.data, theirs.W_v.weight.data = own.pairs.weight.data.chunk(2)
        theirs.W_k.bias.data, theirs.W_v.bias.data = own.pairs.bias.data.chunk(2)
    for their_layer, our_layer in layers.items():
        their_layer.weight, their_layer.bias = our_layer.parameters()
    assert_close(ours(x), backbone(ours.tokens(x).permute(2, 1, 0)), atol=1e-4, rtol=1e-4)


def test_tokens_end_in_their_columns_encodings_and_cls_in_zeros():
    design, weights, x = drawn("ft-transformer", 3)
    network = Transformer(design, weights)
    expected = np.r_[[[0, 0]], network.design.encodings[[0, 2, 1, 3]]]
    assert_close(network.tokens(x)[-2:, :, 1].T, tensor(expected))
