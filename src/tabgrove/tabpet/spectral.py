"""Positions from a graph's Laplacian, and the effective rank that they are meant to lower."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import entr

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.rules import one_of, whole
from tabgrove.tabpet.graphs import ColumnGraph

LAPLACIANS = one_of("combinatorial", "normalised")
K = whole(1) | one_of("auto", "paper")
_LOW_FREQUENCY = 0.75
_LARGE_GAP = 0.25


def graph_encodings(
    graph: Any, k: int | Literal["auto", "paper"] = "auto", *, laplacian: str = "combinatorial"
) -> pd.DataFrame:
    """[columns, 2k]: the Laplacian's k eigenvectors after its first, and its last k.

    `graph` is a `ColumnGraph`, or a square array or frame of weights. Each eigenvector is
    standardised over the nodes, and a column gets the mean of its nodes. Nodes without edges get
    zeros. k is lowered to what the graph's size allows. Multiply by alpha, and concatenate to the
    columns' tokens.

    Examples
    --------
    >>> from tabgrove.datasets import make_grouped
    >>> from tabgrove.tabpet import column_graph, graph_encodings
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> graph_encodings(column_graph(X), k=1).shape
    (4, 2)
    """
    for name, value, rule in (("k", k, K), ("laplacian", laplacian, LAPLACIANS)):
        if not rule.accepts(value):
            raise InputError(f"{name} must be {rule.wanted}; got {value!r}.")
    graph = graph if isinstance(graph, ColumnGraph) else ColumnGraph.given(graph)
    linked = np.flatnonzero((graph.weights + graph.weights.T).any(axis=1))
    by_node = np.zeros((len(graph.nodes), 2))
    if len(linked):
        edges = graph.weights[np.ix_(linked, linked)]
        vectors = np.linalg.eigh(_laplacian(edges, laplacian))[1]
        k = max(1, min(automatic_k(edges, k) if isinstance(k, str) else k, (len(linked) - 1) // 2))
        by_node = np.zeros((len(graph.nodes), 2 * k))
        by_node[linked] = _standardised(np.c_[vectors[:, 1 : k + 1], vectors[:, -k:]])
    encodings = pd.DataFrame(by_node).groupby(graph.sources).mean()
    encodings = encodings.reindex(range(len(graph.columns)), fill_value=0.0)
    names = [f"{end}{i + 1}" for end in ("low", "high") for i in range(by_node.shape[1] // 2)]
    return encodings.set_axis(graph.columns).set_axis(names, axis=1)


def automatic_k(edges: Floats, rule: str = "auto") -> int:
    """The normalised Laplacian's low eigenvalues after the first, up to any large gap; 2 to 10."""
    values = np.linalg.eigvalsh(_laplacian(edges, "normalised"))[1:]
    gaps = np.diff(values[values <= _LOW_FREQUENCY])
    count = int(np.count_nonzero(values <= _LOW_FREQUENCY))
    is_large = len(gaps) > 0 and gaps.max() > _LARGE_GAP
    if rule == "paper":  # two such gaps would not fit below the low frequencies' bound
        is_large = len(gaps) > 2 and gaps.max() > max(0.5, 10 * np.median(gaps))
    if is_large:
        count = int(gaps.argmax()) + 1
    return int(np.clip(count, 2, 10))


def effective_rank(matrix: Any) -> float:
    """exp of the entropy of the singular values' shares (Roy and Vetterli, 2007).

    Examples
    --------
    >>> import numpy as np
    >>> from tabgrove.tabpet import effective_rank
    >>> round(effective_rank(np.eye(3)), 6)
    3.0
    """
    values = np.linalg.svd(np.asarray(matrix, np.float64), compute_uv=False)
    return float(np.exp(entr(values / values.sum()).sum())) if values.any() else 0.0


def _laplacian(weights: Floats, kind: str) -> Floats:
    """Faint edges between all nodes join any components, so that the first eigenvector is the
    trivial one and the next ones tell the components apart."""
    edges = (weights + weights.T) / (2 * weights.max())
    edges = edges + 1e-7 * (1 - np.eye(len(edges)))
    degrees = edges.sum(axis=1)
    if kind == "combinatorial":
        return np.asarray(np.diag(degrees) - edges)
    return np.asarray(np.eye(len(edges)) - edges / np.sqrt(np.outer(degrees, degrees)))


def _standardised(vectors: Floats) -> Floats:
    """Each is turned so that its largest entry, or the first of several, is positive."""
    vectors = (vectors - vectors.mean(axis=0)) / vectors.std(axis=0)
    largest = np.abs(vectors).round(6).argmax(axis=0)
    return np.asarray(vectors * np.sign(vectors[largest, np.arange(vectors.shape[1])]))
