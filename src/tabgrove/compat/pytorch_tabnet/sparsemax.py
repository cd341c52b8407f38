"""Sparsemax and entmax 1.5, as functions and as modules."""

from torch import Tensor, nn

from tabgrove.neural.torch.entmax import entmax, entmax_gate

__all__ = ["Entmax15", "Sparsemax", "entmax15", "entmoid15", "sparsemax"]


def sparsemax(input: Tensor, dim: int = -1) -> Tensor:
    return entmax(input, 2.0, dim)


def entmax15(input: Tensor, dim: int = -1) -> Tensor:
    return entmax(input, 1.5, dim)


def entmoid15(input: Tensor) -> Tensor:
    return entmax_gate(input, 1.5)


class _AlongAxis(nn.Module):
    alpha: float

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return entmax(input, self.alpha, self.dim)


class Sparsemax(_AlongAxis):
    alpha = 2.0


class Entmax15(_AlongAxis):
    alpha = 1.5
