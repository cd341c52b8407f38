"""The paper's analyses of a trained NODE."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.model.bags import predict_raw
from tabgrove.node.buffers import packed_rows, unpacked_rows
from tabgrove.node.sparse import SparseNODE
from tabgrove.runtime.threads import map_tasks
from tabgrove.table.table import Table

_CHUNK = 1024


def with_column_shuffled(
    bags: Sequence[SparseNODE], table: Table, column: int, rng: np.random.Generator
) -> Floats:
    """Raw outputs after one original column has been shuffled between the rows."""
    other = table.take(rng.permutation(len(table)))
    return predict_raw(bags, table.mixed_with(other, lambda _, columns: columns[None] != column))


def with_layer_shuffled(
    bags: Sequence[SparseNODE],
    table: Table,
    layer: int,
    where: Literal["everywhere", "as_input"],
    rng: np.random.Generator,
) -> Floats:
    """Raw outputs after each row has been given another row's outputs of one layer."""
    donors = table.take(rng.permutation(len(table)))

    def run(model: SparseNODE, rows: slice) -> Floats:
        borrowed = _layer_outputs(model, donors.take(rows))[layer]

        def swap(number: int, outputs: Floats) -> Floats:
            if number == layer and where == "everywhere":
                outputs[:] = borrowed
            return borrowed if number == layer else outputs

        x = model.encoder.transform(table.take(rows))
        return unpacked_rows(model.run(packed_rows(x), swap), len(x))

    return _mean_over_bags(run, bags, len(table))


def layer_contributions(bags: Sequence[SparseNODE], table: Table) -> pd.Series:
    """Return each layer's share of the mean absolute amount that the trees add to the output."""

    def run(model: SparseNODE, rows: slice) -> Floats:
        part = table.take(rows)
        sizes = [
            np.abs(outputs[:, :, : len(model.bias)]).sum(axis=1).mean(axis=1) * model.scale
            for outputs in _layer_outputs(model, part)
        ]
        return unpacked_rows(np.stack(sizes, axis=1), len(part))

    sizes = _mean_over_bags(run, bags, len(table)).mean(axis=0, dtype=np.float64)
    return pd.Series(sizes / (sizes.sum() or 1), name="contribution").rename_axis("layer")


def _layer_outputs(model: SparseNODE, table: Table) -> list[Floats]:
    seen: list[Floats] = []

    def keep(number: int, outputs: Floats) -> Floats:
        seen.append(outputs)
        return outputs

    model.run(packed_rows(model.encoder.transform(table)), keep)
    return seen


def _mean_over_bags(
    run: Callable[[SparseNODE, slice], Floats], bags: Sequence[SparseNODE], n_rows: int
) -> Floats:
    def chunk(start: int) -> Floats:
        return np.mean([run(model, slice(start, start + _CHUNK)) for model in bags], axis=0)

    return np.concatenate(map_tasks(chunk, range(0, n_rows, _CHUNK)))
