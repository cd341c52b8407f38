"""Plots for any family."""

from typing import Any

import numpy as np
import pandas as pd

from tabgrove.drawing import BLUE, GREY, MOST_LABELS, Axes, axes, bars, label, largest
from tabgrove.errors import InputError
from tabgrove.estimator.internals import family_of, fitted_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.model.explanation import Explanation, of_output
from tabgrove.runtime.threads import using_cores
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.columns import NumberColumn
from tabgrove.table.dates import DateColumn
from tabgrove.table.schema import Schema, find_column
from tabgrove.table.showing import show_cell, show_change, show_number
from tabgrove.table.table import Table

_ROWS, _POINTS = 150, 20


def learning_curves(model: AnyEstimator, *, ax: Axes | None = None) -> Axes:
    """The held-out score of every bag, by epoch or level; the training loss if there is none.

    Examples
    --------
    >>> from tabgrove import MLPRegressor, plot
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = MLPRegressor(n_bags=2, random_state=0).fit(X, y)
    >>> plot.learning_curves(model).has_data()
    True
    """
    ax, history = axes(ax), model.history_
    history = history[~history["refit"].astype(bool)]
    history = history[history["stage"] != "pair trees"]
    if (is_later := history["stage"] != "trees").any():  # hard trees have nothing but their start
        history = history[is_later]
    column = "val_score" if history["val_score"].notna().any() else "train_loss"
    by_member = history.groupby("member") if "member" in history else [("", history)]
    for number, (name, own) in enumerate(by_member):
        for bag, (_, lines) in enumerate(own.groupby("bag")):
            marker, shown = "." if len(lines) < 9 else "", None if bag else name
            style = f"{marker}-C{number % 10}"
            ax.plot(lines["step"], lines[column], style, alpha=0.6, linewidth=1, label=shown)
    if "member" in history:
        ax.legend(frameon=False, fontsize="small", ncols=2)
    if column == "val_score" and history[column].nunique() > 20:  # the start would hide the rest
        low, high = history[column].quantile([0.05, 1])
        ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low) + 1e-12)
    ax.locator_params(axis="x", integer=True)
    ax.set_xlabel(" or ".join(history["stage"].unique()))
    ax.set_ylabel("held-out score (higher is better)" if column == "val_score" else "training loss")
    return ax


def importances(model: AnyEstimator, n: int = MOST_LABELS, *, ax: Axes | None = None) -> Axes:
    """The `n` largest of `feature_importances_`.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, plot
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = LinearClassifier(random_state=0).fit(X, y)
    >>> plot.importances(model).has_data()
    True
    """
    ax = axes(ax)
    names = fitted_of(model).schema.names
    order = largest(model.feature_importances_, n)
    bars(ax, [names[i] for i in order], 100 * model.feature_importances_[order])
    ax.set_xlabel("share of the importance, %")
    return ax


def explanation(
    explained: Explanation, row: int = 0, *, n: int = 8, output: Any = None, ax: Axes | None = None
) -> Axes:
    """One row's largest contributions, from `model.explain(X)`.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, plot
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = LinearClassifier(random_state=0).fit(X, y)
    >>> plot.explanation(model.explain(X[:1])).has_data()
    True
    """
    if not 0 <= row < len(explained.values):
        raise InputError(f"row must be from 0 to {len(explained.values) - 1}; got {row!r}.")
    values, outputs = of_output(explained, output)
    ax, own, order = axes(ax), values[row], largest(values[row], n)
    names = [
        f"{show_cell(explained.feature_names[i], 22)} = {show_cell(explained.data[row, i], 16)}"
        for i in order
    ]
    shown = own[order].tolist()
    if len(own) > n:
        names, shown = [*names, f"{len(own) - n} more"], [*shown, own.sum() - sum(shown)]
    bars(ax, names, shown, 42)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.locator_params(axis="x", nbins=3)
    changes = ax.secondary_yaxis("right")
    changes.set_ticks(range(len(shown)), [show_change(value) for value in shown])
    changes.tick_params(length=0)
    changes.spines[:].set_visible(False)
    base, name = explained.base_values[row, outputs[row]], explained.output_names[outputs[row]]
    what = "prediction" if name == "prediction" else f"{explained.scale} of {label(name, 18)}"
    ax.set_xlabel(f"{what}:\nfrom {show_number(base, 3)} to {show_number(base + own.sum(), 3)}")
    return ax


