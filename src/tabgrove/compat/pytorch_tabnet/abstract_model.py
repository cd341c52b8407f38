"""The base of the models, with the `fit` of those that have a target."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Array, Floats
from tabgrove.compat.pytorch_tabnet._base import BaseModel
from tabgrove.compat.pytorch_tabnet._networks import Predictor, in_their_form
from tabgrove.compat.pytorch_tabnet._session import Session
from tabgrove.compat.pytorch_tabnet.metrics import MetricContainer
from tabgrove.compat.pytorch_tabnet.utils import Weights, eval_names, row_weights
from tabgrove.errors import InputError
from tabgrove.tabnet.layers import Body, frozen

__all__ = ["TabModel"]

_FROM_PRETRAINING = (
    "cat_dims", "cat_emb_dim", "cat_idxs", "grouped_features", "mask_type", "n_a", "n_d",
    "n_independent", "n_shared", "n_steps",
)  # fmt: skip


class TabModel(BaseModel):
    """A subclass gives the abstract methods, and what is declared before them."""

    _default_loss: Callable[..., Tensor]
    _default_metric: str
    stack_batches: Callable[..., Any]
    predict_func: Callable[..., Any]
    updated_weights: Weights
    augmentations: Any = None
    _keeps_targets = False  # in a warm start

    @abstractmethod
    def update_fit_params(self, X_train: Any, y_train: Array, eval_set: Any, weights: Any) -> None:
        """Set `output_dim`, `updated_weights` and any classes."""

    @abstractmethod
    def prepare_target(self, y: Array) -> Array: ...

    @abstractmethod
    def compute_loss(self, y_pred: Any, y_true: Tensor) -> Tensor: ...

    def fit(
        self, X_train: Any, y_train: Any, eval_set: Any = None, eval_name: Any = None,
        eval_metric: Any = None, loss_fn: Any = None, weights: Any = 0, max_epochs: int = 100,
        patience: int = 10, batch_size: int = 1024, virtual_batch_size: int = 128,
        num_workers: int = 0, drop_last: bool = True, callbacks: Any = None,
        pin_memory: bool = True, from_unsupervised: Any = None, warm_start: bool = False,
        augmentations: Any = None, compute_importance: bool = True,
    ) -> Self:  # fmt: skip
        """The last metric on the last of `eval_set` decides when to stop."""
        y_train, eval_set = np.asarray(y_train), eval_set or []
        self._keeps_targets = warm_start and hasattr(self, "network")
        self.loss_fn = loss_fn or self._default_loss
        self.update_fit_params(X_train, y_train, eval_set, weights)
        if from_unsupervised is not None:
            self.set_params(
                **{name: getattr(from_unsupervised, name) for name in _FROM_PRETRAINING}
            )
        X = self._begin_fit(
            X_train, warm_start, max_epochs=max_epochs, patience=patience, batch_size=batch_size,
            virtual_batch_size=virtual_batch_size, drop_last=drop_last,
        )  # fmt: skip
        if from_unsupervised is not None:
            self.load_weights_from_unsupervised(from_unsupervised)
        if len(y := self.prepare_target(y_train)) != len(X):
            raise InputError(f"X_train has {len(X)} rows, but y_train has {len(y)}.")
        sets = [(self._matrix(x), self.prepare_target(np.asarray(t))) for x, t in eval_set]
        containers = [
            MetricContainer(eval_metric or [self._default_metric], f"{name}_")
            for name in eval_names(eval_name, [x for x, _ in sets], X)
        ]

        def evaluate() -> dict[str, float]:
            logs: dict[str, float] = {}
            for container, (x, truth) in zip(containers, sets, strict=True):
                logs |= container(*self.stack_batches([torch.tensor(truth)], [self._outputs(x)]))
            return logs

        self.augmentations = augmentations
        if hasattr(augmentations, "_set_seed"):
            augmentations._set_seed()
        self.early_stopping_metric = containers[-1].names[-1] if containers else None
        maximize = bool(containers) and containers[-1].metrics[-1]._maximize
        rows = [torch.tensor(each, device=self.device).float() for each in (X, y)]
        chances = row_weights(self.updated_weights, y)
        Session(self, rows, chances, evaluate, maximize, callbacks or []).run()
        del self.augmentations  # a local function would keep the model from being pickled
        if compute_importance:
            self.feature_importances_ = self._compute_feature_importances(X)
        return self

    def predict(self, X: Any) -> Any:
        return self.predict_func(self._outputs(X))

    def load_weights_from_unsupervised(self, unsupervised_model: BaseModel) -> None:
        """Take on a pretrainer's embeddings and encoder."""
        self._network.body.load_state_dict(unsupervised_model._network.body.state_dict())

    def _train_batch(self, X: Tensor, y: Tensor) -> dict[str, float]:  # type: ignore[override]
        if self.augmentations is not None:
            X, y = self.augmentations(X, y)
            X[:, self.cat_idxs] = X[:, self.cat_idxs].trunc()
        output, sparsity = self.network(X)
        if sparsity.ndim:  # these are the masks themselves
            output, sparsity = in_their_form(output, sparsity, self.output_dim, self.epsilon)
        return self._step_on(self.compute_loss(output, y) - self.lambda_sparse * sparsity, len(X))

    def _outputs(self, X: Any) -> Any:
        """Return the network's outputs as an array, or as one for each task."""
        raw = np.concatenate(self._in_chunks(frozen(self._network).raw, X))
        has_tasks = isinstance(self.output_dim, list)
        return np.split(raw, np.cumsum(self.output_dim)[:-1], axis=1) if has_tasks else raw

    def _compute_feature_importances(self, X: Any) -> Floats:
        network, columns = frozen(self._network), np.arange(self.input_dim or 0)

        def importance(chunk: Floats) -> Floats:
            masks, step_weights = network.masks(chunk, columns, len(columns))
            return np.einsum("rsc,rs->c", masks, step_weights, dtype=np.float64)

        total: Floats = np.sum(self._in_chunks(importance, X), axis=0)
        return total / (total.sum() or 1)

    def _around(self, body: Body, rng: np.random.Generator) -> Any:
        return Predictor(body, self.output_dim, self.epsilon, rng)
