"""What the blocks are made of, on tensors [width, ...]: in plain torch, and on the kernels."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable
from torch.nn import functional

from tabgrove.arrays import Floats, aligned_empty
from tabgrove.neural.torch.devices import dropped, serial_torch
from tabgrove.runtime.threads import map_tasks, split_range
from tabgrove.tabpet import kernels
from tabgrove.tabpet.kernels import LANES, NOISE_TILES, NORM_EPSILON, SPAN, Dropout

_CELLS_PER_THREAD = 60_000
_PRODUCTS_PER_PART = 6_000_000


class Plain:
    """The twin of the kernels, and the path on a GPU. Without `rng` nothing is dropped."""

    def __init__(
        self, rng: np.random.Generator | None = None, generator: torch.Generator | None = None
    ) -> None:
        self.rng, self.generator = rng, generator  # the second, if given, draws in its place

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return torch.addmm(bias[:, None], weight, x.flatten(1)).unflatten(1, x.shape[1:])

    def norm(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        last = x.movedim(0, -1)
        return functional.layer_norm(last, (len(x),), scale, shift, NORM_EPSILON).movedim(-1, 0)

    def gate(self, x: Tensor, dropout: float) -> Tensor:
        value, opening = x.chunk(2)
        return self.drop(value * opening.relu(), dropout)

    def attend(self, queries: Tensor, pairs: Tensor, n_heads: int, dropout: float) -> Tensor:
        queries, keys, values = (x.unflatten(0, (n_heads, -1)) for x in (queries, *pairs.chunk(2)))
        logits = torch.einsum("hdir,hdjr->rhij", queries, keys) * queries.shape[1] ** -0.5
        weights = self.drop(self.watch(logits.softmax(-1)), dropout)
        return torch.einsum("rhij,hdjr->hdir", weights, values).flatten(0, 1)

    def watch(self, weights: Tensor) -> Tensor:
        """A subclass can keep the attention weights, [rows, heads, queries, tokens]."""
        return weights

    def drop(self, x: Tensor, rate: float) -> Tensor:
        if self.rng is None or rate == 0:
            return x
        own = self.generator or torch.Generator(x.device).manual_seed(int(self.rng.integers(2**62)))
        return dropped(x, rate, own)


class Watching(Plain):
    """The plain operations, which also keep every block's attention weights."""

    def __init__(self) -> None:
        super().__init__()
        self.maps: list[Tensor] = []

    def watch(self, weights: Tensor) -> Tensor:
        self.maps.append(weights)
        return weights