def partial_dependence(
    model: AnyEstimator, X: Any, column: str | int, *, output: Any = None, ax: Axes | None = None
) -> Axes:
    """The mean prediction for some rows of `X`, as one column takes each of its usual values.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, plot
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = LinearClassifier(random_state=0).fit(X, y)
    >>> plot.partial_dependence(model, X, "income").has_data()
    True
    """
    ax, fitted = axes(ax), fitted_of(model)
    schema, names = fitted.schema, fitted.task.output_names
    position = find_column(column, schema.names, "column")
    table = schema.encode(family_of(model).as_frame(X))
    if output is not None and output not in names:
        raise InputError(f"output must be one of {names}; got {output!r}.")
    rows = table.take(np.random.default_rng(0).permutation(len(table))[:_ROWS])
    donors, ticks = _usual_cells(schema, table, position)
    grid = np.arange(len(donors)).repeat(len(rows))
    mixed = rows.take(np.tile(np.arange(len(rows)), len(donors))).mixed_with(
        donors.take(grid), lambda at, columns: (columns != position) & (at >= 0)
    )
    with using_cores(model.n_jobs):
        means = fitted.predict(mixed).reshape(len(donors), len(rows), -1).mean(axis=1)
    shown = largest(np.ptp(means, axis=0), 4) if len(names) > 2 else [len(names) - 1]
    shown = shown if output is None else [names.index(output)]
    is_category = isinstance(schema.columns[position], CategoryColumn)
    what = "probability" if fitted.task.kind == "classification" else "prediction"
    what += f" of {label(names[shown[0]], 18)}" if len(shown) == 1 < len(names) else ""
    lines = []
    for number, i in enumerate(shown):
        colour = f"C{number}" if number else BLUE
        along = (means[:, i], range(len(ticks)), "o") if is_category else (ticks, means[:, i], "-")
        lines += ax.plot(*along, color=colour)
    if is_category:
        ax.set_yticks(range(len(ticks)), [label(tick) for tick in ticks])
        ax.set_ylim(len(ticks) - 0.5, -0.5)
        ax.grid(axis="y", alpha=0.3)
    else:
        ax.tick_params(
            axis="x", labelrotation=30 * isinstance(schema.columns[position], DateColumn)
        )
    texts = label(schema.names[position], 40), f"mean {what}"
    ax.set(xlabel=texts[is_category], ylabel=texts[not is_category])
    if len(lines) > 1:
        ax.legend(
            lines, [f" {label(names[i], 16)}" for i in shown], frameon=False, fontsize="small"
        )
    return ax


def _usual_cells(schema: Schema, table: Table, position: int) -> tuple[Table, Any]:
    """Rows that have them, and the cells as the user knows them."""
    column, slot = schema.columns[position], schema.slots.get(position, 0)
    if isinstance(column, CategoryColumn):
        codes, first, counts = np.unique(
            table.codes[:, slot], return_index=True, return_counts=True
        )
        order, levels = largest(counts, 12), ["(unseen)", "(missing)", *column.levels]
        return table.take(first[order]), [levels[code] for code in codes[order]]
    if not isinstance(column, NumberColumn | DateColumn) or table.layout.sparse:
        raise InputError(f"Column {column.name!r} has no order or levels to vary. Choose another.")
    values = table.numbers[:, slot]
    known = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    if not len(known):
        raise InputError(f"Column {column.name!r} is empty in these rows. Give others.")
    margin = min(
        max(0.02, (FEWEST_ROWS - 0.5) / len(known)), 0.5
    )  # a report must not show extremes
    spread = known[(np.linspace(margin, 1 - margin, _POINTS) * len(known)).astype(int)]
    cells, first = np.unique(values[spread].astype(np.float64), return_index=True)
    if isinstance(column, DateColumn):
        return table.take(spread[first]), pd.to_datetime(column.centre + cells * 86_400, unit="s")
    return table.take(spread[first]), cells * column.scale + column.centre
