"""The `evaluate` command: scoring a model on labelled rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.commands.applying import inputs_of, load_predictor, predicted
from tabgrove.commands.data import Data, Roles, blaming, column_named, report_unlabelled
from tabgrove.commands.tallying import Predicted, exposures_of, tallied
from tabgrove.errors import InputError
from tabgrove.estimator.internals import family_of, fitted_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.model.bags import BagModel
from tabgrove.model.drift import rows_checksum
from tabgrove.model.fitted import Fitted
from tabgrove.reading.result import Reading
from tabgrove.reading.targets import has_target, with_labels_merged
from tabgrove.related.joining import naive_forecasts
from tabgrove.report.results import Evaluation
from tabgrove.table.schema import loose_matches
from tabgrove.targets.naive import Forecasts


def evaluate_file(
    model_path: Path, data: Data, by: str | None, cluster: str | None, **named: Any
) -> Evaluation:
    """Score a saved model. `named` overrides the roles of the columns that it remembers."""
    model = load_predictor(model_path)
    fitted = fitted_of(model)
    roles = Roles(**{"target": fitted.task.names or [], **fitted.roles})
    roles = replace(roles, group=roles.group or fitted.group_column)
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
        checksum = 0

        def scored() -> Iterator[Predicted]:
            nonlocal checksum
            for part, table, found in predicted(model, rows, wanted.names(), cluster):
                checksum += rows_checksum(fitted.schema, table, fitted.task.exposure)
                yield Predicted(part.frame, found, _forecasts(model, part.frame, wanted))

        evaluation = tallied(fitted, scored(), wanted, str(data), by)
    is_training = checksum and fitted.profile and fitted.profile.checksum == checksum
    return replace(evaluation, origin="training") if is_training else evaluation


def _forecasts(model: AnyEstimator, frame: pd.DataFrame, roles: Roles) -> Forecasts:
    """Return the naive forecasts from the training rows, if the frame says when its rows are."""
    fitted = fitted_of(model)
    if (found := naive_forecasts(fitted.relations, frame)) is not None:
        constant = fitted.task.baseline * exposures_of(fitted, frame)[:, None]
        return {name: np.where(np.isnan(each), constant, each) for name, each in found.items()}
    if fitted.naive is None:
        return {}
    inputs = family_of(model).as_frame(inputs_of(model, frame, roles.names()))
    timeline = fitted.naive.timeline_in(inputs, fitted.schema)
    rates = {} if timeline is None else fitted.naive.predict(timeline, fitted.task.baseline)
    return {name: each * exposures_of(fitted, frame)[:, None] for name, each in rates.items()}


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
