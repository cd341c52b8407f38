"""One of torch's optimisers, in the place of ours."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

from tabgrove.errors import InputError
from tabgrove.neural.settings import Schedule


class OwnOptimizer:
    """It keeps the family's rates and its decoupled weight decay, which few of torch's have."""

    def __init__(self, schedule: Schedule, network: nn.Module) -> None:
        make = schedule.optimizer
        assert callable(make)
        if "lr" in getattr(make, "keywords", {}):
            raise InputError("optimizer has a rate of its own. Give it as learning_rate instead.")
        by_rate = defaultdict[float, list[Tensor]](list)
        self._decays: dict[Tensor, float] = {}
        for name, weights in network.named_parameters():
            rate, self._decays[weights] = schedule.rates(name)
            by_rate[rate].append(weights)
        groups = [{"params": weights, "lr": rate} for rate, weights in by_rate.items()]
        try:
            self._inner = make(groups, lr=schedule.learning_rate)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"optimizer={make!r} cannot train this network ({error}). It must take groups of "
                "parameters and lr, as torch.optim.SGD does."
            ) from error
        self.param_groups = self._inner.param_groups

    def zero_grad(self) -> None:
        self._inner.zero_grad()

    def step(self, closure: Callable[[], Tensor]) -> None:
        self._inner.step(closure)  # type: ignore[arg-type]
        with torch.no_grad():
            for group in self.param_groups:
                for weights in filter(self._decays.get, group["params"]):
                    weights.mul_(1 - group["lr"] * self._decays[weights])
