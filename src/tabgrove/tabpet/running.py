"""Carrying out a program on one tile of rows, forward and backward."""

from typing import NamedTuple

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import as_matrix, splat, tiles
from tabgrove.runtime.products import LANES
from tabgrove.tabpet import attention, kernels, program, tokens
from tabgrove.tabpet.attention import References
from tabgrove.tabpet.kernels import Dropout
from tabgrove.tabpet.program import Program
from tabgrove.tabpet.tokens import Tokens


class Network(NamedTuple):
    program: Program
    tokens: Tokens
    n_heads: int
    weights: Floats  # flat
    table: Floats  # of the embeddings, as `tokens.embed` reads it
    references: Floats  # [SAINT's blocks, 2 * width, REFERENCE_ROWS]: keys and values
    attention_dropout: Floats  # these two are from `dropout_factors`
    dropout: Floats


class Batch(NamedTuple):
    inputs: Floats  # [any rows, inputs]
    numbers: Ints  # of the rows in the batch
    n_references: int  # its first rows, which SAINT's others attend to; 0 keeps the stored ones
    seed: int


class Gradients(NamedTuple):
    """Each has a first axis for the parts of a batch."""

    weights: Floats
    table: Floats
    references: Floats


@helper
def place_of(own: Program, number: int, is_gradient: bool) -> tuple[int, int, int]:
    """Return where a value or its gradient begins, and its shape. `program.NONE` has no units."""
    value = own.values[number]
    at = value.gradient_at if is_gradient else value.at
    return at, value.n_units * (number >= 0), (value.n_tokens | 1) * LANES


@bare_kernel
def forward(
    net: Network, first: int, last: int, batch: Batch, tile: int, arena: Floats, room: Floats
) -> None:
    """Carry out the operations from `first` to `last`."""
    own, weights = net.program, net.weights
    numbers = batch.numbers[tile * LANES : (tile + 1) * LANES]
    for number in range(first, last):
        step = own.operations[number]
        x = as_matrix(arena, *place_of(own, step.x, False))
        y = as_matrix(arena, *place_of(own, step.y, False))
        out, n = as_matrix(arena, *place_of(own, step.out, False)), own.values[step.x].n_tokens
        of_weights, of_units = _dropouts(net, batch, tile, number)
        if step.kind == program.LINEAR:
            kernels.linear(weights[step.first :], weights[step.second :], x, y, n, out)
        elif step.kind == program.NORM:
            kernels.normalise(weights[step.first :], weights[step.second :], x, n, out)
        elif step.kind == program.GATE:
            kernels.gate(x, n, of_units, out)
        elif step.kind == program.RELU:
            kernels.rectify(x, x, step.first > 0, of_units, out)
        elif step.kind == program.COPY:
            kernels.copy(x, n, step.first, out, own.values[step.out].n_tokens, False)
        elif step.kind == program.ATTEND:
            n_keys = own.values[step.y].n_tokens
            attention.attend(x, n, y, n_keys, net.n_heads, of_weights, room, out)
        elif step.kind == program.TOKENS:
            tokens.embed(net.tokens, weights, net.table, batch.inputs, numbers, room, out)
        elif step.kind == program.NUMBERS:
            tokens.pass_numbers(batch.inputs, numbers, out[step.first :])
        elif step.kind == program.SHARE:
            for unit in range(len(x) if tile * LANES < batch.n_references else 0):
                tiles(net.references[step.first, unit], LANES)[tile] = tiles(x, LANES)[unit]
        else:
            references = _references(net, batch, tile, step.first)
            attention.attend_rows(x, y, references, net.n_heads, of_weights, room, out)


