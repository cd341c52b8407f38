"""Explanations with one meaning for every family: sampled Shapley values of the predictions."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import InputError
from tabgrove.model.shapley import Predict
from tabgrove.model.words import WordEffects
from tabgrove.table.showing import show_cell, show_change
from tabgrove.table.table import Table
from tabgrove.targets.made_up import made_up_spanning_rows
from tabgrove.targets.samples import Sample

BACKGROUND_ROWS, MOST_REFERENCE_ROWS = 24, 50
_CELLS_AT_ONCE, _WORDS_IN_REASON = 5_000_000, 3
_SHUFFLED_CELLS = 4000  # predictions that one bag spends on importances


@dataclass(frozen=True, repr=False)
class Explanation:
    """How far each column moved each row's prediction from the base value.

    `base_values + values.sum(axis=1)` equals `predict_proba`, or a regressor's `predict`.

    Attributes
    ----------
    values : array [rows, original columns, outputs]
    base_values : array [rows, outputs]
        The mean prediction over the background rows; the same for every row.
    data : array [rows, original columns]
        The cells that were explained.
    feature_names, output_names : list
    scale : "probability" or "prediction"
        What the values add up to. A prediction is in the target's own units.
    positive : int or None
        Where the classifier's `positive_class` is among the outputs, if it has one.

    Examples
    --------
    >>> from tabgrove import LinearClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = LinearClassifier(random_state=0).fit(X, y)
    >>> explained = model.explain(X[:4])
    >>> explained.values.shape  # rows, columns and classes
    (4, 5, 2)
    >>> total = explained.base_values + explained.values.sum(axis=1)
    >>> bool(abs(total - model.predict_proba(X[:4])).max() < 1e-6)
    True
    """

    values: Floats
    base_values: Floats
    data: Array
    feature_names: list[str]
    output_names: list[Any]
    scale: str = "prediction"
    positive: int | None = None
    _words: dict[int, WordEffects] = field(default_factory=dict)  # by column

    def to_frame(self, output: Any = None) -> pd.DataFrame:
        """Return one value per row and column, for a class or target.

        By default that is the positive class, the only output, the second of two, or else each
        row's highest.
        """
        values, _ = of_output(self, output)
        return pd.DataFrame(values, columns=self.feature_names)

    def top(self, n: int = 3, output: Any = None, *, adverse: bool = False) -> pd.DataFrame:
        """List each row's `n` largest contributions, one per line. `output` is as in `to_frame`.

        "reason" says it in words, and "output", "scale" and "base" say what it is about.
        With `adverse`, only those count that raise the output, so a row may have fewer or none.
        """
        if not isinstance(n, int | np.integer) or n < 1:
            raise InputError(f"n must be a whole number of 1 or more; got {n!r}.")
        values, outputs = of_output(self, output)
        order = np.argsort(-values if adverse else -np.abs(values), axis=1, kind="stable")[:, :n]
        rows, ranks = np.nonzero((np.take_along_axis(values, order, 1) > 0) | (not adverse))
        columns = order[rows, ranks]
        found = pd.DataFrame(
            {
                "row": rows,
                "rank": ranks + 1,
                "column": [self.feature_names[column] for column in columns],
                "value": self.data[rows, columns],
                "contribution": values[rows, columns],
                "output": [self.output_names[number] for number in outputs[rows]],
                "scale": self.scale,
                "base": self.base_values[rows, outputs[rows]],
            }
        )
        parts = zip(found["column"], self.data[rows, columns], found["contribution"], strict=True)
        reasons = [f"{name} = {show_cell(cell)}, {show_change(by)}" for name, cell, by in parts]
        words = self.top_words(_WORDS_IN_REASON, output, adverse=adverse) if self._words else None
        if words is not None and len(words):
            words["said"] = (
                words["word"].map(partial(show_cell, most=30))
                + " "
                + words["effect"].map(show_change)
            )
            said = words.groupby(["row", "column"])["said"].agg(", ".join).to_dict()
            keys = zip(found["row"], found["column"], reasons, strict=True)
            reasons = [
                f"{reason} (words: {said[row, name]})" if (row, name) in said else reason
                for row, name, reason in keys
            ]
        return found.assign(reason=reasons)

    def top_words(self, n: int = 3, output: Any = None, *, adverse: bool = False) -> pd.DataFrame:
        """List the `n` words of each row's texts that moved its prediction most.

        A word's "effect" is the prediction less that without the word. The rest is as in `top`.
        """
        outputs, lines = of_output(self, output)[1], list[tuple[int, str, str, float]]()
        for position, (rows, words, effects) in self._words.items():
            own = effects[np.arange(len(rows)), outputs[rows]]
            name, order = self.feature_names[position], np.lexsort((-np.abs(own), rows))
            lines += [
                (rows[i], name, words[i], own[i])
                for i in order
                if own[i] > 0 or (own[i] and not adverse)
            ]
        found = pd.DataFrame(lines, columns=["row", "column", "word", "effect"])
        return (
            found.groupby(["row", "column"])
            .head(n)
            .sort_values("row", kind="stable", ignore_index=True)
        )

    def to_shap(self, output: Any = None) -> Any:
        """Return a `shap.Explanation` of one class or target, for the plots of `shap`."""
        import shap

        values, outputs = of_output(self, output)
        cells = pd.DataFrame(self.data).infer_objects()
        numbers = cells.apply(lambda c: c if c.dtype.kind in "biuf" else pd.factorize(c)[0])
        return shap.Explanation(
            values,
            self.base_values[np.arange(len(values)), outputs],
            numbers.to_numpy(float),
            self.data,
            feature_names=self.feature_names,
        )

    def __repr__(self) -> str:
        return "Explanation({} rows, {} columns, {} outputs)".format(*self.values.shape)


def of_output(explained: Explanation, output: object) -> tuple[Floats, Ints]:
    """Return the values [rows, columns] of one class or target, and its number in each row."""
    n_rows, _, n_outputs = explained.values.shape
    if output is None and explained.positive is not None:
        outputs = np.full(n_rows, explained.positive)
    elif output is None and n_outputs > 2:
        outputs = (explained.base_values + explained.values.sum(axis=1)).argmax(axis=1)
    elif output is None:
        outputs = np.full(n_rows, n_outputs - 1)
    elif output in explained.output_names:
        outputs = np.full(n_rows, explained.output_names.index(output))
    else:
        raise InputError(f"output must be one of {explained.output_names}; got {output!r}.")
    return explained.values[np.arange(n_rows), :, outputs], outputs


def choose_background(predict: Predict, sample: Sample, rng: np.random.Generator) -> Table:
    """Make up the rows that explanations start from. They are stored, so none may be real."""
    return made_up_spanning_rows(predict, sample, BACKGROUND_ROWS, rng)


def spanning_rows(predict: Predict, pool: Table) -> Table:
    """Choose a few rows whose predictions span those of all, so that their mean is typical."""
    predictions = predict(pool)
    order = np.lexsort((predictions.max(axis=1), predictions.argmax(axis=1)))
    middles = (2 * np.arange(BACKGROUND_ROWS) + 1) * len(pool) // (2 * BACKGROUND_ROWS)
    return pool.take(order[middles])


def shuffle_effects(
    predict: Predict,
    sample: Sample,
    columns: Ints,
    rng: np.random.Generator,
    *,
    hurry: bool = False,
) -> Floats:
    """Measure how far predictions move when the cell in each of `columns` is another row's."""
    n_columns = sample.table.layout.n_columns
    n_predictions = min(_SHUFFLED_CELLS, _CELLS_AT_ONCE // n_columns)
    n_rows = int(np.clip(n_predictions // max(1, len(columns)), 2, 4 if hurry else 400))
    own, other = (sample.table.take(sample.draw_rows(n_rows, rng)) for _ in range(2))
    before, effects = predict(own), np.zeros(n_columns)
    differing = np.array(own.differences(other))
    all_rows, all_columns = differing[:, np.isin(differing[1], columns)]
    at_once = max(1, _CELLS_AT_ONCE // own.row_size)
    for first in range(0, len(all_rows), at_once):
        rows, columns = all_rows[first : first + at_once], all_columns[first : first + at_once]
        after = predict(own.take(rows).mixed_with(other.take(rows), partial(_is_kept, columns)))
        effects += np.bincount(columns, np.abs(after - before[rows]).sum(axis=1), n_columns)
    return effects / n_rows


def _is_kept(shuffled: Ints, rows: Ints, columns: Ints) -> Array:
    return np.asarray(shuffled[rows] != columns)
