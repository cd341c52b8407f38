"""The packed ensemble in torch. Tensors inside are [members, units, rows]."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tabgrove.arrays import Arrays
from tabgrove.mlp.randomness import NOISE_STARTS, dropout_pattern
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.lookup import Lookups
from tabgrove.neural.settings import Schedule
from tabgrove.neural.torch.batches import Batch
from tabgrove.neural.torch.devices import dropped, serial_torch
from tabgrove.neural.torch.embeddings import Embeddings, tensor
from tabgrove.neural.torch.learners import learner_of_bag, loss_of_bag
from tabgrove.neural.torch.torch_learner import NetworkLearner, load_arrays


class PackedMLP(nn.Module):
    """Inputs [rows, inputs] to the members' mean raw output [rows, outputs].

    In training it gives every member's, [members * rows, outputs], as the mean of their losses
    keeps them apart where the loss of their mean would not (Gorishniy et al., 2024). A layer is
    `W x / √inputs + b`, behind a learned scale per feature (Holzmüller et al., 2024).
    """

    generator: torch.Generator | None = None  # if it is set, dropout is drawn on the device

    def __init__(
        self,
        lookups: Lookups,
        weights: Arrays,
        rng: np.random.Generator,
        *,
        dropout: float = 0.0,
        fused: bool = True,
    ) -> None:
        """`rng` is for the dropout."""
        super().__init__()
        self.rng, self.dropout, self._noise = rng, dropout, torch.empty(0)
        self.embeddings = Embeddings(lookups, np.random.default_rng(0), fused=fused)
        load_arrays(self.embeddings, weights, "embeddings.")
        layers = range(sum(name.startswith("weights.") for name in weights))
        self.scales = nn.Parameter(tensor(weights["scales"]))
        self.weights = nn.ParameterList(tensor(weights[f"weights.{layer}"]) for layer in layers)
        self.biases = nn.ParameterList(tensor(weights[f"biases.{layer}"]) for layer in layers)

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
        if not (self.training and self.dropout):
            return x
        if self.generator is not None:
            return dropped(x, self.dropout, self.generator)
        if len(self._noise) < x.numel() + NOISE_STARTS:
            self._noise = tensor(dropout_pattern(self.dropout, x.numel())).to(x.device)
        start = int(self.rng.integers(NOISE_STARTS))
        return x * self._noise[start : start + x.numel()].view_as(x)


@serial_torch()
def torch_learner(
    schedule: Schedule, rows: BagRows, lookups: Lookups, start: Arrays, dropout: float
) -> NetworkLearner:
    network = PackedMLP(lookups, start, rows.rng, dropout=dropout, fused=schedule.fused)
    loss = loss_of_bag(schedule, rows)

    def mean_loss(raw: Tensor, batch: Batch) -> Tensor:
        n_members = len(raw) // len(batch)
        y = batch.y.repeat(n_members, *[1] * (batch.y.ndim - 1))
        return loss(raw, Batch((), y, batch.weight.repeat(n_members)))

    return learner_of_bag(schedule, network, rows, mean_loss)
