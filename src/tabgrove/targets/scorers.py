"""Calling a scorer as scikit-learn does, for predictions that are already made."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing

from tabgrove.arrays import Array, Floats, flatten_single
from tabgrove.errors import InputError, warn
from tabgrove.table.frames import Frame, to_pandas
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Classification, Regression, Task


def may_read_rows(scoring: object) -> bool:
    """scikit-learn's own scorers only hand `X` on to the estimator."""
    return callable(scoring) and not type(scoring).__module__.startswith("sklearn.")


def with_scorer(
    scoring: Any, task: Task, sample: Sample, setting: str
) -> Callable[[Floats], float]:
    scorer, truth = get_scorer(scoring), _truth(task, sample)
    rows = _own_rows(sample) if may_read_rows(scoring) else sample.rows[:, None]
    options = {"sample_weight": sample.weight} if np.ptp(sample.weight) > 0 else {}
    if options and not _takes_weights(scorer):
        warn(f"The scorer in {setting} takes no sample_weight, so it counts all rows alike.")
        options = {}

    def score(raw: Floats) -> float:
        kind = _Classifier if isinstance(task, Classification) else _Regressor
        try:
            return float(scorer(kind(task, rows, task.respond(raw)), rows, truth, **options))
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"{setting}={scoring!r} cannot score these held-out rows: {error} "
                f"Choose a scorer that suits the task, or {setting}=None."
            ) from error

    return score


def _takes_weights(scorer: Callable[..., float]) -> bool:
    """Read that from the signature: of the metric inside, if scikit-learn has wrapped one."""
    arguments = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    return any(x.name == "sample_weight" or x.kind is x.VAR_KEYWORD for x in arguments)


def _own_rows(sample: Sample) -> Any:
    """Return the sample's rows of the user's `X`."""
    if (X := sample.source) is None:
        return _AbsentRows(len(sample))
    if isinstance(X := to_pandas(X), Frame):
        X = X.to_container()
    elif isinstance(X, dict):
        X = pd.DataFrame(X)
    return _safe_indexing(sparse.csr_array(X) if sparse.issparse(X) else X, sample.rows)


def _truth(task: Task, sample: Sample) -> Array:
    if isinstance(task, Classification):
        return sample.y.astype(int) if task.multilabel else task.classes[sample.y]
    assert isinstance(task, Regression)
    return flatten_single(task.decode(sample.y))


class _AbsentRows:
    """Stands for rows that are not in memory. A scorer can only hand it on."""

    def __init__(self, n_rows: int) -> None:
        self.shape = (n_rows,)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, _: object) -> NoReturn:
        raise ValueError("X can be read only in a fit on a table in memory.")


class _StandIn(BaseEstimator):
    """Scorers ask an estimator for predictions; this one has them ready."""

    def __init__(self, task: Task, rows: Any, predictions: Floats) -> None:
        self.task, self.rows, self.predictions = task, rows, predictions

    def predictions_for(self, X: Any) -> Floats:
        if X is self.rows or X is None:
            return self.predictions
        if isinstance(X, pd.DataFrame) and isinstance(self.rows, pd.DataFrame):
            index = self.rows.index
            found = index.get_indexer(X.index) if index.is_unique else np.arange(len(index))
            if X.equals(self.rows.iloc[found]):
                return self.predictions[found]
        elif pd.DataFrame(np.asarray(X)).equals(pd.DataFrame(np.asarray(self.rows))):
            return self.predictions
        raise ValueError("During a fit, only the rows that the scorer was given can be predicted.")


class _Regressor(RegressorMixin, _StandIn):
    def predict(self, X: Any) -> Floats:
        return flatten_single(self.predictions_for(X))


class _Classifier(ClassifierMixin, _StandIn):
    task: Classification

    @property
    def classes_(self) -> Array:
        return self.task.classes_for_scorers

    def predict(self, X: Any) -> Array:
        return self.task.decide(self.predictions_for(X))

    def predict_proba(self, X: Any) -> Floats:
        return self.predictions_for(X)
