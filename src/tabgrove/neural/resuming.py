"""The whole state of the training loop between two epochs, to and from a checkpoint."""

import time
from dataclasses import astuple, dataclass

import numpy as np

from tabgrove.neural.loop import Epoch, Learner, Progress
from tabgrove.storage.checkpoints import Checkpoint

_MOST_OVERHEAD = 0.05  # of the training time; quick epochs are not all saved


@dataclass
class Resumer:
    checkpoint: Checkpoint
    learner: Learner
    rng: np.random.Generator
    _next_save: float = 0.0

    def save(self, progress: Progress) -> None:
        if (started := time.monotonic()) < self._next_save:
            return
        self.checkpoint.save(
            lambda: {
                "progress": vars(progress) | {"epochs": list(map(astuple, progress.epochs))},
                "learner": self.learner.to_state(),
                "rng": self.rng.bit_generator.state,
            }
        )
        self._next_save = started + (time.monotonic() - started) / _MOST_OVERHEAD

    def load(self) -> Progress | None:
        if (state := self.checkpoint.load()) is None:
            return None
        self.learner.restore(state["learner"])
        self.rng.bit_generator.state = state["rng"]
        epochs = [Epoch(*each) for each in state["progress"]["epochs"]]
        return Progress(**state["progress"] | {"epochs": epochs})
