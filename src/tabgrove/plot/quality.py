"""Predictions against the truth. Give rows that the model has not seen, or its out-of-fold ones."""

from typing import Any

import numpy as np
import pandas as pd

from tabgrove.drawing import BLUE, GREY, ORANGE, Axes, axes, heat, label, largest
from tabgrove.errors import InputError

_MOST_CLASSES = 12


def calibration(
    y: Any, probabilities: Any, classes: Any, *, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """How often the second of two classes, or else the likeliest, is true, by tenths.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, plot
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = LinearClassifier(random_state=0).fit(X, y)
    >>> plot.calibration(y, model.predict_proba(X), model.classes_).has_data()
    True
    """
    ax, probabilities, classes = axes(ax), np.asarray(probabilities), np.asarray(classes)
    if probabilities.shape != (len(y), len(classes)):
        raise InputError(
            f"probabilities must be [{len(y)} rows, {len(classes)} classes]; got "
            f"{probabilities.shape}."
        )
    said = np.ones(len(y), int) if len(classes) == 2 else probabilities.argmax(axis=1)
    chances, is_right = probabilities[np.arange(len(y)), said], np.asarray(y) == classes[said]
    weight = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
    parts = np.array_split(np.argsort(chances), int(np.clip(len(y) // 20, 1, 10)))
    ax.plot([0, 1], [0, 1], ":", color=GREY)
    means = ([np.average(x[p], weights=weight[p]) for p in parts] for x in (chances, is_right))
    ax.plot(*means, "o-", color=BLUE)
    about = label(classes[1], 18) if len(classes) == 2 else "the likeliest class"
    ax.set(xlabel=f"predicted probability of {about}", ylabel="how often it was true")
    return ax


def confusion(y: Any, predicted: Any, *, ax: Axes | None = None) -> Axes:
    """Counts of rows, shaded by their share of the true class. Of many classes, the commonest.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, plot
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = LinearClassifier(random_state=0).fit(X, y)
    >>> plot.confusion(y, model.predict(X)).has_data()
    True
    """
    ax, counts = axes(ax), pd.crosstab(np.asarray(y), np.asarray(predicted))
    classes = counts.index.union(counts.columns)
    counts = counts.reindex(index=classes, columns=classes, fill_value=0)
    kept = np.sort(largest(counts.sum(axis=1).to_numpy(), _MOST_CLASSES))
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()[kept][:, kept]
    is_long = sum(len(str(name)) for name in classes[kept]) > 24
    heat(ax, shares, list(classes[kept]), list(classes[kept]), upright=is_long)
    for (row, column), count in np.ndenumerate(counts.to_numpy()[kept][:, kept]):
        colour = "white" if shares[row, column] > 0.6 * shares.max() else "black"
        size = "medium" if len(kept) < 6 else "xx-small"
        ax.text(
            column + 0.5, row + 0.5, f"{count:,}", ha="center", va="center", color=colour, size=size
        )
    ax.set(xlabel="predicted", ylabel="true")
    return ax


def precision_recall(curve: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The `curve` of a scorecard. The dotted line is what flagging by chance would give.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, evaluate, plot
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> card = evaluate(LinearClassifier().fit(X, y), X, y, out_of_fold=True)
    >>> plot.precision_recall(card.curve).has_data()
    True
    """
    if curve.empty:
        raise InputError("There is no curve. It needs a classifier, and some rows of its class.")
    ax = axes(ax)
    ax.plot(curve["recall"], curve["precision"], color=BLUE)
    ax.axhline(curve["precision"].iloc[-1], linestyle=":", color=GREY)
    ax.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    return ax


def drift(columns: pd.DataFrame, n: int = 12, *, ax: Axes | None = None) -> Axes:
    """The `columns` of a drift check, by how far their change moves a prediction.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, drift, plot
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> model = LinearClassifier().fit(X.drop(columns="outcome"), X["outcome"])
    >>> plot.drift(drift(model, X.assign(income=40_000)).columns).has_data()
    True
    """
    ax, shown = axes(ax), columns[:n][::-1]
    colours = [ORANGE if change else GREY for change in shown["change"]]
    ax.barh(range(len(shown)), shown["effect"], color=colours)
    ax.set_yticks(range(len(shown)), [label(name) for name in shown.index])
    ax.set(xlabel="mean move of a prediction")
    return ax


def residuals(y: Any, predicted: Any, *, n_points: int = 600, ax: Axes | None = None) -> Axes:
    """The truth less the prediction for `n_points` rows, with its mean and middle 80% over all.

    Examples
    --------
    >>> from tabgrove import LinearRegressor, plot
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = LinearRegressor(random_state=0).fit(X, y)
    >>> plot.residuals(y, model.oof_predictions_).has_data()
    True
    """
    ax, predicted = axes(ax), np.ravel(predicted).astype(float)
    errors = np.ravel(y).astype(float) - predicted
    some = np.random.default_rng(0).permutation(len(errors))[:n_points]
    parts = np.array_split(np.argsort(predicted), int(np.clip(len(errors) // 30, 1, 12)))
    middles = [predicted[part].mean() for part in parts]
    ax.plot(predicted[some], errors[some], ".", color=GREY, alpha=0.4, markersize=4)
    low, high = np.transpose([np.quantile(errors[p], [0.1, 0.9]) for p in parts])
    ax.fill_between(middles, low, high, color=BLUE, alpha=0.2)
    ax.plot(middles, [errors[part].mean() for part in parts], color=BLUE)
    ax.axhline(0, color="black", linewidth=0.6)
    ax.locator_params(nbins=5)
    ax.set(xlabel="prediction", ylabel="truth less prediction")
    return ax
