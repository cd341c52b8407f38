"""Training through torch's autograd: for GPUs, for what no kernel does, and as their oracle."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from tabgrove.arrays import Arrays, Floats
from tabgrove.neural.loop import Learner
from tabgrove.neural.rate_curves import RateCurve, constant
from tabgrove.neural.torch.batches import Batch
from tabgrove.neural.torch.devices import serial_torch
from tabgrove.neural.torch.optimizers import QHAdam
from tabgrove.runtime.clock import Deadline
from tabgrove.storage.state import State

_STEPS_PER_CHECK = 32  # reading the loss makes a GPU wait, so not at every step

BatchLoss = Callable[[Any, Batch], Tensor]  # it takes what the network returns


class Optimizer(Protocol):
    """Ours, or one of torch's."""

    param_groups: list[dict[str, Any]]

    def zero_grad(self) -> None: ...
    def step(self, closure: Callable[[], Tensor]) -> None: ...


class NetworkLearner(Learner):
    """A learner whose network is a torch module."""

    network: nn.Module
    rows_at_once = 4096  # in prediction
    _held_out: tuple[Floats, Tensor] | None = None  # the latest inputs, here and on the device

    @abstractmethod
    def holding(self, weights: Arrays) -> AbstractContextManager[None]:
        """Give the network these weights for the length of the block, in evaluation mode."""

    def predict(self, weights: Arrays, inputs: Floats) -> Floats:
        if self._held_out is None or self._held_out[0] is not inputs:
            device = next(self.network.parameters()).device
            self._held_out = inputs, torch.from_numpy(inputs).to(device)
        with self.holding(weights):
            return forward_in_chunks(self._raw_outputs, [self._held_out[1]], self.rows_at_once)

    def _raw_outputs(self, inputs: Tensor) -> Tensor:
        out = self.network(inputs.clamp(-1e6, 1e6))  # unscaled inputs could overflow
        return out[0] if isinstance(out, tuple) else out


@dataclass
class TorchLearner(NetworkLearner):
    """Buffers such as batch-norm statistics count as weights."""

    network: nn.Module
    batches: Iterable[Batch]
    loss: BatchLoss
    optimizer: Optimizer
    average_decay: float = 0.0
    wrapped: nn.Module | None = None  # it takes the network's place in training
    steps_per_look: int = 1  # at the deadline
    rate_curve: RateCurve = constant

    def __post_init__(self) -> None:
        tensors = self.network.state_dict()
        self._latest = {name: each for name, each in tensors.items() if each.is_floating_point()}
        self._average = {k: v.clone() for k, v in self._latest.items() if self.average_decay}
        self._n_steps, self._rates = 0, [group["lr"] for group in self.optimizer.param_groups]

    @serial_torch()
    def run_epoch(self, deadline: Deadline) -> float:
        network = (self.wrapped or self.network).train()
        total: Any = 0.0
        n_rows = 0
        for step, batch in enumerate(self.batches, 1):
            total, n_rows = total + self._step(network, batch) * len(batch), n_rows + len(batch)
            if step % self.steps_per_look == 0 and deadline.passed:
                break
            if step % _STEPS_PER_CHECK == 0 and not total.isfinite():
                break
        return float(total) / n_rows

    @property
    def rate_factor(self) -> float:
        return self.rate_curve(max(self._n_steps - 1, 0))

    def weights(self) -> Arrays:
        return _copied(self._average or self._latest)

    @contextmanager
    def holding(self, weights: Arrays) -> Iterator[None]:
        with serial_torch():
            before = [tensor.clone() for tensor in self._latest.values()]
            _fill(self._latest, weights)
            self.network.eval()
            yield
            torch._foreach_copy_(list(self._latest.values()), before)

    def to_state(self) -> State:
        generator = getattr(self.network, "generator", None)
        return {
            "tensors": _copied(self._kept_between_epochs()),
            "steps": self._n_steps,
            "generator": generator and generator.get_state().numpy(),
        }

    @serial_torch()
    def restore(self, state: State) -> None:
        assert isinstance(self.optimizer, QHAdam)
        _fill(self._kept_between_epochs(), state["tensors"])
        self._n_steps = self.optimizer.steps = state["steps"]
        if (generator := getattr(self.network, "generator", None)) is not None:
            generator.set_state(torch.tensor(state["generator"]))

    def _step(self, network: nn.Module, batch: Batch) -> Tensor:
        """Return the loss before the step. An optimiser may ask for it again, further on."""
        losses: list[Tensor] = []

        @torch.enable_grad()
        def find_gradients() -> Tensor:
            self.optimizer.zero_grad()
            losses.append(self.loss(network(*batch.inputs), batch))
            torch.autograd.backward(losses[-1])
            return losses[-1].detach()

        factor = self.rate_curve(self._n_steps)
        for group, rate in zip(self.optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * factor
        self.optimizer.step(find_gradients)
        self._update_average()
        return losses[0].detach()

    def _kept_between_epochs(self) -> dict[str, Tensor]:
        assert isinstance(self.optimizer, QHAdam)
        tensors = [*self._latest.values(), *self._average.values(), *self.optimizer.moments]
        return {str(number): tensor for number, tensor in enumerate(tensors)}

    def _update_average(self) -> None:
        self._n_steps += 1
        if decay := self.average_decay:
            share = (1 - decay) / (1 - decay**self._n_steps)  # it forgets the start at once
            torch._foreach_lerp_(list(self._average.values()), list(self._latest.values()), share)


@torch.no_grad()
def forward_in_chunks(
    network: Callable[..., Tensor], inputs: Sequence[Tensor], size: int
) -> Floats:
    chunks = zip(*(tensor.split(size) for tensor in inputs), strict=True)
    return torch.cat([network(*chunk) for chunk in chunks]).cpu().numpy()


def arrays_of(network: nn.Module) -> Arrays:
    return _copied(network.state_dict())


def load_arrays(network: nn.Module, arrays: Mapping[str, Floats], prefix: str = "") -> None:
    """Load those under `prefix`. Raise ValueError unless they are exactly the network's."""
    own = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
    if not all(v.dtype == np.float32 and np.isfinite(v).all() for v in own.values()):
        raise ValueError("a weight is not a finite float32")
    try:
        network.load_state_dict({name: torch.tensor(array) for name, array in own.items()})
    except RuntimeError as error:
        raise ValueError("the weights do not fit the network") from error


def _copied(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.numpy(force=True).copy() for name, tensor in tensors.items()}


def _fill(tensors: Mapping[str, Tensor], arrays: Arrays) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(torch.tensor(arrays[name]))
