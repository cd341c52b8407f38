"""Budgets, drift checks and pretrained encoders, on real tables."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from harness import Options, Row, median_seconds, seconds
from protocol import loss_of

from tabgrove import DriftWarning
from tabgrove.estimator.internals import fitted_of, table_of

_RARE_EVENTS = (
    "wide/give-me-some-credit",
    "wide/bank-marketing",
    "wide/credit-card-default",
    "adult",
    "higgs",
)
_WATCHED = ("adult", "california", "wide/give-me-some-credit", "diamonds")
_TEXTS = ("wide/airline-tweets", "papers/imdb", "wide/videogame-sales")
_TOO_LONG = ("imdb",)  # to encode 20,000 of them in minutes
_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def budgets(options: Options) -> Iterator[Row]:
    """What three budgets come to on the test rows."""
    for problem in options.problems(_RARE_EVENTS):
        model = options.estimator(problem.task).fit(problem.X_train, problem.y_train)
        row: Row = {"table": problem.name, "test rows": len(problem.X_test)}
        event = model.classes_[fitted_of(model).task.event]
        is_hit = np.asarray(problem.y_test == event)
        for goal, wanted in {"alert_rate": 0.03, "precision": 0.6, "recall": 0.9}.items():
            said = model.set_params(threshold={goal: wanted}).predict(problem.X_test) == event
            found = {"alert_rate": said, "precision": is_hit[said], "recall": said[is_hit]}
            row[f"{goal} {wanted}"] = found[goal].mean()
        yield row


def drift_checks(options: Options) -> Iterator[Row]:
    """The share of batches of test rows with a warning, as they are and with one column changed."""
    for problem in options.problems(_WATCHED):
        model = options.estimator(problem.task).fit(problem.X_train, problem.y_train)
        X, rng = problem.X_test, np.random.default_rng(options.seed)
        row: Row = {"table": problem.name}
        for size in (50, 200, 1000):
            row[f"usual, {size}"] = np.mean(
                [_warns(model, X.sample(size, random_state=rng)) for _ in range(200)]
            )
        many = X.sample(1_000_000, replace=True, random_state=rng)
        row["usual, a million"] = _warns(model, many)
        top = model.feature_names_in_[np.argsort(-model.feature_importances_)[:5]]
        for name, change in {"frozen": _frozen, "shifted": _shifted, "rescaled": _rescaled}.items():
            changed = [x for x in top if name == "frozen" or X[x].dtype.kind in "iuf"]
            batches = ((x, X.sample(1000, random_state=rng)) for x in changed for _ in range(20))
            row[name] = np.mean(
                [_warns(model, rows.assign(**{x: change(X[x])}), x) for x, rows in batches]
            )
        check = partial(fitted_of(model).warn_of_drift, table_of(model, many := many[:100_000]))
        checking, whole = median_seconds(5, check, partial(model.predict, many))
        yield row | {"share of 100,000 rows' time": checking / whole}


def _warns(model: Any, X: pd.DataFrame, column: str = "") -> bool:
    with warnings.catch_warnings(record=True, action="always", category=DriftWarning) as caught:
        model.predict(X)
    return any(column in str(each.message) for each in caught)


def _frozen(cells: pd.Series) -> Any:
    return cells.median() if cells.dtype.kind in "iuf" else cells.mode()[0]


def _shifted(cells: pd.Series) -> pd.Series:
    """By half a standard deviation, without the outer hundredths."""
    return cells + cells.clip(*cells.quantile([0.01, 0.99])).std() / 2


def _rescaled(cells: pd.Series) -> pd.Series:
    return cells / 10


def encoders(options: Options) -> Iterator[Row]:
    """The loss with the encoder over that without, on 1,000 test rows."""
    for problem in options.problems(_TEXTS):
        X_test = problem.X_test[:1000]
        tested = replace(problem, X_test=X_test, y_test=problem.y_test[:1000])
        for n_rows in (300, 20_000)[: 1 + (problem.name not in _TOO_LONG)]:
            rows = np.random.default_rng(options.seed).permutation(len(problem.X_train))[:n_rows]
            X, y = problem.X_train.iloc[rows], problem.y_train.iloc[rows]
            row: Row = {"table": problem.name, "rows": len(rows)}
            for name, encoder in {"without": None, "with": _ENCODER}.items():
                model = options.estimator(problem.task, text_model=encoder)
                row[f"{name}, s"] = seconds(model.fit, X, y)
                row[name] = loss_of(model, X_test, tested)
            yield row | {"ratio": row["with"] / row["without"]}
