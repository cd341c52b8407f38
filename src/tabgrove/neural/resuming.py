"""The whole state of the training loop between two epochs, to and from a checkpoint."""

import time
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabgrove.neural.averaging import Averager
from tabgrove.neural.loop import Epoch, Progress
from tabgrove.neural.optimizers import QHAdam
from tabgrove.storage.checkpoints import Checkpoint

_MOST_OVERHEAD = 0.05  # of the training time; quick epochs are not all saved


@dataclass
class Resumer:
    checkpoint: Checkpoint
    optimizer: QHAdam
    averager: Averager
    rng: np.random.Generator
    generator: torch.Generator | None
    _next_save: float = 0.0

    def save(self, progress: Progress) -> None:
        if (started := time.monotonic()) < self._next_save:
            return
        self.checkpoint.save(
            lambda: {
                "epochs": [astuple(epoch) for epoch in progress.epochs],
                "best": [progress.best_score, progress.best_epoch, progress.score_to_beat],
                "best_weights": _arrays(progress.best),
                "weights": _arrays(self.averager.weights),
                "memory": [_arrays(each) for each in self.averager.memory],
                "moments": _arrays(self.optimizer.moments),
                "steps": self.optimizer.steps,
                "rng": self.rng.bit_generator.state,
                "generator": self.generator and self.generator.get_state().numpy(),
            }
        )
        self._next_save = started + (time.monotonic() - started) / _MOST_OVERHEAD

    def load(self) -> Progress | None:
        if (state := self.checkpoint.load()) is None:
            return None
        self.averager.install(self._tensors(state["weights"]))
        self.averager.remember([self._tensors(each) for each in state["memory"]], state["steps"])
        for moment, kept in zip(self.optimizer.moments, state["moments"], strict=True):
            moment.copy_(torch.tensor(kept))
        self.optimizer.steps, self.rng.bit_generator.state = state["steps"], state["rng"]
        if self.generator is not None:
            self.generator.set_state(torch.tensor(state["generator"]))
        epochs = [Epoch(*each) for each in state["epochs"]]
        return Progress(epochs, self._tensors(state["best_weights"]), *state["best"])

    def _tensors(self, arrays: list[Any]) -> list[Tensor]:
        return [torch.tensor(each, device=self.averager.weights[0].device) for each in arrays]


def _arrays(tensors: list[Tensor]) -> list[Any]:
    return [each.numpy(force=True) for each in tensors]
