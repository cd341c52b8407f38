"""What the plots share: axes, colours, and labels that stay the user's text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.errors import needing
from tabgrove.table.showing import show_cell

with needing("plot", "Plotting"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["Axes", "Figure"]

BLUE, ORANGE, GREY = "#2a6fb0", "#d9731a", "#8a8f98"
MOST_LABELS = 15


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(value: Any, most: int = 26) -> str:
    """Shorten a cell, and escape its dollar signs, between which matplotlib reads mathematics."""
    return show_cell(value, most).replace("$", r"\$")


def bars(ax: Axes, names: Sequence[Any], values: Any, most: int = 26) -> None:
    """Draw horizontal bars, the first on top."""
    colours = np.where(np.asarray(values) < 0, ORANGE, BLUE)
    ax.barh(range(len(names)), values, color=colours.tolist())
    ax.set_yticks(range(len(names)), [label(name, most) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)


def heat(
    ax: Axes, values: Floats, rows: Sequence[Any], columns: Sequence[Any], *, upright: bool = False
) -> None:
    ax.pcolormesh(values, cmap="Blues", vmin=0)
    ax.set_yticks(np.arange(len(rows)) + 0.5, [label(name, 20) for name in rows])
    ax.set_xticks(
        np.arange(len(columns)) + 0.5, [label(name, 20) for name in columns], rotation=90 * upright
    )
    ax.set_ylim(len(rows), 0)
    ax.tick_params(length=0)


def largest(values: Any, n: int = MOST_LABELS) -> Ints:
    return np.argsort(-np.abs(values), kind="stable")[:n]
