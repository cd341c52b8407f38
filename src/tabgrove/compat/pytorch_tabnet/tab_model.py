"""The classifier and the regressor."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from torch import Tensor
from torch.nn import functional

from tabgrove.arrays import Array, Floats
from tabgrove.compat.pytorch_tabnet.abstract_model import TabModel
from tabgrove.compat.pytorch_tabnet.multiclass_utils import (
    class_numbers,
    infer_output_dim,
    numbers_of,
)
from tabgrove.compat.pytorch_tabnet.utils import Weights, filter_weights
from tabgrove.errors import InputError

__all__ = ["TabNetClassifier", "TabNetRegressor"]


class TabNetClassifier(ClassifierMixin, TabModel):
    """pytorch-tabnet's classifier.

    Examples
    --------
    >>> import numpy as np
    >>> from tabgrove.compat.pytorch_tabnet.tab_model import TabNetClassifier
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> model = TabNetClassifier(verbose=0)
    >>> model.fit(X, X[:, 0] > 0, max_epochs=2).predict_proba(X).shape
    (200, 2)
    """

    preds_mapper: Any
    _task, _default_loss = "classification", staticmethod(functional.cross_entropy)

    @cached_property
    def target_mapper(self) -> dict[Any, int]:
        return numbers_of(self.classes_)

    def predict_proba(self, X: Any) -> Floats:
        return softmax(self._outputs(X), axis=1)

    def predict_func(self, outputs: Floats) -> Array:
        return self.classes_[outputs.argmax(axis=1)]

    def stack_batches(self, list_y_true: Any, list_y_score: Any) -> tuple[Array, Floats]:
        return np.hstack(list_y_true), softmax(np.vstack(list_y_score), axis=1)

    def prepare_target(self, y: Array) -> Array:
        if y.shape[1:] not in ((), (1,)):
            raise InputError(f"y has shape {y.shape}. Use TabNetMultiTaskClassifier.")
        return class_numbers(self.target_mapper, y.ravel())

    def compute_loss(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        return self.loss_fn(y_pred, y_true.long())

    def update_fit_params(self, X_train: Any, y_train: Array, eval_set: Any, weights: Any) -> None:
        if not self._keeps_targets:
            self.output_dim, self.classes_ = infer_output_dim(y_train)
            self.target_mapper = numbers_of(self.classes_)
            self.preds_mapper = {str(i): label for label, i in self.target_mapper.items()}
        self._default_metric = "auc" if self.output_dim == 2 else "accuracy"
        self.updated_weights = self.weight_updater(weights)

    def weight_updater(self, weights: Weights) -> Weights:
        """Turn weights by label into weights by the number of the class."""
        if not isinstance(weights, Mapping):
            return weights
        if absent := [label for label in self.target_mapper if label not in weights]:
            raise InputError(f"weights lacks the class {absent[0]!r}. Give one for each.")
        return {number: weights[label] for label, number in self.target_mapper.items()}

    def _restore_classes(self) -> None:
        self.classes_ = np.array([self.preds_mapper[str(i)] for i in range(self.output_dim)])


class TabNetRegressor(RegressorMixin, TabModel):
    """`predict` gives [rows, targets], even for one target.

    Examples
    --------
    >>> import numpy as np
    >>> from tabgrove.compat.pytorch_tabnet.tab_model import TabNetRegressor
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> model = TabNetRegressor(verbose=0)
    >>> model.fit(X, X[:, :1], max_epochs=2).predict(X).shape
    (200, 1)
    """

    _task, _default_loss, _default_metric = "regression", staticmethod(functional.mse_loss), "mse"

    def predict_func(self, outputs: Floats) -> Floats:
        return outputs

    def stack_batches(self, list_y_true: Any, list_y_score: Any) -> tuple[Floats, Floats]:
        return np.vstack(list_y_true), np.vstack(list_y_score)

    def prepare_target(self, y: Array) -> Array:
        return y.reshape(len(y), -1).astype(np.float32)

    def compute_loss(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        return self.loss_fn(y_pred, y_true)

    def update_fit_params(self, X_train: Any, y_train: Array, eval_set: Any, weights: Any) -> None:
        filter_weights(weights)
        self.updated_weights = weights
        if not self._keeps_targets:
            self.output_dim = self.prepare_target(y_train).shape[1]
