"""The classifier and the regressor."""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from torch import Tensor
from torch.nn import functional

from tabgrove.arrays import Array, Floats
from tabgrove.compat.pytorch_tabnet._supervised import Supervised, class_numbers
from tabgrove.errors import InputError

__all__ = ["TabNetClassifier", "TabNetRegressor"]


class TabNetClassifier(ClassifierMixin, Supervised):
    preds_mapper: Any

    def predict_proba(self, X: Any) -> Floats:
        return softmax(super()._scores(X), axis=1)

    def predict(self, X: Any) -> Array:
        return self.classes_[super()._scores(X).argmax(axis=1)]

    def prepare_target(self, y: Array) -> Array:
        if y.shape[1:] not in ((), (1,)):
            raise InputError(f"y has shape {y.shape}. Use TabNetMultiTaskClassifier.")
        return class_numbers(self.classes_, y.ravel())

    def compute_loss(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        return self.loss_fn(y_pred, y_true.long())

    def _scores(self, X: Any) -> Floats:
        return self.predict_proba(X)

    def _learn_targets(self, y: Array) -> None:
        self.classes_ = np.unique(y)
        self.output_dim = len(self.classes_)
        self.preds_mapper = {str(i): label for i, label in enumerate(self.classes_.tolist())}

    def _restore_classes(self) -> None:
        self.classes_ = np.array([self.preds_mapper[str(i)] for i in range(self.output_dim)])

    def _defaults(self) -> tuple[Any, str]:
        return functional.cross_entropy, "auc" if self.output_dim == 2 else "accuracy"

    def _row_weights(self, weights: Any, y: Array) -> Any:
        if isinstance(weights, dict):
            if absent := [label for label in self.classes_.tolist() if label not in weights]:
                raise InputError(f"weights lacks the class {absent[0]!r}. Give one for each.")
            return np.array([weights[label] for label in self.classes_.tolist()])[y]
        return 1 / np.bincount(y)[y] if isinstance(weights, int) and weights == 1 else weights


class TabNetRegressor(RegressorMixin, Supervised):
    def predict(self, X: Any) -> Floats:
        """[rows, targets], even for one target."""
        return self._scores(X)

    def prepare_target(self, y: Array) -> Array:
        return y.reshape(len(y), -1).astype(np.float32)

    def compute_loss(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        return self.loss_fn(y_pred, y_true)

    def _learn_targets(self, y: Array) -> None:
        self.output_dim = self.prepare_target(y).shape[1]

    def _defaults(self) -> tuple[Any, str]:
        return functional.mse_loss, "mse"
