"""Outer folds of a table as the user gave it, for comparing whole estimators."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing

from tabgrove.arrays import Ints
from tabgrove.errors import InputError, InputWarning
from tabgrove.fitting.rows import RowArguments
from tabgrove.model.bags import predict_raw
from tabgrove.reading.sources import FileTable
from tabgrove.table.frames import to_pandas
from tabgrove.targets import splits


@dataclass(frozen=True)
class Folds:
    X: Any
    vectors: dict[str, Any]  # the other arguments of `fit`
    splits: list[splits.Split]

    is_shared = True  # a cluster gets it once

    @classmethod
    def of(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        weight: Any,
        groups: Any,
        qid: Any,
        cv: Any,
        seed: int = 0,
    ) -> Folds:
        """Stratified, with groups and queries whole, or by time if the estimator has a column."""
        if isinstance(X, FileTable):
            raise InputError("Cross-validation needs the table in memory. Give a sample of it.")
        given = RowArguments(X, y, weight, qid, qid if groups is None else groups)
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # a fit repeats them
            frame = estimator._as_frame(X)
            schema = estimator._learn_schema(frame)
        _, table, times = given.encoded(
            frame, schema, type(estimator).__name__, estimator.time_column
        )
        task, rows = estimator._read(given, table, None)
        if splits.is_splitter(cv):
            chosen = splits.splitter_splits(cv, rows.y, rows.group, rows.rows)
        elif times is not None:
            chosen = splits.rolling_splits(times, cv, estimator.time_column)
        else:
            rng, strata = np.random.default_rng(seed), task.strata(rows.y)
            chosen = splits.random_splits(
                len(rows), cv, 1 / cv, strata=strata, groups=rows.group, rng=rng
            )
        if not all(len(held_out) for _, held_out in chosen):
            raise InputError(f"These rows or groups are too few for cv={cv!r}. Use fewer folds.")
        vectors = {"y": y, "sample_weight": weight, "groups": groups, "qid": qid}
        X = pd.DataFrame(X) if isinstance(X, dict) else to_pandas(X)
        return cls(X, {k: to_pandas(v) for k, v in vectors.items() if v is not None}, chosen)

    def __len__(self) -> int:
        return len(self.splits)

    def rows(self, index: Ints) -> tuple[Any, dict[str, Any]]:
        vectors = {name: _safe_indexing(values, index) for name, values in self.vectors.items()}
        return _safe_indexing(self.X, index), vectors

    def fit(self, model: Any, fold: int) -> Any:
        X, vectors = self.rows(self.splits[fold][0])
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return model.fit(X, **vectors)

    def score(self, model: Any, fold: int) -> float:
        """By the model's `scoring`; higher is better."""
        X, vectors = self.rows(self.splits[fold][1])
        given = RowArguments(X, vectors["y"], vectors.get("sample_weight"), vectors.get("qid"))
        table, score = model._scorer_on(given)
        with model._threads():
            return float(score(predict_raw(model._model.members, table)))
