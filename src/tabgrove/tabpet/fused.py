"""The kernels as one differentiable torch operation, for a user's own loss or optimiser."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from tabgrove.arrays import Arrays, Floats, aligned_empty, aligned_zeros
from tabgrove.neural.kernel_learner import MOST_PARTS
from tabgrove.runtime.products import LANES
from tabgrove.runtime.threads import map_tasks
from tabgrove.tabpet import running
from tabgrove.tabpet.design import REFERENCE_ROWS, Design
from tabgrove.tabpet.network import new_gradients, new_network, new_room, offsets_of
from tabgrove.tabpet.program import program_for
from tabgrove.tabpet.running import Batch, Network
from tabgrove.tabpet.tokens import table_sources


class FusedTransformer:
    """Raw outputs in training, from weights in the order of `like` and the embeddings' table."""

    def __init__(self, design: Design, like: Arrays, dropouts: tuple[float, float]) -> None:
        offsets = offsets_of(like)
        program = program_for(design, like, offsets, "head", learns=True)
        self._net = new_network(design, program, offsets, aligned_zeros(0), dropouts)
        self._sources = torch.from_numpy(table_sources(design))

    def __call__(self, inputs: Tensor, weights: list[Tensor], table: Tensor, seed: int) -> Tensor:
        # The lines' padding is a spare entry, whose gradient here means nothing.
        lines = torch.where(self._sources < 0, 0, table[self._sources])
        flat = torch.cat([each.reshape(-1) for each in weights])
        out: Tensor = _Passes.apply(flat, lines, inputs, self._net, seed)
        return out


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, flat: Tensor, table: Tensor, inputs: Tensor, net: Network, seed: int
    ) -> Tensor:
        n_rows, references = len(inputs), np.zeros_like(net.references)
        net = net._replace(weights=_array(flat), table=_array(table), references=references)
        batch = Batch(_array(inputs), np.arange(n_rows), min(REFERENCE_ROWS, n_rows), seed)
        arenas = aligned_empty(-(-n_rows // LANES), net.program.arena_size)

        def run(piece: slice, tile: int, room: Floats, _: int) -> None:
            running.forward(net, piece.start, piece.stop, batch, tile, arenas[tile], room)

        _by_tiles(run, net, len(arenas), direction=1)
        ctx.saved = net, batch, arenas
        raw = _result(net, arenas, "at")
        return torch.tensor(raw.reshape(-1, raw.shape[2])[:n_rows])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        net, batch, arenas = ctx.saved
        del ctx.saved  # the way back overwrites the values, so it cannot be taken twice
        d_raw = _result(net, arenas, "gradient_at")
        d_raw[...] = np.pad(_array(d_out), [(0, -len(d_out) % LANES), (0, 0)]).reshape(d_raw.shape)
        gradients = new_gradients(net, aligned_zeros(MOST_PARTS, len(net.weights)))

        def run(piece: slice, tile: int, room: Floats, part: int) -> None:
            shared = piece.start, piece.stop, batch, tile, arenas[tile], room
            running.backward(net, *shared, gradients, part)

        _by_tiles(run, net, len(arenas), direction=-1)
        sums = (torch.from_numpy(each.sum(axis=0)) for each in gradients[:2])
        return *sums, None, None, None


def _by_tiles(
    run: Callable[[slice, int, Floats, int], None], net: Network, n_tiles: int, direction: int
) -> None:
    rooms = [new_room(net) for _ in range(min(MOST_PARTS, n_tiles))]
    for first, last in list(pairwise(net.program.cuts.tolist()))[::direction]:

        def run_part(part: int, piece: slice = slice(first, last)) -> None:
            for tile in range(part, n_tiles, len(rooms)):
                run(piece, tile, rooms[part], part)

        map_tasks(run_part, range(len(rooms)))


def _result(net: Network, arenas: Floats, place: str) -> Floats:
    """Return a view [tiles, LANES, outputs]."""
    value = net.program.values[net.program.result]
    cells = arenas[:, value[place] : value[place] + value["n_units"] * LANES]
    return cells.reshape(len(arenas), -1, LANES).swapaxes(1, 2)


def _array(tensor: Tensor) -> Floats:
    return tensor.detach().contiguous().numpy()
