"""The kernels against their plain twins, and FT-Transformer against its authors' own."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tabgrove.neural.torch.embeddings import tensor
from tabgrove.runtime.threads import thread_budget
from tabgrove.tabpet.backbones import Transformer
from tabgrove.tabpet.design import BACKBONES, Design
from tabgrove.tabpet.operations import Fused, Plain


def network_and_rows(backbone, rows, width=12, **options):
    rng = np.random.default_rng(0)
    x = tensor(np.c_[rng.normal(size=(rows, 3)), rng.integers(0, 4, (rows, 2))])
    design = Design(
        backbone, width, 2, 4, "mlp" if backbone == "saint" else "piecewise",
        np.array([0, 0, 0, 4, 4]), np.tile(np.float32([-3, 3]), (5, 1)), np.array([0, 2, 0, 1, 3]),
        rng.normal(size=(4, 2)).astype(np.float32), backbone == "saint",
    )  # fmt: skip
    network = Transformer(design, 2, rng, **options)
    for weights in network.parameters():
        weights.data += tensor(rng.normal(0, 1 / width**0.5, weights.shape))
    return network, x


def outputs_and_gradients(network, x):
    out = network(x)
    (out * torch.arange(out.numel()).view_as(out).sin()).sum().backward()
    return [
        out.detach(),
        *(w.grad for w in network.parameters() if w.grad is not None and w.numel()),
    ]


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize(("rows", "width"), [(1, 12), (77, 12), (530, 64)])
def test_outputs_and_gradients_equal_the_twins_on_any_threads(backbone, rows, width):
    fused, plain = (
        outputs_and_gradients(*network_and_rows(backbone, rows, width, fused=on))
        for on in (True, False)
    )
    for found, expected in zip(fused, plain, strict=True):
        assert_close(found, expected, rtol=0, atol=1e-5 + 2e-3 * float(expected.abs().max()))
    with thread_budget(3):
        shared = outputs_and_gradients(*network_and_rows(backbone, rows, width))
    assert_close(shared, fused, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", [Plain, Fused])
def test_dropout_drops_its_share_and_the_backward_pass_drops_the_same(kind):
    rng = np.random.default_rng(0)
    queries, keys = (tensor(rng.normal(size=(5, 5, 512))).requires_grad_() for _ in range(2))
    values, pull = torch.eye(5)[..., None].expand(5, 5, 512), tensor(rng.normal(size=(5, 5, 512)))
    run, pairs = kind(rng), torch.cat([keys, values])
    for operation in (
        lambda r: r.attend(queries, pairs, 1, 0.3),
        lambda r: r.gate(pairs.flip(0) + 9, 0.3),
    ):
        found, whole = operation(run), operation(Plain())
        kept = (found != 0).float()
        assert kept.mean().item() == pytest.approx(0.7, abs=0.015)
        assert not torch.equal(operation(run), found)
        expected = whole * kept / 0.7
        assert_close(found, expected, rtol=2e-3, atol=1e-5)
        gradients = [
            torch.autograd.grad(each, [queries, keys], pull, retain_graph=True, allow_unused=True)
            for each in (found, expected)
        ]
        assert_close(*gradients, rtol=2e-3, atol=1e-4)


def test_ft_transformer_is_its_authors_model():
    backbone = pytest.importorskip("rtdl_revisiting_models").FTTransformerBackbone(
        d_out=2, n_blocks=2, d_block=12, attention_n_heads=4, attention_dropout=0, ffn_dropout=0,
        ffn_d_hidden_multiplier=4 / 3, residual_dropout=0,
    )  # fmt: skip
    ours, x = network_and_rows("ft-transformer", 21)
    layers = {backbone.output.normalization: ours.norm, backbone.output.linear: ours.head}
    for block, attention, feed in zip(backbone.blocks, ours.attentions, ours.feeds, strict=True):
        theirs = block["attention"]
        layers |= {theirs.W_q: attention.queries, theirs.W_out: attention.out}
        layers |= {block["ffn"].linear1: feed.up, block["ffn"].linear2: feed.down}
        layers[block["ffn_normalization"]] = feed.norm
        if "attention_normalization" in block:
            layers[block["attention_normalization"]] = attention.norm
        theirs.W_k.weight.data, theirs.W_v.weight.data = attention.pairs.weight.data.chunk(2)
        theirs.W_k.bias.data, theirs.W_v.bias.data = attention.pairs.bias.data.chunk(2)
    for their_layer, our_layer in layers.items():
        their_layer.weight, their_layer.bias = our_layer.parameters()
    assert_close(ours(x), backbone(ours.tokens(x).permute(2, 1, 0)), atol=1e-4, rtol=1e-4)


def test_tokens_end_in_their_columns_encodings_and_cls_in_zeros():
    network, x = network_and_rows("ft-transformer", 3)
    expected = np.r_[[[0, 0]], network.design.encodings[[0, 2, 1, 3]]]
    assert_close(network.tokens(x)[-2:, :, 1].T, tensor(expected))
