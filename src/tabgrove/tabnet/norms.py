"""Ghost batch norm in torch, on [features, rows]."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabgrove.arrays import Floats
from tabgrove.neural.torch.backends import Implementations
from tabgrove.neural.torch.twins import CheckedKernel
from tabgrove.tabnet.design import fold
from tabgrove.tabnet.fused import even_parts, ghost_batches
from tabgrove.tabnet.kernels import NORM_EPSILON

_LARGEST_GHOST_ON_GPU = 16_384  # a program holds one in its registers


class GhostNorms(nn.Module):
    """Several batch norms in one set of tensors. Each takes its statistics per ghost batch."""

    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...], ghost_size: int | None, momentum: float) -> None:
        super().__init__()
        self.ghost_size, self.momentum = ghost_size, momentum
        self.scale, self.shift = nn.Parameter(torch.ones(shape)), nn.Parameter(torch.zeros(shape))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))

    def forward(self, x: Tensor, which: Any = ...) -> Tensor:
        mean, variance = self.mean.data[which], self.variance.data[which]
        scale, shift = self.scale[which], self.shift[which]
        if not self.training or x.shape[1] < 2:
            return functional.batch_norm(x[None], mean, variance, scale, shift, eps=NORM_EPSILON)[0]
        n_ghosts = len(ghost_batches(x.shape[1], self.ghost_size))
        has_kernel = x.shape[1] <= n_ghosts * _LARGEST_GHOST_ON_GPU
        normed = Implementations(normed_plain, cuda=_normed_on_gpu if has_kernel else None)
        return normed.choose(scale)(x, scale, shift, mean, variance, n_ghosts, self.momentum)

    def track(self, moments: Floats, n_rows: int) -> None:
        """Take in the means and variances [..., 2] that a kernel found in one ghost batch."""
        mean, variance = self.mean.numpy(), self.variance.numpy()
        mean += self.momentum * (moments[..., 0] - mean)
        variance += self.momentum * (moments[..., 1] * (n_rows / (n_rows - 1)) - variance)

    def folded(self) -> tuple[Floats, Floats]:
        parts = (self.scale, self.shift, self.mean, self.variance)
        return fold(*(each.numpy(force=True) for each in parts))


def normed_plain(
    x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, n_ghosts: int,
    momentum: float,
) -> Tensor:  # fmt: skip
    """Norm each ghost batch in turn, and move `mean` and `variance` towards its own."""
    cuts = even_parts(x.shape[1], n_ghosts)
    given = (mean, variance, scale, shift, True, momentum, NORM_EPSILON)
    parts = [functional.batch_norm(x[None, :, start:stop], *given)[0] for start, stop in cuts]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def _normed_on_gpu(
    x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, n_ghosts: int,
    momentum: float,
) -> Tensor:  # fmt: skip
    out, tracked = ON_GPU(x.float(), scale, shift, mean, variance, n_ghosts, momentum)
    mean.copy_(tracked[:, 0])
    variance.copy_(tracked[:, 1])
    return out


def _normed_in_triton(*arguments: Any) -> tuple[Tensor, Tensor]:
    from tabgrove.tabnet.triton_kernels import GhostNorm

    return GhostNorm.apply(*arguments)


def _normed_and_tracked(
    x: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    """The kernel's twin, which returns the running statistics instead of changing them."""
    moved = mean.clone(), variance.clone()
    return normed_plain(x, scale, shift, *moved, *rest), torch.stack(moved, dim=1)


ON_GPU = CheckedKernel("ghost batch norm", _normed_in_triton, _normed_and_tracked)
