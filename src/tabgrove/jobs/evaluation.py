"""Scoring a model on labelled rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.core.fitted import load
from tabgrove.core.samples import Sample, read_groups, read_weights
from tabgrove.core.tasks import Targets
from tabgrove.errors import InputError
from tabgrove.jobs.rows import Roles, blaming, column_or_none, labelled, read_for
from tabgrove.jobs.scores import Score, describe_baseline, scores_of


@dataclass(frozen=True)
class Evaluation:
    source: str  # which rows were scored
    rows: int
    scores: dict[str, Score]
    baseline: str


def evaluate_file(model_path: Path, data: Path, **named: Any) -> Evaluation:
    """`named` overrides the roles that the model remembers."""
    model = load(model_path)
    fitted = model._model
    roles = Roles(**{"target": fitted.task.names or [], **fitted.roles})
    return evaluate_on(model, data, roles, {role: name for role, name in named.items() if name})


def evaluate_on(model: Any, data: Path, roles: Roles, named: dict[str, Any]) -> Evaluation:
    fitted = model._model
    wanted = replace(roles, **named)
    if not wanted.target:
        raise InputError("The model does not know its target's name. Give it with --target.")
    if (fitted.task.kind == "ranking") != (wanted.qid is not None):
        raise InputError("--qid names the query column: a ranker needs it, and no other model.")
    text_labels = getattr(model, "classes_", np.empty(0)).dtype.kind in "OU"
    frame = read_for(model, data, wanted.target if text_labels else ())
    with blaming(data):
        # A new file need not have the weights and groups that training had.
        optional = [role for role in ("weight", "group") if role not in named]
        absent = {role: None for role in optional if getattr(wanted, role) not in frame}
        wanted = replace(wanted, **absent)  # type: ignore[arg-type]
        frame = labelled(frame, wanted, data)
        X = frame if fitted.schema.named else frame.drop(columns=wanted.names())
        return evaluate_rows(model, model._predictions(X), frame, wanted, str(data))


def evaluate_rows(
    model: Any, predictions: Floats, frame: pd.DataFrame, roles: Roles, source: str
) -> Evaluation:
    """Score the rows whose predictions are not NaN."""
    task, n_rows = model._model.task, len(frame)
    predictions = predictions.reshape(n_rows, -1)
    query, groups = (
        None if name is None else read_groups(frame[name], f"Column {name!r}", n_rows)
        for name in (roles.qid, roles.group)
    )
    y = task.encode(Targets.read(roles.y(frame), n_rows, type(model).__name__))
    weight = read_weights(column_or_none(frame, roles.weight), f"Column {roles.weight!r}", n_rows)
    sample = Sample(model._model.background, np.arange(n_rows), y, weight, query)
    sample = sample.take(~np.isnan(predictions[:, 0])).weighted_rows()
    groups = None if groups is None else groups[sample.rows]
    scores = scores_of(task, predictions[sample.rows], sample, groups) if len(sample) else {}
    return Evaluation(source, len(sample), scores, describe_baseline(task))
