"""The `compare` command: several models on the same folds of one file."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.commands import boosters
from tabgrove.commands.data import blaming
from tabgrove.commands.outputs import check_outputs, notes_for
from tabgrove.commands.problems import Problem, Question
from tabgrove.commands.replacing import REPORT
from tabgrove.errors import InputError, TrainingError
from tabgrove.estimator import registry
from tabgrove.estimator.internals import family_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.fitting.rows import TrainingRows
from tabgrove.report.results import Comparison, ModelScores
from tabgrove.runtime.messages import tell
from tabgrove.runtime.threads import count_threads, using_cores
from tabgrove.table.schema import listing
from tabgrove.table.table import Table
from tabgrove.targets.tally import Tally
from tabgrove.tune.folds import Folds, fit_fold

BASELINE = "baseline"
_OF_DECISIONS = ("precision", "recall", "alert_rate")  # which say little at the default threshold

Fit = Callable[[TrainingRows], Callable[[Table], Floats]]  # returns what predicts


def compare_file(
    question: Question, names: Sequence[str], n_folds: int, report: Path | None, *, overwrite: bool
) -> Comparison:
    check_outputs({"--report": report}, question.data.paths)
    REPORT.check("--report", report, overwrite=overwrite)
    if n_folds < 2:
        raise InputError(f"--folds must be 2 or more; got {n_folds}.")
    with notes_for(report) as notes:
        problem = Problem.read(question, may_stream=False)
        tell(problem.describe())
        with blaming(problem.data):
            family = next((name for name in names if name in registry.FAMILIES), None)
            contest = _Contest(problem, n_folds, family)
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
        if report is not None:
            from tabgrove.report.sections import write_comparison

            rows = contest.folds.whole
            write_comparison(
                report,
                problem.with_inputs(contest.folds.given.X).subject(),
                notes,
                comparison,
                rows.schema,
                rows.task,
            )
            tell(f"Wrote the report to {report}.")
    return comparison


class _Contest:
    """The folds that all models meet. An estimator of the given family reads the rows for them."""

    def __init__(self, problem: Problem, n_folds: int, family: str | None) -> None:
        self.problem, self.reader = problem, problem.estimator(family)
        self.seed = problem.settings.get("random_state") or 0
        self.folds = Folds.with_related(
            self.reader, problem.row_arguments(), problem.related, n_folds, self.seed
        )

    def entrants(self, asked: Sequence[str]) -> list[str]:
        known = [k for k, entry in registry.FAMILIES.items() if self.problem.task in entry.tasks]
        known += boosters.installed() if boosters.suits(self.folds.whole.task) else []
        for name in (name for name in asked if name not in known):
            hint = " Install it, and give one target of classes or numbers."
            raise InputError(
                f"--model {name} cannot be compared here; {listing(known)} can."
                f"{hint if name in boosters.NAMES else ''}"
            )
        return list(dict.fromkeys(asked)) or known

    def run(self, name: str) -> ModelScores:
        (fit, reader), scores, seconds = self._prepared(name), [], []
        for fold in range(len(self.folds.splits)):
            rows, test = self.folds.read(reader, fold)
            started = time.perf_counter()
            predict = fit(rows)
            fitted = time.perf_counter()
            with using_cores(self.reader.n_jobs):
                predictions = predict(test.table)
            seconds.append((fitted - started, time.perf_counter() - fitted))
            (tally := Tally(rows.task)).add(
                predictions, test.y, test.weight, test.query, test.query
            )
            left_out = _OF_DECISIONS if getattr(rows.task, "positive", None) is None else ()
            scores.append({k: v.value for k, v in tally.scores().items() if k not in left_out})
        found = pd.DataFrame(scores).dropna(axis=1)
        means, spreads = found.mean().to_dict(), found.std().to_dict()
        return ModelScores(name, means, spreads, *np.mean(seconds, axis=0).tolist())

    def _prepared(self, name: str) -> tuple[Fit, AnyEstimator]:
        """Import and compile, which is not timed. Return the fit, and who reads its rows."""
        if name == BASELINE:
            return _fit_constant, self.reader
        if name in boosters.NAMES:
            import_module(name)
            return partial(
                boosters.fit, name, count_threads(self.reader.n_jobs), self.seed
            ), self.reader
        model = self.problem.estimator(name).set_params(verbose=0)
        family_of(model).warm_up()
        return lambda rows: fit_fold(model, rows).predict, model


def _fit_constant(rows: TrainingRows) -> Callable[[Table], Floats]:
    task, train = rows.task, rows.everything
    y = train.y if train.y.ndim == 2 else np.eye(len(task.baseline))[train.y]
    if not getattr(task, "predicts_mean", True):
        return lambda table: np.tile(task.baseline, (len(table), 1))
    mean = np.average(getattr(task, "decode", np.asarray)(y), axis=0, weights=train.weight)
    return lambda table: np.tile(mean, (len(table), 1))
