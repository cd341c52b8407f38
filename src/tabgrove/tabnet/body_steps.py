"""What training and pretraining share of a step: from the inputs to the decisions, and back."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Arrays, Floats, Ints, aligned_zeros
from tabgrove.neural.embedding_steps import Embedded, embed, embed_back
from tabgrove.neural.kernel_learner import MOST_PARTS, KernelLearner, TrainingRows, in_slices
from tabgrove.runtime.kernels import bare_kernel, helper
from tabgrove.runtime.lanes import as_flat
from tabgrove.runtime.products import padded
from tabgrove.runtime.teams import Team, claim_part, own_part
from tabgrove.tabnet import kernels
from tabgrove.tabnet.design import NO_MASKS
from tabgrove.tabnet.kernels import NORM_EPSILON, Saved, Scratch, Weights, Wiring
from tabgrove.tabnet.model import ENCODER_WEIGHTS, Network
from tabgrove.tabnet.recipe import Recipe

_FEATURES_PER_PART = 8


class Norm(NamedTuple):
    """The norm of the features, which takes its statistics over a whole batch."""

    scale: Floats
    shift: Floats
    d_scale: Floats
    d_shift: Floats
    mean: Floats  # the running statistics
    variance: Floats
    momentum: float
    inverse_spreads: Floats  # in this batch
    out: Floats  # [features, rows]


class Body(NamedTuple):
    """The embeddings and the encoder, with what they compute for one batch."""

    embedded: Embedded
    norm: Norm
    wiring: Wiring
    weights: Weights
    d_weights: tuple[Weights, ...]  # by part
    ghost_size: int
    ghost_momentum: float
    decisions: Floats  # [steps, n_d, rows]
    d_decisions: Floats
    d_masks: Floats  # [steps, groups, rows]
    no_masks: Floats
    running: tuple[Floats, ...]  # flat: the transformers' means and variances, and the attention's
    moments: Floats  # [ghosts, norms, 2]: each ghost batch's means and unbiased variances


class BodyLearner(KernelLearner):
    """`head` names the weights behind the body, to which each part of a batch adds."""

    def __init__(
        self, recipe: Recipe, rows: TrainingRows, start: Network, head: Iterable[str]
    ) -> None:
        design, largest = start.design, rows.shuffler.largest_batch
        n_ghosts = -(-largest // recipe.virtual_batch_size)
        n_parts = min(MOST_PARTS, -(-min(largest, recipe.batch_size) // recipe.virtual_batch_size))
        super().__init__(
            recipe,
            rows,
            start.arrays,
            n_parts=dict.fromkeys([*ENCODER_WEIGHTS, *head], n_parts),
            most_threads=n_parts,
            work_per_row=(design.n_steps + 1) * design.stack.n_weights,
        )
        weights = self.flat.views(self.flat.parameters.weights)
        gradients = [self.flat.views(part) for part in self.flat.parameters.gradients]
        embedded = Embedded.of(start.lookups, self.flat, "body.embeddings.", largest)
        norm = Norm(
            scale=weights["body.norm.scale"],
            shift=weights["body.norm.shift"],
            d_scale=gradients[0]["body.norm.scale"],
            d_shift=gradients[0]["body.norm.shift"],
            mean=weights["body.norm.mean"],
            variance=weights["body.norm.variance"],
            momentum=float(recipe.momentum),
            inverse_spreads=aligned_zeros(len(design.groups)),
            out=aligned_zeros(*embedded.features.shape),
        )
        running = tuple(
            weights[f"body.encoder.{norms}.{part}"].ravel()
            for norms in ("transformers.norms", "attention_norms")
            for part in ("mean", "variance")
        )
        self.body = Body(
            embedded,
            norm,
            design.wiring,
            weights=_encoder_part(weights),
            # The length of a tuple is part of a kernel's type, so it is always the same.
            d_weights=tuple(_encoder_part(gradients[part % n_parts]) for part in range(MOST_PARTS)),
            ghost_size=int(recipe.virtual_batch_size),
            ghost_momentum=float(recipe.ghost_momentum),
            decisions=aligned_zeros(design.n_steps, design.n_d, padded(largest)),
            d_decisions=aligned_zeros(design.n_steps, design.n_d, padded(largest)),
            d_masks=aligned_zeros(design.n_steps, design.n_groups, padded(largest)),
            no_masks=NO_MASKS,
            running=running,
            moments=aligned_zeros(n_ghosts, len(running[0]) + len(running[2]), 2),
        )
        self._start, self.ghost_rows = start, min(largest, recipe.virtual_batch_size + 1)

    def predict(self, weights: Arrays, inputs: Floats) -> Floats:
        return in_slices(Network.of(self._start.lookups, self._start.design, weights).raw, inputs)


def _encoder_part(weights: Arrays) -> Weights:
    return Weights._make(weights[name] for name in ENCODER_WEIGHTS)


@helper
def count_ghosts(body: Body, n_rows: int) -> int:
    """As in `ghost_batches`."""
    return min(-(-n_rows // body.ghost_size), n_rows // 2)


@bare_kernel
def embed_and_normalise(team: Team, body: Body, inputs: Floats, numbers: Ints) -> None:
    embed(team, body.embedded, inputs, numbers)
    _normalise(team, body.norm, body.embedded.features, len(numbers))


@bare_kernel
def encode(body: Body, prior: Floats, ghost: int, start: int, stop: int, saved: Saved) -> None:
    wiring, weights, features = body.wiring, body.weights, body.norm.out
    kernels.forward(
        wiring, weights, features, prior, start, stop, True, saved, body.decisions, body.no_masks
    )
    keep_moments(saved, stop - start, body.moments[ghost])


@bare_kernel
def encode_back(
    body: Body, start: int, stop: int, part: int, saved: Saved, scratch: Scratch
) -> None:
    kernels.backward(
        body.wiring,
        body.weights,
        saved,
        body.d_decisions,
        body.d_masks,
        start,
        stop,
        scratch,
        body.d_weights[part],
        body.embedded.d_features,
    )


@bare_kernel
def finish(team: Team, body: Body, n_rows: int) -> None:
    """Once all the ghost batches are back, go on to the embeddings' weights."""
    while claim_part(team, 1):
        track(body.running, body.moments[: count_ghosts(body, n_rows)], body.ghost_momentum)
    _normalise_back(team, body.norm, body.embedded.features, n_rows, body.embedded.d_features)
    embed_back(team, body.embedded, n_rows)


