"""NODE's layer as its paper computes it: the peer of our kernels."""

import torch
from torch import Tensor

from tabgrove.neural.torch.entmax import entmax, entmax_gate
from tabgrove.node.layers import ObliviousTrees


def as_in_the_paper(layer: ObliviousTrees, x: Tensor) -> Tensor:
    """The mean over trees, through a [rows, trees, depth, leaves] tensor multiplied along depth."""
    z = (x @ entmax(layer.logits, 1.5, 0) - layer.thresholds) / layer.log_temperatures.exp()
    gates = entmax_gate(z, 1.5).unflatten(1, (-1, layer.depth))
    leaves, levels = (torch.arange(n, device=x.device) for n in (2**layer.depth, layer.depth))
    bits = (leaves >> levels[:, None]) & 1
    sides = torch.stack([1 - bits, bits], dim=-1).float()
    matches = torch.einsum("rtds,dls->rtdl", torch.stack([1 - gates, gates], dim=-1), sides)
    return torch.einsum("rtl,tlo->rto", matches.prod(dim=2), layer.leaves).mean(1)
