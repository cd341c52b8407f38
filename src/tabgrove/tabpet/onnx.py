"""The three transformers as ONNX graphs. Tokens here are [rows, tokens, width]."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.neural.onnx import embedded
from tabgrove.tabpet.design import Design
from tabgrove.tabpet.kernels import NORM_EPSILON
from tabgrove.tabpet.model import TabPETModel

if TYPE_CHECKING:
    from torch import Tensor

    from tabgrove.tabpet.backbones import Tokens, Transformer
    from tabgrove.tabpet.blocks import Attention, FeedForward, Linear, Norm


def raw_outputs(model: TabPETModel, rows: RowValues) -> Value:
    network, design = model.network, model.design
    inputs, n_references = model.encoder.to_onnx(rows).clip(-1e6, 1e6), len(network.references)
    graph, is_own, parts = inputs.graph, rows.zeros, []
    if n_references:
        inputs = graph.join([_array(network.references), inputs], 0)
        is_own = graph.join([np.full((n_references, 1), -1e30, np.float32), is_own], 0)
    if len(network.attentions):
        x = _blocks(_tokens(inputs, network.tokens, design), network, design, is_own)
        if design.has_cls:
            hidden = _norm(x.take(0), network.norm)("Relu")
            return _linear(hidden, network.head).part(n_references, None, 0)
        parts.append(x.transpose(0, 2, 1).reshape(design.width * len(design.token_columns)))
    if n_numbers := int((~design.is_embedded).sum()):
        numbers = inputs.part(0, n_numbers)
        parts += [
            numbers("LayerNormalization", np.ones(n_numbers, np.float32), epsilon=1e-5),
            numbers,
        ]
    x = graph.join(parts)
    for layer in cast("list[Linear]", network.mlp):
        x = _linear(x, layer)("Relu")
    return _linear(x, network.head)


def _tokens(inputs: Value, tokens: Tokens, design: Design) -> Value:
    used, (width, n_tokens, _), n_mlps = _array(tokens.embedded), tokens.bias.shape, tokens.n_mlps
    parts = []
    if n_mlps:
        first = _array(tokens.first)[..., 0]
        hidden = (inputs.take(used[:n_mlps]).reshape(n_mlps, 1) * first[1] + first[0])("Relu")
        parts.append(
            (hidden.transpose(1, 0, 2) @ _array(tokens.second).swapaxes(1, 2)).transpose(1, 0, 2)
        )
    if len(used) > n_mlps:
        table = _array(tokens.embeddings.table())
        found = embedded(inputs.take(used[n_mlps:]), tokens.embeddings.lookups, table)
        parts.append(found.reshape(len(used) - n_mlps, width))
    belongs = np.arange(n_tokens)[:, None] == _array(tokens.places)
    positions = np.pad(_array(tokens.encodings).T, [(int(design.has_cls), 0), (0, 0)])
    summed = belongs @ inputs.graph.join(parts)
    padded = summed("Pad", np.array([0, 0, 0, 0, 0, positions.shape[1]], np.int64))
    return padded + np.c_[_array(tokens.bias)[..., 0].T, positions]


def _blocks(x: Value, network: Transformer, design: Design, is_own: Value) -> Value:
    width, n_tokens = design.width, len(design.token_columns) + design.has_cls
    attentions = cast("list[Attention]", network.attentions)
    feeds = cast("list[FeedForward]", network.feeds)
    for block, (attention, feed) in enumerate(zip(attentions, feeds, strict=True)):
        is_last = block == design.n_blocks - 1 and design.backbone == "ft-transformer"
        x = _fed(_between_tokens(x, attention, design, n_tokens, 1 if is_last else n_tokens), feed)
        if len(network.row_attentions):
            flat = x.transpose(0, 2, 1).reshape(width * n_tokens)
            across = cast("Attention", network.row_attentions[block])
            flat = _between_rows(flat, across, design, is_own, len(network.references))
            flat = _fed(flat, cast("FeedForward", network.row_feeds[block]))
            x = flat.reshape(width, n_tokens).transpose(0, 2, 1)
    return x


def _between_tokens(
    x: Value, layer: Attention, design: Design, n_tokens: int, n_asking: int
) -> Value:
    width, heads = design.width, (design.n_heads, design.width // design.n_heads)
    normed = x if layer.norm is None else _norm(x, layer.norm)
    queries = _linear(normed.part(0, n_asking, 1), layer.queries)
    pairs = _linear(normed, layer.pairs)
    keys = pairs.part(0, width).reshape(n_tokens, *heads).transpose(0, 2, 3, 1)
    values = pairs.part(width, None).reshape(n_tokens, *heads).transpose(0, 2, 1, 3)
    logits = queries.reshape(n_asking, *heads).transpose(0, 2, 1, 3) @ keys * heads[1] ** -0.5
    mixed = (logits("Softmax", axis=-1) @ values).transpose(0, 2, 1, 3).reshape(n_asking, width)
    return x.part(0, n_asking, 1) + _linear(mixed, layer.out)


def _between_rows(x: Value, layer: Attention, design: Design, is_own: Value, n: int) -> Value:
    """Attend to the first `n` rows, the references. `is_own` keeps those from counting twice."""
    width, heads = design.width, (design.n_heads, design.width // design.n_heads)
    normed = x if layer.norm is None else _norm(x, layer.norm)
    pairs = _linear(normed, layer.pairs)
    queries, keys, values = (
        each.reshape(*heads).transpose(1, 0, 2)
        for each in (_linear(normed, layer.queries), pairs.part(0, width), pairs.part(width, None))
    )
    to_references = queries @ keys.part(0, n, 1).transpose(0, 2, 1)
    to_itself = (queries * keys).reduce("Sum", 2, keep=True) + is_own
    weights = (x.graph.join([to_references, to_itself], 2) * heads[1] ** -0.5)("Softmax", axis=-1)
    mixed = weights.part(0, n) @ values.part(0, n, 1) + values * weights.part(n, None)
    return x + _linear(mixed.transpose(1, 0, 2).reshape(width), layer.out)


def _fed(x: Value, layer: FeedForward) -> Value:
    up, hidden = _linear(_norm(x, layer.norm), layer.up), len(layer.up.bias) // 2
    return x + _linear(up.part(0, hidden) * up.part(hidden, None)("Relu"), layer.down)


def _linear(x: Value, layer: Linear) -> Value:
    return x @ _array(layer.weight).T + _array(layer.bias)


def _norm(x: Value, layer: Norm) -> Value:
    return x("LayerNormalization", _array(layer.scale), _array(layer.shift), epsilon=NORM_EPSILON)


def _array(tensor: Tensor) -> Floats:
    return tensor.numpy(force=True)
