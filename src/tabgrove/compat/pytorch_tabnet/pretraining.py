"""Pretraining that reconstructs the embedded inputs."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Array, Floats
from tabgrove.compat.pytorch_tabnet._networks import Architecture, Autoencoder
from tabgrove.compat.pytorch_tabnet._session import Session
from tabgrove.compat.pytorch_tabnet.abstract_model import TabModel
from tabgrove.compat.pytorch_tabnet.metrics import UnsupervisedLoss, UnsupervisedLossNumpy
from tabgrove.compat.pytorch_tabnet.utils import eval_names, filter_weights, row_weights
from tabgrove.settings import picked
from tabgrove.tabnet.layers import Body

__all__ = ["TabNetPretrainer"]

_Autoencoder = Autoencoder  # pickles of the first release have this name


class TabNetPretrainer(TabModel):
    """pytorch-tabnet's pretrainer, which learns from unlabelled rows.

    Examples
    --------
    >>> import numpy as np
    >>> from tabgrove.compat.pytorch_tabnet.pretraining import TabNetPretrainer
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> model = TabNetPretrainer(verbose=0)
    >>> model.fit(X, max_epochs=2).predict(X)[0].shape
    (200, 4)
    """

    _task, _default_loss = "unsupervised", staticmethod(UnsupervisedLoss)
    _cannot_override = (*TabModel._cannot_override, "stack_batches")

    def fit(  # type: ignore[override]
        self, X_train: Any, eval_set: Any = None, eval_name: Any = None, loss_fn: Any = None,
        pretraining_ratio: float = 0.5, weights: Any = 0, max_epochs: int = 100,
        patience: int = 10, batch_size: int = 1024, virtual_batch_size: int = 128,
        num_workers: int = 0, drop_last: bool = True, callbacks: Any = None,
        pin_memory: bool = True, warm_start: bool = False,
    ) -> Self:  # fmt: skip
        self.loss_fn = loss_fn or self._default_loss
        self.update_fit_params(weights)
        X = self._begin_fit(
            X_train, warm_start, max_epochs=max_epochs, patience=patience, batch_size=batch_size,
            virtual_batch_size=virtual_batch_size, drop_last=drop_last,
        )  # fmt: skip
        self.network.pretraining_ratio = self.pretraining_ratio = pretraining_ratio
        sets = [self._matrix(x) for x in eval_set or []]
        names = [f"{name}_unsup_loss_numpy" for name in eval_names(eval_name, sets, X)]
        self.early_stopping_metric = names[-1] if names else None

        def error_on(x: Floats) -> float:
            found, embedded = self.predict(x)
            return UnsupervisedLossNumpy(found, embedded, np.ones_like(found))

        Session(
            self, [torch.tensor(X, device=self.device)], row_weights(self.updated_weights, X),
            lambda: dict(zip(names, map(error_on, sets), strict=True)), False, callbacks or [],
        ).run()  # fmt: skip
        return self

    def update_fit_params(self, weights: Any) -> None:  # type: ignore[override]
        filter_weights(weights)
        self.updated_weights = weights

    def prepare_target(self, y: Array) -> Array:
        return y

    def compute_loss(self, output: Tensor, embedded_x: Tensor, obf_vars: Tensor) -> Tensor:  # type: ignore[override]
        return self.loss_fn(output, embedded_x, obf_vars)

    def predict(self, X: Any) -> tuple[Floats, Floats]:
        """The reconstruction and the embedded inputs."""
        network = self._network.eval()

        @torch.no_grad()
        def of_chunk(x: Floats) -> list[Floats]:
            return [each.numpy(force=True) for each in network(torch.tensor(x, device=self.device))]

        found, embedded, _ = map(np.concatenate, zip(*self._in_chunks(of_chunk, X), strict=True))
        return found, embedded

    def _train_batch(self, X: Tensor) -> dict[str, float]:  # type: ignore[override]
        return self._step_on(self.compute_loss(*self.network(X)), len(X))

    def _around(self, body: Body, rng: np.random.Generator) -> Any:
        sizes = self.n_shared_decoder, self.n_indep_decoder
        return Autoencoder(body, picked(Architecture, self).decoder(body, *sizes, rng), self.seed)
