"""NODE's network in torch: layers of soft oblivious trees, densely stacked."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tabgrove.neural.torch.backends import Implementations
from tabgrove.neural.torch.entmax import entmax, entmax_gate, entmax_in_torch, entmax_plain
from tabgrove.neural.torch.twins import CheckedKernel
from tabgrove.node.fused import fused_trees
from tabgrove.node.gates import count_upper_levels

_COLD = 20.0  # a logarithm; float32 cannot tell exp(-20) from nothing beside 1
_DEEPEST_ON_GPU = 10  # a program holds a tree's leaves in its registers


def trees_plain(gates: Tensor, leaves: Tensor) -> Tensor:
    """The kernels' twin: each tree's leaves, weighted by the gates on their paths."""
    weights = torch.ones_like(gates[..., :1])  # gates are [rows, trees, depth]
    for gate in gates.split(1, dim=-1):  # each level doubles the paths
        weights = torch.cat([weights * (1 - gate), weights * gate], dim=-1)
    return torch.einsum("rtl,tlo->rto", weights, leaves)  # [rows, trees, outputs]


def trees_folded(gates: Tensor, leaves: Tensor) -> Tensor:
    """The same in far less memory, for a GPU: no row ever has a weight for every leaf.

    One matrix product folds the lower levels, and the few upper ones are folded one by one.
    """
    depth, (n_trees, _, n_outputs) = gates.shape[-1], leaves.shape
    n_upper = count_upper_levels(depth, n_outputs)
    n_lower = depth - n_upper
    tables = leaves.view(n_trees, 2**n_upper, 2**n_lower, n_outputs).transpose(1, 2).flatten(2)
    out = trees_plain(gates[..., :n_lower], tables)  # [rows, trees, upper paths * outputs]
    for level in range(depth - 1, n_lower - 1, -1):
        low, high = out.chunk(2, dim=-1)
        out = torch.lerp(low, high, gates[..., level, None])
    return out


def _trees_by_rows_last(z: Tensor, leaves: Tensor, alpha: float) -> Tensor:
    """The twin of Triton's kernels: [trees * depth, rows] to [trees, outputs, rows]."""
    gates = entmax_gate(z.T, alpha).unflatten(1, (len(leaves), -1))
    return trees_folded(gates, leaves).permute(1, 2, 0)


def _trees_in_triton(z: Tensor, leaves: Tensor, alpha: float) -> Tensor:
    from tabgrove.node.triton_kernels import TritonTrees

    result: Tensor = TritonTrees.apply(z, leaves, alpha)
    return result


ON_GPU = CheckedKernel("NODE's trees", _trees_in_triton, _trees_by_rows_last)


