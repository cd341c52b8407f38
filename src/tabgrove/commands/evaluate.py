"""The `evaluate` command: scoring a model on labelled rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats
from tabgrove.commands.applying import load_predictor, predicted
from tabgrove.commands.data import Data, Roles, blaming, column_named, report_unlabelled
from tabgrove.errors import InputError
from tabgrove.estimator.internals import fitted_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.reading.result import Reading
from tabgrove.reading.targets import has_target, with_labels_merged
from tabgrove.report.results import Evaluation
from tabgrove.table.cells import to_level
from tabgrove.table.frames import as_cells, raw_column
from tabgrove.table.schema import loose_matches
from tabgrove.targets.samples import read_groups, read_weights
from tabgrove.targets.tally import Tally, describe_baseline
from tabgrove.targets.tasks import Targets, Task

_MOST_SEGMENTS = 200


def evaluate_file(
    model_path: Path, data: Data, by: str | None, cluster: str | None, **named: Any
) -> Evaluation:
    """Score a saved model. `named` overrides the roles of the columns that it remembers."""
    model = load_predictor(model_path)
    fitted = fitted_of(model)
    roles = Roles(**{"target": fitted.task.names or [], **fitted.roles})
    return evaluate_on(
        model, data, roles, {k: name for k, name in named.items() if name}, by, cluster
    )


def evaluate_on(
    model: AnyEstimator,
    data: Data,
    roles: Roles,
    named: dict[str, Any],
    by: str | None = None,
    cluster: str | None = None,
) -> Evaluation:
    fitted, wanted = fitted_of(model), replace(roles, **named)
    if not wanted.target:
        raise InputError("The model does not know its target's name. Give it with --target.")
    if (fitted.task.kind == "ranking") != (wanted.qid is not None):
        raise InputError("--qid names the query column: a ranker needs it, and no other model.")
    labels = getattr(model, "classes_", np.empty(0))
    words = [
        *(wanted.target if labels.dtype.kind in "OU" else ()),
        *filter(None, [wanted.group, wanted.qid]),
    ]
    parts = data.parts_for(fitted, [name for name in words if name not in fitted.schema.names])
    with blaming(data):
        frame = (first := next(parts)).frame
        # A new file need not have the weights and groups that training had.
        for role in (role for role in ("weight", "group") if role not in named):
            name = getattr(wanted, role)
            if name and name not in frame and not loose_matches([name], list(frame)):
                wanted = replace(wanted, **{role: None})  # type: ignore[arg-type]
        wanted, by = wanted.found_in(frame), by and column_named(frame, by, "--by")
        rows = labelled_parts(chain([first], parts), wanted, fitted, data)
        return tallied(
            fitted.task, predicted(model, rows, wanted.names(), cluster), wanted, str(data), by
        )


def labelled_parts(
    parts: Iterable[Reading], roles: Roles, fitted: Fitted[BagModel], data: Data | None
) -> Iterator[Reading]:
    """Keep the rows that have a target. With `data`, the others are counted in a warning."""
    known = [label for label in fitted.task.output_names if isinstance(label, str)]
    n_rows = n_labelled = 0
    for part in parts:
        kept = has_target(frame := part.frame, roles.target)
        n_rows, n_labelled = n_rows + len(frame), n_labelled + int(kept.sum())
        if kept.any():
            yield Reading(
                with_labels_merged(frame if kept.all() else frame[kept], roles.target, known)
            )
    if data is not None:
        report_unlabelled(n_rows, n_labelled, roles, data)


def tallied(
    task: Task,
    pairs: Iterable[tuple[Reading, Floats]],
    roles: Roles,
    source: str,
    by: str | None = None,
) -> Evaluation:
    """Score the rows whose predictions are not NaN."""
    whole, segments = Tally(task), dict[str, Tally]()
    if roles.qid is not None:  # a query's rows may lie anywhere
        needed = list({*roles.names(), *filter(None, [by])})
        frames, found = zip(*((part.frame[needed], each) for part, each in pairs), strict=True)
        pairs = [(Reading(pd.concat(frames)), np.concatenate(found))]
    for part, predictions in pairs:
        frame = part.frame
        columns = _scored_columns(task, frame, predictions.reshape(len(frame), -1), roles)
        is_scored = ~np.isnan(columns[0][:, 0]) & (columns[2] > 0)
        _add(whole, columns, is_scored)
        if by is None:
            continue
        names = as_cells(raw_column(frame[by], by)).map(
            lambda x: to_level(x) or "(missing)", object
        )
        for name in pd.unique(names):
            if name not in segments and len(segments) == _MOST_SEGMENTS:
                raise InputError(
                    f"--by {by} has over {_MOST_SEGMENTS} values. Choose a column with fewer."
                )
            _add(
                segments.setdefault(name, Tally(task, 20_000)), columns, is_scored & (names == name)
            )
    baseline = describe_baseline(task)
    parts = [
        Evaluation(name, each.n_rows, each.scores(), baseline) for name, each in segments.items()
    ]
    parts.sort(key=lambda each: (-each.rows, each.source))
    return Evaluation(
        source, whole.n_rows, whole.scores(), baseline, whole.lift(), parts, whole.kept
    )


def _scored_columns(
    task: Task, frame: pd.DataFrame, predictions: Floats, roles: Roles
) -> list[Any]:
    """Return the arguments that `Tally.add` takes for these rows."""
    n_rows, weight, units = len(frame), np.ones(len(frame)), None
    y = task.encode(Targets.read(roles.y(frame), n_rows, "evaluate"))
    if roles.weight is not None:
        cells = frame[roles.weight]  # in one part of a file, all may be zero
        weight *= read_weights(cells, f"Column {roles.weight!r}", n_rows) if cells.any() else 0
    if name := roles.group or roles.qid:
        cells = as_cells(raw_column(frame[name], f"Column {name!r}"))
        levels = np.array([str(to_level(cell)) for cell in cells.distinct], object)
        units = pd.util.hash_array(levels)[cells.index]
    query = read_groups(frame[roles.qid], f"Column {roles.qid!r}", n_rows) if roles.qid else None
    return [predictions, y, weight, units, query]


def _add(tally: Tally, columns: list[Any], rows: Array) -> None:
    if rows.any():
        tally.add(*(None if each is None else each[rows] for each in columns))  # type: ignore[arg-type]
