"""The `fit` command: from a file to a saved model and its held-out score."""

import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.commands.data import Data, blaming, column_named
from tabgrove.commands.evaluate import evaluate_on, labelled_parts, truth_in
from tabgrove.commands.outputs import check_outputs, notes_for
from tabgrove.commands.problems import Problem, Question
from tabgrove.commands.replacing import REPORT, model_of, unused_beside
from tabgrove.errors import InputError
from tabgrove.estimator.internals import family_of, fitted_of, options_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.fitting.training import begin
from tabgrove.judging.scoring import on_held_out_rows
from tabgrove.model.relations import HISTORY
from tabgrove.related.fitting import warm_up_joining
from tabgrove.related.given import Related
from tabgrove.report.results import Evaluation
from tabgrove.runtime.compiling import announcing_compilation
from tabgrove.runtime.messages import tell
from tabgrove.table.schema import listing
from tabgrove.tabnet.estimators import TabNetEstimator
from tabgrove.tabnet.pretraining import TabNetPretrainer


@dataclass(frozen=True)
class Request:
    question: Question
    out: Path
    family: str | None = None
    test: Path | None = None
    unlabelled: Path | None = None
    preset: str | None = None
    report: Path | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class Trained:
    model: str
    path: str
    task: str
    rows: int
    columns: dict[str, str]  # name: kind
    seconds: float
    held_out: Evaluation
    leaderboard: list[dict[str, Any]]


def train_file(request: Request) -> Trained | None:
    """Fit, save and score. The model is saved first, so that a bad test file cannot lose it.

    Of several processes under `torchrun`, only the first saves and has a result.
    """
    inputs = [*request.question.data.paths, request.test, request.unlabelled]
    check_outputs({"--out": request.out, "--report": request.report}, inputs)
    REPORT.check("--report", request.report, overwrite=request.overwrite)
    with notes_for(request.report) as notes:
        problem = Problem.read(request.question, may_stream=True)
        model_of(problem.roles.target).check("--out", request.out, overwrite=request.overwrite)
        test = request.test and _checked_test(request.test, problem)
        model = problem.estimator(request.family, request.preset)
        if getattr(model, "data_parallel", False) and os.environ.get("RANK", "0") != "0":
            model.set_params(verbose=0).fit(**problem.arguments())
            return None
        tell(problem.describe())
        path, seconds = _fit_and_save(model, problem, request)
        if getattr(model, "threshold_", None) is not None:
            notes.append(f"Threshold: {np.round(model.threshold_, 4)}.")
            tell(notes[-1])
        if (relations := fitted_of(model).relations) is not None:
            tell(
                f"Took {len(relations.names)} columns from "
                f"{listing([x.name for x in relations.links])}."
            )
        tell(f"Saved the model as {path}.")
        held_out = (
            evaluate_on(model, test, problem.roles, {})[0] if test else _out_of_fold(model, problem)
        )
        if request.report is not None:
            from tabgrove.report.sections import write_fit

            if fitted_of(model).relations is not None:
                problem = problem.with_inputs(model.join(problem.arguments()["X"]))
            write_fit(request.report, problem.subject(), notes, model, held_out, seconds)
            tell(f"Wrote the report to {request.report}.")
    board = getattr(model, "leaderboard_", pd.DataFrame()).reset_index().to_dict("records")
    name, n_rows, kinds = type(model).__name__, len(model.oof_predictions_), model.column_kinds_
    return Trained(name, str(path), problem.task, n_rows, kinds, seconds, held_out, board)


def _fit_and_save(model: AnyEstimator, problem: Problem, request: Request) -> tuple[Path, float]:
    """Return where the model is, and the seconds of the fit.

    A fit that is stopped, even while saving, saves what it has. That never replaces a file, as
    the model that is there may be the better one.
    """
    with announcing_compilation(verbose=model.verbose):
        warm_up_joining(problem.related, options_of(model))
        begin(family_of(model), options_of(model))  # imports and compilation are not the fit's time
    started = time.monotonic()
    try:
        if request.unlabelled is not None:
            _pretrain(model, problem, problem.data.beside(request.unlabelled))
        with blaming(problem.data):
            model.fit(**problem.arguments())
        seconds = time.monotonic() - started
        return problem.save(model, request.out, overwrite=request.overwrite), seconds
    except KeyboardInterrupt:
        if model.__sklearn_is_fitted__():
            is_taken = request.out.is_file() and request.out.stat().st_size > 0
            path = unused_beside(request.out, "stopped") if is_taken else request.out
            tell(f"Stopped. Saved the best model so far as {problem.save(model, path)}.")
        else:
            tell("Stopped before there was a model to save.")
        raise


def _pretrain(model: AnyEstimator, problem: Problem, data: Data) -> None:
    """Pretrain on the file's rows and the problem's, in half of the model's time."""
    if not isinstance(model, TabNetEstimator):
        raise InputError("--unlabelled pretrains TabNet. Add --model tabnet.")
    X, learned = problem.reading.frame[problem.inputs], problem.reading.notations
    words = [name for name in X if X[name].dtype.kind not in "biufM"]
    rows = (
        data.with_options(as_text=words, learned=learned, expected=problem.inputs).to_fit()[0].frame
    )
    limit = model.time_limit = model.time_limit and model.time_limit / 2
    shared = TabNetPretrainer().get_params().keys() & model.get_params().keys() - {"validation"}
    model.pretrained = TabNetPretrainer(**{name: getattr(model, name) for name in shared})
    with blaming(data):
        rows = rows[[column_named(rows, name, "The training file") for name in X]]
        everything = pd.concat([X, rows.set_axis(X.columns, axis=1)], ignore_index=True)
        try:
            model.pretrained.fit(replace(problem.reading, frame=everything).inputs())
        except KeyboardInterrupt:
            if (
                model.pretrained.__sklearn_is_fitted__()
            ):  # keep the encoder, under an untrained head
                model.set_params(time_limit=1e-9).fit(**problem.arguments()).time_limit = limit
            raise


def _checked_test(path: Path, problem: Problem) -> Data:
    test = problem.data.beside(path)
    if problem.settings.get("horizon"):
        options = problem.data.options
        table = str(options.table) if problem.data.home and options.table else None
        history = Related(problem.data.source, table=table, query=options.query)
        test = replace(test, related={**test.related, HISTORY: history})
    with blaming(test):
        frame = next(test.with_options(expected=problem.inputs).parts()).frame
        for name in [*problem.inputs, *problem.roles.target]:
            column_named(frame, name, f"The training file {problem.data}")
    return test


def _out_of_fold(model: AnyEstimator, problem: Problem) -> Evaluation:
    fitted, source = fitted_of(model), problem.source
    parts = [problem.reading] if source is None else source.readings(fitted.schema)
    roles = replace(problem.roles, group=problem.roles.group or fitted.group_column)
    frames = (part.frame for part in labelled_parts(parts, roles, fitted, None))
    return on_held_out_rows(model, ((X, len(X), truth_in(X, roles)) for X in frames))
