"""Several classifications of each row, by one network."""

from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional

from tabgrove.arrays import Array, Floats
from tabgrove.compat.pytorch_tabnet._supervised import Supervised, class_numbers
from tabgrove.compat.pytorch_tabnet.metrics import Metric
from tabgrove.errors import InputError

__all__ = ["TabNetMultiTaskClassifier"]


class TabNetMultiTaskClassifier(Supervised):
    """`y` has a column per task, and results are lists with an entry per task."""

    preds_mapper: Any

    def predict_proba(self, X: Any) -> list[Floats]:
        tasks = np.split(super()._scores(X), np.cumsum(self.output_dim)[:-1], axis=1)
        return [softmax(logits, axis=1) for logits in tasks]

    def predict(self, X: Any) -> list[Array]:
        """Labels come back as text, as they do in pytorch-tabnet."""
        pairs = zip(self.preds_mapper, self.predict_proba(X), strict=True)
        return [np.array(list(labels.values()))[p.argmax(axis=1)] for labels, p in pairs]

    def prepare_target(self, y: Array) -> Array:
        if y.shape[1:] != (len(self.classes_),):
            raise InputError(f"y must have a column for each task; got shape {y.shape}.")
        as_text = self.classes_[0].dtype.kind == "U"  # as they are after a load
        return np.column_stack(
            list(map(class_numbers, self.classes_, y.T.astype(str) if as_text else y.T))
        )

    def compute_loss(self, y_pred: Tensor, y_true: Tensor) -> Tensor:
        tasks = y_pred.split(self.output_dim, dim=1)
        losses = self.loss_fn if isinstance(self.loss_fn, list) else [self.loss_fn] * len(tasks)
        parts = zip(losses, tasks, y_true.long().T, strict=True)
        return torch.stack([loss(logits, truth) for loss, logits, truth in parts]).mean()

    def _scores(self, X: Any) -> list[Floats]:
        return self.predict_proba(X)

    def _measure(self, metric: Metric, y: Array, scores: Any) -> float:
        return float(np.mean(list(map(metric, y.T, scores))))

    def _learn_targets(self, y: Array) -> None:
        self.classes_ = [np.unique(column) for column in y.reshape(len(y), -1).T]
        self.output_dim = [len(classes) for classes in self.classes_]
        self.preds_mapper = [{str(i): str(c) for i, c in enumerate(each)} for each in self.classes_]

    def _restore_classes(self) -> None:
        self.classes_ = [np.array(list(labels.values())) for labels in self.preds_mapper]

    def _defaults(self) -> tuple[Any, str]:
        return functional.cross_entropy, "logloss"
