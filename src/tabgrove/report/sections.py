"""What a report says about a fit or a comparison."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from tabgrove.commands.inspect import about_file, columns_table, describe_columns
from tabgrove.model.drift import Profile
from tabgrove.report import tables
from tabgrove.table.frames import as_frame
from tabgrove.table.showing import show_number

if TYPE_CHECKING:
    from tabgrove.commands.compare import Comparison
    from tabgrove.commands.evaluate import Evaluation
    from tabgrove.commands.problems import Problem
    from tabgrove.report.page import Section
    from tabgrove.table.schema import Schema

_MEANINGS = {
    "log_loss": "Error of the probabilities; lower is better",
    "accuracy": "Share predicted correctly",
    "roc_auc": "1 orders the rows perfectly, 0.5 by chance",
    "precision": "Share of the alarms that are right",
    "recall": "Share of the positive rows that are found",
    "rmse": "Typical error, with large ones weighing more",
    "mae": "Average error",
    "r2": "Share of the variation that is explained",
    "pinball": "Error of the quantile; lower is better",
    "deviance": "Error of the counts; lower is better",
    "ndcg@10": "1 is the best order of each query's top ten",
}
_PLOTTED_ROWS = 5000


class Reporter:
    """Listens to warnings for as long as it is open. Without a path it writes nothing."""

    def __init__(self, path: Path | None) -> None:
        self.path, self.notes = path, list[str]()
        if path is not None:
            import_module("tabgrove.report.page")  # a missing package is told of before the fit

    def __enter__(self) -> Self:
        self._show = warnings.showwarning

        def note_and_show(message: Warning | str, *details: Any, **more: Any) -> None:
            self.notes.append(str(message))
            self._show(message, *details, **more)

        warnings.showwarning = note_and_show
        return self

    def __exit__(self, *_: object) -> None:
        warnings.showwarning = self._show

    def write_fit(
        self,
        model: Any,
        problem: Problem,
        held_out: Evaluation,
        seconds: float,
        tell: Callable[[str], None],
    ) -> None:
        if self.path is None:
            return
        from tabgrove.report import figures
        from tabgrove.report.page import Section

        fitted, X = model._model, problem.X
        X = pd.concat([X[:1], X[1:].sample(min(_PLOTTED_ROWS, len(X) - 1), random_state=0)])
        sections = []
        if held_out._kept is not None:
            sections.append(
                Section(
                    "How good it is",
                    f"Measured on {held_out.rows:,} rows ({held_out.source}), each predicted by a "
                    "model that had not learned from it. The baseline ignores every column, and "
                    f"predicts {held_out.baseline}.",
                    tables.scores(held_out),
                    _meanings(held_out.scores),
                    drawings=list(figures.of_quality(fitted.task, *held_out._kept[:3])),
                )
            )
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            sections.append(
                Section("Why it predicts what it does", drawings=list(figures.of_reasons(model, X)))
            )
            inside = list(figures.of_inner_workings(model, X))
        if held_out.lift:
            words = (
                "The rows in tenths, likeliest first. Lift says how much commoner the class is "
                "there than overall."
            )
            sections.append(
                Section(f"Finding {held_out.lift[0]['class']}", words, tables.lift(held_out))
            )
        if hasattr(model, "leaderboard_"):
            words = (
                "The prediction is a weighted blend of these. A score is on held-out rows, and "
                "higher is better."
            )
            sections.append(
                Section("Leaderboard", words, tables.leaderboard(model.leaderboard_.reset_index()))
            )
        sections += [
            Section("Inside the model", drawings=inside),
            _reading(problem, fitted.schema, fitted.profile),
        ]
        summary = (
            f"{type(model).__name__} learned from {problem.n_rows:,} rows and "
            f"{len(problem.inputs):,} columns in {seconds:.0f} seconds. {_verdict(held_out)}"
        )
        self._write(f"Predicting {_subject(problem)}", summary, sections, tell)

    def write_comparison(
        self, comparison: Comparison, problem: Problem, schema: Schema, tell: Callable[[str], None]
    ) -> None:
        if self.path is None:
            return
        from tabgrove.report.figures import of_comparison
        from tabgrove.report.page import Section

        best, metric = comparison.results[0], next(iter(comparison.results[0].scores))
        points = pd.DataFrame(
            [
                (r.model, r.scores[metric], r.spreads[metric], r.fit_seconds)
                for r in comparison.results
                if r.model != "baseline"
            ],
            columns=["model", "loss", "spread", "fit_seconds"],
        )
        meanings = _meanings(best.scores)
        words = (
            "Means over the folds, ± their standard deviation. The baseline ignores every column."
        )
        sections = [
            Section(
                "Leaderboard",
                words,
                tables.comparison(comparison),
                meanings,
                [of_comparison(points, metric)],
            ),
            _reading(problem, schema, Profile.of(schema.encode(as_frame(problem.X)))),
        ]
        summary = (
            f"On {comparison.folds} folds of {comparison.rows:,} rows, {best.model} did best, with "
            f"a {metric} of {show_number(best.scores[metric])}. Differences much smaller than the "
            "spread may be chance."
        )
        self._write(f"Models for {_subject(problem)}", summary, sections, tell)

    def _write(
        self, title: str, summary: str, sections: list[Section], tell: Callable[[str], None]
    ) -> None:
        from tabgrove.report.page import Section, write_page

        assert self.path is not None
        notes = (
            [Section("Check these first", items=list(dict.fromkeys(self.notes)))]
            if self.notes
            else []
        )
        write_page(self.path, title, summary, notes + sections)
        tell(f"Wrote the report to {self.path}.")


def _meanings(names: Iterable[str]) -> list[str]:
    return [f"{name}: {_MEANINGS[name]}." for name in names]


def _subject(problem: Problem) -> str:
    return f"{', '.join(problem.roles.target)} in {Path(str(problem.data)).name}"


def _reading(problem: Problem, schema: Schema, profile: Profile | None) -> Section:
    from tabgrove.report.page import Section

    facts = "; ".join(f"{name} {value}" for name, value in about_file(problem.frame).items())
    words = f"The task is {problem.task} ({problem.reason}). About the file: {facts}."
    return Section(
        "How the table was read", words, columns_table(describe_columns(schema, profile))
    )


def _verdict(held_out: Evaluation) -> str:
    if (score := held_out.scores.get("accuracy")) is not None:
        return (
            f"On rows that it had not learned from, it was right {score.value:.1%} of the time. "
            f"Always giving the same answer is right {score.baseline:.1%} of the time."
        )
    if (score := held_out.scores.get("mae")) is not None:
        return (
            f"On rows that it had not learned from, it was off by {show_number(score.value, 3)} on "
            f"average. Always giving the same answer is off by {show_number(score.baseline, 3)}."
        )
    if (score := held_out.scores.get("ndcg@10")) is not None:
        return (
            f"On new queries, its order scores {score.value:.3f} of 1, and a random one "
            f"{score.baseline:.3f}."
        )
    return "No rows were held out, so it has no score. Give a file with --test."
