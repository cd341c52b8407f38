"""What a report says about a fit or a comparison."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from tabgrove.errors import ignoring
from tabgrove.estimator.internals import fitted_of, table_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.losses.catalogue import SCORE_MEANINGS
from tabgrove.model.drift import Profile
from tabgrove.node.estimators import NODEEstimator
from tabgrove.node.plots import draw_effect
from tabgrove.report import figures, summaries, tables
from tabgrove.report.columns import columns_table, describe_columns
from tabgrove.report.page import Section, write_page
from tabgrove.report.results import PLOTTED_ROWS, Comparison, DriftCheck, Evaluation, Subject
from tabgrove.runtime.threads import using_cores
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.showing import show_cell, show_change, show_number
from tabgrove.table.text import TextColumn
from tabgrove.targets.tasks import Task

_MEANINGS = SCORE_MEANINGS | {
    "accuracy": "Share predicted correctly",
    "roc_auc": "1 orders the rows perfectly, 0.5 by chance",
    "precision": "Share of the alarms that are right",
    "recall": "Share of the positive rows that are found",
    "average_precision": "Mean precision over all thresholds; by chance, the class's share",
    "alert_rate": "Share of the rows that are flagged",
    "cost": "Mean cost of a row's wrong decisions",
    "r2": "Share of the variation that is explained",
    "gini": "1 orders the rows perfectly, 0 by chance",
    "coverage": "Share of the targets between the lowest and the highest quantile",
    "ndcg@10": "1 is the best order of each query's top ten",
}
_MOST_SEARCHED, _MOST_WORDS, _ROWS_FOR_WORDS = 15, 20, 200
_RARE = 0.1  # of a class, whose accuracy then says little
_MOST_EFFECTS, _MOST_EFFECT_LINES = 40, 30
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)""")
_WORDS_OF_SETTINGS = (
    "number", "category", "exact", "text", "dmy", "mdy", "random", "double", "single", "none",
    "tab", "space", "Int64", "str",
)  # fmt: skip


def write_fit(
    path: str | os.PathLike[str],
    subject: Subject,
    notes: list[str],
    model: AnyEstimator,
    held_out: Evaluation,
    seconds: float | None = None,
) -> None:
    """`seconds` are those of a fit that has just ended."""
    fitted, X, sections = fitted_of(model), subject.X, []
    X = X.sample(min(PLOTTED_ROWS, len(X)), random_state=0)
    if held_out.scored is not None:
        words = (
            f"Measured on {_scored_rows(held_out)} ({held_out.source}, n = {held_out.rows:,}). "
            f"The baseline needs no model, and predicts {held_out.baseline}."
        )
        words += "" if held_out.about is None else f" {summaries.about(held_out)}"
        drawings = list(figures.of_quality(fitted.task, *held_out.scored[:3]))
        drawings += figures.of_curve(held_out)
        scores, meanings = tables.scores(held_out), _meanings(held_out.scores)
        sections.append(Section("How good it is", words, scores, meanings, drawings))
    if held_out.classes:
        sections.append(Section("By class", "With 95% intervals.", tables.classes(held_out)))
    if held_out.by is not None:
        words, common = "The baseline is in brackets.", _without_rare_segments(held_out)
        sections.append(Section(f"By {held_out.by}", words, tables.segments(common)))
    if len(held_out.baselines) > 1:
        words = "The baseline above is the best of these."
        sections.append(Section("Forecasts without a model", words, tables.baselines(held_out)))
    if held_out.tenths:
        words = f"{tables.totals(held_out)} These are the means, from the lowest predictions on."
        sections.append(Section("Actual against predicted", words, tables.tenths(held_out)))
    with ignoring(UserWarning):
        reasons = list(figures.of_reasons(model, X))
        inside = list(figures.of_inner_workings(model, X))
    sections.append(Section("Why it predicts what it does", drawings=reasons))
    sections += [*_words(model, X), *_effects(model)]
    if held_out.lift:
        words = (
            "The rows in tenths, likeliest first. Lift says how much commoner the class is there "
            "than overall."
        )
        sections.append(
            Section(f"Finding {held_out.lift[0]['class']}", words, tables.lift(held_out))
        )
    if hasattr(model, "leaderboard_"):
        words = (
            "The prediction is a blend of these, by their weights. A score is on held-out rows, "
            "and higher is better. MB is the size, and us/row the microseconds for each row."
        )
        board = tables.leaderboard(model.leaderboard_.reset_index())
        sections.append(Section("Leaderboard", words, board))
    if searched := getattr(model, "searched_columns_", []):
        words = (
            "These explain some of what the table's own columns left unexplained, so the model "
            "computes them too. Those that most of its parts use come first."
        )
        found = pd.DataFrame({"column": searched[:_MOST_SEARCHED]})
        sections.append(Section("Columns that the search found", words, found))
    sections.append(Section("Inside the model", drawings=inside))
    sections.append(_reading(subject, fitted.schema, fitted.profile))
    summary = f"{type(model).__name__} learned from "
    if seconds is None:
        summary += f"{X.shape[1]:,} columns. "
    else:
        summary += f"{subject.n_rows:,} rows and {X.shape[1]:,} columns in {seconds:.0f} seconds. "
    summary += _verdict(held_out)
    checks = _to_check(notes, subject, fitted.schema, fitted.task)
    write_page(path, f"Predicting {subject.name}", summary, checks + sections)


