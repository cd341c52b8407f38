"""From a tile's rows to its tokens, and back. `backbones.Tokens` is the twin.

An entry of an embedding is a whole line here, so a row's token mixes two lines. Squares of sixteen
rows and units are then turned, to put the rows into the lanes.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.neural.lookup import KNOTS, Places, locate
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import (
    Lanes,
    after,
    at_least,
    clip,
    dot,
    fma,
    skip,
    splat,
    tiles,
    transpose_square,
)
from tabgrove.runtime.products import LANES
from tabgrove.tabpet.design import MLP_UNITS, Design
from tabgrove.tabpet.kernels import clear, moments_of


class Tokens(NamedTuple):
    n_tokens: int
    width: int  # of the embeddings, which the encodings follow
    places: Places  # by input that is looked up; the offsets count lines of the table
    order: Ints  # of those inputs, by their token
    starts: Ints  # [tokens + 1], in that order
    mlp_inputs: Ints
    mlp_tokens: Ints
    encodings: Floats  # [2k, tokens but CLS]; empty if they are learned
    first_at: int  # these are places among the flat weights
    second_at: int
    bias_at: int
    encodings_at: int

    @classmethod
    def of(cls, design: Design, offsets: Mapping[str, int]) -> "Tokens":
        n_mlps, sizes = design.n_mlps, _lines_by_input(design)
        inputs, tokens = design.embedded_inputs, design.tokens_of_inputs
        of_inputs = Places._make(
            part[:: design.embedding_width].copy() for part in design.lookups.places
        )
        return cls(
            design.n_tokens,
            design.embedding_width,
            of_inputs._replace(sources=inputs[n_mlps:].copy(), offsets=np.cumsum(sizes) - sizes),
            order=np.argsort(tokens[n_mlps:], kind="stable"),
            starts=np.searchsorted(np.sort(tokens[n_mlps:]), np.arange(design.n_tokens + 1)),
            mlp_inputs=inputs[:n_mlps].copy(),
            mlp_tokens=tokens[:n_mlps].copy(),
            encodings=design.token_encodings[: 0 if design.learns_encodings else None].copy(),
            first_at=offsets["tokens.first"],
            second_at=offsets["tokens.second"],
            bias_at=offsets["tokens.bias"],
            encodings_at=offsets.get("tokens.encodings", 0),
        )


def table_sources(design: Design) -> Ints:
    """Return [lines, padded width]: where each cell of our table is in `lookup.table_of`'s."""
    sizes, width = _lines_by_input(design), design.embedding_width
    entries = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    cells = np.repeat(design.lookups.places.offsets.reshape(-1, width), sizes, axis=0)
    return np.pad(cells + entries[:, None], [(0, 0), (0, -width % LANES)], constant_values=-1)


def _lines_by_input(design: Design) -> Ints:
    return np.where(design.lookups.n_levels > 0, design.lookups.n_levels, KNOTS)


