"""Mixing each batch's rows with other rows of it."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

__all__ = ["ClassificationSMOTE", "RegressionSMOTE"]


@dataclass
class _Mixing:
    """A share `p` of the rows moves towards another row, by at most half of the way."""

    device_name: str = "auto"
    p: float = 0.8
    alpha: float = 0.5
    beta: float = 0.5
    seed: int = 0

    _mixes_targets: ClassVar[bool]

    def __post_init__(self) -> None:
        self._set_seed()

    def _set_seed(self) -> None:
        self._rng = np.random.default_rng(self.seed)

    def __call__(self, X: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        rng, n_rows = self._rng, len(X)
        way = (1 - rng.beta(self.alpha, self.beta, n_rows)) / 2 * (rng.random(n_rows) < self.p)
        share, others = X.new_tensor(way)[:, None], torch.as_tensor(rng.permutation(n_rows))
        return X.lerp(X[others], share), y.lerp(y[others], share) if self._mixes_targets else y


class ClassificationSMOTE(_Mixing):
    _mixes_targets = False


class RegressionSMOTE(_Mixing):
    _mixes_targets = True
