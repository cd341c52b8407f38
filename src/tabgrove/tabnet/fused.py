"""The kernels as one differentiable function, with ghost batches spread over the idle cores."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tabgrove.runtime.threads import map_tasks
from tabgrove.tabnet import kernels
from tabgrove.tabnet.design import NO_MASKS, NO_PRIOR, Design
from tabgrove.tabnet.kernels import Saved, Scratch, Weights

_MOST_PARTS = 4  # of a batch, each with its own gradients; fixed, so that sums are reproducible


def ghost_batches(n_rows: int, most: int | None) -> list[tuple[int, int]]:
    """Of nearly equal sizes, and of two rows or more where there are two."""
    count = max(1, min(-(-n_rows // (most or n_rows)), n_rows // 2))
    return even_parts(n_rows, count)


def even_parts(n_rows: int, count: int) -> list[tuple[int, int]]:
    return list(pairwise(n_rows * i // count for i in range(count + 1)))


@dataclass
class Workspace:
    """Buffers for one batch. An encoder lends its own out from a forward pass to the backward."""

    capacity: int
    saved: list[Saved]
    scratch: list[Scratch]


@dataclass(frozen=True)
class Pass:
    design: Design
    ghosts: list[tuple[int, int]]
    space: Workspace
    returns_to: list[Workspace]

    @classmethod
    def begin(cls, design: Design, ghosts: list[tuple[int, int]], idle: list[Workspace]) -> Self:
        rows, space = max(stop - start for start, stop in ghosts), idle.pop() if idle else None
        if space is None or space.capacity < rows:
            space = Workspace(rows, [], [])
        while len(space.saved) < len(ghosts):
            space.saved.append(design.new_saved(space.capacity))
        while len(space.scratch) < min(len(ghosts), _MOST_PARTS):
            space.scratch.append(design.new_scratch(space.capacity))
        return cls(design, ghosts, space, idle)

    @property
    def parts(self) -> list[range]:
        count = min(len(self.ghosts), _MOST_PARTS)
        return [range(part, len(self.ghosts), count) for part in range(count)]


class FusedEncoder(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, run: Pass, features: Tensor, prior: Tensor | None, *parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        design, x = run.design, features.detach().contiguous().numpy()
        ctx.run, ctx.weights = run, Weights(*(each.detach().numpy() for each in parameters))
        ctx.set_materialize_grads(False)
        first_prior = NO_PRIOR if prior is None else prior.contiguous().numpy()
        decisions = np.empty((design.n_steps, design.n_d, x.shape[1]), np.float32)
        masks = np.empty((design.n_steps, design.n_groups, x.shape[1]), np.float32)

        def work(part: range) -> None:
            for ghost in part:
                kernels.forward(
                    design.wiring, ctx.weights, x, first_prior, *run.ghosts[ghost], True,
                    run.space.saved[ghost], decisions, masks,
                )  # fmt: skip

        map_tasks(work, run.parts)
        return torch.from_numpy(decisions), torch.from_numpy(masks)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_decisions: Tensor | None, d_masks: Tensor | None) -> Any:
        run, ctx.run = ctx.run, None
        if run is None:
            raise RuntimeError("The fused encoder goes backward once. Use fused=False.")
        design, n_rows = run.design, run.ghosts[-1][1]
        if d_decisions is None:
            d_decisions = torch.zeros(design.n_steps, design.n_d, n_rows)
        of_decisions = d_decisions.contiguous().numpy()
        of_masks = NO_MASKS if d_masks is None else d_masks.contiguous().numpy()
        d_features = np.empty((len(design.groups), n_rows), np.float32)

        def work(part: range) -> Weights:
            d_weights = Weights(*(np.zeros(each.shape, np.float32) for each in ctx.weights))
            for ghost in part:
                start, stop = run.ghosts[ghost]
                kernels.backward(
                    design.wiring, ctx.weights, run.space.saved[ghost], of_decisions, of_masks,
                    start, stop, run.space.scratch[part.start], d_weights, d_features,
                )  # fmt: skip
            return d_weights

        totals, *others = map_tasks(work, run.parts)
        for other in others:
            for total, part in zip(totals, other, strict=True):
                np.add(total, part, out=total)
        run.returns_to[:] = [run.space]
        return None, torch.from_numpy(d_features), None, *map(torch.from_numpy, totals)
