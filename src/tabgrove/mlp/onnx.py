"""The packed MLPs."""

from tabgrove.export.columns import Rows, embedded
from tabgrove.export.graph import Value
from tabgrove.mlp.model import MLPModel


def raw_outputs(member: MLPModel, rows: Rows) -> Value:
    x = embedded(rows.encoded(member.encoder), member.lookups, member.table).clip(-1e6, 1e6)
    for number, (weights, biases) in enumerate(member.layers):
        x = x * x("Sigmoid") if number else x
        x = x @ weights.swapaxes(1, 2) + biases[:, None]  # [members, rows, units]
    return x.reduce("Mean", 0)
