"""NODE's trees as an ONNX graph. Rows are the last axis, as a runtime's loops run along that."""

import numpy as np

from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.node.gates import count_upper_levels, gate_table
from tabgrove.node.sparse import SparseLayer, SparseNODE


def raw_outputs(model: SparseNODE, rows: RowValues) -> Value:
    x, earlier, totals = model.encoder.to_onnx(rows).transpose(1, 0), list[Value](), []
    for layer in model.layers:
        inputs = x
        if room := layer.n_inputs - model.encoder.n_inputs:
            inputs = x.graph.join([x, x.graph.join(earlier, 0).part(-room, None, 0)], 0)
        out = _trees(_gates(inputs, layer), layer)
        totals.append(out.reduce("Sum", 0).part(0, len(model.bias), 0))
        if layer is not model.layers[-1]:
            earlier.append(_shaped(out, layer.leaves[:, 0].size))
    return sum(totals[1:], totals[0]).transpose(1, 0) * model.scale + model.bias


def _gates(x: Value, layer: SparseLayer) -> list[Value]:
    """Return each level's gates, [trees, 1, rows]."""
    selectors = np.zeros((len(layer.thresholds), layer.n_inputs), np.float32)
    selectors[layer.owners, layer.columns] = layer.weights
    (table, reach), depth = gate_table(layer.alpha), layer.leaves.shape[1].bit_length() - 1
    gates = []
    for level in range(depth):
        own = slice(level, None, depth)
        z = (selectors[own] @ x - layer.thresholds[own, None]) * layer.sharpness[own, None]
        z = z.clip(-reach, reach)
        if len(table):
            place = (z + reach) * ((len(table) - 1) / (2 * reach))
            below, rises = place.to(np.int64), np.diff(table, append=table[-1:])
            gate = below.look_up(table) + (place - below.to(np.float32)) * below.look_up(rises)
        else:
            gate = z * (8 - z * z)("Sqrt") * 0.125 + 0.5
        gates.append(_shaped(gate, len(layer.leaves), 1))
    return gates


def _trees(gates: list[Value], layer: SparseLayer) -> Value:
    """Compute the trees' outputs as `trees_folded` does, [trees, outputs, rows]."""
    n_trees, _, n_outputs = layer.leaves.shape
    n_lower = len(gates) - (n_upper := count_upper_levels(len(gates), n_outputs))
    shut_and_open = [gate * [[-1], [1]] + [[1], [0]] for gate in gates[:n_lower]]
    weights = shut_and_open[0]
    for level, pair in enumerate(shut_and_open[1:], 1):
        products = _shaped(pair, n_trees, 2, 1) * _shaped(weights, n_trees, 1, 2**level)
        weights = _shaped(products, n_trees, 2 ** (level + 1))
    tables = layer.leaves.reshape(n_trees, 2**n_upper, -1, n_outputs).swapaxes(2, 3)
    out = tables.reshape(n_trees, 2**n_upper * n_outputs, -1) @ weights
    for upper in range(n_upper - 1, -1, -1):
        half = 2**upper * n_outputs
        low, high = out.part(0, half, 1), out.part(half, None, 1)
        out = low + (high - low) * gates[n_lower + upper]
    return out


def _shaped(value: Value, *shape: int) -> Value:
    """Give the axes before the rows this shape."""
    return value("Reshape", np.array([*shape, -1], np.int64))
