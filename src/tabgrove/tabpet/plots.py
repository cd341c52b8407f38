"""Drawing Tab-PET's graph of the columns, its spectrum, and the attention between columns."""

import numpy as np
from scipy.sparse.csgraph import laplacian

from tabgrove.drawing import BLUE, GREY, Axes, axes, heat, label, largest
from tabgrove.tabpet.graphs import ColumnGraph
from tabgrove.tabpet.views import AttentionMaps

_MOST_NODES, _MOST_EDGES = 14, 30


def draw_graph(graph: ColumnGraph, ax: Axes | None) -> Axes:
    ax = axes(ax)
    weights = np.zeros((len(graph.columns),) * 2)
    np.maximum.at(
        weights, (graph.sources[:, None], graph.sources), np.maximum(graph.weights, graph.weights.T)
    )
    np.fill_diagonal(weights, 0)
    kept = np.sort(largest(weights.sum(axis=1), _MOST_NODES))
    weights = np.triu(weights[kept][:, kept])
    angles = 2 * np.pi * (np.arange(len(kept)) + 0.25) / len(kept)
    x, y = np.cos(angles), np.sin(angles)
    for edge in largest(weights.ravel(), min(_MOST_EDGES, int(np.count_nonzero(weights)))):
        ends, strength = list(divmod(edge, len(kept))), weights.flat[edge] / weights.max()
        ax.plot(
            x[ends], y[ends], color=BLUE, linewidth=0.3 + 3 * strength, alpha=0.2 + 0.6 * strength
        )
    ax.plot(x, y, "o", color=GREY)
    for number, at_x, at_y in zip(kept, x, y, strict=True):
        name, side = label(graph.columns[number], 16), "left" if at_x > 0 else "right"
        ax.text(1.1 * at_x, 1.12 * at_y, name, ha=side, va="center", size="small")
    ax.set(xlim=(-2.4, 2.4), ylim=(-1.3, 1.3))
    ax.set_axis_off()
    return ax


def draw_spectrum(graph: ColumnGraph, k: int, kind: str, ax: Axes | None) -> Axes:
    ax, weights = axes(ax), (graph.weights + graph.weights.T) / 2
    values = np.linalg.eigvalsh(laplacian(weights, normed=kind == "normalised"))
    numbers = np.arange(len(values))
    is_used = (numbers > 0) & ((numbers <= k) | (numbers >= len(values) - k))
    ax.plot(numbers, values, ".", color=GREY)
    ax.plot(numbers[is_used], values[is_used], "o", color=BLUE, label="in the encodings")
    ax.legend(frameon=False)
    ax.set(xlabel="number", ylabel="eigenvalue")
    return ax


def draw_attention(maps: AttentionMaps, ax: Axes | None) -> Axes:
    ax, mean = axes(ax), maps.weights.mean(axis=(0, 1))
    kept = np.sort(largest(mean.sum(axis=0), 12))
    asking = kept if len(maps.queries) > 1 else np.zeros(1, int)
    queries, tokens = [maps.queries[i] for i in asking], [maps.tokens[i] for i in kept]
    heat(ax, mean[asking][:, kept], queries, tokens, upright=True)
    ax.set(xlabel="attends to", ylabel="token")
    return ax