def write_comparison(
    path: Path,
    subject: Subject,
    notes: list[str],
    comparison: Comparison,
    schema: Schema,
    task: Task,
) -> None:
    best, metric = comparison.results[0], next(iter(comparison.results[0].scores))
    words = "Means over the folds, ± their standard deviation. The baseline ignores every column."
    table, drawing = tables.comparison(comparison), figures.of_comparison(comparison, metric)
    sections = [
        Section("Leaderboard", words, table, _meanings(best.scores), [drawing]),
        _reading(subject, schema, Profile.of(schema.encode(as_frame(subject.X)))),
    ]
    summary = (
        f"On {comparison.folds} folds of {comparison.rows:,} rows, {best.model} did best, with a "
        f"{metric} of {show_number(best.scores[metric])}. Differences much smaller than the spread "
        "may be chance."
    )
    checks = _to_check(notes, subject, schema, task)
    write_page(path, f"Models for {subject.name}", summary, checks + sections)


def write_drift(path: str | os.PathLike[str], found: DriftCheck) -> None:
    words = "Those that changed beyond chance come first, by how far that moves the predictions."
    sections = [Section("Predictions", " ".join(summaries.outputs(found)))]
    if found.columns:
        sections.append(
            Section("Columns", words, tables.drift(found), (), [figures.of_drift(found)])
        )
    write_page(path, "Drift", summaries.verdict(found), sections)


def _without_rare_segments(found: Evaluation) -> Evaluation:
    """A report is handed on, and such a segment would show what happened to one person."""
    return replace(found, segments=[each for each in found.segments if each.rows >= FEWEST_ROWS])


def _words(model: AnyEstimator, X: pd.DataFrame) -> Iterator[Section]:
    """A report shows no row, so it has only words that the model and several of these rows know."""
    fitted, X = fitted_of(model), X[:_ROWS_FOR_WORDS]
    if not any(column.kind == "text" for column in fitted.schema.columns):
        return
    with ignoring(UserWarning), using_cores(model.n_jobs):
        found = fitted.words_in(table_of(model, X), as_frame(X))
    output = fitted.watched_output
    for position, (_, words, effects) in found.items():
        column = fitted.schema.columns[position]
        assert isinstance(column, TextColumn)
        means = pd.Series(effects[:, output]).groupby(words).agg(["mean", "size"])
        means = means[means["size"] >= FEWEST_ROWS]
        if column.scorer is None or not len(
            means := means[column.scorer.vocabulary.has(list(means.index))]
        ):
            continue
        top = means.loc[means["mean"].abs().nlargest(_MOST_WORDS).index]
        table = pd.DataFrame(
            {"word": top.index, "rows": top["size"], "effect": top["mean"].map(show_change)}
        )
        about = (
            f"How far each word moved {show_cell(fitted.task.output_names[output])} on average, in "
            f"{len(X)} rows. `tabgrove explain` gives each row's own words."
        )
        yield Section(f"Words that matter in {column.name}", about, table)


