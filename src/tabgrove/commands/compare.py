"""Several models on the same folds of one file."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from tabgrove.commands import boosters
from tabgrove.commands.data import blaming
from tabgrove.commands.outputs import check_outputs
from tabgrove.commands.problems import Problem, Question
from tabgrove.errors import DriftWarning, InputError, TrainingError
from tabgrove.estimator import registry
from tabgrove.fitting.rows import RowArguments
from tabgrove.report.sections import Reporter
from tabgrove.runtime.threads import count_threads
from tabgrove.table.schema import listing
from tabgrove.targets.samples import Sample
from tabgrove.targets.tally import Tally
from tabgrove.tune.folds import Folds

BASELINE = "baseline"


@dataclass(frozen=True)
class Result:
    model: str
    scores: dict[str, float]  # means over the folds
    spreads: dict[str, float]  # and standard deviations
    fit_seconds: float  # per fold
    predict_seconds: float


@dataclass(frozen=True)
class Comparison:
    task: str
    rows: int
    folds: int
    results: list[Result]  # the best first, by the first score


def compare_file(
    question: Question,
    names: Sequence[str],
    n_folds: int,
    report: Path | None,
    tell: Callable[[str], None],
) -> Comparison:
    check_outputs({"--report": report}, [question.data.path])
    if n_folds < 2:
        raise InputError(f"--folds must be 2 or more; got {n_folds}.")
    with Reporter(report) as reporter:
        problem = Problem.read(question, may_stream=False)
        tell(problem.describe())
        with blaming(problem.data):
            contest = _Contest(
                problem, n_folds, next((n for n in names if n in registry.FAMILIES), None)
            )
            names, results = contest.entrants(names), []
            for number, name in enumerate(names, 1):
                tell(f"Fitting {name} on {n_folds} folds ({number} of {len(names)}).")
                try:
                    results.append(contest.run(name))
                except TrainingError as error:
                    tell(f"Warning: {name} was left out. {error}")
            results.append(contest.run(BASELINE))
        first = next(iter(results[0].scores))
        results.sort(key=lambda each: each.scores[first] * (-1 if problem.task == "ranking" else 1))
        comparison = Comparison(problem.task, problem.n_rows, n_folds, results)
        reporter.write_comparison(comparison, problem, contest.schema, tell)
    return comparison


class _Contest:
    def __init__(self, problem: Problem, n_folds: int, family: str | None) -> None:
        """An estimator of that family reads the rows for all."""
        self.problem, given = problem, problem.arguments()
        self.reader = reader = problem.estimator(family)
        y, weight, groups, qid = map(given.get, ("y", "sample_weight", "groups", "qid"))
        self.folds = Folds.of(
            reader, problem.X, y, weight, groups, qid, n_folds, reader.random_state or 0
        )
        frame = reader._as_frame(problem.X)
        self.schema = reader._learn_schema(frame)
        self.task, self.rows = reader._read(
            RowArguments(None, y, weight, qid), self.schema.encode(frame), None
        )

    def entrants(self, asked: Sequence[str]) -> list[str]:
        ours = (
            [registry.RANKING_FAMILY] if self.problem.task == "ranking" else list(registry.FAMILIES)
        )
        known = ours + (boosters.installed() if boosters.suits(self.task) else [])
        for name in asked:
            if name not in known:
                hint = " Install it, and give one target of classes or numbers." * (
                    name in boosters.NAMES
                )
                raise InputError(
                    f"--model {name} cannot be compared here; {listing(known)} can.{hint}"
                )
        return list(dict.fromkeys(asked)) or known

    def run(self, name: str) -> Result:
        if name in registry.FAMILIES:
            model = self.problem.estimator(name).set_params(verbose=0)
            model._compile()  # one-off work is not timed
        elif name != BASELINE:
            import_module(name)
        scores, seconds = [], []
        for fold, (train, held_out) in enumerate(self.folds.splits):
            rows, started = self.rows.take(held_out), time.perf_counter()
            if name in registry.FAMILIES:
                predict = self._ours(self.folds.fit(clone(model), fold), held_out)
            elif name == BASELINE:
                predict = self._constant(self.rows.take(train), len(rows))
            else:
                predict = self._theirs(name, self.rows.take(train).weighted_rows(), rows)
            fitted, predictions = time.perf_counter(), predict()
            seconds.append((fitted - started, time.perf_counter() - fitted))
            (tally := Tally(self.task)).add(
                predictions, rows.y, rows.weight, rows.query, rows.query
            )
            scores.append({metric: score.value for metric, score in tally.scores().items()})
        found = {
            k: [each[k] for each in scores] for k in scores[0] if all(k in each for each in scores)
        }
        means, spreads = (
            {k: float(f(v)) for k, v in found.items()}
            for f in (np.mean, lambda v: np.std(v, ddof=1))
        )
        return Result(name, means, spreads, *np.mean(seconds, axis=0).tolist())

    def _ours(self, model: Any, held_out: Any) -> Callable[[], Any]:
        def predict() -> Any:
            with warnings.catch_warnings(action="ignore", category=DriftWarning):
                found = model._predictions(self.folds.rows(held_out)[0])
            if found.shape[1] == len(self.task.baseline):
                return found
            every = np.zeros((len(found), len(self.task.baseline)))  # its rows lacked a class
            every[
                :, [self.task.output_names.index(name) for name in model._model.task.output_names]
            ] = found
            return every

        return predict

    def _theirs(self, name: str, train: Sample, held_out: Sample) -> Callable[[], Any]:
        threads, seed = count_threads(self.reader.n_jobs), self.reader.random_state or 0
        booster = boosters.Booster.fit(name, self.task, train, threads, seed)
        return lambda: booster.predict(held_out.own_table())

    def _constant(self, train: Sample, n_rows: int) -> Callable[[], Any]:
        y = train.y if train.y.ndim == 2 else np.eye(len(self.task.baseline))[train.y]
        mean = np.average(getattr(self.task, "decode", np.asarray)(y), axis=0, weights=train.weight)
        return lambda: np.tile(mean, (n_rows, 1))