@bare_kernel
def embed(
    own: Tokens,
    weights: Floats,
    table: Floats,  # [lines, padded width]
    inputs: Floats,
    numbers: Ints,  # the tile's rows
    room: Floats,
    out: Floats,  # with room for its units to be padded
) -> None:
    line, stride, places, n = table.shape[1], out.shape[1], own.places, own.n_tokens
    for token in range(n):
        clear(room[: LANES * line])
        for i in own.order[own.starts[token] : own.starts[token + 1]]:
            for lane in range(len(numbers)):
                low, high, along = _entries(places, i, inputs[numbers[lane]])
                below, above = tiles(table[low], LANES), tiles(table[high], LANES)
                into = skip(tiles(room, LANES), lane * line)
                for t in range(line // LANES):
                    into[t] += fma(above[t] - below[t], along, below[t])
        for unit in range(0, line, LANES):
            into = skip(tiles(out, LANES), unit * stride + token * LANES)
            transpose_square(skip(tiles(room, LANES), unit), line, into, stride)
    for unit in range(own.width):
        for token in range(n):
            tiles(out[unit], LANES)[token] += weights[own.bias_at + unit * n + token]
    n_columns = own.encodings.shape[1]
    for k in range(len(out) - own.width):
        into = tiles(out[own.width + k], LANES)
        known = (
            own.encodings[k] if len(own.encodings) else weights[own.encodings_at + k * n_columns :]
        )
        into[0] = splat(into, 0)
        for column in range(n_columns):
            into[n - n_columns + column] = splat(into, known[column])
    for i in range(len(own.mlp_inputs)):
        _fill_hidden(own, weights, i, inputs, numbers, room)
        for unit in range(own.width):
            second, into = weights[_second_at(own, i, unit) :], tiles(out[unit], LANES)
            total = into[own.mlp_tokens[i]]
            for h in range(MLP_UNITS):
                total = fma(tiles(room, LANES)[h], second[h], total)
            into[own.mlp_tokens[i]] = total


@bare_kernel
def embed_back(
    own: Tokens,
    weights: Floats,
    inputs: Floats,
    numbers: Ints,
    room: Floats,
    d_out: Floats,
    d_weights: Floats,
    d_table: Floats,
) -> None:
    line, stride, places, n = d_table.shape[1], d_out.shape[1], own.places, own.n_tokens
    ones, n_columns = splat(tiles(room, LANES), 1), own.encodings.shape[1]
    for token in range(n):
        for unit in range(0, line, LANES):
            source = skip(tiles(d_out, LANES), unit * stride + token * LANES)
            transpose_square(source, stride, skip(tiles(room, LANES), unit), line)
        for i in own.order[own.starts[token] : own.starts[token + 1]]:
            for lane in range(len(numbers)):
                low, high, along = _entries(places, i, inputs[numbers[lane]])
                d_token = skip(tiles(room, LANES), lane * line)
                for t in range(line // LANES):
                    tiles(d_table[low], LANES)[t] += d_token[t] - d_token[t] * along
                    tiles(d_table[high], LANES)[t] += d_token[t] * along
    for unit in range(own.width):
        for token in range(n):
            d_weights[own.bias_at + unit * n + token] += dot(tiles(d_out[unit], LANES)[token], ones)
    for k in range(0 if len(own.encodings) else len(d_out) - own.width):
        for column in range(n_columns):
            d_encoding = tiles(d_out[own.width + k], LANES)[n - n_columns + column]
            d_weights[own.encodings_at + k * n_columns + column] += dot(d_encoding, ones)
    for i in range(len(own.mlp_inputs)):
        x = _fill_hidden(own, weights, i, inputs, numbers, room)
        for h in range(MLP_UNITS):
            hidden, d_hidden = tiles(room, LANES)[h], splat(ones, 0)
            for unit in range(own.width):
                at, d_token = (
                    _second_at(own, i, unit) + h,
                    tiles(d_out[unit], LANES)[own.mlp_tokens[i]],
                )
                d_weights[at] += dot(d_token, hidden)
                d_hidden = fma(d_token, weights[at], d_hidden)
            at, d_hidden = own.first_at + i * MLP_UNITS + h, d_hidden * at_least(hidden, 1e-30)
            d_weights[at] += dot(d_hidden, ones)
            d_weights[at + len(own.mlp_inputs) * MLP_UNITS] += dot(d_hidden, x)


@bare_kernel
def pass_numbers(inputs: Floats, numbers: Ints, out: Floats) -> None:
    """Give TabTransformer's MLP the first inputs: layer-normed, and then as they are."""
    n, view = len(out) // 2, tiles(out, LANES)
    clear(out)
    for lane in range(len(numbers)):
        for column in range(n):
            out[n + column, lane] = inputs[numbers[lane], column]
    mean, inverse = moments_of(after(view, n), n, 1)
    for column in range(n):
        view[column] = (view[n + column] - mean) * inverse


@helper
def _entries(places: Places, i: int, row: Floats) -> tuple[int, int, float]:
    place = row[places.sources[i]] * places.gains[i] + places.shifts[i]
    below, above, along = locate(place, places.lasts[i])
    return places.offsets[i] + below, places.offsets[i] + above, along


@helper
def _second_at(own: Tokens, i: int, unit: int) -> int:
    return own.second_at + (i * own.width + unit) * MLP_UNITS


@helper
def _fill_hidden(
    own: Tokens, weights: Floats, i: int, inputs: Floats, numbers: Ints, room: Floats
) -> Lanes:
    """Put the hidden layer of one number's MLP into `room`, and return the number."""
    for lane in range(LANES):
        room[lane] = inputs[numbers[lane], own.mlp_inputs[i]] if lane < len(numbers) else 0
    x, biases = tiles(room, LANES)[0], weights[own.first_at + i * MLP_UNITS :]
    slopes = biases[len(own.mlp_inputs) * MLP_UNITS :]
    for h in range(MLP_UNITS):
        tiles(room, LANES)[h] = clip(fma(x, slopes[h], biases[h]), 0, np.inf)
    return x