class ObliviousTrees(nn.Module):
    """One layer: [rows, inputs] to [rows, trees, outputs], or summed over the trees.

    Selector `tree * depth + level` is a column of `logits`. With `gumbel`, selectors and gates
    are softmax, and in training they get Gumbel noise from `generator`. With `hard`, they
    become an argmax outside training.
    """

    hard = False  # for a layer that was pickled without it

    def __init__(
        self,
        *,
        n_inputs: int,
        n_trees: int,
        depth: int,
        n_outputs: int,
        alpha: float = 1.5,
        gumbel: bool = False,
        hard: bool = False,
        fused: bool = True,
    ) -> None:
        super().__init__()
        self.depth, self.alpha, self.gumbel, self.fused = depth, alpha, gumbel, fused
        self.hard = hard
        self.logits = nn.Parameter(torch.zeros(n_inputs, n_trees * depth))
        self.thresholds = nn.Parameter(torch.zeros(n_trees * depth))
        self.log_temperatures = nn.Parameter(torch.zeros(n_trees * depth))
        self.leaves = nn.Parameter(torch.zeros(n_trees, 2**depth, n_outputs))

    def forward(
        self, x: Tensor, *, summed: bool = False, generator: torch.Generator | None = None
    ) -> Tensor:
        if x.ndim != 2 or x.shape[1] != len(self.logits):  # the kernels do not check bounds
            raise ValueError(f"Expected [rows, {len(self.logits)}]; got {list(x.shape)}.")
        (logits, log_temperatures), noise = self.choosing_weights(), None
        if self.gumbel and self.training:
            logits = logits - (-_uniform(logits.shape, x, generator).log()).log()
            noise = _uniform((len(x), len(self.thresholds)), x, generator).logit()
        has_kernel = self.alpha in (1, 1.5, 2) and self.depth <= _DEEPEST_ON_GPU
        forms = Implementations(self._plain, self._fused, self._on_gpu if has_kernel else None)
        return forms.choose(x, logits, fused=self.fused)(x, logits, log_temperatures, noise, summed)

    def choosing_weights(self) -> tuple[Tensor, Tensor]:
        """Return the logits and log temperatures in force. A very cold softmax is an argmax."""
        if self.training or not self.hard:
            return self.logits, self.log_temperatures
        is_best = functional.one_hot(self.logits.argmax(0), len(self.logits)).T
        return (is_best - 1).to(self.logits) * _COLD, torch.full_like(self.thresholds, -_COLD)

    def _fused(
        self,
        x: Tensor,
        logits: Tensor,
        log_temperatures: Tensor,
        noise: Tensor | None,
        summed: bool,
    ) -> Tensor:
        parts = (entmax(logits, self.alpha, 0), self.thresholds, log_temperatures)
        return fused_trees(x, *parts, self.leaves, alpha=self.alpha, summed=summed, noise=noise)

    def _on_gpu(
        self,
        x: Tensor,
        logits: Tensor,
        log_temperatures: Tensor,
        noise: Tensor | None,
        summed: bool,
    ) -> Tensor:
        """The thresholds and temperatures go into the matrix product, whose factors are small."""
        with torch.autocast(x.device.type, enabled=False):
            sharpness = (-log_temperatures).exp()
            selectors = entmax_in_torch(logits, self.alpha, 0) * sharpness
            z = torch.addmm((self.thresholds * sharpness)[:, None], selectors.T, x.T, beta=-1)
            out: Tensor = ON_GPU(z if noise is None else z + noise.T, self.leaves, self.alpha)
        return out.sum(0).T if summed else out.permute(2, 0, 1)

    def _plain(
        self,
        x: Tensor,
        logits: Tensor,
        log_temperatures: Tensor,
        noise: Tensor | None,
        summed: bool,
    ) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 would blur the cuts
            choices = x.to(logits.dtype) @ entmax_plain(logits, self.alpha, 0)
            z = (choices - self.thresholds) / log_temperatures.exp()
            gates = entmax_gate(z if noise is None else z + noise, self.alpha)
            out = trees_folded(gates.unflatten(1, (-1, self.depth)), self.leaves)
        return out.sum(1) if summed else out


class TreeStack(nn.Module):
    """Dense layers: [rows, inputs] to [rows, outputs].

    The result is `bias + scale * (sum of every tree's first outputs)`; the paper's mean is a
    scale of 1 / trees. A layer reads the inputs and the newest outputs of earlier layers, as many
    as it has room for.

    A selector's weights are never negative, so it can cut on a + b but not on a - b. `mirrored`
    lifts that by offering every input twice, the second time negated.
    """

    bias: Tensor

    def __init__(
        self,
        layers: list[ObliviousTrees],
        *,
        bias: Tensor,
        scale: float,
        mirrored: bool = False,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.layers = layers
        self.registered = nn.ModuleList(layers)
        self.register_buffer("bias", bias)
        self.scale, self.mirrored, self.input_dropout = scale, mirrored, input_dropout
        self.generator: torch.Generator | None = None  # for dropout and noise

    def forward(self, x: Tensor) -> Tensor:
        x = torch.cat([x, -x], dim=1) if self.mirrored else x
        total, earlier = x.new_zeros(()), x[:, :0]
        for layer in self.layers:
            room = len(layer.logits) - x.shape[1]
            inputs = torch.cat([x, earlier[:, -room:]], dim=1) if room else x
            if self.input_dropout and self.training:
                kept = _uniform(inputs.shape, x, self.generator) >= self.input_dropout
                inputs = inputs * kept / (1 - self.input_dropout)
            if layer is self.layers[-1]:
                total = total + layer(inputs, summed=True, generator=self.generator)
            else:
                out = layer(inputs, generator=self.generator)
                total = total + out[..., : len(self.bias)].sum(1)
                earlier = torch.cat([earlier, out.flatten(1)], dim=1)
        return torch.add(self.bias, total, alpha=self.scale)


def _uniform(shape: tuple[int, ...], like: Tensor, generator: torch.Generator | None) -> Tensor:
    draws = torch.rand(shape, generator=generator, device=like.device, dtype=like.dtype)
    return draws.clamp_(1e-6, 1 - 1e-6)
