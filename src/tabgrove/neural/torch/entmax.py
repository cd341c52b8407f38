"""Entmax (Peters, Niculae and Martins, 2019): softmax at alpha 1, sparse above it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tabgrove.neural import entmax_kernels
from tabgrove.neural.entmax_kernels import BLOCK, new_room
from tabgrove.neural.torch.backends import Implementations
from tabgrove.neural.torch.twins import CheckedKernel
from tabgrove.runtime.threads import split_range

_CELLS_PER_THREAD = 50_000  # below this, waking a thread costs more than it saves
_MOST_CHOICES_ON_GPU = 4096  # a program holds them all in its registers


def entmax(logits: Tensor, alpha: float = 1.5, dim: int = -1) -> Tensor:
    """The point of the simplex that maximises `p @ logits` plus Tsallis entropy.

    Examples
    --------
    >>> import torch
    >>> from tabgrove.layers import entmax
    >>> entmax(torch.tensor([1.0, 0.5, -2.0]), alpha=2)
    tensor([0.7500, 0.2500, 0.0000])
    """
    forms = Implementations(plain=entmax_plain, cpu=_entmax_fused, cuda=_entmax_on_gpu)
    return forms.choose(logits, fused=alpha == 1.5)(logits, alpha, dim)


def _entmax_fused(logits: Tensor, alpha: float, dim: int) -> Tensor:
    first = logits.movedim(dim, 0)
    flat: Tensor = _FusedEntmax15.apply(first.reshape(len(first), -1))
    return flat.reshape(first.shape).movedim(0, dim)


def entmax_in_torch(logits: Tensor, alpha: float, dim: int) -> Tensor:
    """For the plain form of a layer, which takes no kernel on a CPU."""
    return Implementations(plain=entmax_plain, cuda=_entmax_on_gpu).choose(logits)(
        logits, alpha, dim
    )


def _entmax_on_gpu(logits: Tensor, alpha: float, dim: int) -> Tensor:
    has_kernel = alpha in (1.5, 2) and logits.ndim == 2 and len(logits) <= _MOST_CHOICES_ON_GPU
    return ON_GPU(logits, alpha) if has_kernel and dim == 0 else entmax_plain(logits, alpha, dim)


def _entmax_in_triton(logits: Tensor, alpha: float) -> Tensor:
    from tabgrove.neural.torch.entmax_triton import Entmax

    result: Tensor = Entmax.apply(logits, alpha)
    return result


ON_GPU = CheckedKernel("entmax", _entmax_in_triton, lambda x, alpha: entmax_plain(x, alpha, 0))


def entmax_plain(logits: Tensor, alpha: float, dim: int) -> Tensor:
    """The twin of the kernels, for any alpha and device."""
    if alpha == 1:
        return logits.softmax(dim)
    result: Tensor = _Entmax.apply(logits, alpha, dim)
    return result


def entmax_gate(z: Tensor, alpha: float) -> Tensor:
    """The first entry of entmax([z, 0])."""
    if alpha == 1:
        return z.sigmoid()
    if alpha == 1.5:
        z = z.clamp(-2, 2)
        return 0.5 + z * (8 - z * z).sqrt() / 8
    if alpha == 2:
        return (0.5 + z / 2).clamp(0, 1)
    return entmax_plain(torch.stack([z, torch.zeros_like(z)]), alpha, 0)[0]


class _Entmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, alpha: float, dim: int) -> Tensor:
        # p = (1 + (alpha - 1) * (z - t)) ** (1 / (alpha - 1)) is accurate as alpha nears 1.
        def spread(shifted: Tensor) -> Tensor:
            return (((alpha - 1) * shifted).clamp(min=-1).log1p() / (alpha - 1)).exp()

        z = logits - logits.amax(dim, keepdim=True)
        low = torch.zeros_like(z.narrow(dim, 0, 1))
        span = (1 - z.shape[dim] ** (1 - alpha)) / (alpha - 1)  # at t = span, no p exceeds 1/n
        for _ in range(52 if z.dtype == torch.float64 else 26):
            span /= 2
            low += span * (spread(z - (low + span)).sum(dim, keepdim=True) >= 1)
        p = spread(z - low)
        p /= p.sum(dim, keepdim=True)
        ctx.save_for_backward(p)
        ctx.alpha, ctx.dim = alpha, dim
        return p

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_p: Tensor) -> tuple[Tensor, None, None]:
        (p,) = ctx.saved_tensors
        s = torch.where(p > 0, p ** (2 - ctx.alpha), 0)
        mean = (s * d_p).sum(ctx.dim, keepdim=True) / s.sum(ctx.dim, keepdim=True)
        return s * (d_p - mean), None, None


class _FusedEntmax15(torch.autograd.Function):
    """Along the first axis of a matrix."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor) -> Tensor:
        p = _by_blocks(entmax_kernels.solve, logits, logits)
        ctx.save_for_backward(p)
        return p

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_p: Tensor) -> Tensor:
        (p,) = ctx.saved_tensors
        return _by_blocks(entmax_kernels.backward, p, p, d_p)


def _by_blocks(function: Any, like: Tensor, *inputs: Tensor) -> Tensor:
    arrays = [tensor.detach().contiguous().numpy() for tensor in inputs]
    out = np.empty(like.shape, np.float32)
    grain = BLOCK * (1 + _CELLS_PER_THREAD // (BLOCK * len(out)))
    split_range(
        lambda first, last: function(*arrays, first, last, new_room(), out),
        out.shape[1],
        grain=grain,
    )
    return torch.from_numpy(out)
