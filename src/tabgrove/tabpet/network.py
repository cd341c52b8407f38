"""A design and its weights, laid out for the kernels."""

import threading
from collections.abc import Mapping

import numpy as np

from tabgrove.arrays import Arrays, Floats, aligned_empty, aligned_zeros
from tabgrove.neural.lookup import table_of
from tabgrove.neural.noise import dropout_factors
from tabgrove.runtime.products import LANES, room_for_products
from tabgrove.tabpet import running
from tabgrove.tabpet.attention import QUERIES_AT_ONCE
from tabgrove.tabpet.design import MLP_UNITS, REFERENCE_ROWS, Design
from tabgrove.tabpet.program import Program, program_for
from tabgrove.tabpet.running import Batch, Gradients, Network
from tabgrove.tabpet.tokens import Tokens, table_sources
from tabgrove.tabpet.weights import EMBEDDINGS


def offsets_of(weights: Arrays) -> dict[str, int]:
    """Return where each array begins when they are joined in their order."""
    sizes = [0, *(array.size for array in weights.values())]
    return dict(zip(weights, np.cumsum(sizes).tolist(), strict=False))


def new_network(
    design: Design,
    program: Program,
    offsets: Mapping[str, int],
    flat: Floats,
    dropouts: tuple[float, float] = (0.0, 0.0),
) -> Network:
    """Return a network whose table of embeddings is still to be filled."""
    n_blocks = design.n_blocks_run * (design.backbone == "saint")
    return Network(
        program,
        Tokens.of(design, offsets),
        design.n_heads,
        flat,
        aligned_zeros(*table_sources(design).shape),
        aligned_zeros(n_blocks, 2 * design.width, REFERENCE_ROWS),
        *map(dropout_factors, dropouts),
    )


def new_gradients(net: Network, of_weights: Floats) -> Gradients:
    others = (aligned_zeros(len(of_weights), *each.shape) for each in (net.table, net.references))
    return Gradients(of_weights, *others)


def new_room(net: Network) -> Floats:
    """Return working space that is enough for any one operation."""
    shapes = {(each["n_units"], each["n_tokens"]) for each in net.program.values}
    of_products = max(room_for_products(LANES * n, n_units).size for n_units, n in shapes)
    of_attention = 2 * max(QUERIES_AT_ONCE * net.tokens.n_tokens, REFERENCE_ROWS + 1, MLP_UNITS)
    return aligned_zeros(max(of_products, LANES * of_attention))


class Predictor:
    """It gives what one layer makes of rows, with the same bits in any batch."""

    def __init__(self, design: Design, weights: Arrays, layer: str) -> None:
        own = {name: array for name, array in weights.items() if not name.startswith(EMBEDDINGS)}
        offsets, flat = offsets_of(own), np.concatenate([array.ravel() for array in own.values()])
        program = program_for(design, own, offsets, layer, learns=False)
        self._net, self._kept = new_network(design, program, offsets, flat), threading.local()
        self._net.table[:] = table_of(weights, EMBEDDINGS)[table_sources(design)]
        for _ in self._net.references:  # each pass puts one more block's references right
            self._run(weights["references"], REFERENCE_ROWS)

    def __call__(self, inputs: Floats) -> Floats:
        """Return [rows, units, tokens]."""
        return self._run(inputs, 0)

    def _run(self, inputs: Floats, n_references: int) -> Floats:
        net, program = self._net, self._net.program
        if not hasattr(self._kept, "arrays"):
            self._kept.arrays = aligned_empty(program.arena_size), new_room(net)
        shape = program.values[program.result].tolist()[:2]
        out = np.empty((len(inputs), *shape), np.float32)
        inputs = np.ascontiguousarray(inputs.clip(-1e6, 1e6))  # unscaled ones could overflow
        batch = Batch(inputs, np.arange(len(inputs)), n_references, 0)
        arena, room = self._kept.arrays
        running.predict(net, batch, arena, room, out)
        return out
