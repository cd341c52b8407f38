"""The `predict` command: a line of results for each row of a file."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.commands.applying import kept_columns, load_predictor, predicted, side_by_side
from tabgrove.commands.data import Data, blaming
from tabgrove.errors import InputError
from tabgrove.estimator.internals import fitted_of
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.table.cells import to_level
from tabgrove.table.table import Table
from tabgrove.targets.tasks import Classification, Task


def predict_file(
    model_path: Path, data: Data, keep: Sequence[str], coverage: float | None, address: str | None
) -> Iterator[pd.DataFrame]:
    model = load_predictor(model_path)
    fitted, compute = fitted_of(model), partial(_with_bounds, coverage)
    if coverage is not None:
        if not hasattr(model, "predict_interval"):
            raise InputError(
                f"--interval needs a regressor, but {model_path} holds a {type(model).__name__}."
            )
        fitted.bounds(fitted.background, coverage)  # so that its errors come first
    with blaming(data):
        parts = data.parts_for(fitted, copied=keep)
        for part, found in predicted(model, parts, keep, address, compute):
            results = _result_columns(fitted.task, found[..., 0])
            for target, name in enumerate(list(results) if coverage is not None else []):
                for side, word in enumerate(("lower", "upper"), 1):
                    results[name.replace("prediction", word, 1)] = found[:, target, side]
            yield side_by_side(kept_columns(part, keep), results)


def _with_bounds(coverage: float | None, fitted: Fitted[BagModel], table: Table) -> Floats:
    """Stack the predictions and any lower and upper bounds along a third axis."""
    bounds = [] if coverage is None else [fitted.bounds(table, coverage)]
    return np.dstack([fitted.predict(table), *bounds])


def _result_columns(task: Task, predictions: Floats) -> dict[str, Any]:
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
    return columns
