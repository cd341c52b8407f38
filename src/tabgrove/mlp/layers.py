"""The packed ensemble in torch. Tensors inside are [members, units, rows]."""

from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tabgrove.mlp.model import MLPModel
from tabgrove.neural.embeddings import Embeddings, tensor
from tabgrove.neural.fitting import load_arrays
from tabgrove.neural.lookup import Lookups

_WAVES, _BEND = 1.5, 0.25  # see `Embeddings`
_SPARE_NOISE = 2**16


class PackedMLP(nn.Module):
    """Inputs [rows, inputs] to the members' mean raw output [rows, outputs].

    In training it gives every member's, [members * rows, outputs], as the mean of their losses
    keeps them apart where the loss of their mean would not (Gorishniy et al., 2024). A layer is
    `W x / √inputs + b`, behind a learned scale per feature (Holzmüller et al., 2024).
    """

    def __init__(
        self, lookups: Lookups, n_members: int, sizes: list[int], rng: np.random.Generator, *,
        dropout: float = 0.0, fused: bool = True,
    ) -> None:  # fmt: skip
        """`sizes` are those of the hidden layers, and then of the output."""
        super().__init__()
        self.rng, self.dropout, self._noise = rng, dropout, torch.empty(0)
        self.embeddings = Embeddings(lookups, rng, waves=_WAVES, bend=_BEND, fused=fused)
        shapes = [(n_members, b, a) for a, b in pairwise([len(lookups.sources), *sizes])]
        gains = [1.0, *[1.5] * (len(sizes) - 2), 0.1]
        self.scales = nn.Parameter(torch.ones(n_members, 1, len(lookups.sources)))
        self.weights = nn.ParameterList(
            tensor(rng.normal(0, gain, shape)) for gain, shape in zip(gains, shapes, strict=True)
        )
        self.biases = nn.ParameterList(torch.zeros(*shape[:2], 1) for shape in shapes)

    @classmethod
    def of(cls, model: MLPModel, rng: np.random.Generator | None = None, **options: float) -> Self:
        shapes = [weights.shape for weights, _ in model.layers]
        network = cls(
            model.lookups, shapes[0][0], [shape[1] for shape in shapes],
            rng or np.random.default_rng(0), **options,  # type: ignore[arg-type]
        )  # fmt: skip
        load_arrays(network, model.arrays)
        return network

    def forward(self, inputs: Tensor) -> Tensor:
        (first, *weights), (bias, *biases) = self.weights, self.biases
        first = (first * (self.scales * first.shape[2] ** -0.5)).flatten(0, 1)
        x = torch.addmm(bias.flatten(0, 1), first, self.embeddings(inputs))
        x = x.view(*bias.shape[:2], len(inputs))
        for weight, bias in zip(weights, biases, strict=True):
            x = self._dropped(functional.silu(x))
            x = torch.baddbmm(bias, weight, x, alpha=weight.shape[2] ** -0.5)
        return x.mT.flatten(0, 1) if self.training else x.mean(0).T

    def _dropped(self, x: Tensor) -> Tensor:
        """A random stretch of one fixed pattern: drawing afresh would cost more than a layer."""
        if not (self.training and self.dropout):
            return x
        if len(self._noise) < x.numel() + _SPARE_NOISE:
            kept = np.random.default_rng(0).random(x.numel() + _SPARE_NOISE) >= self.dropout
            self._noise = tensor(kept / (1 - self.dropout)).to(x.device)
        start = int(self.rng.integers(_SPARE_NOISE))
        return x * self._noise[start : start + x.numel()].view_as(x)
