"""Generated tables of ordinary shapes, each with the simple model that suits it."""

from typing import Any

import numpy as np
import pandas as pd
from protocol import Problem
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

Shape = tuple[Problem, BaseEstimator]


def repeated_rows(rng: np.random.Generator) -> Shape:
    return _copied_rows(rng, copies=3, noise=0.0)


def near_copies(rng: np.random.Generator) -> Shape:
    return _copied_rows(rng, copies=4, noise=0.01)


def wide(rng: np.random.Generator) -> Shape:
    X = rng.standard_normal((1500, 20_000), np.float32)
    y = X[:, :5].sum(axis=1) + 0.5 * rng.normal(size=len(X)) > 0
    return _split("binary", X, y, 500), make_pipeline(SelectKBest(k=10), LogisticRegression())


def linear(rng: np.random.Generator) -> Shape:
    X = rng.normal(size=(3300, 30))
    y = X @ rng.normal(size=30) + 0.5 * rng.normal(size=len(X))
    return _split("regression", X, y, 300), LinearRegression()


def close_columns(rng: np.random.Generator) -> Shape:
    """A meter is read before and after, and the target follows what was used between."""
    before, (used, *others) = rng.normal(5000, 1000, 5000), rng.normal(size=(5, 5000))
    X, y = np.column_stack([before, before + used, *others]), used + others[0] / 2
    return _split("regression", X, rng.normal(y, 0.2), 2000), LinearRegression()


def heavy_tails(rng: np.random.Generator) -> Shape:
    X = rng.lognormal(sigma=1.5, size=(6000, 8))
    return _split("regression", X, rng.normal(X @ rng.normal(size=8), 3), 1000), LinearRegression()


def few_rows(rng: np.random.Generator) -> Shape:
    X = rng.normal(size=(3050, 5))
    y = X @ rng.normal(size=5) + rng.logistic(size=len(X)) > 0
    return _split("binary", X, y, 50), LogisticRegression()


def trend(rng: np.random.Generator) -> Shape:
    X = pd.DataFrame({"day": pd.date_range("2019", periods=1800), "price": rng.normal(size=1800)})
    y = X.index / 100 - 2 * X["price"] + rng.normal(size=len(X))
    as_days = FunctionTransformer(lambda X: X.assign(day=(X["day"] - pd.Timestamp("2019")).dt.days))
    return _split("regression", X, y, 1400), make_pipeline(as_days, LinearRegression())


def text(rng: np.random.Generator) -> Shape:
    """Each of 3,000 words has a mood, and they are as unevenly common as real ones."""
    words = np.array(["".join(rng.choice(list("aeioubdklmnprst"), 6)) for _ in range(3000)])
    shares = 1 / np.arange(10, 10 + len(words))
    drawn = rng.choice(len(words), (9000, 25), p=shares / shares.sum())
    y = rng.normal(size=len(words))[drawn].sum(axis=1) + rng.logistic(size=len(drawn))
    X = pd.DataFrame({"review": [" ".join(each) for each in words[drawn]]})
    tuned = GridSearchCV(LogisticRegression(), {"C": [1, 3, 10, 30]}, scoring="neg_log_loss")
    simple = make_pipeline(make_column_transformer((TfidfVectorizer(), "review")), tuned)
    return _split("binary", X, y > np.median(y), 5000), simple


def _copied_rows(rng: np.random.Generator, copies: int, noise: float) -> Shape:
    X = rng.normal(size=(3300, 10))
    y = X[:, 0] + 1.5 * rng.normal(size=len(X)) > 0
    rows = np.r_[np.arange(300).repeat(copies), 300 : len(X)]
    return _split("binary", rng.normal(X[rows], noise), y[rows], 300 * copies), LogisticRegression()


def _split(task: str, X: Any, y: Any, n_train: int) -> Problem:
    X, y = pd.DataFrame(X).rename(columns=str), pd.Series(np.asarray(y))
    return Problem("", task, [], X[:n_train], y[:n_train], X[n_train:], y[n_train:])


_ALL = (repeated_rows, near_copies, wide, linear, close_columns, heavy_tails, few_rows, trend, text)
SHAPES = {each.__name__.replace("_", "-"): each for each in _ALL}
