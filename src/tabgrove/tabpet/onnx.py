"""The three transformers as ONNX graphs. Tokens here are [rows, tokens, width]."""

from dataclasses import dataclass

import numpy as np

from tabgrove.arrays import Arrays
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.neural.lookup import table_of
from tabgrove.neural.onnx import embedded
from tabgrove.tabpet.design import Design
from tabgrove.tabpet.kernels import NORM_EPSILON
from tabgrove.tabpet.model import TabPETModel
from tabgrove.tabpet.weights import EMBEDDINGS


def raw_outputs(model: TabPETModel, rows: RowValues) -> Value:
    design, references = model.design, model.arrays["references"]
    layers, inputs = _Layers(design, model.arrays), model.encoder.to_onnx(rows).clip(-1e6, 1e6)
    graph, is_own, parts = inputs.graph, rows.zeros, []
    if len(references):
        inputs = graph.join([references, inputs], 0)
        is_own = graph.join([np.full((len(references), 1), -1e30, np.float32), is_own], 0)
    if design.n_blocks_run:
        x = layers.blocks(layers.tokens(inputs), is_own)
        if design.has_cls:
            hidden = layers.norm("norm", x.take(0))("Relu")
            return layers.linear("head", hidden).part(len(references), None, 0)
        parts.append(x.transpose(0, 2, 1).reshape(design.width * design.n_tokens))
    if n_numbers := design.n_plain_numbers:
        numbers, ones = inputs.part(0, n_numbers), np.ones(n_numbers, np.float32)
        parts += [numbers("LayerNormalization", ones, epsilon=NORM_EPSILON), numbers]
    x = graph.join(parts)
    for name in ("mlp.0", "mlp.1"):
        x = layers.linear(name, x)("Relu")
    return layers.linear("head", x)


@dataclass(frozen=True)
class _Layers:
    design: Design
    weights: Arrays

    def tokens(self, inputs: Value) -> Value:
        design, weights, parts = self.design, self.weights, []
        used, n_mlps = design.embedded_inputs, design.n_mlps
        if n_mlps:
            first, second = weights["tokens.first"][..., 0], weights["tokens.second"].swapaxes(1, 2)
            hidden = (inputs.take(used[:n_mlps]).reshape(n_mlps, 1) * first[1] + first[0])("Relu")
            parts.append((hidden.transpose(1, 0, 2) @ second).transpose(1, 0, 2))
        if len(used) > n_mlps:
            table = table_of(weights, EMBEDDINGS)
            found = embedded(inputs.take(used[n_mlps:]), design.lookups, table)
            parts.append(found.reshape(len(used) - n_mlps, design.embedding_width))
        belongs = np.arange(design.n_tokens)[:, None] == design.tokens_of_inputs
        encodings = weights.get("tokens.encodings", design.token_encodings)
        positions = np.pad(encodings.T, [(int(design.has_cls), 0), (0, 0)])
        summed = belongs @ inputs.graph.join(parts)
        padded = summed("Pad", np.array([0, 0, 0, 0, 0, positions.shape[1]], np.int64))
        return padded + np.c_[weights["tokens.bias"][..., 0].T, positions]

    def blocks(self, x: Value, is_own: Value) -> Value:
        design, width, n_tokens = self.design, self.design.width, self.design.n_tokens
        for block in range(design.n_blocks):
            is_last = block == design.n_blocks - 1 and design.backbone == "ft-transformer"
            x = self._between_tokens(block, x, 1 if is_last else n_tokens)
            x = self._fed(f"feeds.{block}", x)
            if design.backbone == "saint":
                flat = x.transpose(0, 2, 1).reshape(width * n_tokens)
                flat = self._fed(f"row_feeds.{block}", self._between_rows(block, flat, is_own))
                x = flat.reshape(width, n_tokens).transpose(0, 2, 1)
        return x

    def linear(self, name: str, x: Value) -> Value:
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def norm(self, name: str, x: Value) -> Value:
        scale, shift = self.weights[f"{name}.scale"], self.weights[f"{name}.shift"]
        return x("LayerNormalization", scale, shift, epsilon=NORM_EPSILON)

    @property
    def _heads(self) -> tuple[int, int]:
        return self.design.n_heads, self.design.width // self.design.n_heads

    def _between_tokens(self, block: int, x: Value, n_asking: int) -> Value:
        name, heads = f"attentions.{block}", self._heads
        width, n_tokens = self.design.width, self.design.n_tokens
        normed = self.norm(f"{name}.norm", x) if block else x
        queries = self.linear(f"{name}.queries", normed.part(0, n_asking, 1))
        pairs = self.linear(f"{name}.pairs", normed)
        keys = pairs.part(0, width).reshape(n_tokens, *heads).transpose(0, 2, 3, 1)
        values = pairs.part(width, None).reshape(n_tokens, *heads).transpose(0, 2, 1, 3)
        logits = queries.reshape(n_asking, *heads).transpose(0, 2, 1, 3) @ keys * heads[1] ** -0.5
        mixed = (logits("Softmax", axis=-1) @ values).transpose(0, 2, 1, 3).reshape(n_asking, width)
        return x.part(0, n_asking, 1) + self.linear(f"{name}.out", mixed)

    def _between_rows(self, block: int, x: Value, is_own: Value) -> Value:
        """Attend to the first rows, the references. `is_own` keeps those from counting twice."""
        name, heads, width = f"row_attentions.{block}", self._heads, self.design.width
        normed, n = self.norm(f"{name}.norm", x), len(self.weights["references"])
        asking, pairs = (self.linear(f"{name}.{part}", normed) for part in ("queries", "pairs"))
        queries, keys, values = (
            each.reshape(*heads).transpose(1, 0, 2)
            for each in (asking, pairs.part(0, width), pairs.part(width, None))
        )
        to_references = queries @ keys.part(0, n, 1).transpose(0, 2, 1)
        to_itself = (queries * keys).reduce("Sum", 2, keep=True) + is_own
        logits = x.graph.join([to_references, to_itself], 2) * heads[1] ** -0.5
        shares = logits("Softmax", axis=-1)
        mixed = shares.part(0, n) @ values.part(0, n, 1) + values * shares.part(n, None)
        return x + self.linear(f"{name}.out", mixed.transpose(1, 0, 2).reshape(width))

    def _fed(self, name: str, x: Value) -> Value:
        up = self.linear(f"{name}.up", self.norm(f"{name}.norm", x))
        hidden = len(self.weights[f"{name}.up.bias"]) // 2
        return x + self.linear(f"{name}.down", up.part(0, hidden) * up.part(hidden, None)("Relu"))
