"""Drawing NODE's trees, layers and effects."""

from typing import Any

import numpy as np
import pandas as pd

from tabgrove.drawing import BLUE, GREY, MOST_LABELS, ORANGE, Axes, axes, bars, heat, label, largest
from tabgrove.errors import InputError
from tabgrove.node.effects import Effects, Term
from tabgrove.node.views import TreeRules
from tabgrove.table.schema import listing
from tabgrove.table.showing import show_change

_MOST_LEAVES = 8
_SUMS = {"identity": "{}", "log": "{}", "logit": "the log-odds of {}", "softmax": "the logit of {}"}


def draw_layers(shares: pd.Series, ax: Axes | None) -> Axes:
    bars(ax := axes(ax), [f"layer {number}" for number in shares.index], 100 * shares.to_numpy())
    ax.set_xlabel("share of the trees' output, %")
    return ax


def draw_effect(effects: Effects, term: Term, ax: Axes | None) -> Axes:
    """Draw a number's effect as steps, a category's as dots, and a pair's in colours."""
    if term not in effects.tables:
        raise InputError(f"No effect of {term!r}. The model has {listing(list(effects.tables))}.")
    ax, table = axes(ax), effects.tables[term]
    figure, neutral = ("factor", 1) if effects.link == "log" else ("effect", 0)
    words = f"{figure} on {_SUMS[effects.link]}".format(label(effects.output, 16))
    if not isinstance(term, str):
        _draw_pair(ax, table, words.replace("factor on", "effect on the log of"))
    elif isinstance(table.index[0], pd.Interval):
        _draw_steps(ax, table, figure)
        ax.axhline(neutral, color=GREY, linewidth=0.6)
        ax.set(xlabel=label(term, 40), ylabel=words)
    else:
        shown = table[table["share"] > 0].nlargest(MOST_LABELS, "share").sort_values(figure)
        ax.plot(shown[figure], range(len(shown)), "o", color=BLUE)
        ax.set_yticks(range(len(shown)), [label(level) for level in shown.index])
        ax.axvline(neutral, color=GREY, linewidth=0.6)
        ax.set(xlabel=words, ylabel=label(term, 40))
    return ax


def _draw_steps(ax: Axes, table: pd.DataFrame, figure: str) -> None:
    edges = np.array([band.right for band in table.index[:-2]])
    reach = 0.1 * (np.ptp(edges) if len(edges) > 1 else 10)
    ends = (edges[0] - reach, edges[-1] + reach) if len(edges) else (0, 1)
    values, missing = table[figure].to_numpy()[:-1], table.iloc[-1]
    ax.stairs(values, np.r_[ends[0], edges, ends[1]], baseline=None, color=BLUE, linewidth=1.5)
    if missing["share"] > 0:
        ax.axhline(missing[figure], color=ORANGE, linestyle=":", label="missing")
        ax.legend(frameon=False, fontsize="small")


def _draw_pair(ax: Axes, table: pd.DataFrame, words: str) -> None:
    index = table.index
    values = table["effect"].to_numpy().reshape(index.levshape)
    reach = np.abs(values).max()
    cells = ax.pcolormesh(values.T, cmap="RdBu_r", vmin=-reach, vmax=reach)
    ax.figure.colorbar(cells, ax=ax).set_label(words, size="x-small")
    for axis, levels, name in zip((ax.xaxis, ax.yaxis), index.levels, index.names, strict=True):
        shown = np.arange(0, len(levels), 1 + len(levels) // 9)
        names = [_band_name(x) if isinstance(x, pd.Interval) else x for x in levels[shown]]
        axis.set_ticks(shown + 0.5, [label(each, 12) for each in names], size="x-small")
        axis.set_label_text(label(name, 30))
    ax.tick_params(axis="x", labelrotation=90)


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


def _band_name(band: pd.Interval) -> str:
    return f"> {band.left:.4g}" if band.right == float("inf") else f"≤ {band.right:.4g}"
