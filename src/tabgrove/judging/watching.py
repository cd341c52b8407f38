"""`drift`: which columns of new rows have changed, and how far that moves the predictions."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.errors import DriftWarning, InputError, ignoring
from tabgrove.estimator.internals import fitted_of, table_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.judging.scorecard import predictor
from tabgrove.judging.scoring import as_far_as_set
from tabgrove.model.bags import BagModel
from tabgrove.model.distributions import Distributions, watched_cells
from tabgrove.model.fitted import Fitted
from tabgrove.reading.sources import FileTable
from tabgrove.related.given import Given
from tabgrove.report import summaries
from tabgrove.report.results import ColumnDrift, DriftCheck
from tabgrove.report.showing import Part, Shown
from tabgrove.runtime.threads import using_cores
from tabgrove.table.reservoir import Reservoir
from tabgrove.table.table import MISSING_CODE, Table
from tabgrove.targets.tasks import Classification

_MOVED_ROWS, _MOST_MOVED_COLUMNS = 2000, 40


@dataclass(frozen=True, repr=False, eq=False)
class Drift(Shown):
    """What `drift` found. It prints as the command does.

    Attributes
    ----------
    has_drifted : bool
        Whether a column that matters has changed.
    columns : frame
        Each column's `change`, whether it `matters`, its `distance` as the share of the rows that
        differ, their `effect` on a prediction, and its `importance`. Changed ones come first.
    output : series
        The predictions' `mean` and `distance`, and with a threshold the `alert_rate`, beside the
        usual ones.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, drift
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> model = LinearClassifier().fit(X.drop(columns="outcome"), X["outcome"])
    >>> drift(model, X.assign(income=40_000)).columns.loc["income", "change"]
    'frozen'
    """

    _found: DriftCheck

    @property
    def has_drifted(self) -> bool:
        return self._found.has_drifted

    @property
    def columns(self) -> pd.DataFrame:
        names = list(ColumnDrift.__annotations__)
        return pd.DataFrame(self._found.columns, columns=names).set_index("column")

    @property
    def output(self) -> pd.Series:
        names = "mean", "usual_mean", "alert_rate", "usual_alert_rate"
        figures = {name: getattr(self._found, name) for name in names}
        return pd.Series(figures | {"distance": self._found.output_distance}, dtype=float)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write it as a page, with a plot."""
        from tabgrove.report.sections import write_drift

        write_drift(path, self._found)

    def _parts(self) -> list[Part]:
        return summaries.of_drift(self._found)


def drift(model: AnyEstimator, X: Any, *, related: Given = None) -> Drift:
    """Compare new rows with those that the model learned from. It needs no targets.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, drift
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> model = LinearClassifier().fit(X.drop(columns="outcome"), X["outcome"])
    >>> drift(model, make_loans(1000, random_state=1)).has_drifted
    False
    """
    schema = fitted_of(predictor(model, "drift")).schema
    parts = X.parts(schema) if isinstance(X, FileTable) else [X]
    return Drift(check_drift(model, (table_of(model, model.join(x, related)) for x in parts)))


def check_drift(model: AnyEstimator, tables: Iterable[Table]) -> DriftCheck:
    if (usual := fitted_of(model).distributions) is None:
        is_sparse = fitted_of(model).schema.sparse
        raise InputError(
            "A model of sparse input keeps no distributions, so it cannot tell drift."
            if is_sparse
            else "This model is from a release that kept no distributions. Fit it again."
        )
    fitted, batch = as_far_as_set(model), Reservoir()
    with ignoring(DriftWarning):  # the result says it all
        for table in tables:
            batch.add(table)
    if batch.table is None or not batch.n_rows:
        raise InputError("There are no rows to check.")
    with using_cores(model.n_jobs):
        predictions = fitted.predict_per_unit(batch.table)
        columns = _columns(fitted, usual, batch.table, predictions[:_MOVED_ROWS])
    outputs = predictions[:, fitted.watched_output]
    shares = usual.output.compare(outputs[None].astype(np.float32))[1]
    return DriftCheck(
        batch.n_rows,
        any(each.change and each.matters for each in columns),
        columns,
        _name_of_output(fitted),
        float(outputs.mean()),
        usual.mean_output,
        float(np.abs(shares - usual.output.shares).sum() / 2),
        *_alert_rates(fitted, outputs),
    )


def _columns(
    fitted: Fitted[BagModel], usual: Distributions, table: Table, predictions: Floats
) -> list[ColumnDrift]:
    """A column's effect is how far predictions move once its usual distribution is restored."""
    lines, importances = np.arange(len(usual.positions)), fitted.importances[usual.positions]
    changes = usual.changes(fitted.schema, table, len(lines))
    promise = [
        (not each.kind, -each.distance * share)
        for each, share in zip(changes, importances, strict=True)
    ]
    moved, found = sorted(lines, key=lambda at: promise[at])[:_MOST_MOVED_COLUMNS], []
    for line, (kind, distance) in enumerate(changes):
        effect = 0.0
        if line in moved:
            restored = _restored(fitted, usual, table, line, distance)
            moves = np.abs(fitted.predict_per_unit(restored) - predictions)
            effect = float(moves.max(axis=1).mean())
        name, matters = fitted.schema.names[usual.positions[line]], line < usual.n_mattering
        found.append(ColumnDrift(name, kind, matters, distance, effect, float(importances[line])))
    return sorted(found, key=lambda each: (not each.change, -each.effect))


def _restored(
    fitted: Fitted[BagModel], usual: Distributions, table: Table, line: int, distance: float
) -> Table:
    schema, position, rng = fitted.schema, usual.positions[line], np.random.default_rng(0)
    some, slot, kind = (
        table.take(slice(_MOVED_ROWS)),
        schema.slots[position],
        schema.columns[position].kind,
    )
    if kind in ("text", "vector"):  # only the made-up rows have whole ones
        donors = fitted.background.take(rng.integers(len(fitted.background), size=len(some)))
        stays = rng.random(len(some)) >= distance
        return some.mixed_with(donors, lambda rows, columns: stays[rows] | (columns != position))
    cells = watched_cells(schema, table, usual.positions[[line]])[0]
    cells, some = (
        usual.columns.restored(line, cells, rng)[:_MOVED_ROWS],
        replace(some, numbers=some.numbers.copy(), codes=some.codes.copy()),
    )
    if kind == "category":
        some.codes[:, slot] = np.nan_to_num(cells, nan=MISSING_CODE)
    else:
        some.numbers[:, slot] = cells
    return some


def _name_of_output(fitted: Fitted[BagModel]) -> str:
    name = fitted.task.output_names[fitted.watched_output]
    if isinstance(fitted.task, Classification):
        return f"probability of {name}"
    return str(name) + " for one unit of exposure" * (fitted.task.exposure is not None)


def _alert_rates(fitted: Fitted[BagModel], chances: Floats) -> tuple[float | None, float | None]:
    if not (isinstance(task := fitted.task, Classification) and task.thresholds):
        return None, None
    threshold = task.thresholds[task.event * task.multilabel]
    ladder, rate = task.ladders.get(task.event), float((chances >= threshold).mean())
    return rate, None if ladder is None else float(np.interp(-threshold, -ladder[0], ladder[1]))
