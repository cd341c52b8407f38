"""The cascade forests of DF21 (`deep-forest` on PyPI). `docs/deep-forest.md` lists what differs."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import NotFittedError

from tabgrove.arrays import Array, Floats
from tabgrove.deepforest.cascade import Level
from tabgrove.deepforest.estimators import (
    DeepForestClassifier,
    DeepForestEstimator,
    DeepForestRegressor,
)
from tabgrove.deepforest.forest import Forest
from tabgrove.errors import InputError
from tabgrove.estimator.base import storable_state
from tabgrove.estimator.internals import fitted_of
from tabgrove.estimator.loading import load
from tabgrove.rules import AUTO, MAPPING, NONE, NOT_NEGATIVE, one_of, whole
from tabgrove.settings import check_settings, setting

__all__ = ["CascadeForestClassifier", "CascadeForestRegressor"]

_FILE = "model.tabgrove"
_PREDICTORS = {
    "forest": ("sklearn.ensemble", "RandomForest"),
    "xgboost": ("xgboost", "XGB"),
    "lightgbm": ("lightgbm", "LGBM"),
}


@dataclass(eq=False, repr=False)
class _CascadeForest(BaseEstimator):
    """`model_` is the fitted tabgrove estimator."""

    n_bins: int = 255
    bin_subsample: int = 200_000
    bin_type: str = setting("percentile", one_of("percentile", "interval"))
    max_layers: int = setting(20, whole(1))
    criterion: str = "gini"
    n_estimators: int = setting(2, whole(1))
    n_trees: int | str = setting(100, whole(1) | AUTO)
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    use_predictor: bool = False
    predictor: str = setting("forest", one_of(*_PREDICTORS, "custom"))
    predictor_kwargs: dict[str, Any] | None = setting(None, MAPPING | NONE)
    backend: str = setting("custom", one_of("custom", "sklearn"))
    n_tolerant_rounds: int = setting(2, whole(1))
    delta: float = setting(1e-5, NOT_NEGATIVE)
    partial_mode: bool = False
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 1

    _native: ClassVar[type[DeepForestClassifier | DeepForestRegressor]]
    _fixed: ClassVar[dict[str, Any]]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_settings(self)
        own_estimators, n_folds = getattr(self, "_own_estimators", (None, None))
        model = self._native(
            forests=own_estimators or ["random", "extra"] * self.n_estimators,
            final_estimator=self._final_estimator() if self.use_predictor else None,
            n_trees=self._n_trees,
            n_folds=n_folds,
            max_levels=self.max_layers,
            patience=self.n_tolerant_rounds,
            min_gain=self.delta,
            combine="mean",
            max_features="sqrt",
            max_depth=self.max_depth,
            min_samples_split=self.min_samples_split,
            min_samples_leaf=self.min_samples_leaf,
            n_bins=self.n_bins,
            binning="quantile" if self.bin_type == "percentile" else "uniform",
            n_jobs=self.n_jobs,
            random_state=self.random_state,
            verbose=max(0, self.verbose),
            **self._fixed,
        )
        return self._adopt(model.fit(X, y, sample_weight))

    def set_estimator(self, estimators: list[Any], n_splits: int = 5) -> None:
        """Fill each layer with these instead of forests."""
        if not isinstance(estimators, list) or not estimators:
            raise InputError(f"estimators must be a list of estimators; got {estimators!r}.")
        self._own_estimators, self.n_estimators = (estimators, n_splits), len(estimators)

    def set_predictor(self, predictor: Any) -> None:
        """Put this estimator on top of the cascade."""
        self._own_predictor, self.predictor, self.use_predictor = predictor, "custom", True

    def get_layer_feature_importances(self, layer_idx: int) -> Floats:
        """Of the columns, and after the first layer also of the class vectors that follow them."""
        level, cascade = self._level(layer_idx), fitted_of(self._model).bags[0]
        forests = [learner for learner in level.learners if isinstance(learner, Forest)]
        if len(forests) < len(level.learners):
            raise InputError("Your own estimators have no layer importances. Use get_estimator.")
        shares = np.mean([forest.shares for forest in forests], axis=0)
        parents = np.zeros(0, int) if level.binner is None else level.binner.columns
        of_vectors, of_columns = np.split(shares, [len(parents)])
        return np.r_[
            cascade.encoder.credit(0, of_columns, fitted_of(self._model).schema.layout),
            np.bincount(parents, of_vectors, self.n_aug_features_ if layer_idx else 0),
        ]

    def get_estimator(self, layer_idx: int, est_idx: int, estimator_type: str) -> list[Any]:
        """The fitted copies, one per fold, of an estimator from `set_estimator`."""
        learner = self._level(layer_idx).learners[est_idx]
        if estimator_type != "custom" or isinstance(learner, Forest):
            raise InputError(
                "The built-in forests are not scikit-learn estimators. Use "
                "get_layer_feature_importances, or give your own with set_estimator."
            )
        return list(learner.models)

    def save(self, dirname: str | os.PathLike[str] = "model") -> None:
        storable_state(
            fitted_of(self._model)
        )  # refuses a user's estimators before the folder is made
        Path(dirname).mkdir(parents=True, exist_ok=True)
        self._model.save(Path(dirname) / _FILE)

    def load(self, dirname: str | os.PathLike[str]) -> None:
        if Path(dirname).is_dir() and not (Path(dirname) / _FILE).exists():
            raise InputError(
                f"{dirname} holds no {_FILE}. DF21's own folders are pickles, which tabgrove "
                "does not open: fit the model again."
            )
        model = load(Path(dirname) / _FILE)
        if not isinstance(model, self._native):
            raise InputError(f"{dirname} holds a {type(model).__name__}. Load it with that class.")
        self._adopt(model)

    def clean(self) -> None:
        """Nothing is kept on disk, so there is nothing to remove."""

    def __len__(self) -> int:
        return int(getattr(self, "n_layers_", 0))

    def __bool__(self) -> bool:
        return True

    @property
    def _model(self) -> DeepForestEstimator:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_

    @property
    def _n_trees(self) -> int:
        return 200 if self.n_trees == "auto" else int(self.n_trees)

    def _level(self, number: int) -> Level:
        if not 0 <= number < self._model.n_levels_:
            raise IndexError(f"layer_idx must be from 0 to {len(self) - 1}; got {number}.")
        return fitted_of(self._model).bags[0].levels[number]

    def _final_estimator(self) -> Any:
        if self.predictor == "custom":
            if not hasattr(self, "_own_predictor"):
                raise InputError("predictor='custom' needs an estimator. Call set_predictor.")
            return self._own_predictor
        if self.predictor == "forest" and not self.predictor_kwargs:
            return "random"
        module, prefix = _PREDICTORS[self.predictor]
        name = prefix + ("Classifier" if is_classifier(self) else "Regressor")
        options = {"n_estimators": self._n_trees, "n_jobs": self.n_jobs}
        if self.predictor == "forest":
            shared = ("max_depth", "min_samples_split", "min_samples_leaf")
            options |= {name: getattr(self, name) for name in shared}
        return getattr(import_module(module), name)(**options | (self.predictor_kwargs or {}))

    def _adopt(self, model: DeepForestEstimator) -> Self:
        (cascade,) = fitted_of(model).bags
        self.model_, self.is_fitted_, self.n_layers_ = model, True, model.n_levels_
        self.n_features_ = self.n_features_in_ = model.n_features_in_
        self.n_outputs_ = cascade.vector_size
        self.n_aug_features_ = len(cascade.levels[0].learners) * cascade.vector_size
        if is_classifier(self):
            self.classes_ = model.classes_
        return self


@dataclass(eq=False, repr=False)
class CascadeForestClassifier(ClassifierMixin, _CascadeForest):
    """DF21's classifier. Its probabilities are calibrated.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from tabgrove.compat.deepforest import CascadeForestClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> model = CascadeForestClassifier(n_trees=10, verbose=0, random_state=0).fit(X, y)
    >>> model.predict_proba(X[:2]).shape
    (2, 3)
    """

    criterion: str = setting("gini", one_of("gini"))

    _native: ClassVar[type[DeepForestClassifier]] = DeepForestClassifier
    _fixed: ClassVar[dict[str, Any]] = {"scoring": "accuracy"}

    def predict(self, X: Any) -> Array:
        return self._model.predict(X)

    def predict_proba(self, X: Any) -> Floats:
        return self._model.predict_proba(X)


@dataclass(eq=False, repr=False)
class CascadeForestRegressor(RegressorMixin, _CascadeForest):
    """DF21's regressor.

    Examples
    --------
    >>> from tabgrove.compat.deepforest import CascadeForestRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> CascadeForestRegressor(n_trees=10, verbose=0).fit(X, y).score(X, y) > 0.8
    True
    """

    criterion: str = setting("mse", one_of("mse", "squared_error"))

    _native: ClassVar[type[DeepForestRegressor]] = DeepForestRegressor
    _fixed: ClassVar[dict[str, Any]] = {"residual": False}

    def predict(self, X: Any) -> Floats:
        """[rows, targets], even for one target."""
        predictions = self._model.predict(X)
        return predictions.reshape(len(predictions), self.n_outputs_)
