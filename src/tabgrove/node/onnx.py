"""NODE's trees as an ONNX graph."""

import numpy as np

from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.neural.onnx import encoded
from tabgrove.node.gates import count_upper_levels, gate_table
from tabgrove.node.sparse import SparseLayer, SparseNODE


def raw_outputs(model: SparseNODE, rows: RowValues) -> Value:
    x, earlier, totals = encoded(rows, model.encoder), list[Value](), []
    for layer in model.layers:
        room = layer.n_inputs - model.encoder.n_inputs
        inputs = x.graph.join([x, x.graph.join(earlier).part(-room, None)]) if room else x
        out = _trees(_gates(inputs, layer), layer).transpose(1, 0, 2)
        totals.append(out.part(0, len(model.bias)).reduce("Sum", 1))
        if layer is not model.layers[-1]:
            earlier.append(out.reshape(layer.leaves[:, 0].size))
    return sum(totals[1:], totals[0]) * model.scale + model.bias


def _gates(x: Value, layer: SparseLayer) -> Value:
    selectors = np.zeros((layer.n_inputs, len(layer.thresholds)), np.float32)
    selectors[layer.columns, layer.owners] = layer.weights
    table, reach = gate_table(layer.alpha)
    z = ((x @ selectors - layer.thresholds) * layer.sharpness).clip(-reach, reach)
    if not len(table):
        return z * (8 - z * z)("Sqrt") / 8 + 0.5
    place = (z + reach) * ((len(table) - 1) / (2 * reach))
    below = place.to(np.int64)
    rises = np.diff(table, append=table[-1:])
    return below.look_up(table) + (place - below.to(np.float32)) * below.look_up(rises)


def _trees(gates: Value, layer: SparseLayer) -> Value:
    """Compute the trees' outputs as `trees_folded` does, [trees, rows, outputs]."""
    n_trees, n_leaves, n_outputs = layer.leaves.shape
    depth = n_leaves.bit_length() - 1
    n_upper = count_upper_levels(depth, n_outputs)
    gates = gates.reshape(n_trees, depth).transpose(1, 0, 2)
    gate = gates.part(0, 1)
    weights = gates.graph.join([1 - gate, gate], 2)
    for level in range(1, depth - n_upper):
        right = weights * gates.part(level, level + 1)
        weights = gates.graph.join([weights - right, right], 2)
    tables = layer.leaves.reshape(n_trees, 2**n_upper, -1, n_outputs).swapaxes(1, 2)
    out = weights @ tables.reshape(n_trees, -1, 2**n_upper * n_outputs)
    for upper in range(n_upper - 1, -1, -1):
        half, level = 2**upper * n_outputs, depth - n_upper + upper
        low, high = out.part(0, half), out.part(half, None)
        out = low + (high - low) * gates.part(level, level + 1)
    return out
