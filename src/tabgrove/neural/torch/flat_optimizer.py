"""QHAdam and the moving average on one flat tensor, in a few operations for the whole network."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tabgrove.arrays import Arrays, Floats
from tabgrove.neural.settings import Schedule
from tabgrove.neural.updates import EPSILON

_ALIGNMENT = 64  # floats; matrix products are slower on a tensor that starts anywhere


class FlatOptimizer:
    """It moves the network's weights and statistics into `latest`, of which they become views.

    Whatever changes from step to step comes as a tensor, so that a captured step can be replayed.
    """

    def __init__(self, schedule: Schedule, network: nn.Module, average_decay: float) -> None:
        self._nus, self._betas, self._average_decay = schedule.nus, schedule.betas, average_decay
        every = network.state_dict(keep_vars=True)
        tensors = {name: each for name, each in every.items() if each.is_floating_point()}
        self._places, size = dict[str, tuple[slice, torch.Size]](), 0
        for name, tensor in tensors.items():
            self._places[name] = slice(size, size + tensor.numel()), tensor.shape
            size += -(-tensor.numel() // _ALIGNMENT) * _ALIGNMENT
        device = next(network.parameters()).device
        self.latest, self._first, self._second, self._gradient, self._rates, self._decays = (
            torch.zeros(size, device=device) for _ in range(6)
        )
        for name, tensor in tensors.items():
            tensor.data = self._view(self.latest, name).copy_(tensor.data)
        self.average = self.latest.clone() if average_decay else self.latest
        self.parameters = dict(network.named_parameters())
        for name in self.parameters:
            rate, decay = schedule.rates(name)
            self._view(self._rates, name).fill_(rate)
            self._view(self._decays, name).fill_(decay)
        self._unused: set[str] = set()

    @property
    def kept(self) -> list[Tensor]:
        """All that later steps depend on."""
        return [self.latest, self.average, self._first, self._second]

    def step_sizes(self, first_step: int, count: int, rate_curve: Callable[[int], float]) -> Floats:
        """Return what each of the next steps takes as `sizes`, [steps, 4]."""
        number = np.arange(first_step + 1, first_step + count + 1)
        factors = [rate_curve(step) for step in range(first_step, first_step + count)]
        gains = [nu / (1 - beta**number) for nu, beta in zip(self._nus, self._betas, strict=True)]
        share = (1 - self._average_decay) / (1 - self._average_decay**number)
        return np.column_stack([factors, *gains, share]).astype(np.float32)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor | None], sizes: Tensor) -> None:
        """The gradients are in the order of `parameters`, with None for any that is not used."""
        found = dict(zip(self.parameters, gradients, strict=True))
        for name in {name for name, each in found.items() if each is None} - self._unused:
            self._view(self._decays, name).zero_()
            self._unused.add(name)
        used = {name: each for name, each in found.items() if each is not None}
        torch._foreach_copy_([self._view(self._gradient, name) for name in used], [*used.values()])
        (factor, first_gain, second_gain, share), g = sizes, self._gradient
        (nu1, nu2), (beta1, beta2), squared = self._nus, self._betas, g * g
        above = (self._first.lerp_(g, 1 - beta1) * first_gain).add_(g, alpha=1 - nu1)
        below = (self._second.lerp_(squared, 1 - beta2) * second_gain).add_(squared, alpha=1 - nu2)
        change = above.div_(below.sqrt_().add_(EPSILON)).addcmul_(self._decays, self.latest)
        self.latest.addcmul_(change.mul_(factor), self._rates, value=-1)
        if self._average_decay:
            self.average.lerp_(self.latest, share)

    def as_arrays(self, flat: Tensor) -> Arrays:
        """Fetch all the weights in one copy."""
        whole = flat.to("cpu", copy=True).numpy()
        return {name: whole[at].reshape(shape) for name, (at, shape) in self._places.items()}

    def as_flat(self, arrays: Arrays) -> Tensor:
        whole = np.zeros(len(self.latest), np.float32)
        for name, (at, _) in self._places.items():
            whole[at] = arrays[name].ravel()
        return torch.from_numpy(whole).to(self.latest.device)

    def _view(self, flat: Tensor, name: str) -> Tensor:
        at, shape = self._places[name]
        return flat[at].view(shape)
