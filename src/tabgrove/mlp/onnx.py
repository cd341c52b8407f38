"""The packed MLPs as an ONNX graph."""

from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.mlp.model import MLPModel
from tabgrove.neural.onnx import embedded


def raw_outputs(model: MLPModel, rows: RowValues) -> Value:
    x = embedded(model.encoder.to_onnx(rows), model.lookups, model.table).clip(-1e6, 1e6)
    for number, (weights, biases) in enumerate(model.layers):
        x = x * x("Sigmoid") if number else x
        x = x @ weights.swapaxes(1, 2) + biases[:, None]  # [members, rows, units]
    return x.reduce("Mean", 0)
