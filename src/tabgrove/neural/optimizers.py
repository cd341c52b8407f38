"""QHAdam (Ma and Yarats, 2019), of which Adam is a special case."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Floats
from tabgrove.neural.backends import Implementations
from tabgrove.runtime.kernels import kernel
from tabgrove.runtime.threads import split_range

_CELLS_PER_THREAD = 65_536

Update = Callable[[Tensor, Sequence[float]], None]  # takes the gradient and the step's constants


class QHAdam:
    """Steps by ((1 - nu1) g + nu1 m) / (sqrt((1 - nu2) g^2 + nu2 v) + eps); Adam at nus (1, 1).

    Each group is a dict with "params", "lr" and perhaps a decoupled "weight_decay". This is no
    subclass of torch's `Optimizer`, whose first use imports torch's compiler, which takes longer
    than a small fit.
    """

    fused = True

    def __init__(
        self,
        groups: Iterable[dict[str, Any]],
        *,
        nus: tuple[float, float] = (1.0, 1.0),
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        fused: bool = True,
    ) -> None:
        self.param_groups = [{"eps": eps, "weight_decay": 0.0, **group} for group in groups]
        self.nus, self.betas = nus, betas
        self.steps = 0
        self._moments = {
            weights: (torch.zeros_like(weights), torch.zeros_like(weights))
            for group in self.param_groups
            for weights in group["params"]
        }
        self.fused = fused

    @cached_property
    def _updates(self) -> dict[Tensor, Update]:
        """Each tensor's update, bound to its moments once, as that costs more than a small step."""
        forms = Implementations(plain=_plain_update, cpu=_fused_update)
        return {
            each: forms.choose(each, fused=self.fused and each.is_contiguous())(each.detach(), *own)
            for each, own in self._moments.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_updates"}

    @property
    def moments(self) -> list[Tensor]:
        return [moment for pair in self._moments.values() for moment in pair]

    def zero_grad(self) -> None:
        for weights in self._moments:
            weights.grad = None

    @torch.no_grad()
    def step(self) -> None:
        self.steps += 1
        (nu1, nu2), (beta1, beta2) = self.nus, self.betas
        # The shares of g and m above the line, then of g^2 and v below it, with bias correction.
        mix = (1 - nu1, nu1 / (1 - beta1**self.steps), 1 - nu2, nu2 / (1 - beta2**self.steps))
        for group in self.param_groups:
            kept = 1 - group["lr"] * group["weight_decay"]
            constants = (group["lr"], kept, group["eps"], beta1, beta2, *mix)
            for weights in group["params"]:
                if weights.grad is not None:
                    self._updates[weights](weights.grad, constants)


def _plain_update(weights: Tensor, m: Tensor, v: Tensor) -> Update:
    def update(g: Tensor, constants: Sequence[float]) -> None:
        lr, kept, eps, beta1, beta2, of_g, of_m, of_square, of_v = constants
        m.lerp_(g, 1 - beta1)
        v.lerp_(g * g, 1 - beta2)
        step = lr * (of_g * g + of_m * m) / ((of_square * g * g + of_v * v).sqrt() + eps)
        weights.mul_(kept).sub_(step)

    return update


def _fused_update(weights: Tensor, m: Tensor, v: Tensor) -> Update:
    w, first, second = (each.view(-1).numpy() for each in (weights, m, v))

    def update(gradient: Tensor, constants: Sequence[float]) -> None:
        g, packed = gradient.numpy().ravel(), np.array(constants, np.float32)
        if len(w) < 2 * _CELLS_PER_THREAD:
            return _update(w, g, first, second, packed)
        return split_range(
            lambda a, b: _update(w[a:b], g[a:b], first[a:b], second[a:b], packed),
            len(w),
            grain=_CELLS_PER_THREAD,
        )

    return update


@kernel
def _update(weights: Floats, g: Floats, m: Floats, v: Floats, constants: Floats) -> None:
    lr, kept, eps, beta1, beta2, of_g, of_m, of_square, of_v = constants
    zero, one, tiny = np.float32(0), np.float32(1), np.float32(1e-30)
    for i in range(len(weights)):
        first = beta1 * m[i] + (one - beta1) * g[i]
        second = beta2 * v[i] + (one - beta2) * g[i] * g[i]
        # Moments of unused weights decay into denormals, on which processors are very slow.
        m[i] = zero if abs(first) < tiny else first
        v[i] = zero if second < tiny else second
        root = np.sqrt(of_square * g[i] * g[i] + of_v * second)
        weights[i] = kept * weights[i] - lr * (of_g * g[i] + of_m * first) / (root + eps)
