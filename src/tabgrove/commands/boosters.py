"""CatBoost, XGBoost and LightGBM at their defaults, on a table as it is, for `compare`."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.table.table import Table
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Classification, Regression, Task

_PREFIXES = {"catboost": "CatBoost", "xgboost": "XGB", "lightgbm": "LGBM"}
NAMES = tuple(_PREFIXES)


def installed() -> list[str]:
    return [name for name in NAMES if find_spec(name) is not None]


def suits(task: Task) -> bool:
    """The three share no more than one target of classes or of squared errors."""
    if isinstance(task, Classification):
        return not task.multilabel
    return task.kind == "regression" and task.n_outputs == 1 and task.loss == "squared_error"


@dataclass(frozen=True)
class Booster:
    model: Any
    task: Task
    classes: Any  # those that its rows had

    @classmethod
    def fit(cls, name: str, task: Task, rows: Sample, threads: int, seed: int) -> Booster:
        X, classes = _frame(rows.own_table()), None
        y: Any
        if isinstance(task, Regression):
            y = task.decode(rows.y)[:, 0]
        else:
            classes, y = np.unique(rows.y, return_inverse=True)
        own = {
            "catboost": {"thread_count": threads, "verbose": 0, "allow_writing_files": False,
                         "cat_features": list(X.select_dtypes("category")) or None},
            "xgboost": {"n_jobs": threads, "enable_categorical": True},
            "lightgbm": {"n_jobs": threads, "verbose": -1},
        }[name]  # fmt: skip
        kind = getattr(
            import_module(name),
            _PREFIXES[name] + ("Regressor" if classes is None else "Classifier"),
        )
        weight = rows.weight if np.ptp(rows.weight) else None
        return cls(kind(random_state=seed, **own).fit(X, y, sample_weight=weight), task, classes)  # type: ignore[arg-type]

    def predict(self, table: Table) -> Floats:
        if self.classes is None:
            return np.asarray(self.model.predict(_frame(table)), np.float64)[:, None]
        found = np.zeros((len(table), len(self.task.baseline)))
        found[:, self.classes] = self.model.predict_proba(_frame(table))
        return found


def _frame(table: Table) -> pd.DataFrame:
    categories = {
        f"c{i}": pd.Categorical.from_codes(codes, range(n))
        for i, (codes, n) in enumerate(zip(table.codes.T, table.layout.n_codes, strict=True))
    }
    return pd.DataFrame(table.numbers).add_prefix("n").assign(**categories)
