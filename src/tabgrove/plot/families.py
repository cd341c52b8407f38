"""Each family's own views."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse.csgraph import laplacian

from tabgrove.drawing import (
    BLUE,
    GREY,
    ORANGE,
    Axes,
    axes,
    bars,
    heat,
    label,
    largest,
    require_view,
)
from tabgrove.errors import InputError
from tabgrove.table.showing import show_change

_MOST_LEAVES, _MOST_NODES, _MOST_EDGES = 8, 14, 30


def masks(model: Any, X: Any, *, bag: int = 0, ax: Axes | None = None) -> Axes:
    """TabNet: each step's mean mask over the rows of `X`."""
    mean = require_view(model, "masks", "TabNet")(X, bag=bag).steps.mean(axis=0).T
    ax, kept, names = axes(ax), largest(mean.sum(axis=1)), model._model.schema.names
    heat(ax, mean[kept], [names[i] for i in kept], range(1, mean.shape[1] + 1))
    ax.set_xlabel("step (darker gets more of the mask)")
    return ax


def node_layers(model: Any, X: Any, *, ax: Axes | None = None) -> Axes:
    """NODE: each layer's share of the trees' output."""
    shares = require_view(model, "layer_contributions", "NODE")(X)
    bars(ax := axes(ax), [f"layer {number}" for number in shares.index], 100 * shares.to_numpy())
    ax.set_xlabel("share of the trees' output, %")
    return ax


def node_tree(
    model: Any, tree: int = 0, *, layer: int = 0, bag: int = 0, ax: Axes | None = None
) -> Axes:
    """NODE: one tree's questions, and the answers that lead to its strongest leaves."""
    questions, leaves = require_view(model, "tree_rules", "NODE")(tree, layer=layer, bag=bag)
    ax, depth = axes(ax), len(questions)
    output = leaves.iloc[:, depth:].std().idxmax()
    strongest = leaves.iloc[largest(leaves[output].to_numpy(), _MOST_LEAVES)].sort_values(output)
    answers = strongest.iloc[:, :depth].to_numpy().T
    heat(
        ax,
        (answers == "yes") * 0.3,
        [""] * depth,
        [show_change(x) for x in strongest[output]],
        upright=True,
    )
    ax.collections[-1].set_clim(0, 1)
    ax.set_yticks(np.arange(depth) + 0.5, [label(text, 36) for text in questions["question"]])
    for (level, leaf), answer in np.ndenumerate(answers):
        ax.text(leaf + 0.5, level + 0.5, answer, ha="center", va="center", size="x-small")
    ax.set_xlabel(f"adds to the raw\noutput for {label(output, 16)}")
    return ax


def cascade_growth(model: Any, *, ax: Axes | None = None) -> Axes:
    """Deep Forest: the held-out score after each level, and the level that was kept."""
    kept, history = require_view(model, "n_levels_", "Deep Forest"), model.history_
    scores = history[~history["refit"].astype(bool)].groupby("step")["val_score"].mean()
    ax = axes(ax)
    ax.plot(scores.index, scores, "o-", color=BLUE)
    ax.axvline(kept, color=ORANGE, linestyle=":", label="kept")
    ax.legend(frameon=False)
    ax.set(xlabel="level", ylabel="held-out score (higher is better)", xticks=scores.index)
    return ax


def column_graph(model: Any, *, ax: Axes | None = None) -> Axes:
    """Tab-PET: the strongest edges between its best-connected columns."""
    graph, ax = _graph_of(model), axes(ax)
    weights = np.zeros((len(graph.columns),) * 2)
    np.maximum.at(
        weights, (graph.sources[:, None], graph.sources), np.maximum(graph.weights, graph.weights.T)
    )
    np.fill_diagonal(weights, 0)
    kept = np.sort(largest(weights.sum(axis=1), _MOST_NODES))
    weights, angles = (
        np.triu(weights[kept][:, kept]),
        2 * np.pi * (np.arange(len(kept)) + 0.25) / len(kept),
    )
    x, y = np.cos(angles), np.sin(angles)
    for edge in largest(weights.ravel(), min(_MOST_EDGES, int(np.count_nonzero(weights)))):
        ends, strength = list(divmod(edge, len(kept))), weights.flat[edge] / weights.max()
        ax.plot(
            x[ends], y[ends], color=BLUE, linewidth=0.3 + 3 * strength, alpha=0.2 + 0.6 * strength
        )
    ax.plot(x, y, "o", color=GREY)
    for number, at_x, at_y in zip(kept, x, y, strict=True):
        side = "left" if at_x > 0 else "right"
        ax.text(
            1.1 * at_x,
            1.12 * at_y,
            label(graph.columns[number], 16),
            ha=side,
            va="center",
            size="small",
        )
    ax.set(xlim=(-2.4, 2.4), ylim=(-1.3, 1.3))
    ax.set_axis_off()
    return ax


def spectrum(model: Any, *, ax: Axes | None = None) -> Axes:
    """Tab-PET: the Laplacian's eigenvalues, with those whose vectors became the encodings."""
    weights, ax, k = _graph_of(model).weights, axes(ax), model.k_
    values = np.linalg.eigvalsh(
        laplacian((weights + weights.T) / 2, normed=model.laplacian == "normalised")
    )
    numbers = np.arange(len(values))
    is_used = (numbers > 0) & ((numbers <= k) | (numbers >= len(values) - k))
    ax.plot(numbers, values, ".", color=GREY)
    ax.plot(numbers[is_used], values[is_used], "o", color=BLUE, label="in the encodings")
    ax.legend(frameon=False)
    ax.set(xlabel="number", ylabel="eigenvalue")
    return ax


def attention(model: Any, X: Any, *, block: int = 0, bag: int = 0, ax: Axes | None = None) -> Axes:
    """Tab-PET: one block's attention between columns, as a mean over heads and rows."""
    weights, queries, tokens = require_view(model, "attention_maps", "Tab-PET")(
        X, block=block, bag=bag
    )
    ax, mean = axes(ax), weights.mean(axis=(0, 1))
    kept = np.sort(largest(mean.sum(axis=0), 12))
    asking = kept if len(queries) > 1 else np.zeros(1, int)
    heat(
        ax,
        mean[asking][:, kept],
        [queries[i] for i in asking],
        [tokens[i] for i in kept],
        upright=True,
    )
    ax.set(xlabel="attends to", ylabel="token")
    return ax


def _graph_of(model: Any) -> Any:
    if (graph := require_view(model, "graph_", "Tab-PET")) is None:
        raise InputError("This model has no graph, as its encoding is None. Fit it with one.")
    return graph