class Fused(Plain):
    """For float32 on a CPU, and a multiple of `LANES` rows."""

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if weight.numel() * x[0].numel() < 2 * _PRODUCTS_PER_PART:
            return super().linear(x, weight, bias)
        out: Tensor = _SharedLinear.apply(x.flatten(1), weight, bias)
        return out.unflatten(1, x.shape[1:])

    def norm(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        out: Tensor = _Norm.apply(x, scale, shift)
        return out

    def gate(self, x: Tensor, dropout: float) -> Tensor:
        out: Tensor = _Gate.apply(x, self._dropout(dropout))
        return out

    def attend(self, queries: Tensor, pairs: Tensor, n_heads: int, dropout: float) -> Tensor:
        out: Tensor = _Attention.apply(queries, pairs, n_heads, self._dropout(dropout))
        return out

    def _dropout(self, rate: float) -> Dropout:
        if self.rng is None:
            return Dropout(_factors(0.0), 0)
        return Dropout(_factors(rate), int(self.rng.integers(2**62)))


@cache
def _factors(rate: float) -> Floats:
    """Every lane drops exactly its share. The end repeats the start, for stretches that wrap."""
    ranks = np.random.default_rng(0).random((NOISE_TILES, LANES)).argsort(axis=0)
    kept = ranks >= min(round(rate * NOISE_TILES), NOISE_TILES - 1)
    factors = aligned_empty(NOISE_TILES + SPAN // LANES, LANES)
    factors[:] = np.resize(kept / kept.mean(), factors.shape)
    return factors


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().contiguous().numpy()


def _lines(tensor: Tensor) -> Floats:
    return _array(tensor).reshape(len(tensor), -1)


def _empty_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape)


class _SharedLinear(Function):
    """Products in parts that idle cores can take. The parts depend on the sizes alone."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        x, weight, bias = x.detach(), weight.detach(), bias.detach()[:, None]
        out = x.new_empty(len(weight), x.shape[1])
        half = x.shape[1] // 2
        _serially(
            lambda part: torch.addmm(bias, weight, x[:, part], out=out[:, part]),
            [slice(0, half), slice(half, None)],
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        x, weight = (each.detach() for each in ctx.saved_tensors)
        d_x, d_weight = _serially(lambda pair: pair[0] @ pair[1], [(weight.T, d_out), (d_out, x.T)])
        return d_x, d_weight, d_out.sum(1)


def _serially(task: Any, items: list[Any]) -> list[Any]:
    def on_one_thread(item: Any) -> Any:
        with serial_torch():
            return task(item)

    return map_tasks(on_one_thread, items)


class _Norm(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        lines, out = _lines(x), _empty_like(x)
        moments, into = np.empty((2, lines.shape[1]), np.float32), _lines(out)
        own_scale, own_shift = _array(scale), _array(shift)
        ctx.saved = (lines, own_scale, moments)
        ctx.grain = SPAN * (1 + _CELLS_PER_THREAD // SPAN // len(x))
        split_range(
            lambda a, b: kernels.normalise(lines, own_scale, own_shift, a, b, moments, into),
            lines.shape[1], grain=ctx.grain,
        )  # fmt: skip
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        (lines, scale, moments), d_lines, d_x = ctx.saved, _lines(d_out), _empty_like(d_out)
        parts, into = np.empty((-(-lines.shape[1] // SPAN), 2, len(lines)), np.float32), _lines(d_x)
        split_range(
            lambda a, b: kernels.normalise_back(lines, scale, moments, d_lines, a, b, into, parts),
            lines.shape[1], grain=ctx.grain,
        )  # fmt: skip
        return d_x, *map(torch.from_numpy, parts.sum(axis=0))


class _Gate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dropout: Dropout) -> Tensor:
        lines, out = _lines(x), _empty_like(x[: len(x) // 2])
        ctx.saved = (lines, dropout)
        ctx.grain = 1 + _CELLS_PER_THREAD // lines.shape[1]
        into = _lines(out)
        split_range(
            lambda a, b: kernels.gate(lines, dropout, a, b, into), len(out), grain=ctx.grain
        )
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        (lines, dropout), d_x = ctx.saved, torch.empty(2 * len(d_out), *d_out.shape[1:])
        d_lines, into = _lines(d_out), _lines(d_x)
        split_range(
            lambda a, b: kernels.gate_back(lines, dropout, d_lines, a, b, into),
            len(d_out),
            grain=ctx.grain,
        )
        return d_x, None


class _Attention(Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, pairs: Tensor, n_heads: int, dropout: Dropout) -> Tensor:
        ctx.saved, out = (_array(queries), _array(pairs), n_heads, dropout), _empty_like(queries)
        _by_tiles(kernels.attend, ctx.saved, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor, None, None]:
        d_queries, d_pairs = (torch.empty(each.shape) for each in ctx.saved[:2])
        _by_tiles(kernels.attend_back, ctx.saved, d_out, d_queries, d_pairs)
        return d_queries, d_pairs, None, None


def _by_tiles(function: Any, given: tuple[Any, ...], *tensors: Tensor) -> None:
    (queries, pairs, n_heads, _), arrays = given, [_array(each) for each in tensors]
    size = kernels.work_size(len(queries) // n_heads, pairs.shape[1])
    products = queries.shape[0] * queries.shape[1] * pairs.shape[1] * LANES
    split_range(
        lambda a, b: function(*given, a, b, aligned_empty(size), *arrays),
        queries.shape[2] // LANES, grain=1 + 4 * _CELLS_PER_THREAD // products,
    )  # fmt: skip
