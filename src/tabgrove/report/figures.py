"""The plots that suit a model, each with words on how to read it."""

import io
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from tabgrove import plot
from tabgrove.arrays import Array, Floats
from tabgrove.drawing import BLUE, Axes, Figure, axes, label, largest
from tabgrove.estimator.internals import family_of, fitted_of, table_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.report.results import Comparison, DriftCheck, Evaluation
from tabgrove.runtime.threads import using_cores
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
        no_metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(out, format="svg", metadata=no_metadata)
    svg = out.getvalue()
    # Names that are unique in one drawing would clash on a page of several.
    svg = re.sub(r'(<g) id="[^"]*"', r"\1", svg[svg.index("<svg") :])
    return Drawing(title, words, re.sub(r"<style.*?</style>", "", svg, flags=re.DOTALL))


def of_quality(task: Task, predictions: Floats, y: Array, weight: Floats) -> Iterator[Drawing]:
    if isinstance(task, Classification) and not task.multilabel:
        truth = task.classes[y]
        draw = partial(plot.confusion, truth, task.decide(predictions))
        yield drawn("Right and wrong", "Rows on the diagonal were predicted correctly.", draw)
        draw = partial(plot.calibration, truth, predictions, task.classes, sample_weight=weight)
        words = "Near the dotted line, 70% means right 7 times in 10."
        yield drawn("Can the probabilities be trusted?", words, draw)
    elif isinstance(task, Regression) and not isinstance(task, Ranking):
        words = "The line should stay near zero. The band holds 8 in 10 errors."
        names = task.output_names if task.n_outputs > 1 else task.names or task.output_names
        for i, name in enumerate(names[:3]):
            draw = partial(plot.residuals, task.decode(y)[:, i], predictions[:, i], n_points=0)
            yield drawn(f"Errors in {name}", words, draw)


def of_curve(found: Evaluation) -> Iterator[Drawing]:
    if found.curve:
        words = "Each threshold is a point. Finding more takes more false alarms."
        yield drawn(
            "Precision against recall",
            words,
            partial(plot.precision_recall, pd.DataFrame(found.curve)),
        )


def of_drift(found: DriftCheck) -> Drawing:
    draw = partial(plot.drift, pd.DataFrame(found.columns).set_index("column"))
    words = "Orange columns changed beyond chance."
    return drawn(
        "What moves the predictions", words, draw, 0.9 + 0.21 * min(12, len(found.columns))
    )


def of_reasons(model: AnyEstimator, X: pd.DataFrame) -> Iterator[Drawing]:
    n_columns = len(shares := model.feature_importances_)
    words = "The longer the bar, the more the predictions depend on the column."
    draw = partial(plot.importances, model, 12)
    yield drawn("Columns that matter", words, draw, 0.8 + 0.21 * min(12, n_columns))
    words = "From the average prediction, blue cells push it up and orange ones down."
    background = fitted_of(model).background
    with using_cores(model.n_jobs):
        explained = fitted_of(model).explain(background.take(np.array([len(background) * 7 // 8])))
    draw = partial(plot.explanation, explained)
    yield drawn(
        "Why a made-up row gets its prediction", words, draw, 1.2 + 0.24 * min(9, n_columns)
    )
    used = [fitted_of(model).schema.columns[i] for i in largest(shares, n_columns) if shares[i] > 0]
    has_value = dict(zip(fitted_of(model).schema.names, X.notna().any(), strict=True))
    names = [x.name for x in used if x.kind not in ("text", "vector") and has_value[x.name]]
    words = "What the model predicts as this column alone changes. It need not be a cause."
    for name in names[:4]:
        draw = partial(plot.partial_dependence, model, X, name)
        yield drawn(f"The effect of {name}", words, draw, 2.6)


def of_inner_workings(model: AnyEstimator, X: pd.DataFrame) -> Iterator[Drawing]:
    if set(model.history_["stage"]) - {"level"}:  # a cascade draws its levels itself
        words = "One line per bag. Each is kept at its best point."
        yield drawn("Training", words, partial(plot.learning_curves, model))
    for view in family_of(model).views(fitted_of(model), table_of(model, X[:_VIEWED_ROWS])):
        yield drawn(*view)


def of_comparison(comparison: Comparison, metric: str) -> Drawing:
    def draw(ax: Axes) -> None:
        for each in (each for each in comparison.results if each.model != "baseline"):
            point = each.fit_seconds, each.scores[metric]
            axes(ax).errorbar(*point, each.spreads[metric], fmt="o", color=BLUE)
            ax.annotate(label(each.model), point, (5, 3), textcoords="offset points")
        ax.set(xscale="log", xlabel="seconds per fit", ylabel=metric)
        ax.margins(x=0.25)

    return drawn("Score against time", "The bars show the spread between the folds.", draw, 3.4)
