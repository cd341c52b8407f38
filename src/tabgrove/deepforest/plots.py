"""Drawing how a cascade grew."""

import pandas as pd

from tabgrove.drawing import BLUE, ORANGE, Axes, axes


def draw_growth(history: pd.DataFrame, kept: int, ax: Axes | None) -> Axes:
    scores = history[~history["refit"].astype(bool)].groupby("step")["val_score"].mean()
    ax = axes(ax)
    ax.plot(scores.index, scores, "o-", color=BLUE)
    ax.axvline(kept, color=ORANGE, linestyle=":", label="kept")
    ax.legend(frameon=False)
    ax.set(xlabel="level", ylabel="held-out score (higher is better)", xticks=scores.index)
    return ax
