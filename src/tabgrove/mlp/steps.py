"""The MLP's training steps as kernels. `layers.py` has the twin.

Some rows at a time go forward and back through every layer, while they are in cache.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Arrays, Floats, Ints, aligned_zeros
from tabgrove.losses.objective import Objective, Outputs, weighted_loss
from tabgrove.mlp.model import MLPModel
from tabgrove.mlp.randomness import NOISE_STARTS, dropout_pattern
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.embedding_steps import Embedded, embed, embed_back
from tabgrove.neural.kernel_learner import MOST_PARTS, KernelLearner, Stretch, in_slices
from tabgrove.neural.lookup import Lookups
from tabgrove.neural.settings import Schedule
from tabgrove.neural.updates import update
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.lanes import dot, exp, fma, skip, splat, tiles
from tabgrove.runtime.products import LANES, add_products, multiply, padded, room_for_products
from tabgrove.runtime.teams import Team, claim_part, own_part

_ROWS_AT_ONCE = 128
_WIDTH = 8


class Layers(NamedTuple):
    """Where the layers are among the flat weights."""

    n_members: int
    sizes: Ints  # of the features, of each hidden layer, and of the outputs
    weights_at: Ints
    biases_at: Ints
    scales_at: int
    noise: Floats  # the dropout's pattern, or empty


class Workspace(NamedTuple):
    """One thread's arrays. Their last axis is the rows."""

    features: Floats  # [features]: the first layer's inputs, scaled
    hidden: Floats  # [hidden layers, width]: the next layer's inputs, scaled
    slopes: Floats  # [hidden layers, width]: their derivatives by the sums before the SiLU
    d_inputs: Floats  # [2, features or width], which the layers use in turn
    room: Floats
    outputs: Outputs


