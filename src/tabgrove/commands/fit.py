"""From a file to a saved model and its held-out score."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.commands.data import Data, blaming, column_named
from tabgrove.commands.evaluate import Evaluation, evaluate_on, labelled_parts, tallied
from tabgrove.commands.outputs import check_outputs
from tabgrove.commands.pretraining import pretrain
from tabgrove.commands.problems import Problem, Question
from tabgrove.report.sections import Reporter

Tell = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    question: Question
    out: Path
    family: str | None = None
    test: Path | None = None
    unlabelled: Path | None = None
    preset: str | None = None
    report: Path | None = None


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


def train_file(request: Request, tell: Tell) -> Trained | None:
    """The model is saved before it is scored, so that a bad test file cannot lose it.

    Of several processes under `torchrun`, only the first saves and has a result.
    """
    question = request.question
    check_outputs(
        {"--out": request.out, "--report": request.report},
        [question.data.path, request.test, request.unlabelled],
    )
    with Reporter(request.report) as reporter:
        problem = Problem.read(question, may_stream=True)
        test = request.test and _checked_test(request.test, problem)
        model = problem.estimator(request.family, request.preset)
        if getattr(model, "data_parallel", False) and os.environ.get("RANK", "0") != "0":
            model.set_params(verbose=0).fit(**problem.arguments())
            return None
        tell(problem.describe())
        model._prepare()  # imports are not the fit's time
        started = time.monotonic()
        if request.unlabelled is not None:
            pretrain(model, problem, _beside(request.unlabelled, problem))
        try:
            with blaming(problem.data):
                model.fit(**problem.arguments())
        except KeyboardInterrupt:
            if model.__sklearn_is_fitted__():
                save_with_roles(model, problem, request.out)
                tell(f"Stopped. Saved the best model so far as {request.out}.")
            else:
                tell("Stopped before there was a model to save.")
            raise
        seconds = time.monotonic() - started
        save_with_roles(model, problem, request.out)
        for note in _notes(model, has_test=test is not None):
            tell(note)
            reporter.notes.append(note)
        tell(f"Saved the model as {request.out}.")
        held_out = (
            evaluate_on(model, test, problem.roles, {}) if test else _out_of_fold(model, problem)
        )
        reporter.write_fit(model, problem, held_out, seconds, tell)
    board = (
        model.leaderboard_.reset_index().to_dict("records")
        if hasattr(model, "leaderboard_")
        else []
    )
    n_rows = len(model.oof_predictions_)
    return Trained(
        type(model).__name__,
        str(request.out),
        problem.task,
        n_rows,
        model.column_kinds_,
        seconds,
        held_out,
        board,
    )


def save_with_roles(model: Any, problem: Problem, out: Path) -> None:
    model._fitted = replace(model._model, roles=asdict(problem.roles))
    model.save(out)


def _beside(path: Path, problem: Problem) -> Data:
    """Another file, read with those of the options that suit any."""
    return replace(problem.data, path=path, stream=None).with_options(sheet=None, table=None)


def _checked_test(path: Path, problem: Problem) -> Data:
    test = _beside(path, problem)
    with blaming(test):
        found = test.with_options(expected=problem.inputs).to_fit()
        frame = found if isinstance(found, pd.DataFrame) else next(found.parts())
        for name in [*problem.inputs, *problem.roles.target]:
            column_named(frame, name, f"The training file {problem.data}")
    return test


def _notes(model: Any, *, has_test: bool) -> Iterator[str]:
    dates = [name for name, kind in model.column_kinds_.items() if kind == "date"]
    if dates and model.time_column is None and not has_test:
        yield (
            f"Note: rows were held out at random, but {dates[0]!r} is a date. If the model is for "
            f"later rows, the held-out score flatters it: add --time {shlex.quote(dates[0])}."
        )
    if getattr(model, "threshold_", None) is not None:
        yield f"Threshold: {np.round(model.threshold_, 4)}."


def _out_of_fold(model: Any, problem: Problem) -> Evaluation:
    def pairs() -> Iterator[tuple[pd.DataFrame, Floats]]:
        start, source = 0, problem.source
        parts = [problem.frame] if source is None else source.parts(model._model.schema)
        for part in labelled_parts(parts, problem.roles, model._model, None):
            yield part, model.oof_predictions_[start : (start := start + len(part))]

    source = "the latest rows" if model.time_column is not None else "out-of-fold rows"
    return tallied(model._model.task, pairs(), problem.roles, source)
