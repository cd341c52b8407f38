"""The paper's analyses of a trained NODE."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.model.bags import predict_raw
from tabgrove.node.buffers import packed_rows, unpacked_rows
from tabgrove.node.sparse import SparseNODE
from tabgrove.runtime.threads import map_tasks
from tabgrove.table.table import Table

_CHUNK = 1024


def with_column_shuffled(
    members: Sequence[SparseNODE], table: Table, column: int, rng: np.random.Generator
) -> Floats:
    """Raw outputs after one original column has been shuffled between the rows."""
    other = table.take(rng.permutation(len(table)))
    return predict_raw(members, table.mixed_with(other, lambda _, columns: columns[None] != column))


def with_layer_shuffled(
    members: Sequence[SparseNODE],
    table: Table,
    layer: int,
    where: Literal["everywhere", "as_input"],
    rng: np.random.Generator,
) -> Floats:
    """Raw outputs after each row has been given another row's outputs of one layer."""
    donors = table.take(rng.permutation(len(table)))

    def run(member: SparseNODE, rows: slice) -> Floats:
        borrowed = _layer_outputs(member, donors.take(rows))[layer]

        def swap(number: int, outputs: Floats) -> Floats:
            if number == layer and where == "everywhere":
                outputs[:] = borrowed
            return borrowed if number == layer else outputs

        x = member.encoder.transform(table.take(rows))
        return unpacked_rows(member.run(packed_rows(x), swap), len(x))

    return _mean_over_members(run, members, len(table))


def layer_contributions(members: Sequence[SparseNODE], table: Table) -> Floats:
    """Per layer, the mean absolute amount that its trees add to the raw output."""

    def run(member: SparseNODE, rows: slice) -> Floats:
        part = table.take(rows)
        sizes = [
            np.abs(outputs[:, :, : len(member.bias)]).sum(axis=1).mean(axis=1) * member.scale
            for outputs in _layer_outputs(member, part)
        ]
        return unpacked_rows(np.stack(sizes, axis=1), len(part))

    return _mean_over_members(run, members, len(table)).mean(axis=0, dtype=np.float64)


def _layer_outputs(member: SparseNODE, table: Table) -> list[Floats]:
    seen: list[Floats] = []

    def keep(number: int, outputs: Floats) -> Floats:
        seen.append(outputs)
        return outputs

    member.run(packed_rows(member.encoder.transform(table)), keep)
    return seen


def _mean_over_members(
    run: Callable[[SparseNODE, slice], Floats], members: Sequence[SparseNODE], n_rows: int
) -> Floats:
    def chunk(start: int) -> Floats:
        return np.mean([run(member, slice(start, start + _CHUNK)) for member in members], axis=0)

    return np.concatenate(map_tasks(chunk, range(0, n_rows, _CHUNK)))