@bare_kernel
def backward(
    net: Network,
    first: int,
    last: int,
    batch: Batch,
    tile: int,
    arena: Floats,
    room: Floats,
    gradients: Gradients,
    part: int,
) -> None:
    """Go back from `last` to `first`, and add to that part's gradients."""
    own, weights, d_weights = net.program, net.weights, gradients.weights[part]
    numbers = batch.numbers[tile * LANES : (tile + 1) * LANES]
    for number in range(last - 1, first - 1, -1):
        step = own.operations[number]
        x = as_matrix(arena, *place_of(own, step.x, False))
        y = as_matrix(arena, *place_of(own, step.y, False))
        d_x = as_matrix(arena, *place_of(own, step.x, True))
        d_y = as_matrix(arena, *place_of(own, step.y, True))
        d_out, n = as_matrix(arena, *place_of(own, step.out, True)), own.values[step.x].n_tokens
        matrix = weights[step.first :]
        d_first, d_second = d_weights[step.first :], d_weights[step.second :]
        of_weights, of_units = _dropouts(net, batch, tile, number)
        if not step.adds and step.kind in (program.NORM, program.COPY):
            kernels.clear(d_x)
        if step.kind == program.LINEAR:
            kernels.linear_back(matrix, x, n, d_out, room, d_first, d_second, step.adds > 0, d_x)
        elif step.kind == program.NORM:
            kernels.normalise_back(matrix, x, n, d_out, room, d_first, d_second, d_x)
        elif step.kind == program.GATE:
            kernels.gate_back(x, n, of_units, d_out, d_x)
        elif step.kind == program.RELU:
            kernels.rectify(x, d_out, step.first > 0, of_units, d_x)
        elif step.kind == program.COPY:
            kernels.copy(d_x, n, step.first, d_out, own.values[step.out].n_tokens, True)
        elif step.kind == program.ATTEND:
            n_keys = own.values[step.y].n_tokens
            attention.attend_back(x, n, y, n_keys, net.n_heads, of_weights, room, d_out, d_x, d_y)
        elif step.kind == program.TOKENS:
            d_table = gradients.table[part]
            tokens.embed_back(
                net.tokens, weights, batch.inputs, numbers, room, d_out, d_weights, d_table
            )
        elif step.kind == program.SHARE and tile * LANES < batch.n_references:
            _collect(gradients.references, step.first, tile, d_x)
        elif step.kind == program.ATTEND_ROWS:
            references = _references(net, batch, tile, step.first)
            d_references = gradients.references[part, step.first]
            attention.attend_rows_back(
                x, y, references, net.n_heads, of_weights, room, d_out, d_x, d_y, d_references
            )


@bare_kernel
def predict(net: Network, batch: Batch, arena: Floats, room: Floats, out: Floats) -> None:
    """Fill `out`, [rows, units, tokens], with the program's result."""
    for tile in range(-(-len(out) // LANES)):
        forward(net, 0, len(net.program.operations), batch, tile, arena, room)
        result = as_matrix(arena, *place_of(net.program, net.program.result, False))
        for lane in range(min(LANES, len(out) - tile * LANES)):
            for unit in range(len(result)):
                for token in range(out.shape[2]):
                    out[tile * LANES + lane, unit, token] = result[unit, token * LANES + lane]


@helper
def _dropouts(net: Network, batch: Batch, tile: int, number: int) -> tuple[Dropout, Dropout]:
    seed = batch.seed + (tile << 40) + (number << 24)
    return Dropout(net.attention_dropout, seed), Dropout(net.dropout, seed)


@helper
def _references(net: Network, batch: Batch, tile: int, block: int) -> References:
    n_own = max(0, min(LANES, batch.n_references - tile * LANES))
    return References(net.references[block], batch.n_references or net.references.shape[2], n_own)


@helper
def _collect(d_references: Floats, block: int, tile: int, d_pairs: Floats) -> None:
    """Move what all the parts have found for these references to their own gradient."""
    for part in range(len(d_references)):
        for unit in range(len(d_pairs)):
            found = tiles(d_references[part, block, unit], LANES)
            tiles(d_pairs, LANES)[unit] += found[tile]
            found[tile] = splat(found, 0)
