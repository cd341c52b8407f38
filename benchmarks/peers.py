"""CatBoost at its defaults, and the input that it needs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import catboost
import pandas as pd
from protocol import Problem


def catboost_frame(X: pd.DataFrame, problem: Problem) -> pd.DataFrame:
    """CatBoost refuses missing categories and dates. This conversion is never timed."""
    X = X.copy()
    for name in problem.categorical:
        X[name] = X[name].astype(object).fillna("missing").astype(str).astype("category")
    for name in X.select_dtypes("datetime"):
        X[name] = (X[name] - pd.Timestamp(0)).dt.total_seconds()
    return X


def with_words_as_categories(problem: Problem) -> Problem:
    """CatBoost takes free text as categories here, which does it no favour."""
    words = [name for name, cells in problem.X_train.items() if cells.dtype.kind not in "biufM"]
    return replace(problem, categorical=list(dict.fromkeys(problem.categorical + words)))


def default_catboost(problem: Problem, threads: int, seed: int = 0) -> Any:
    kinds = {"regression": catboost.CatBoostRegressor, "ranking": catboost.CatBoostRanker}
    return kinds.get(problem.task, catboost.CatBoostClassifier)(
        cat_features=problem.categorical or None,
        thread_count=threads,
        random_seed=seed,
        verbose=0,
        allow_writing_files=False,
    )
