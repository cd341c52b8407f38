"""The `predict` command: a line of results for each row of a file."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.commands.applying import (
    kept_columns,
    load_predictor,
    parts_and_kept_names,
    predicted,
    side_by_side,
)
from tabgrove.commands.data import Data, blaming
from tabgrove.errors import InputError
from tabgrove.estimator.internals import fitted_of
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.report.results import ResultTable
from tabgrove.table.cells import to_level
from tabgrove.table.table import Table
from tabgrove.targets.tasks import Classification, Task


def predict_file(
    model_path: Path, data: Data, keep: Sequence[str], coverage: float | None, address: str | None
) -> ResultTable:
    model = load_predictor(model_path)
    fitted, compute = fitted_of(model), partial(_with_bounds, coverage)
    if coverage is not None:
        if not hasattr(model, "predict_interval"):
            raise InputError(
                f"--interval needs a regressor, but {model_path} holds a {type(model).__name__}."
            )
        fitted.bounds(fitted.background, coverage)  # so that its errors come first
    parts, kept_names = parts_and_kept_names(data, fitted, keep)

    def lines() -> Iterator[pd.DataFrame]:
        with blaming(data):
            for part, _, found in predicted(model, parts, keep, address, compute):
                yield side_by_side(kept_columns(part, keep), _result_columns(fitted.task, found))

    no_rows = np.empty((0, len(fitted.task.output_names), 1 if coverage is None else 3))
    return ResultTable([*kept_names, *_result_columns(fitted.task, no_rows)], lines())


def _with_bounds(coverage: float | None, fitted: Fitted[BagModel], table: Table) -> Floats:
    """Stack the predictions and any lower and upper bounds along a third axis."""
    bounds = [] if coverage is None else [fitted.bounds(table, coverage)]
    return np.dstack([fitted.predict(table), *bounds])


def _result_columns(task: Task, with_bounds: Floats) -> dict[str, Any]:
    predictions, has_bounds = with_bounds[..., 0], with_bounds.shape[2] > 1
    names = [to_level(name) for name in task.output_names]
    if len(set(names)) < len(names):  # labels that differ only in spaces
        names = [str(name) for name in task.output_names]
    is_classifier = isinstance(task, Classification)
    decided = task.decide(predictions) if isinstance(task, Classification) else predictions
    if decided.ndim == 1 or decided.shape[1] == 1:
        columns = {"prediction": decided.reshape(-1)}
    else:
        columns = {f"prediction_{name}": decided[:, i] for i, name in enumerate(names)}
    if is_classifier:
        columns |= {f"probability_{name}": predictions[:, i] for i, name in enumerate(names)}
    for target, name in enumerate(list(columns) if has_bounds else []):
        for side, word in enumerate(("lower", "upper"), 1):
            columns[name.replace("prediction", word, 1)] = with_bounds[:, target, side]
    return columns