def _effects(model: AnyEstimator) -> Iterator[Section]:
    """Show an additive model whole, or for several outputs the last."""
    if not (isinstance(model, NODEEstimator) and model.max_interaction):
        return
    task = fitted_of(model).task
    effects = model.effects(task.output_names[-1] if task.n_outputs > 1 else None)
    base = f"a factor of {show_number(np.exp(effects.base))}" if effects.link == "log" else None
    words = (
        f"The model is exactly its base, {base or show_number(effects.base)}, "
        f"{'times one factor' if base else 'plus one effect'} from each of {len(effects.tables)} "
        f"tables, for {show_cell(effects.output)}. `tabgrove effects` writes them all."
    )
    yield Section("The model as tables", words)
    for term, table in list(effects.tables.items())[:_MOST_EFFECTS]:
        title = term if isinstance(term, str) else " and ".join(term)
        drawing = figures.drawn(title, "", partial(draw_effect, effects, term))
        lines = tables.effect(table) if len(table) <= _MOST_EFFECT_LINES else None
        yield Section(f"The effect of {title}", table=lines, drawings=[drawing])


def _to_check(notes: list[str], subject: Subject, schema: Schema, task: Task) -> list[Section]:
    """List the warnings. Of the cells that they quote, only those stay that the model stores."""
    levels = [level for column in schema.columns for level in getattr(column, "levels", [])]
    harmless = {*map(repr, [*subject.column_names, *levels, *map(str, task.output_names)])}
    harmless |= {*map(repr, _WORDS_OF_SETTINGS)}

    def shown(quoted: re.Match[str]) -> str:
        return quoted[0] if quoted[0] in harmless or len(quoted[0]) <= len("'\\t'") else "'…'"

    items = list(dict.fromkeys(_QUOTED.sub(shown, note) for note in notes))
    return [Section("Check these first", items=items)] if notes else []


def _meanings(names: Iterable[str]) -> list[str]:
    return [f"{name}: {_MEANINGS[name]}." for name in names]


def _reading(subject: Subject, schema: Schema, profile: Profile | None) -> Section:
    columns = columns_table(describe_columns(schema, profile))
    return Section("How the table was read", subject.reading, columns)


def _scored_rows(evaluation: Evaluation) -> str:
    return {
        "held out": "rows that it had not learned from",
        "training": "the very rows that it learned from",
        "unknown": "the test rows",
    }[evaluation.origin]


def _verdict(held_out: Evaluation) -> str:
    rows = _scored_rows(held_out)
    found = held_out.scores
    if "average_precision" in found and found["average_precision"].baseline < _RARE:
        return (
            f"On {rows}, it flagged {found['alert_rate'].value:.1%} as "
            f"{show_cell(held_out.about)}. {found['precision'].value:.1%} of those were right, "
            f"and they held {found['recall'].value:.1%} of all such rows."
        )
    if (score := held_out.scores.get("accuracy")) is not None:
        return (
            f"On {rows}, it was right {score.value:.1%} of the time. "
            f"Always giving the same answer is right {score.baseline:.1%} of the time."
        )
    if (score := held_out.scores.get("mae")) is not None:
        return (
            f"On {rows}, it was off by {show_number(score.value, 3)} on "
            f"average. Predicting {held_out.baseline} is off by {show_number(score.baseline, 3)}."
        )
    if (score := held_out.scores.get("coverage")) is not None:
        return f"On {rows}, its quantiles enclosed {score.value:.1%} of the targets."
    if (score := held_out.scores.get("ndcg@10")) is not None:
        return (
            f"On {rows}, its order scores {score.value:.3f} of 1, and a random one "
            f"{score.baseline:.3f}."
        )
    return "No rows were held out, so it has no score. Give a file with --test."
