"""The paper's analyses of a trained NODE."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats, Ints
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

    sizes = pd.concat([_tree_sizes(model, table) for model in bags]).groupby("layer").sum()
    return sizes / (sizes.sum() or 1)


def tree_contributions(model: SparseNODE, table: Table) -> pd.Series:
    sizes = _tree_sizes(model, table)
    return sizes / (sizes.sum() or 1)


def learned_importances(
    model: SparseNODE, table: Table, score: Callable[[Floats], float], seed: int
) -> pd.Series:
    """Return the fall in the score when later layers read each output of each tree shuffled."""
    inputs, n_rows = packed_rows(model.encoder.transform(table)), len(table)
    outputs, donors = _layer_outputs(model, table), np.random.default_rng(seed).permutation(n_rows)
    names = [
        (layer, *place)
        for layer, each in enumerate(outputs)
        for place in np.ndindex(each.shape[1:3])
    ]

    def score_of(known: list[Floats], passed_on: list[Floats]) -> float:
        return score(unpacked_rows(model.run_on(inputs, known, passed_on), n_rows))

    def fall(position: int) -> float:
        layer, tree, output = names[position]
        shuffled, own = outputs[layer].copy(), outputs[layer][:, tree, output, None]
        shuffled[:, tree, output] = packed_rows(unpacked_rows(own, n_rows)[donors])[:, 0]
        return before - score_of(outputs[: layer + 1], [*outputs[:layer], shuffled])

    before, falls, read = score_of([], []), np.zeros(len(names)), _outputs_read(model)
    falls[read] = map_tasks(fall, read.tolist())
    index = pd.MultiIndex.from_tuples(names, names=["layer", "tree", "output"])
    return pd.Series(falls, index, name="importance")


def _outputs_read(model: SparseNODE) -> Ints:
    """Return the places, among all the trees' outputs in order, of those that a selector weighs."""
    read, n_earlier, n_inputs = [], 0, model.encoder.n_inputs
    for layer in model.layers:
        read.append(layer.columns[layer.columns >= n_inputs] - layer.n_inputs + n_earlier)
        n_earlier += layer.leaves.shape[0] * layer.leaves.shape[2]
    return np.unique(np.concatenate(read))


def _tree_sizes(model: SparseNODE, table: Table) -> pd.Series:
    """Return the mean absolute amount that each tree adds to the raw outputs."""

    def sums_of_chunk(start: int) -> Floats:
        part = table.take(slice(start, start + _CHUNK))
        counted = [each[:, :, : len(model.bias)] for each in _layer_outputs(model, part)]
        sizes = np.concatenate([np.abs(each).mean(axis=2) for each in counted], axis=1)
        return unpacked_rows(sizes, len(part)).sum(axis=0, dtype=np.float64)

    sums = np.sum(map_tasks(sums_of_chunk, range(0, len(table), _CHUNK)), axis=0)
    names = [(i, tree) for i, layer in enumerate(model.layers) for tree in range(len(layer.leaves))]
    index = pd.MultiIndex.from_tuples(names, names=["layer", "tree"])
    return pd.Series(sums * model.scale / len(table), index, name="contribution")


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
