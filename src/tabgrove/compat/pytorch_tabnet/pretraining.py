"""Pretraining that reconstructs the embedded inputs."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from tabgrove.arrays import Floats
from tabgrove.compat.pytorch_tabnet._session import Session
from tabgrove.compat.pytorch_tabnet.abstract_model import TabModel, eval_names
from tabgrove.compat.pytorch_tabnet.metrics import UnsupervisedLoss
from tabgrove.neural.batches import Batch
from tabgrove.tabnet.design import Stack
from tabgrove.tabnet.layers import Body, Decoder

__all__ = ["TabNetPretrainer"]


class _Autoencoder(nn.Module):
    """Gives the reconstruction, the embedded inputs, and which of them were hidden."""

    def __init__(self, body: Body, decoder: Decoder, seed: int) -> None:
        super().__init__()
        self.body, self.decoder = body, decoder
        self.pretraining_ratio, self.rng = 0.5, np.random.default_rng(seed)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        embedded, encoder = self.body.embeddings(inputs).T, self.body.encoder
        if not self.training:
            return self.decoder(self.body(inputs)[0]), embedded, torch.ones_like(embedded)
        chances = self.rng.random((encoder.design.n_groups, len(inputs)))
        shown = inputs.new_tensor(chances >= self.pretraining_ratio)
        return self.decoder(self.body(inputs, shown)[0]), embedded, 1 - shown[encoder.groups].T


class TabNetPretrainer(TabModel):
    def fit(
        self, X_train: Any, eval_set: Any = None, eval_name: Any = None, loss_fn: Any = None,
        pretraining_ratio: float = 0.5, weights: Any = 0, max_epochs: int = 100,
        patience: int = 10, batch_size: int = 1024, virtual_batch_size: int = 128,
        num_workers: int = 0, drop_last: bool = True, callbacks: Any = None,
        pin_memory: bool = True, warm_start: bool = False,
    ) -> Self:  # fmt: skip
        X = self._begin_fit(
            X_train, warm_start, max_epochs=max_epochs, patience=patience, batch_size=batch_size,
            virtual_batch_size=virtual_batch_size, drop_last=drop_last,
        )  # fmt: skip
        self.network.pretraining_ratio = self.pretraining_ratio = pretraining_ratio
        self.loss_fn, sets = loss_fn or UnsupervisedLoss, [self._matrix(x) for x in eval_set or []]
        names = [f"{name}_unsup_loss_numpy" for name in eval_names(eval_name, len(sets))]

        def error_on(x: Floats) -> float:
            found, embedded = map(torch.from_numpy, self.predict(x))
            return float(UnsupervisedLoss(found, embedded, torch.ones_like(found)))

        x = torch.tensor(X, device=self.device)
        Session(
            self, self.network, Batch((x,), x[:, :0], x.new_ones(len(x))),
            self._chances(weights, len(X)), lambda outputs, _: self.loss_fn(*outputs),
            lambda: dict(zip(names, map(error_on, sets), strict=True)),
            False, callbacks or [], None,
        ).run()  # fmt: skip
        return self

    def predict(self, X: Any) -> tuple[Floats, Floats]:
        """The reconstruction and the embedded inputs."""
        network = self._network.eval()

        @torch.no_grad()
        def of_chunk(x: Floats) -> list[Floats]:
            return [each.numpy(force=True) for each in network(torch.tensor(x, device=self.device))]

        found, embedded, _ = map(np.concatenate, zip(*self._in_chunks(of_chunk, X), strict=True))
        return found, embedded

    def _around(self, body: Body, rng: np.random.Generator) -> Any:
        stack = Stack(self.n_steps, self.n_d, self.n_d, self.n_shared_decoder, self.n_indep_decoder)
        n_features = len(body.encoder.design.groups)
        decoder = Decoder(stack, n_features, rng, self.virtual_batch_size, self.momentum)
        return _Autoencoder(body, decoder, self.seed)
