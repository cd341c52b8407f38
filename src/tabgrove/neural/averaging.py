"""Averages of a network's weights, which validate and predict in place of the latest ones."""

from collections import deque

import torch
from torch import Tensor, nn


class Averager:
    """No averaging: the latest weights. Buffers such as batch-norm statistics count as weights."""

    def __init__(self, network: nn.Module) -> None:
        self.weights = [t for t in network.state_dict().values() if t.is_floating_point()]

    @property
    def memory(self) -> list[list[Tensor]]:
        """What it keeps of earlier weights."""
        return []

    def remember(self, memory: list[list[Tensor]], steps: int) -> None:
        pass

    def after_step(self) -> None:
        pass

    def average(self) -> list[Tensor]:
        """A copy of the average so far. Called once per epoch."""
        return self.latest()

    def latest(self) -> list[Tensor]:
        return [tensor.clone() for tensor in self.weights]

    def install(self, values: list[Tensor]) -> None:
        for tensor, value in zip(self.weights, values, strict=True):
            tensor.copy_(value)


class MovingAverage(Averager):
    """An exponential moving average over steps."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        super().__init__(network)
        self.decay, self._steps, self._average = decay, 0, self.latest()

    @property
    def memory(self) -> list[list[Tensor]]:
        return [self._average]

    def remember(self, memory: list[list[Tensor]], steps: int) -> None:
        self._average, self._steps = memory[0], steps

    def after_step(self) -> None:
        self._steps += 1
        share = (1 - self.decay) / (1 - self.decay**self._steps)  # forgets the start at once
        torch._foreach_lerp_(self._average, self.weights, share)

    def average(self) -> list[Tensor]:
        return [tensor.clone() for tensor in self._average]


class CheckpointAverage(Averager):
    """The mean of the last few epochs' weights, as in the NODE paper."""

    def __init__(self, network: nn.Module, count: int = 5) -> None:
        super().__init__(network)
        self._checkpoints: deque[list[Tensor]] = deque(maxlen=count)

    @property
    def memory(self) -> list[list[Tensor]]:
        return list(self._checkpoints)

    def remember(self, memory: list[list[Tensor]], steps: int) -> None:
        self._checkpoints.extend(memory)

    def average(self) -> list[Tensor]:
        self._checkpoints.append(self.latest())
        return [torch.stack(versions).mean(0) for versions in zip(*self._checkpoints, strict=True)]
