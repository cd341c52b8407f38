"""Several classifications of each row, by one network."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from tabgrove.arrays import Array, Floats
from tabgrove.compat.pytorch_tabnet.abstract_model import TabModel
from tabgrove.compat.pytorch_tabnet.multiclass_utils import (
    class_numbers,
    infer_multitask_output,
    numbers_of,
)
from tabgrove.compat.pytorch_tabnet.utils import filter_weights
from tabgrove.errors import InputError

__all__ = ["TabNetMultiTaskClassifier"]


class TabNetMultiTaskClassifier(TabModel):
    """`y` has a column per task, and results are lists with an entry per task.

    Examples
    --------
    >>> import numpy as np
    >>> from tabgrove.compat.pytorch_tabnet.multitask import TabNetMultiTaskClassifier
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> model = TabNetMultiTaskClassifier(verbose=0)
    >>> model.fit(X, X[:, :2] > 0, max_epochs=2).predict_proba(X)[1].shape
    (200, 2)
    """

    preds_mapper: Any
    _task, _default_metric = "classification", "logloss"
    _default_loss = staticmethod(functional.cross_entropy)

    @cached_property
    def target_mapper(self) -> list[dict[Any, int]]:
        return [numbers_of(labels) for labels in self.classes_]

    def predict_proba(self, X: Any) -> list[Floats]:
        return [softmax(logits, axis=1) for logits in self._outputs(X)]

    def predict(self, X: Any) -> list[Array]:
        """Labels come back as text, as they do in pytorch-tabnet."""
        pairs = zip(self.preds_mapper, self.predict_proba(X), strict=True)
        return [np.array(list(labels.values()))[p.argmax(axis=1)] for labels, p in pairs]

    def prepare_target(self, y: Array) -> Array:
        if y.shape[1:] != (len(self.classes_),):
            raise InputError(f"y must have a column for each task; got shape {y.shape}.")
        as_text = self.classes_[0].dtype.kind == "U"  # as they are after a load
        return np.column_stack(
            list(map(class_numbers, self.target_mapper, y.T.astype(str) if as_text else y.T))
        )

    def compute_loss(self, y_pred: list[Tensor] | Tensor, y_true: Tensor) -> Tensor:
        tasks = y_pred.split(self.output_dim, dim=1) if isinstance(y_pred, Tensor) else y_pred
        losses = self.loss_fn if isinstance(self.loss_fn, list) else [self.loss_fn] * len(tasks)
        parts = zip(losses, tasks, y_true.long().T, strict=True)
        return torch.stack([loss(logits, truth) for loss, logits, truth in parts]).mean()

    def stack_batches(self, list_y_true: Any, list_y_score: Any) -> tuple[Array, list[Floats]]:
        by_task = zip(*list_y_score, strict=True)
        return np.vstack(list_y_true), [softmax(np.vstack(each), axis=1) for each in by_task]

    def update_fit_params(self, X_train: Any, y_train: Array, eval_set: Any, weights: Any) -> None:
        filter_weights(weights)
        self.updated_weights = weights
        if not self._keeps_targets:
            self.output_dim, self.classes_ = infer_multitask_output(y_train)
            self.target_mapper = [numbers_of(labels) for labels in self.classes_]
            self.preds_mapper = [
                {str(i): str(label) for i, label in enumerate(each)} for each in self.classes_
            ]

    def _restore_classes(self) -> None:
        self.classes_ = [np.array(list(labels.values())) for labels in self.preds_mapper]