class MLPLearner(KernelLearner):
    def __init__(
        self, schedule: Schedule, rows: BagRows, lookups: Lookups, start: Arrays, dropout: float
    ) -> None:
        matrices = [array for name, array in start.items() if name.startswith("weights.")]
        largest = rows.shuffler.largest_batch
        n_parts = min(MOST_PARTS, max(1, -(-(largest - 1) // _ROWS_AT_ONCE)))
        super().__init__(
            schedule,
            rows,
            start,
            n_parts={name: n_parts for name in start if not name.startswith("embeddings.")},
            most_threads=n_parts,
            work_per_row=sum(matrix.size for matrix in matrices),
        )
        n_layers, offsets = len(matrices), self.flat.offsets
        n_members, width, n_features = start["weights.0"].shape
        noise = dropout_pattern(dropout, n_members * width * largest + LANES) if dropout else ()
        self._layers = Layers(
            n_members,
            sizes=np.array([n_features, *[width] * (n_layers - 1), rows.task.n_outputs]),
            weights_at=np.array([offsets[f"weights.{layer}"] for layer in range(n_layers)]),
            biases_at=np.array([offsets[f"biases.{layer}"] for layer in range(n_layers)]),
            scales_at=offsets["scales"],
            noise=np.asarray(noise, np.float32),
        )
        self._encoder, self._lookups = rows.encoder, lookups
        self._embedded = Embedded.of(lookups, self.flat, "embeddings.", largest)
        self._workspaces = defaultdict[int, Workspace](
            partial(_new_workspace, self._layers, rows.objective)
        )

    def kernel_for(self, stretch: Stretch) -> Callable[[int, Team], None]:
        shape = len(stretch.cuts) - 1, len(self._layers.sizes) - 2
        noise_starts = np.zeros(shape, np.int64)
        if len(self._layers.noise):
            noise_starts = self.rows.shuffler.rng.integers(NOISE_STARTS, size=shape)
        shared = stretch, self._embedded, self._layers, noise_starts
        return lambda seat, team: _run_steps(team, *shared, self._workspaces[seat])

    def predict(self, weights: Arrays, inputs: Floats) -> Floats:
        model = MLPModel.of(self._encoder, self._lookups, weights, {})
        return in_slices(model.raw, inputs)


def _new_workspace(layers: Layers, objective: Objective) -> Workspace:
    n_features, width = layers.sizes[:2].tolist()
    n_lanes, widest = padded(_ROWS_AT_ONCE + 1), max(n_features, width)
    hidden, slopes = aligned_zeros(2, len(layers.sizes) - 2, width, n_lanes)
    return Workspace(
        features=aligned_zeros(n_features, n_lanes),
        hidden=hidden,
        slopes=slopes,
        d_inputs=aligned_zeros(2, widest, n_lanes),
        room=room_for_products(n_lanes, widest),
        outputs=Outputs.room(objective, n_lanes),
    )


@bare_kernel
def _run_steps(
    team: Team,
    stretch: Stretch,
    embedded: Embedded,
    layers: Layers,
    noise_starts: Ints,  # [steps, hidden layers]
    work: Workspace,
) -> None:
    weights, gradients = stretch.parameters.weights, stretch.parameters.gradients
    for step in range(len(stretch.cuts) - 1):
        numbers = stretch.order[stretch.cuts[step] : stretch.cuts[step + 1]]
        n_rows, share = len(numbers), 1 / (len(numbers) * layers.n_members)
        n_chunks = max(1, -(-(n_rows - 1) // _ROWS_AT_ONCE))  # a lone last row joins the others
        embed(team, embedded, stretch.rows.inputs, numbers)
        while claim_part(team, len(gradients)):
            part = own_part(team)
            for chunk in range(part, n_chunks, len(gradients)):
                first = chunk * _ROWS_AT_ONCE
                own = numbers[first : n_rows if chunk == n_chunks - 1 else first + _ROWS_AT_ONCE]
                for member in range(layers.n_members):
                    where = member, first, len(own)
                    _forward(
                        layers, weights, embedded.features, where, noise_starts[step], n_rows, work
                    )
                    loss = weighted_loss(stretch.objective, stretch.rows, own, share, work.outputs)
                    stretch.losses[part] += loss / layers.n_members
                    _backward(
                        layers,
                        weights,
                        embedded.features,
                        where,
                        work,
                        gradients[part],
                        embedded.d_features,
                    )
        embed_back(team, embedded, n_rows)
        update(
            team, stretch.parameters, stretch.steps_before + step + 1, stretch.rate_factors[step]
        )


@bare_kernel
def _forward(
    layers: Layers,
    weights: Floats,
    features: Floats,
    where: tuple[int, int, int],  # the member, its first row in the batch, and how many
    noise_starts: Ints,
    batch_size: int,
    work: Workspace,
) -> None:
    """Each layer's factor of 1 / √inputs goes into its inputs, so the products need none."""
    (member, first, n_rows), x = where, work.features
    n_tiles, n_hidden = -(-n_rows // LANES) * (LANES // _WIDTH), len(work.hidden)
    for feature in range(len(x)):
        scale = weights[layers.scales_at + member * len(x) + feature] / np.sqrt(len(x))
        given, scaled = skip(tiles(features[feature], _WIDTH), first), tiles(x[feature], _WIDTH)
        for t in range(n_tiles):
            scaled[t] = given[t] * scale
    for layer in range(n_hidden + 1):
        out = work.hidden[layer] if layer < n_hidden else work.outputs.raw
        matrix = weights[layers.weights_at[layer] + member * len(out) * len(x) :]
        multiply(matrix, len(x), 1, x, n_rows, False, out)
        for unit in range(len(out)):
            number = member * len(out) + unit
            z, bias = tiles(out[unit], _WIDTH), weights[layers.biases_at[layer] + number]
            if layer == n_hidden:
                for t in range(n_tiles):
                    z[t] += bias
                continue
            noise = skip(
                tiles(layers.noise, _WIDTH), noise_starts[layer] + number * batch_size + first
            )
            slopes, scale = tiles(work.slopes[layer, unit], _WIDTH), splat(z, 1 / np.sqrt(len(out)))
            for t in range(n_tiles):
                value, factor = z[t] + bias, noise[t] * scale if len(layers.noise) else scale
                gate = 1.0 / (exp(0.0 - value) + 1.0)
                z[t] = activated = value * gate * factor
                slopes[t] = fma(gate, factor - activated, activated)
        x = out


@bare_kernel
def _backward(
    layers: Layers,
    weights: Floats,
    features: Floats,
    where: tuple[int, int, int],
    work: Workspace,
    gradients: Floats,
    d_features: Floats,
) -> None:
    """The rows that pad the last tile have slopes of zero, so they add nothing to any sum."""
    (member, first, n_rows), d_out = where, work.outputs.slopes
    n_tiles, n_hidden = -(-n_rows // LANES) * (LANES // _WIDTH), len(work.hidden)
    for layer in range(n_hidden, -1, -1):
        for unit in range(len(d_out)):
            d_z = tiles(d_out[unit], _WIDTH)
            total = splat(d_z, 0)
            for t in range(n_tiles):
                if layer < n_hidden:
                    d_z[t] *= tiles(work.slopes[layer, unit], _WIDTH)[t]
                total += d_z[t]
            at = layers.biases_at[layer] + member * len(d_out) + unit
            gradients[at] += dot(total, splat(d_z, 1))
        x = work.hidden[layer - 1] if layer else work.features
        at, d_in = layers.weights_at[layer] + member * len(d_out) * len(x), work.d_inputs[layer % 2]
        add_products(d_out, x, n_rows, work.room, gradients[at:])
        multiply(weights[at:], 1, len(x), d_out, n_rows, False, d_in[: len(x)])
        d_out = d_in[: len(x)]
    factor = np.float32(1 / np.sqrt(len(d_out)))
    for feature in range(len(d_out)):
        at, d_scale = layers.scales_at + member * len(d_out) + feature, np.float32(0)
        given, d_given = features[feature, first:], d_features[feature, first:]
        d_scaled, scale = d_out[feature], weights[at] * factor
        for row in range(n_rows):
            d_scale += d_scaled[row] * given[row]
            d_given[row] = d_scaled[row] * scale + (d_given[row] if member else np.float32(0))
        gradients[at] += d_scale * factor
