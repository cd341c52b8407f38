"""TabNet as an ONNX graph, with its norms folded."""

import numpy as np

from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.neural.onnx import embedded
from tabgrove.tabnet.model import Network, TabNetModel


def raw_outputs(model: TabNetModel, rows: RowValues) -> Value:
    network, design, weights = model.network, model.network.design, model.network.weights
    scale, shift = network.folded("norm")
    x = (
        embedded(model.encoder.to_onnx(rows), network.lookups, network.table) * scale + shift
    ).clip(-1e6, 1e6)
    out, prior, decisions = _transformed(x, network, 0), None, []
    for step in range(design.n_steps):
        logits = out.part(design.n_d, None) @ weights.attention[step].reshape(-1, design.n_a).T
        logits = logits * weights.attention_scale[step] + weights.attention_shift[step]
        choose = _entmax15 if design.mask_type == "entmax" else _sparsemax
        mask = choose(logits if prior is None else logits * prior, design.n_groups)
        prior = design.gamma - mask if prior is None else prior * (design.gamma - mask)
        out = _transformed(mask.take(design.groups) * design.shares * x, network, step + 1)
        decisions.append(out.part(0, design.n_d)("Relu"))
    return sum(decisions[1:], decisions[0]) @ network.arrays["head"].T + network.arrays["bias"]


def _transformed(x: Value, network: Network, number: int) -> Value:
    stack, weights = network.design.stack, network.weights
    for block in range(stack.units[1]):
        normed = x @ stack.matrix(weights.linear, number, block).T
        normed = normed * weights.scale[number, block] + weights.shift[number, block]
        gated = normed.part(0, stack.width) * normed.part(stack.width, None)("Sigmoid")
        x = (x + gated) * 0.5**0.5 if block else gated
    return x


def _sparsemax(z: Value, size: int) -> Value:
    z = z - z.reduce("Max", 1, keep=True)
    cuts = (z.sorted(size, 1, falling=True).cumsum(1) - 1) / np.arange(1, size + 1)
    return (z - cuts.reduce("Max", 1, keep=True))("Relu")


def _entmax15(z: Value, size: int) -> Value:
    """Solve entmax by sorting (Peters et al., 2019). Scores below -1 get no weight in any case."""
    z, counts = ((z - z.reduce("Max", 1, keep=True)) / 2).at_least(-2), np.arange(1, size + 1)
    ordered = z.sorted(size, 1, falling=True)
    mean = ordered.cumsum(1) / counts
    spread = (ordered * ordered).cumsum(1) - mean * mean * counts
    cuts = mean - ((1 - spread) / counts)("Relu")("Sqrt")
    root = (z - cuts.unless(cuts > ordered, -2).reduce("Max", 1, keep=True))("Relu")
    return root * root
