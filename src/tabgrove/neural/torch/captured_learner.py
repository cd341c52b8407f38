"""Training by steps that are captured once and then replayed, with no wait for the host."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor, nn

from tabgrove.arrays import Arrays
from tabgrove.errors import warn
from tabgrove.neural.settings import Schedule
from tabgrove.neural.torch import graphs
from tabgrove.neural.torch.backends import using_gpu_kernels
from tabgrove.neural.torch.batches import Batch, Batches
from tabgrove.neural.torch.devices import serial_torch
from tabgrove.neural.torch.flat_optimizer import FlatOptimizer
from tabgrove.neural.torch.torch_learner import NetworkLearner
from tabgrove.runtime.clock import Deadline
from tabgrove.storage.state import State

_STEPS_BEFORE_CAPTURE = 3  # in which kernels are compiled and checked, and libraries allocate


@dataclass
class _Step:
    """The step for one size of batch. A graph always reads from the same tensors."""

    batch: Batch
    n_taken: int = 0
    replay: Callable[[], None] | None = None


class CapturedLearner(NetworkLearner):
    """It takes the same steps as `TorchLearner`, but draws any dropout on the device."""

    def __init__(
        self,
        schedule: Schedule,
        network: nn.Module,
        batches: Batches,
        loss_of: Callable[[Batch], Tensor],
    ) -> None:
        self.network, self._batches, self._loss_of = network, batches, loss_of
        self._optimizer = FlatOptimizer(schedule, network, schedule.average_decay(len(batches)))
        self._rate_curve, self._n_steps = schedule.rate_curve(len(batches)), 0
        self._lane, self._can_capture = graphs.Lane(batches.device), True
        self._steps: dict[int, _Step] = {}
        self._sizes = torch.zeros(4, device=batches.device)
        self._total_loss = torch.zeros((), device=batches.device)
        # A seed that Python drew for each step would be frozen into the graph.
        seed = int(batches.shuffler.rng.spawn(1)[0].integers(2**62))
        self._generator = getattr(network, "generator", None) or (
            torch.Generator(batches.device).manual_seed(seed)
        )
        vars(network)["generator"] = self._generator

    @serial_torch()
    def run_epoch(self, deadline: Deadline) -> float:
        self.network.train()
        with self._lane.entered(), using_gpu_kernels():
            self._total_loss.zero_()
            n_rows = 0
            for batch, sizes in zip(self._batches, self._coming_sizes(), strict=False):
                self._sizes.copy_(sizes)
                self._take_step(batch)
                n_rows, self._n_steps = n_rows + len(batch), self._n_steps + 1
                if deadline.passed:
                    break
            return float(self._total_loss) / n_rows

    @property
    def rate_factor(self) -> float:
        return self._rate_curve(max(self._n_steps - 1, 0))

    def weights(self) -> Arrays:
        return self._optimizer.as_arrays(self._optimizer.average)

    @contextmanager
    def holding(self, weights: Arrays) -> Iterator[None]:
        with serial_torch(), self._lane.entered(), using_gpu_kernels():
            latest = self._optimizer.latest
            before = latest.clone()
            latest.copy_(self._optimizer.as_flat(weights))
            self.network.eval()
            yield
            latest.copy_(before)

    def to_state(self) -> State:
        return {
            "tensors": [each.numpy(force=True).copy() for each in self._optimizer.kept],
            "steps": self._n_steps,
            "generator": self._generator.get_state().numpy(),
        }

    @serial_torch()
    def restore(self, state: State) -> None:
        for tensor, array in zip(self._optimizer.kept, state["tensors"], strict=True):
            tensor.copy_(torch.tensor(array))
        self._n_steps = state["steps"]
        self._generator.set_state(torch.tensor(state["generator"]))

    def _coming_sizes(self) -> Iterator[Tensor]:
        """Send an epoch's rates in one copy. Rows that are read in blocks make a few more steps."""
        n_steps = len(self._batches)
        for first in count(self._n_steps, n_steps):
            sizes = self._optimizer.step_sizes(first, n_steps, self._rate_curve)
            yield from torch.from_numpy(sizes).to(self._sizes.device)

    def _take_step(self, batch: Batch) -> None:
        step = self._steps.setdefault(len(batch), _Step(batch))
        if step.batch is not batch:
            step.batch.fill_from(batch)
        if step.n_taken == _STEPS_BEFORE_CAPTURE and self._can_capture:
            try:
                step.replay = self._lane.captured(lambda: self._step(step.batch), self._generator)
            except RuntimeError as error:
                self._can_capture = False
                warn(f"A training step cannot be captured ({str(error)[:200]}), so it is slower.")
        step.n_taken += 1
        if step.replay is None:
            self._step(step.batch)
        else:
            step.replay()

    @torch.enable_grad()
    def _step(self, batch: Batch) -> None:
        loss, parameters = self._loss_of(batch), list(self._optimizer.parameters.values())
        self._optimizer.step(torch.autograd.grad(loss, parameters, allow_unused=True), self._sizes)
        self._total_loss.add_(loss.detach(), alpha=len(batch))
