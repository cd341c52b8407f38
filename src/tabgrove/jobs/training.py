"""From a file to a saved model and its held-out score."""

from __future__ import annotations

import ast
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.core import registry
from tabgrove.core.settings import check_settings
from tabgrove.errors import InputError
from tabgrove.jobs.evaluation import Evaluation, evaluate_on, evaluate_rows
from tabgrove.jobs.outputs import check_output
from tabgrove.jobs.pretraining import pretrain
from tabgrove.jobs.rows import Roles, blaming, column_or_none, labelled, require_columns
from tabgrove.table.cells import is_missing_word, to_number
from tabgrove.table.files import read_table
from tabgrove.table.inference import all_readable, are_numbers

TASKS = {
    "classification": "classification",
    "binary": "classification",
    "multiclass": "classification",
    "multilabel": "classification",
    "regression": "regression",
    "ranking": "ranking",
}
_MOST_NUMBERED_CLASSES = 10
_WORDS = {"true": True, "false": False, "none": None, "null": None}


@dataclass(frozen=True)
class Request:
    data: Path
    out: Path
    roles: Roles
    family: str = registry.DEFAULT_FAMILY
    task: str | None = None
    drop: Sequence[str] = ()
    test: Path | None = None
    unlabelled: Path | None = None
    preset: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Trained:
    model: str
    path: str
    task: str
    rows: int
    columns: dict[str, str]  # name: kind
    seconds: float
    held_out: Evaluation


def train_file(request: Request, tell: Callable[[str], None]) -> Trained:
    """The model is saved before it is scored, so that a bad test file cannot lose it."""
    roles, data = request.roles, request.data
    check_output(request.out, [data, request.test, request.unlabelled])
    frame = read_table(data, as_text=_text_columns(request.settings))
    with blaming(data):
        require_columns(frame, request.drop, "--drop")
        frame = labelled(frame, roles, data)
        X = frame.drop(columns=list({*roles.names(), *request.drop}))
        task, reason = _choose_task(request, frame)
        if X.shape[1] == 0:
            raise InputError("no column is left to learn from. Drop fewer.")
    if request.test is not None:
        test = read_table(request.test)
        with blaming(request.test):
            require_columns(test, [*X.columns, *roles.target], f"The training file {data}")
    model = _build(request, task)
    tell(f"Task: {task} ({reason}). {len(frame):,} rows, {X.shape[1]} input columns.")

    extras = {"qid": frame[roles.qid]} if roles.qid else {}
    if (time_column := model.time_column) in request.drop:  # order by it, but do not learn from it
        X = X.assign(**{time_column: frame[time_column]})
        model.column_kinds = {**(model.column_kinds or {}), time_column: "ignore"}
    started = time.monotonic()
    if request.unlabelled is not None:
        pretrain(model, X, request.unlabelled, _text_columns(request.settings))
    with blaming(data):
        weight, groups = (column_or_none(frame, name) for name in (roles.weight, roles.group))
        model.fit(X, roles.y(frame), weight, groups=groups, **extras)
    seconds = time.monotonic() - started
    dates = [name for name, kind in model.column_kinds_.items() if kind == "date"]
    if dates and time_column is None and request.test is None:
        tell(
            f"Note: rows were held out at random, but {dates[0]!r} is a date. If the model is for "
            f"later rows, the score below flatters it: add --time {shlex.quote(dates[0])}."
        )
    if getattr(model, "threshold_", None) is not None:
        tell(f"Threshold: {np.round(model.threshold_, 4)}.")
    model._fitted = replace(model._model, roles=asdict(roles))
    model.save(request.out)
    tell(f"Saved the model as {request.out}.")

    if request.test is not None:
        held_out = evaluate_on(model, request.test, roles, {})
    else:
        source = "the latest rows" if time_column is not None else "out-of-fold rows"
        held_out = evaluate_rows(model, model.oof_predictions_, frame, roles, source)
    name = type(model).__name__
    return Trained(name, str(request.out), task, len(frame), model.column_kinds_, seconds, held_out)


def parse_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """NAME=VALUE, where the value is a Python or JSON literal, or else plain text."""
    settings = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, such as n_bags=1; got {assignment!r}.")
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            value = _WORDS.get(text.lower(), text)
        settings[name.replace("-", "_")] = value
    return settings


def _text_columns(settings: dict[str, Any]) -> list[str]:
    kinds = settings.get("column_kinds")
    return (
        [name for name, kind in kinds.items() if kind != "number"]
        if isinstance(kinds, dict)
        else []
    )


def _choose_task(request: Request, frame: pd.DataFrame) -> tuple[str, str]:
    """The task, and why."""
    if request.task is not None and request.task not in TASKS:
        raise InputError(f"--task must be one of {', '.join(TASKS)}; got {request.task!r}.")
    task = TASKS.get(request.task or "")
    if task is not None and (task == "ranking") != (request.roles.qid is not None):
        raise InputError("--task ranking and --qid go together. Give both or neither.")
    if request.roles.qid is not None:
        return "ranking", f"queries in {request.roles.qid!r}"
    if task is not None:
        return task, "as asked"
    task, reason = _infer_task(frame[request.roles.target])
    return task, f"inferred: {reason}; --task overrides"


def _infer_task(targets: pd.DataFrame) -> tuple[str, str]:
    cells = pd.unique(targets.to_numpy(object).ravel()).tolist()
    if not are_numbers(cells) or all(map(is_missing_word, cells)):
        words = [cell for cell in cells if not all_readable([cell], to_number)]
        if len(cells) > 20 and (0 < len(words) < len(cells) / 10 or len(cells) > len(targets) / 2):
            raise InputError(
                f"the target has {len(cells):,} different values, such as {(words or cells)[0]!r}, "
                "which is no plain number. Correct such cells for regression, or give "
                "--task classification."
            )
        return "classification", f"{len(cells)} labels"
    values = np.array([to_number(cell) for cell in cells])
    if targets.shape[1] > 1:
        is_labels = set(values) <= {0, 1}
        return (
            ("classification", "several labels") if is_labels else ("regression", "several numbers")
        )
    if (values == values.round()).all() and len(values) <= _MOST_NUMBERED_CLASSES:
        return "classification", f"{len(values)} different whole numbers"
    return "regression", f"{len(values):,} different numbers"


def _build(request: Request, task: str) -> Any:
    kind = registry.estimator_for(request.family, task)
    known = sorted(setting.name for setting in fields(kind))
    for name in request.settings:
        if name not in known:
            close = get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(known)}."
            raise InputError(f"--set {name}: {kind.__name__} has no such setting. {hint}")
    if request.preset is None:
        model = kind(**request.settings)
    else:
        model = kind.from_preset(request.preset, **request.settings)
    check_settings(model)
    return model
