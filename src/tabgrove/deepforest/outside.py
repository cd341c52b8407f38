"""A user's own scikit-learn estimator, in the place of a forest."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from tabgrove.arrays import Floats
from tabgrove.deepforest.growing import TreeTargets
from tabgrove.deepforest.holdout import Holdout
from tabgrove.errors import InputError
from tabgrove.storage.state import State, require

_FOLDS = 5  # where the forests use out-of-bag rows instead


@dataclass(frozen=True)
class Outside:
    """One copy per fold. New rows get their mean."""

    models: list[Any]
    n_outputs: int

    @classmethod
    def fit(cls, model: Any, X: Any, targets: TreeTargets, holdout: Holdout, seed: int) -> Self:
        y = targets.vectors if len(targets.vectors) else targets.labels.astype(np.int64)
        if y.shape[1:] == (1,):
            y = y[:, 0]
        weighted = np.ptp(targets.weight) > 0
        if weighted and not has_fit_parameter(model, "sample_weight"):
            raise InputError(
                f"{model!r} takes no sample_weight, but the rows have weights. Use another "
                "estimator, or no weights."
            )
        n_folds, models = min(holdout.n_folds or _FOLDS, holdout.n_units), []
        for fold in range(n_folds):
            rows = np.flatnonzero((holdout.units % n_folds != fold) | (n_folds == 1))
            copy = clone(model, safe=False)  # a deep copy, if it is no scikit-learn estimator
            if hasattr(copy, "get_params"):
                unseeded = [k for k, v in copy.get_params().items() if v is None and _is_seed(k)]
                copy.set_params(**dict.fromkeys(unseeded, seed + fold))
            options = {"sample_weight": targets.weight[rows]} if weighted else {}
            copy.fit(X[rows], y[rows], **options)
            models.append(copy)
        return cls(models, targets.vectors.shape[1])

    def predict(self, X: Any, holdout: Holdout | None) -> Floats:
        out = np.zeros((X.shape[0], self.n_outputs), np.float32)
        for fold, model in enumerate(self.models if len(out) else []):
            if holdout is None:
                out += self._vectors(model, X) / len(self.models)
            else:
                rows = np.flatnonzero(holdout.units % len(self.models) == fold)
                out[rows] = self._vectors(model, X[rows])
        return out

    def to_state(self) -> State:
        """Return the estimators as they are, which a pickle can hold and a model file cannot."""
        return {"models": self.models}

    @classmethod
    def from_state(cls, state: State, n_outputs: int) -> Self:
        require(all(hasattr(model, "fit") for model in state["models"]), "a forest is wrong")
        return cls(state["models"], n_outputs)

    def _vectors(self, model: Any, X: Any) -> Floats:
        if not hasattr(model, "predict_proba"):
            return np.asarray(model.predict(X)).reshape(X.shape[0], self.n_outputs)
        found = model.predict_proba(X)
        if isinstance(found, list):  # one array per label
            return np.column_stack([p @ c for p, c in zip(found, model.classes_, strict=True)])
        vectors = np.zeros((X.shape[0], self.n_outputs))
        vectors[:, model.classes_ if found.shape != vectors.shape else slice(None)] = found
        return vectors


def _is_seed(setting: str) -> bool:
    return setting.rpartition("__")[2] == "random_state"
