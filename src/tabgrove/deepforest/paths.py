"""The way of some rows through a cascade."""

from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.deepforest.cascade import Cascade, Flow
from tabgrove.deepforest.encoding import TableEncoder
from tabgrove.deepforest.forest import Forest
from tabgrove.errors import InputError
from tabgrove.model.fitted import Fitted
from tabgrove.table.table import Table

_ROWS_AT_ONCE = 1024


class Paths(NamedTuple):
    predictions: Floats  # [rows, levels, outputs]: if the cascade ended at each level
    questions: Floats  # [rows, levels, columns]: the share of the questions on the row's paths
    columns: list[str]  # the original ones, and then the class vectors of the level before


def trace_paths(cascade: Cascade, table: Table, fitted: Fitted[Cascade]) -> Paths:
    """A level that a screened row never reaches asks it nothing."""
    encoder, n_columns = cascade.encoder, table.layout.n_columns
    if not isinstance(encoder, TableEncoder) or table.layout.sparse:
        raise InputError(
            "paths follows a dense table's columns. Use explain for scans and sparse rows."
        )
    flow, predictions = Flow.start(encoder, encoder.transform(table), cascade.vector_size), []
    counts = np.zeros((len(table), len(cascade.levels), n_columns + 1))
    for number, level in enumerate(cascade.levels):
        flow = flow.screened(level.screen)
        inputs = flow.inputs(level.binner)
        sources = np.r_[np.full(len(level.binner or ()), n_columns), encoder.sources(table.layout)]
        for start in range(0, len(flow.rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            for forest in (each for each in level.learners if isinstance(each, Forest)):
                asked = _count_questions(
                    forest, inputs.columns.dense[:, part], sources, n_columns + 1
                )
                counts[flow.rows[part], number] += asked
        flow = flow.past(level, level.vectors(inputs))
        predictions.append(fitted.task.respond(cascade.raw(flow) / fitted.temperature))
    shares = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1)
    return Paths(np.stack(predictions, axis=1), shares, [*fitted.schema.names, "(level before)"])


def _count_questions(forest: Forest, bins: Array, sources: Array, width: int) -> Floats:
    n_rows = bins.shape[1]
    rows, nodes = np.arange(n_rows).repeat(len(forest.roots)), np.tile(forest.roots, n_rows)
    counts = np.zeros(n_rows * width)
    while (is_inner := nodes >= 0).any():
        rows, nodes = rows[is_inner], nodes[is_inner]
        features, cuts = np.divmod(forest.splits[nodes, 0], 256)
        counts += np.bincount(rows * width + sources[features], minlength=len(counts))
        nodes = forest.splits[nodes, 1 + (bins[features, rows] >= cuts)]
    return counts.reshape(n_rows, width)
