"""Learned embeddings of numbers and categories. `lookup.py` has their layout and kernels."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from tabgrove.neural.lookup import BEND, KNOTS, Lookups
from tabgrove.neural.torch.backends import Implementations
from tabgrove.neural.torch.devices import Constants

# A product with this gives running sums, less their mean. `cumsum` does not repeat on CUDA.
_RUNNING = np.triu(np.ones((KNOTS, KNOTS), np.float32))
_RISES = Constants(_RUNNING - _RUNNING.mean(axis=1, keepdims=True))


class Embeddings(nn.Module):
    """[rows, inputs] to [features, rows].

    A number's table is a fixed start, a learned line, and the running sum of learned steps, so
    that what one interval learns carries over to the next. With `bend` 0 it stays a line.
    """

    start: Tensor
    knots: Tensor

    def __init__(
        self,
        lookups: Lookups,
        rng: np.random.Generator,
        *,
        spread: float = 1.0,
        waves: float = 0.0,
        bend: float = BEND,
        fused: bool = True,
    ) -> None:
        super().__init__()
        self.lookups, self.bend, self.fused = lookups, bend, fused
        weights = lookups.initial_weights(rng, spread=spread, waves=waves)
        self.register_buffer("start", tensor(weights["start"]))
        self.register_buffer("knots", tensor(weights["knots"]))
        self.slopes = nn.Parameter(tensor(weights["slopes"]))
        self.steps = nn.Parameter(tensor(weights["steps"]))
        self.levels = nn.Parameter(tensor(weights["levels"]))

    def table(self) -> Tensor:
        if not len(self.steps):
            return self.levels
        curves = torch.addcmul(self.start, self.slopes, self.knots)
        if self.bend:
            with torch.autocast(curves.device.type, enabled=False):
                curves = torch.addmm(curves, self.steps, *_RISES.like(curves), alpha=self.bend)
        return torch.cat([curves.view(-1), self.levels])

    def forward(self, inputs: Tensor) -> Tensor:
        forms = Implementations(plain=self._plain, cpu=self._fused)
        return forms.choose(inputs, fused=self.fused and not inputs.requires_grad)(inputs)

    def _fused(self, inputs: Tensor) -> Tensor:
        features: Tensor = _FusedLookup.apply(self.table(), inputs, self.lookups)
        return features

    def _plain(self, inputs: Tensor) -> Tensor:
        table = self.table()
        sources, offsets, gains, shifts, lasts = self._places.like(inputs)
        values = inputs.T[sources[:, 0]]
        places = torch.minimum(values * gains + shifts, lasts).clamp(min=0)
        below = offsets.clamp(min=0) + places.long()
        above = (below + 1).clamp(max=len(table) - 1)
        # On CUDA, the gradient of plain indexing adds in a fixed order; `index_select`'s does not.
        low, high = table[torch.stack([below, above])]
        return torch.where(offsets < 0, values, low.lerp(high, places.frac()))

    @cached_property
    def _places(self) -> Constants:
        return Constants(*(part[:, None] for part in self.lookups.places))


def tensor(array: Any) -> Tensor:
    return torch.tensor(np.ascontiguousarray(array, np.float32))


class _FusedLookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, inputs: Tensor, lookups: Lookups) -> Tensor:
        ctx.inputs, ctx.lookups = inputs.numpy(), lookups
        return torch.from_numpy(lookups.apply(ctx.inputs, table.detach().numpy()))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_features: Tensor) -> tuple[Tensor, None, None]:
        return torch.from_numpy(ctx.lookups.gradient(ctx.inputs, d_features.numpy())), None, None
