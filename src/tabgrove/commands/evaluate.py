"""The `evaluate` command: scoring a model on labelled rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.commands.applying import inputs_of, load_predictor, predicted
from tabgrove.commands.data import Data, Roles, blaming, column_named, report_unlabelled
from tabgrove.commands.outputs import check_outputs, notes_for
from tabgrove.commands.replacing import REPORT
from tabgrove.errors import InputError
from tabgrove.estimator.internals import family_of, fitted_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.judging.scorecard import subject_of
from tabgrove.judging.scoring import on_new_rows
from tabgrove.judging.tallying import Truth
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.reading.result import Reading
from tabgrove.reading.targets import has_target, with_labels_merged
from tabgrove.report.results import Evaluation
from tabgrove.runtime.messages import tell
from tabgrove.table.schema import loose_matches


@dataclass(frozen=True)
class Request:
    model: Path
    data: Data
    by: str | None
    threshold: object
    cluster: str | None
    report: Path | None
    overwrite: bool


def evaluate_file(request: Request, named: dict[str, Any]) -> Evaluation:
    """Score a saved model. `named` overrides the roles of the columns that it remembers."""
    check_outputs({"--report": request.report}, [request.model, *request.data.paths])
    REPORT.check("--report", request.report, overwrite=request.overwrite)
    fitted = fitted_of(model := load_predictor(request.model, request.threshold))
    roles = Roles(**{"target": fitted.task.names or [], **fitted.roles})
    roles = replace(roles, group=roles.group or fitted.group_column)
    with notes_for(request.report) as notes:
        found, X = evaluate_on(model, request.data, roles, named, request.by, request.cluster)
    if request.report is not None:
        from tabgrove.report.sections import write_fit

        subject = subject_of(model, family_of(model).as_frame(X), f"on {request.data.path.name}")
        write_fit(request.report, subject, notes, model, found)
        tell(f"Wrote the report to {request.report}.")
    return found


def evaluate_on(
    model: AnyEstimator,
    data: Data,
    roles: Roles,
    named: dict[str, Any],
    by: str | None = None,
    cluster: str | None = None,
) -> tuple[Evaluation, pd.DataFrame]:
    """Return the scores, and the inputs of the file's first part."""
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
        batches = (
            (
                inputs_of(model, part.frame, wanted.names()),
                table,
                found,
                truth_in(part.frame, wanted, by),
            )
            for part, table, found in predicted(model, rows, wanted.names(), cluster)
        )
        return on_new_rows(model, batches, str(data)), inputs_of(model, frame, wanted.names())


def truth_in(frame: pd.DataFrame, roles: Roles, by: str | None = None) -> Truth:
    names = roles.weight, roles.group, roles.qid, by
    return Truth(roles.y(frame), *(None if name is None else frame[name] for name in names))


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
