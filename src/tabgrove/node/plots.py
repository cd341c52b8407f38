"""Drawing NODE's trees and layers."""

from typing import Any

import numpy as np
import pandas as pd

from tabgrove.drawing import Axes, axes, bars, heat, label, largest
from tabgrove.node.views import TreeRules
from tabgrove.table.showing import show_change

_MOST_LEAVES = 8


def draw_layers(shares: pd.Series, ax: Axes | None) -> Axes:
    bars(ax := axes(ax), [f"layer {number}" for number in shares.index], 100 * shares.to_numpy())
    ax.set_xlabel("share of the trees' output, %")
    return ax


def draw_roles(importances: pd.Series, contributions: pd.Series, ax: Axes | None) -> Axes:
    """Draw each tree by what it passes on and what it predicts, and each layer by its means."""
    ax, fed = axes(ax), importances.groupby(["layer", "tree"]).sum()
    trees = pd.DataFrame({"x": 100 * contributions, "y": fed})
    means = trees.groupby("layer").mean()
    colours: dict[str, Any] = {"cmap": "viridis", "vmin": 0, "vmax": max(1, len(means) - 1)}
    layers = trees.index.get_level_values("layer")
    ax.scatter(trees["x"], trees["y"], c=layers, s=6, alpha=0.4, linewidths=0, **colours)
    marks = ax.scatter(means["x"], means["y"], c=means.index, s=70, edgecolors="black", **colours)
    ax.legend(
        marks.legend_elements(num=means.index.tolist())[0],
        means.index,
        title="layer",
        fontsize="x-small",
    )
    ax.set_yscale("symlog", linthresh=fed[fed != 0].abs().median() if fed.any() else 1)
    ax.set_xlabel("a tree's share of the prediction, %")
    ax.set_ylabel("its importance to later layers")
    return ax


def draw_tree(rules: TreeRules, ax: Axes | None) -> Axes:
    questions, leaves = rules
    ax, depth = axes(ax), len(questions)
    output = leaves.iloc[:, depth:].std().idxmax()
    strongest = leaves.iloc[largest(leaves[output].to_numpy(), _MOST_LEAVES)].sort_values(output)
    answers = strongest.iloc[:, :depth].to_numpy().T
    changes = [show_change(value) for value in strongest[output]]
    heat(ax, (answers == "yes") * 0.3, [""] * depth, changes, upright=True)
    ax.collections[-1].set_clim(0, 1)
    ax.set_yticks(np.arange(depth) + 0.5, [label(text, 36) for text in questions["question"]])
    for (level, leaf), answer in np.ndenumerate(answers):
        ax.text(leaf + 0.5, level + 0.5, answer, ha="center", va="center", size="x-small")
    ax.set_xlabel(f"adds to the raw\noutput for {label(output, 16)}")
    return ax
