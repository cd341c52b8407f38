"""Tab-PET's training steps as kernels. A tile of rows goes forward and back in cache."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Arrays, Floats, Ints, aligned_zeros
from tabgrove.losses.objective import Outputs, weighted_loss
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.embedding_steps import Embedded, curve_back, fill_curve
from tabgrove.neural.kernel_learner import MOST_PARTS, KernelLearner, Stretch, in_slices
from tabgrove.neural.lookup import KNOTS
from tabgrove.neural.settings import Schedule
from tabgrove.neural.updates import update
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import as_matrix, tiles
from tabgrove.runtime.products import LANES
from tabgrove.runtime.teams import Team, claim_part, own_part
from tabgrove.tabpet import running
from tabgrove.tabpet.design import REFERENCE_ROWS, Design
from tabgrove.tabpet.kernels import clear
from tabgrove.tabpet.network import Predictor, new_gradients, new_network, new_room
from tabgrove.tabpet.program import program_for
from tabgrove.tabpet.running import Batch, Gradients, Network, place_of
from tabgrove.tabpet.weights import EMBEDDINGS


class Training(NamedTuple):
    net: Network
    gradients: Gradients
    embedded: Embedded
    arenas: Floats  # one for each part of a batch; for SAINT, whose tiles wait, one for each tile


class TabPETLearner(KernelLearner):
    def __init__(
        self,
        schedule: Schedule,
        rows: BagRows,
        design: Design,
        start: Arrays,
        dropouts: tuple[float, float],
    ) -> None:
        largest = rows.shuffler.largest_batch
        n_parts = min(MOST_PARTS, max(1, -(-(largest - 1) // LANES)))
        n_weights = sum(array.size for name, array in start.items() if name.endswith(".weight"))
        super().__init__(
            schedule,
            rows,
            start,
            n_parts={name: n_parts for name in start if not name.startswith(EMBEDDINGS)},
            most_threads=n_parts,
            work_per_row=n_weights * max(1, design.n_tokens) + design.width * design.n_tokens**2,
        )
        offsets, parameters = self.flat.offsets, self.flat.parameters
        program = program_for(design, start, offsets, "head", learns=True)
        net = new_network(design, program, offsets, parameters.weights, dropouts)
        self._design, self._drops = design, any(dropouts)
        self._training = Training(
            net,
            new_gradients(net, parameters.gradients),
            Embedded.of(design.lookups, self.flat, EMBEDDINGS, 0),
            aligned_zeros(
                -(-largest // LANES) if len(net.references) else n_parts, program.arena_size
            ),
        )
        self._workspaces = defaultdict[int, tuple[Floats, Outputs]](
            lambda: (new_room(net), Outputs.room(rows.objective, LANES))
        )

    def kernel_for(self, stretch: Stretch) -> Callable[[int, Team], None]:
        seeds = np.zeros(len(stretch.rate_factors), np.int64)
        if self._drops:
            seeds = self.rows.shuffler.rng.integers(2**62, size=len(seeds))
        shared = stretch, self._training, seeds
        return lambda seat, team: _run_steps(team, *shared, *self._workspaces[seat])

    def predict(self, weights: Arrays, inputs: Floats) -> Floats:
        return in_slices(Predictor(self._design, weights, "head"), inputs)[..., 0]


@bare_kernel
def _run_steps(
    team: Team, stretch: Stretch, own: Training, seeds: Ints, room: Floats, outputs: Outputs
) -> None:
    net, cuts, n_parts = own.net, own.net.program.cuts, len(own.gradients.weights)
    turn, n_inputs = len(cuts) - 2, len(net.tokens.order)  # the phase that holds the loss
    for step in range(len(stretch.cuts) - 1):
        numbers = stretch.order[stretch.cuts[step] : stretch.cuts[step + 1]]
        batch = Batch(stretch.rows.inputs, numbers, min(REFERENCE_ROWS, len(numbers)), seeds[step])
        while claim_part(team, n_inputs):
            _fill_table(own, own_part(team))
        for phase in range(2 * turn + 1):
            piece = min(phase, 2 * turn - phase)
            first, last = cuts[piece], cuts[piece + 1]
            while claim_part(team, n_parts):
                part = own_part(team)
                for tile in range(part, -(-len(numbers) // LANES), n_parts):
                    arena = own.arenas[tile if turn else part]
                    if phase <= turn:
                        running.forward(net, first, last, batch, tile, arena, room)
                    if phase == turn:
                        stretch.losses[part] += _loss(stretch, net, numbers, tile, arena, outputs)
                    if phase >= turn:
                        running.backward(
                            net, first, last, batch, tile, arena, room, own.gradients, part
                        )
        while claim_part(team, n_inputs):
            _table_back(own, own_part(team))
        update(
            team, stretch.parameters, stretch.steps_before + step + 1, stretch.rate_factors[step]
        )


@bare_kernel
def _loss(
    stretch: Stretch, net: Network, numbers: Ints, tile: int, arena: Floats, outputs: Outputs
) -> float:
    raw = as_matrix(arena, *place_of(net.program, net.program.result, False))
    d_raw = as_matrix(arena, *place_of(net.program, net.program.result, True))
    for output in range(len(raw)):
        tiles(outputs.raw, LANES)[output] = tiles(raw, LANES)[output]
    own = numbers[tile * LANES : (tile + 1) * LANES]
    loss = weighted_loss(stretch.objective, stretch.rows, own, 1 / len(numbers), outputs)
    for output in range(len(raw)):
        tiles(d_raw, LANES)[output] = tiles(outputs.slopes, LANES)[output]
    return loss


@bare_kernel
def _fill_table(own: Training, i: int) -> None:
    """Bring one input's lines up to date with the weights."""
    embedded, width, lines = own.embedded, own.net.tokens.width, own.net.table[_lines_of(own, i)]
    for unit in range(width):
        offset = embedded.places.offsets[i * width + unit]
        if offset < embedded.curves.size:
            fill_curve(embedded, offset // KNOTS)
            entries = embedded.curves[offset // KNOTS]
        else:
            entries = embedded.levels[offset - embedded.curves.size :]
        for entry in range(len(lines)):
            lines[entry, unit] = entries[entry]


@bare_kernel
def _table_back(own: Training, i: int) -> None:
    embedded, width, d_tables = own.embedded, own.net.tokens.width, own.gradients.table
    lines = d_tables[0, _lines_of(own, i)]
    for part in range(1, len(d_tables)):
        others = d_tables[part, _lines_of(own, i)]
        for at in range(others.size // LANES):
            tiles(lines, LANES)[at] += tiles(others, LANES)[at]
        clear(others)
    for unit in range(width):
        offset = embedded.places.offsets[i * width + unit]
        if offset < embedded.curves.size:
            d_entries = embedded.curves[offset // KNOTS]
        else:
            d_entries = embedded.d_levels[offset - embedded.curves.size :]
        for entry in range(len(lines)):
            d_entries[entry] = lines[entry, unit]
        if offset < embedded.curves.size:
            curve_back(embedded, offset // KNOTS)
    clear(lines)


@helper
def _lines_of(own: Training, i: int) -> slice:
    places = own.net.tokens.places
    return slice(places.offsets[i], places.offsets[i] + int(places.lasts[i]) + 1)