@bare_kernel
def keep_moments(saved: Saved, n_rows: int, moments: Floats) -> None:
    at = 0
    for found in (as_flat(saved.moments), as_flat(saved.attention_moments)):
        for pair in range(0, len(found), 2):
            moments[at, 0], moments[at, 1] = found[pair], found[pair + 1] * (n_rows / (n_rows - 1))
            at += 1


@bare_kernel
def track(running: tuple[Floats, ...], moments: Floats, momentum: float) -> None:
    """Move the running statistics towards those of each ghost batch in turn."""
    for ghost in range(len(moments)):
        for number in range(len(running)):
            values, first = running[number], len(running[0]) if number >= 2 else 0
            for i in range(len(values)):
                values[i] += momentum * (moments[ghost, first + i, number % 2] - values[i])


@bare_kernel
def _normalise(team: Team, norm: Norm, features: Floats, n_rows: int) -> None:
    """`features` become standardised, and `norm.out` gets them scaled and shifted."""
    while claim_part(team, -(-len(features) // _FEATURES_PER_PART)):
        first = own_part(team) * _FEATURES_PER_PART
        for feature in range(first, min(len(features), first + _FEATURES_PER_PART)):
            values, out, mean, squares = features[feature], norm.out[feature], 0.0, 0.0
            for row in range(n_rows):
                mean += values[row]
            mean /= n_rows
            for row in range(n_rows):
                squares += (values[row] - mean) * (values[row] - mean)
            norm.mean[feature] += norm.momentum * (mean - norm.mean[feature])
            unbiased = squares / (n_rows - 1)
            norm.variance[feature] += norm.momentum * (unbiased - norm.variance[feature])
            norm.inverse_spreads[feature] = inverse = 1 / np.sqrt(squares / n_rows + NORM_EPSILON)
            scale, shift = norm.scale[feature], norm.shift[feature]
            for row in range(n_rows):
                values[row] = (values[row] - mean) * inverse
                out[row] = values[row] * scale + shift


@bare_kernel
def _normalise_back(team: Team, norm: Norm, normed: Floats, n_rows: int, d_values: Floats) -> None:
    while claim_part(team, -(-len(normed) // _FEATURES_PER_PART)):
        first = own_part(team) * _FEATURES_PER_PART
        for feature in range(first, min(len(normed), first + _FEATURES_PER_PART)):
            z, d_z = normed[feature], d_values[feature]
            d_shift = d_scale = np.float32(0)
            for row in range(n_rows):
                d_shift, d_scale = d_shift + d_z[row], d_scale + d_z[row] * z[row]
            norm.d_shift[feature], norm.d_scale[feature] = d_shift, d_scale
            mean, slope = d_shift / np.float32(n_rows), d_scale / np.float32(n_rows)
            factor = norm.scale[feature] * norm.inverse_spreads[feature]
            for row in range(n_rows):
                d_z[row] = (d_z[row] - mean - z[row] * slope) * factor
