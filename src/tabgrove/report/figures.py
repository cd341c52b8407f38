"""The plots that suit a model, each with words on how to read it."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import pandas as pd

from tabgrove import plot
from tabgrove.arrays import Array, Floats
from tabgrove.drawing import BLUE, Axes, Figure, axes, label, largest
from tabgrove.estimator import registry
from tabgrove.targets.tasks import Classification, Ranking, Regression, Task

_WIDTH = 4.2  # inches: the text is then readable at the width of a phone
_VIEWED_ROWS = 200
# Text stays text, so that the browser draws it with fonts that have every script.
_STYLE: Any = {"svg.fonttype": "none", "font.size": 9.5, "text.usetex": False}
_numbers = count()


@dataclass(frozen=True)
class Drawing:
    title: str
    words: str
    svg: str


def drawn(title: str, words: str, draw: Callable[..., Any], height: float = 3.0) -> Drawing:
    import matplotlib

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, out = Figure((_WIDTH, height), layout="constrained"), io.StringIO()
        draw(ax=figure.add_subplot())
        figure.savefig(
            out, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    svg = out.getvalue()
    # Names that are unique in one drawing would clash on a page of several.
    svg = re.sub(r'(<g) id="[^"]*"', r"\1", svg[svg.index("<svg") :])
    return Drawing(title, words, re.sub(r"<style.*?</style>", "", svg, flags=re.DOTALL))


def of_quality(task: Task, predictions: Floats, y: Array, weight: Floats) -> Iterator[Drawing]:
    if isinstance(task, Classification) and not task.multilabel:
        truth = task.classes[y]
        yield drawn(
            "Right and wrong", "Rows on the diagonal were predicted correctly.",
            partial(plot.confusion, truth, task.decide(predictions)),
        )  # fmt: skip
        yield drawn(
            "Can the probabilities be trusted?",
            "Near the dotted line, 70% means right 7 times in 10.",
            partial(plot.calibration, truth, predictions, task.classes, sample_weight=weight),
        )
    elif isinstance(task, Regression) and not isinstance(task, Ranking):
        for i, name in enumerate((task.names or task.output_names)[:3]):
            yield drawn(
                f"Errors in {name}",
                "The line should stay near zero. The band holds 8 in 10 errors.",
                partial(plot.residuals, task.decode(y)[:, i], predictions[:, i]),
            )


def of_reasons(model: Any, X: pd.DataFrame) -> Iterator[Drawing]:
    n_columns = len(shares := model.feature_importances_)
    yield drawn(
        "Columns that matter", "The longer the bar, the more the predictions depend on the column.",
        partial(plot.importances, model, 12), 0.8 + 0.21 * min(12, n_columns),
    )  # fmt: skip
    yield drawn(
        "Why the first row got its prediction",
        "From the average prediction, blue cells push it up and orange ones down.",
        partial(plot.explanation, model.explain(X[:1])), 1.2 + 0.24 * min(9, n_columns),
    )  # fmt: skip
    columns = [model._model.schema.columns[i] for i in largest(shares, n_columns) if shares[i] > 0]
    for column in [each for each in columns if each.kind != "text" and X[each.name].notna().any()][
        :4
    ]:
        yield drawn(
            f"The effect of {column.name}",
            "What the model predicts as this column alone changes. It need not be a cause.",
            partial(plot.partial_dependence, model, X, column.name), 2.6,
        )  # fmt: skip


def of_inner_workings(model: Any, X: pd.DataFrame) -> Iterator[Drawing]:
    family, rows = registry.family_of(model), X[:_VIEWED_ROWS]
    if family != "deep-forest":
        yield drawn(
            "Training",
            "One line per bag. Each is kept at its best point.",
            partial(plot.learning_curves, model),
        )
    if family == "auto":  # of the members that have a view, the one with the most weight
        weights = model.leaderboard_.query("family != 'mlp' and weight > 0")["weight"]
        model = model.member(weights.idxmax()) if len(weights) else model
        family = registry.family_of(model)
    if family == "node":
        words = "Each column of answers is one of its strongest leaves. The questions are soft."
        yield drawn("One of NODE's trees", words, partial(plot.node_tree, model))
        if model.n_layers > 1:
            yield drawn(
                "NODE's layers", "How much each adds.", partial(plot.node_layers, model, rows)
            )
    elif family == "deep-forest":
        yield drawn(
            "The cascade's growth",
            "Levels are added for as long as they help.",
            partial(plot.cascade_growth, model),
        )
    elif family == "tabnet":
        yield drawn(
            "Where TabNet looks",
            "Each step chooses some columns.",
            partial(plot.masks, model, rows),
            3.6,
        )
    elif family == "tab-pet":
        if model.graph_ is not None:
            yield drawn(
                "How the columns relate",
                "Thicker lines join closer columns.",
                partial(plot.column_graph, model),
            )
            yield drawn(
                "The graph's spectrum",
                "Both ends describe each column's place.",
                partial(plot.spectrum, model),
            )
        if len(model._model.members[0].design.token_columns):
            yield drawn(
                "Attention",
                "Which columns read which.",
                partial(plot.attention, model, rows[:32]),
                4,
            )


def of_comparison(results: pd.DataFrame, metric: str) -> Drawing:
    def draw(ax: Axes) -> None:
        axes(ax).errorbar(
            results["fit_seconds"], results["loss"], results["spread"], fmt="o", color=BLUE
        )
        for line in results.itertuples():
            ax.annotate(
                label(line.model), (line.fit_seconds, line.loss), (5, 3), textcoords="offset points"
            )
        ax.set(xscale="log", xlabel="seconds per fit", ylabel=metric)
        ax.margins(x=0.25)

    return drawn("Score against time", "The bars show the spread between the folds.", draw, 3.4)
