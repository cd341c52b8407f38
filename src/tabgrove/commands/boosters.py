"""CatBoost, XGBoost and LightGBM at their defaults, on a table as it is, for `compare`."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.fitting.rows import TrainingRows
from tabgrove.losses.squared import SquaredError
from tabgrove.table.table import Table
from tabgrove.targets.tasks import Classification, Regression, Task

_PREFIXES = {"catboost": "CatBoost", "xgboost": "XGB", "lightgbm": "LGBM"}
NAMES = tuple(_PREFIXES)


def installed() -> list[str]:
    return [name for name in NAMES if find_spec(name) is not None]


def suits(task: Task) -> bool:
    """Tell whether all three can learn the task: one target, of classes or of squared errors."""
    if isinstance(task, Classification):
        return not task.multilabel
    return task.kind == "regression" and task.n_outputs == 1 and task.loss == SquaredError()


def fit(name: str, threads: int, seed: int, rows: TrainingRows) -> Callable[[Table], Floats]:
    """Fit a booster, and return the function that predicts with it."""
    task, train = rows.task, rows.everything.weighted_rows()
    X, weight = _frame(train.own_table()), train.weight if np.ptp(train.weight) else None
    categories = list(X.select_dtypes("category")) or None
    quiet = {"verbose": 0, "allow_writing_files": False}
    own: dict[str, dict[str, object]] = {
        "catboost": {"thread_count": threads, "cat_features": categories, **quiet},
        "xgboost": {"n_jobs": threads, "enable_categorical": True},
        "lightgbm": {"n_jobs": threads, "verbose": -1},
    }
    kind = _PREFIXES[name] + ("Regressor" if isinstance(task, Regression) else "Classifier")
    model = getattr(import_module(name), kind)(random_state=seed, **own[name])
    if isinstance(task, Regression):
        model.fit(X, task.decode(train.y)[:, 0], sample_weight=weight)
        return lambda table: np.asarray(model.predict(_frame(table)), np.float64)[:, None]
    classes, y = np.unique(train.y, return_inverse=True)  # these rows may lack some
    model.fit(X, y, sample_weight=weight)
    return lambda table: model.predict_proba(_frame(table)) @ np.eye(len(task.baseline))[classes]


def _frame(table: Table) -> pd.DataFrame:
    categories = {
        f"c{i}": pd.Categorical.from_codes(codes, range(n))
        for i, (codes, n) in enumerate(zip(table.codes.T, table.layout.n_codes, strict=True))
    }
    return pd.DataFrame(table.numbers).add_prefix("n").assign(**categories)
