"""Graphs of how a table's columns depend on each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import entr, xlogy
from scipy.stats import rankdata

from tabgrove.arrays import Floats, Ints
from tabgrove.errors import InputError
from tabgrove.runtime.memory import require_memory
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.dates import DateColumn
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema, listing
from tabgrove.table.table import Table
from tabgrove.tabpet.causal import lingam, notears

MOST_ROWS = 5000
_MOST_LEVELS = 16  # the commonest of a category become nodes
_BINS = 10


@dataclass(frozen=True, repr=False)
class ColumnGraph:
    """A node is a number, a part of a date, or one level of a category.

    Attributes
    ----------
    weights : array [nodes, nodes]
        0 or more, with a zero diagonal. In a causal graph, from the row's node to the column's.
    nodes : list of str
    sources : array [nodes]
        Each node's position in `columns`.
    columns : list of str

    Examples
    --------
    >>> from tabgrove.datasets import make_grouped
    >>> from tabgrove.tabpet import column_graph
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> column_graph(X).nodes == list(X.columns)
    True
    """

    weights: Floats
    nodes: list[str]
    sources: Ints
    columns: list[str]

    @property
    def entropy(self) -> float:
        """From 0, where each node has one neighbour at most, to 1, where all edges are equal."""
        if len(self.nodes) < 3:
            return 0.0
        edges = self.weights + self.weights.T
        shares = edges / np.maximum(edges.sum(axis=1, keepdims=True), 1e-300)
        return float(entr(shares).sum(axis=1).mean() / np.log(len(self.nodes) - 1))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.weights, self.nodes, self.nodes)

    def __repr__(self) -> str:
        return f"ColumnGraph({len(self.nodes)} nodes, entropy {self.entropy:.2f})"

    @classmethod
    def given(cls, weights: Any, columns: list[str] | None = None) -> Self:
        """From a square array with a node per column, or a frame that names some of them."""
        if isinstance(weights, pd.DataFrame):
            named = weights.rename(index=str, columns=str)
            columns = list(named.columns) if columns is None else columns
            if unknown := sorted({*named.index, *named.columns} - set(columns)):
                raise InputError(f"graph names {listing(unknown)}, which the table lacks.")
            weights = named.reindex(index=columns, columns=columns, fill_value=0)
        try:
            weights = np.abs(np.asarray(weights, np.float64))
        except (TypeError, ValueError) as error:
            raise InputError(f"graph must hold numbers: {error}") from error
        columns = columns or [f"x{i}" for i in range(len(np.atleast_1d(weights)))]
        if weights.shape != (len(columns),) * 2 or not np.isfinite(weights).all():
            raise InputError(
                f"graph must be {len(columns)} by {len(columns)} finite weights, a row for each "
                f"column of the table; got shape {weights.shape}."
            )
        np.fill_diagonal(weights, 0)
        return cls(weights, columns, np.arange(len(columns)), columns)


def column_graph(
    X: Any, method: str = "spearman", *, column_kinds: Mapping[Any, str] | None = None
) -> ColumnGraph:
    """The graph of any table, from at most 5,000 of its rows.

    `method` is "spearman", "pearson", "chow-liu", "lingam" or "notears".

    Examples
    --------
    >>> from tabgrove.datasets import make_grouped
    >>> from tabgrove.tabpet import column_graph
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> column_graph(X, "pearson").weights.shape
    (4, 4)
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}; got {method!r}.")
    frame = as_frame(X)
    schema = Schema.learn(frame, column_kinds)
    return learn_graph(schema, schema.encode(frame), np.arange(frame.n_rows), method)


def learn_graph(schema: Schema, table: Table, rows: Ints, method: str) -> ColumnGraph:
    """A constant node has no edges."""
    if len(rows) > MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
    values, nodes, sources = _nodes(schema, table.take(rows))
    require_memory(48 * len(nodes) ** 2, "The graph of the columns", "Set encoding=None.")
    varies = np.flatnonzero(np.ptp(values, axis=0) > 0)
    weights = np.zeros((len(nodes), len(nodes)))
    if len(varies) > 1:
        weights[np.ix_(varies, varies)] = np.abs(METHODS[method](_standardised(values[:, varies])))
    np.fill_diagonal(weights, 0)
    return ColumnGraph(weights, nodes, sources, schema.names)


def _nodes(schema: Schema, table: Table) -> tuple[Floats, list[str], Ints]:
    """A missing number counts as its column's median."""
    values, names, sources = [], [], []
    for number, slot in schema.slots.items():
        column = schema.columns[number]
        if isinstance(column, CategoryColumn):
            counts = np.bincount(table.codes[:, slot])
            common = np.argsort(-counts, kind="stable")[
                : min(_MOST_LEVELS, np.count_nonzero(counts))
            ]
            levels = ["(rare)", "(missing)", *column.levels]
            parts = {f"={levels[c]}": table.codes[:, slot] == c for c in np.sort(common)}
        else:
            labels = [f": {p}" for p in column.parts] if isinstance(column, DateColumn) else [""]
            parts = dict(zip(labels, table.numbers[:, slot:].T, strict=False))
        for label, cells in parts.items():
            known = cells[~np.isnan(cells)].astype(np.float64)
            if len(known) < len(cells):
                cells = np.where(np.isnan(cells), np.median(known) if len(known) else 0, cells)
            values.append(cells)
            names.append(column.name + label)
            sources.append(number)
    return np.array(values, np.float64).T, names, np.array(sources, np.int64)


def _standardised(values: Floats) -> Floats:
    centred = values - values.mean(axis=0)
    return np.asarray(centred / centred.std(axis=0))


def _pearson(values: Floats) -> Floats:
    return values.T @ values / len(values)


def _spearman(values: Floats) -> Floats:
    return _pearson(_standardised(rankdata(values, axis=0)))


def _chow_liu(values: Floats) -> Floats:
    """Mutual information, kept on its maximum spanning tree."""
    n_rows, n_nodes = values.shape
    bins = np.empty(values.shape, np.int64)
    for node, cells in enumerate(values.T):
        distinct, bins[:, node] = np.unique(cells, return_inverse=True)
        if len(distinct) > _BINS:
            bins[:, node] = (rankdata(cells) - 0.5) * _BINS // n_rows
    one_hot = (bins[:, :, None] == np.arange(_BINS)).astype(np.float32)
    joint = np.empty((n_nodes, n_nodes))  # entropies
    for node in range(n_nodes):
        shares = one_hot[:, node].T @ one_hot.reshape(n_rows, -1) / np.float64(n_rows)
        joint[node] = -xlogy(shares, shares).reshape(_BINS, n_nodes, _BINS).sum(axis=(0, 2))
    information = np.maximum(joint.diagonal() + joint.diagonal()[:, None] - joint, 0)
    tree = minimum_spanning_tree(np.triu(information.max() + 1 - information, 1)).toarray() > 0
    return np.asarray(information * (tree | tree.T))


METHODS: dict[str, Callable[[Floats], Floats]] = {
    "spearman": _spearman,
    "pearson": _pearson,
    "chow-liu": _chow_liu,
    "lingam": lingam,
    "notears": notears,
}
