"""The layers that all three backbones are built from. Tokens are [width, tokens, rows]."""

import numpy as np
import torch
from torch import Tensor, nn

from tabgrove.neural.torch.embeddings import tensor
from tabgrove.tabpet.operations import Plain

REFERENCE_ROWS = 48


class Linear(nn.Module):
    def __init__(self, n_inputs: int, n_outputs: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            tensor(rng.uniform(-1, 1, (n_outputs, n_inputs)) / n_inputs**0.5)
        )
        self.bias = nn.Parameter(torch.zeros(n_outputs))

    def forward(self, x: Tensor, run: Plain) -> Tensor:
        return run.linear(x, self.weight, self.bias)


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor, run: Plain) -> Tensor:
        return run.norm(x, self.scale, self.shift)


class FeedForward(nn.Module):
    """Pre-norm and residual, with ReGLU."""

    def __init__(self, width: int, hidden: int, dropout: float, rng: np.random.Generator) -> None:
        super().__init__()
        self.norm, self.dropout = Norm(width), dropout
        self.up, self.down = Linear(width, 2 * hidden, rng), Linear(hidden, width, rng)

    def forward(self, x: Tensor, run: Plain) -> Tensor:
        out: Tensor = self.down(run.gate(self.up(self.norm(x, run), run), self.dropout), run)
        return x + out


class Attention(nn.Module):
    """Pre-norm and residual, between a row's tokens."""

    def __init__(
        self, width: int, inner: int, n_heads: int, dropout: float, rng: np.random.Generator,
        *, normed: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.n_heads, self.dropout, self.norm = n_heads, dropout, Norm(width) if normed else None
        self.queries, self.pairs = Linear(width, inner, rng), Linear(width, 2 * inner, rng)
        self.out = Linear(inner, width, rng)

    def forward(self, x: Tensor, run: Plain, *, first_only: bool = False) -> Tensor:
        """With `first_only`, only the first token asks and goes on."""
        asking = normed = x if self.norm is None else self.norm(x, run)
        if first_only:
            x, asking = x[:, :1], normed[:, :1]
        out: Tensor = self.out(
            self.mix(self.queries(asking, run), self.pairs(normed, run), run), run
        )
        return x + out

    def mix(self, queries: Tensor, pairs: Tensor, run: Plain) -> Tensor:
        return run.attend(queries, pairs, self.n_heads, self.dropout)


class RowAttention(Attention):
    """SAINT's attention between rows, each flattened to [width, rows].

    A row attends to itself and to the first `REFERENCE_ROWS`: in training some of its batch, and
    in prediction stored training rows. So a prediction never depends on the others.
    """

    def mix(self, queries: Tensor, pairs: Tensor, run: Plain) -> Tensor:
        heads = (x.unflatten(0, (self.n_heads, -1)) for x in (queries, *pairs.chunk(2)))
        queries, keys, values = heads
        n = min(REFERENCE_ROWS, queries.shape[2])
        to_references = keys[:, :, :n].mT @ queries
        is_reference = torch.arange(queries.shape[2], device=queries.device) < n
        to_itself = (keys * queries).sum(1, keepdim=True).masked_fill(is_reference, -torch.inf)
        logits = torch.cat([to_references, to_itself], dim=1) * queries.shape[1] ** -0.5
        weights = run.drop(logits.softmax(1), self.dropout)
        return (values[:, :, :n] @ weights[:, :n] + values * weights[:, n:]).flatten(0, 1)
