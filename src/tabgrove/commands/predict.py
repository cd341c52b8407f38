"""The `predict` command: a line of results for each row of a file."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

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
from tabgrove.estimator.internals import fitted_as_set, fitted_of
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.report.results import ResultTable
from tabgrove.table.cells import to_level
from tabgrove.table.table import Table
from tabgrove.targets.tasks import Classification, Task


class Decision(NamedTuple):
    """How to decide, if not as the model does."""

    threshold: object = None
    top: int | None = None


def predict_file(
    model_path: Path,
    data: Data,
    keep: Sequence[str],
    coverage: float | None,
    decision: Decision,
    address: str | None,
) -> ResultTable:
    model, compute = load_predictor(model_path, decision.threshold), partial(_with_bounds, coverage)
    fitted = fitted_as_set(model) if decision.top is None else fitted_of(model)
    if decision.top is not None:
        _check_top(fitted.task, decision)
    if coverage is not None:
        if not hasattr(model, "predict_interval"):
            raise InputError(
                f"--interval needs a regressor, but {model_path} holds a {type(model).__name__}."
            )
        fitted.bounds(fitted.background, coverage)  # so that its errors come first
    parts, kept_names = parts_and_kept_names(data, fitted, keep)

    def lines() -> Iterator[pd.DataFrame]:
        with blaming(data):
            found = predicted(model, parts, keep, address, compute)
            pairs = ((kept_columns(part, keep), each) for part, _, each in found)
            if decision.top is None:
                yield from (
                    side_by_side(x, _result_columns(fitted.task, each)) for x, each in pairs
                )
                return
            kept, chances = zip(*pairs, strict=True)
        yield side_by_side(
            pd.concat(kept), _with_top(fitted.task, np.concatenate(chances), decision.top)
        )

    no_rows = np.empty((0, len(fitted.task.output_names), 1 if coverage is None else 3))
    return ResultTable([*kept_names, *_result_columns(fitted.task, no_rows)], lines())


def _check_top(task: Task, decision: Decision) -> None:
    if not isinstance(task, Classification) or task.multilabel:
        raise InputError(
            "--top flags the likeliest rows of one class, so it needs such a classifier."
        )
    if decision.threshold is not None:
        raise InputError("--top and --threshold both say which rows are flagged. Give one.")


def _with_top(task: Task, found: Floats, n_flagged: int) -> dict[str, Any]:
    """Flag exactly so many rows. Of equally likely ones, the earlier come first."""
    assert isinstance(task, Classification)
    chances = found[..., 0]
    decided = replace(task, positive=task.event, thresholds=[np.inf]).decide_encoded(chances)
    decided[np.argsort(-chances[:, task.event], kind="stable")[:n_flagged]] = task.event
    return _result_columns(task, found) | {"prediction": task.classes[decided]}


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
