"""The layers of all three backbones in plain torch. Tokens are [width, tokens, rows]."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabgrove.tabpet.design import REFERENCE_ROWS
from tabgrove.tabpet.kernels import NORM_EPSILON

Drop = Callable[[Tensor], Tensor]


class Linear(nn.Module):
    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(n_outputs, n_inputs))
        self.bias = nn.Parameter(torch.zeros(n_outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], self.weight, x.flatten(1)).unflatten(1, x.shape[1:])


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        given = (len(x),), self.scale, self.shift, NORM_EPSILON
        return functional.layer_norm(x.movedim(0, -1), *given).movedim(-1, 0)


class FeedForward(nn.Module):
    """Pre-norm and residual, with ReGLU."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm, self.up, self.down = (
            Norm(width),
            Linear(width, 2 * hidden),
            Linear(hidden, width),
        )

    def forward(self, x: Tensor, drop: Drop) -> Tensor:
        value, opening = self.up(self.norm(x)).chunk(2)
        out: Tensor = self.down(drop(value * opening.relu()))
        return x + out


class Attention(nn.Module):
    """Pre-norm and residual, between a row's tokens."""

    def __init__(self, width: int, inner: int, n_heads: int, *, normed: bool = True) -> None:
        super().__init__()
        self.n_heads, self.norm = n_heads, Norm(width) if normed else None
        self.queries, self.pairs = Linear(width, inner), Linear(width, 2 * inner)
        self.out = Linear(inner, width)

    def forward(self, x: Tensor, drop: Drop, *, first_only: bool = False) -> Tensor:
        """With `first_only`, only the first token asks and goes on."""
        asking = normed = x if self.norm is None else self.norm(x)
        if first_only:
            x, asking = x[:, :1], normed[:, :1]
        parts = self.queries(asking), *self.pairs(normed).chunk(2)
        queries, keys, values = (part.unflatten(0, (self.n_heads, -1)) for part in parts)
        out: Tensor = self.out(self.mix(queries, keys, values, drop).flatten(0, 1))
        return x + out

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor, drop: Drop) -> Tensor:
        logits = torch.einsum("hdir,hdjr->rhij", queries, keys) * queries.shape[1] ** -0.5
        return torch.einsum("rhij,hdjr->hdir", drop(logits.softmax(-1)), values)


class RowAttention(Attention):
    """SAINT's attention between rows, each flattened to [width, rows].

    A row attends to itself and to the first `REFERENCE_ROWS`: in training some of its batch, and
    in prediction stored rows. So a prediction never depends on the others.
    """

    def mix(self, queries: Tensor, keys: Tensor, values: Tensor, drop: Drop) -> Tensor:
        n = min(REFERENCE_ROWS, queries.shape[2])
        to_references = keys[:, :, :n].mT @ queries
        is_reference = torch.arange(queries.shape[2], device=queries.device) < n
        to_itself = (keys * queries).sum(1, keepdim=True).masked_fill(is_reference, -torch.inf)
        logits = torch.cat([to_references, to_itself], dim=1) * queries.shape[1] ** -0.5
        weights = drop(logits.softmax(1))
        return values[:, :, :n] @ weights[:, :n] + values * weights[:, n:]
