"""The `fit` of the models that have a target."""

import math
from abc import abstractmethod
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Array, Floats
from tabgrove.compat.pytorch_tabnet import metrics
from tabgrove.compat.pytorch_tabnet._session import Session
from tabgrove.compat.pytorch_tabnet.abstract_model import TabModel, eval_names
from tabgrove.errors import InputError
from tabgrove.neural.batches import Batch
from tabgrove.tabnet.layers import Body, TabNet, frozen, mask_entropy

_FROM_PRETRAINING = (
    "cat_dims", "cat_emb_dim", "cat_idxs", "grouped_features", "mask_type", "n_a", "n_d",
    "n_independent", "n_shared", "n_steps",
)  # fmt: skip


class Supervised(TabModel):
    @abstractmethod
    def _learn_targets(self, y: Array) -> None:
        """Set `output_dim`, and any classes."""

    @abstractmethod
    def prepare_target(self, y: Array) -> Array: ...

    @abstractmethod
    def compute_loss(self, y_pred: Tensor, y_true: Tensor) -> Tensor: ...

    @abstractmethod
    def _defaults(self) -> tuple[Any, str]:
        """The loss and the metric."""

    def _scores(self, X: Any) -> Any:
        """What metrics are given."""
        return np.concatenate(self._in_chunks(frozen(self._network).raw, X))

    def _measure(self, metric: metrics.Metric, y: Array, scores: Any) -> float:
        return float(metric(y, scores))

    def _row_weights(self, weights: Any, y: Array) -> Any:
        return weights

    def fit(
        self, X_train: Any, y_train: Any, eval_set: Any = None, eval_name: Any = None,
        eval_metric: Any = None, loss_fn: Any = None, weights: Any = 0, max_epochs: int = 100,
        patience: int = 10, batch_size: int = 1024, virtual_batch_size: int = 128,
        num_workers: int = 0, drop_last: bool = True, callbacks: Any = None,
        pin_memory: bool = True, from_unsupervised: Any = None, warm_start: bool = False,
        augmentations: Any = None, compute_importance: bool = True,
    ) -> Self:  # fmt: skip
        """The last metric on the last of `eval_set` decides when to stop."""
        y_train = np.asarray(y_train)
        if not (warm_start and hasattr(self, "network")):
            self._learn_targets(y_train)
        if from_unsupervised is not None:
            self.set_params(
                **{name: getattr(from_unsupervised, name) for name in _FROM_PRETRAINING}
            )
        X = self._begin_fit(
            X_train, warm_start, max_epochs=max_epochs, patience=patience, batch_size=batch_size,
            virtual_batch_size=virtual_batch_size, drop_last=drop_last,
        )  # fmt: skip
        if from_unsupervised is not None:
            self.network.body.load_state_dict(from_unsupervised._network.body.state_dict())
        if len(y := self.prepare_target(y_train)) != len(X):
            raise InputError(f"X_train has {len(X)} rows, but y_train has {len(y)}.")
        default_loss, default_metric = self._defaults()
        self.loss_fn = loss_fn or default_loss
        chosen = [metrics.resolve(each) for each in eval_metric or [default_metric]]
        sets = [(self._matrix(x), self.prepare_target(np.asarray(t))) for x, t in eval_set or []]
        names = eval_names(eval_name, len(sets))

        def evaluate() -> dict[str, float]:
            scored = [(truth, self._scores(x)) for x, truth in sets]
            pairs = zip(names, scored, strict=True)
            return {f"{n}_{m._name}": self._measure(m, *each) for n, each in pairs for m in chosen}

        def loss(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
            sparsity = self.lambda_sparse * mask_entropy(outputs[1], self.epsilon)
            return self.compute_loss(outputs[0], batch.y) + sparsity

        x, targets = (torch.tensor(each, device=self.device).float() for each in (X, y))
        Session(
            self, self.network, Batch((x,), targets, x.new_ones(len(x))),
            self._chances(self._row_weights(weights, y), len(X)), loss, evaluate,
            chosen[-1]._maximize, callbacks or [], augmentations,
        ).run()  # fmt: skip
        if compute_importance:
            network, columns = frozen(self.network), np.arange(X.shape[1])

            def importance(chunk: Floats) -> Floats:
                masks, step_weights = network.masks(chunk, columns, len(columns))
                return np.einsum("rsc,rs->c", masks, step_weights, dtype=np.float64)

            total = np.sum(self._in_chunks(importance, X), axis=0)
            self.feature_importances_ = total / (total.sum() or 1)
        return self

    def _around(self, body: Body, rng: np.random.Generator) -> Any:
        n_outputs = int(np.sum(self.output_dim))
        head = rng.normal(0, 1 / math.sqrt(math.sqrt(self.n_d)), (n_outputs, self.n_d))
        network = TabNet(body, head, np.zeros(n_outputs))
        network.bias.requires_grad_(False)  # pytorch-tabnet has none
        return network


def class_numbers(classes: Array, y: Array) -> Array:
    numbers = {label: i for i, label in enumerate(classes.tolist())}
    found, index = np.unique(y, return_inverse=True)
    if unknown := [label for label in found.tolist() if label not in numbers]:
        raise InputError(f"The label {unknown[0]!r} is not among the training labels, {classes}.")
    return np.array([numbers[label] for label in found.tolist()])[index]
