"""QHAdam (Ma and Yarats, 2019), of which Adam is a special case."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tabgrove.neural.torch.backends import Implementations
from tabgrove.neural.updates import EPSILON, qhadam
from tabgrove.runtime.threads import split_range

_CELLS_PER_THREAD = 65_536

Sizes = tuple[float, float, float]  # the learning rate, the weight decay and epsilon
Update = Callable[[Tensor, Sizes], None]  # it takes the gradient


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
        eps: float = EPSILON,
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
        forms = Implementations(plain=self._plain_update, cpu=self._fused_update)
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
    def step(self, closure: Callable[[], object] | None = None) -> None:
        """Take a step. As in torch, a closure computes the gradients first."""
        if closure is not None:
            with torch.enable_grad():
                closure()
        self.steps += 1
        for group in self.param_groups:
            sizes = float(group["lr"]), float(group["weight_decay"]), float(group["eps"])
            for weights in group["params"]:
                if weights.grad is not None:
                    self._updates[weights](weights.grad, sizes)

    def _plain_update(self, weights: Tensor, m: Tensor, v: Tensor) -> Update:
        def update(g: Tensor, sizes: Sizes) -> None:
            (rate, decay, eps), (nu1, nu2), (beta1, beta2) = sizes, self.nus, self.betas
            m.lerp_(g, 1 - beta1)
            v.lerp_(g * g, 1 - beta2)
            above = (1 - nu1) * g + nu1 / (1 - beta1**self.steps) * m
            below = (1 - nu2) * g * g + nu2 / (1 - beta2**self.steps) * v
            weights.mul_(1 - rate * decay).sub_(rate * above / (below.sqrt() + eps))

        return update

    def _fused_update(self, weights: Tensor, m: Tensor, v: Tensor) -> Update:
        w, first, second = (each.view(-1).numpy() for each in (weights, m, v))

        def update(gradient: Tensor, sizes: Sizes) -> None:
            g, rule = gradient.numpy().ravel(), (sizes, self.nus, self.betas, self.steps)
            if len(w) < 2 * _CELLS_PER_THREAD:
                return qhadam(w, g, first, second, *rule)
            return split_range(
                lambda a, b: qhadam(w[a:b], g[a:b], first[a:b], second[a:b], *rule),
                len(w),
                grain=_CELLS_PER_THREAD,
            )

        return update
