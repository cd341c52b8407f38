"""TabNet's training steps as kernels, around those of its encoder. `layers.py` has the twin."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Arrays, Floats, Ints, aligned_zeros
from tabgrove.losses.objective import Objective, Outputs, weighted_loss
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.embedding_steps import Embedded, embed, embed_back
from tabgrove.neural.kernel_learner import MOST_PARTS, KernelLearner, Stretch, in_slices
from tabgrove.neural.updates import update
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.lanes import as_flat
from tabgrove.runtime.products import add_products, multiply, padded
from tabgrove.runtime.teams import Team, claim_part, own_part
from tabgrove.tabnet import kernels
from tabgrove.tabnet.design import NO_MASKS, NO_PRIOR, Design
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


class Model(NamedTuple):
    """The encoder and the head, with what they compute for one batch."""

    wiring: Wiring
    weights: Weights
    head_at: int  # among the flat weights
    bias_at: int
    lambda_sparse: float
    ghost_size: int
    ghost_momentum: float
    decisions: Floats  # [steps, n_d, rows]
    d_decisions: Floats
    d_masks: Floats  # [steps, groups, rows]
    no_prior: Floats
    no_masks: Floats
    running: tuple[Floats, ...]  # flat: the transformers' means and variances, and the attention's
    moments: Floats  # [ghosts, norms, 2]: each ghost batch's means and unbiased variances


class Workspace(NamedTuple):
    """One thread's arrays, for one ghost batch at a time."""

    saved: Saved
    scratch: Scratch
    decision: Floats  # [n_d, rows]: the sum over the steps, and later its gradient
    outputs: Outputs


class TabNetLearner(KernelLearner):
    def __init__(self, recipe: Recipe, rows: BagRows, start: Network, lambda_sparse: float) -> None:
        design, largest = start.design, rows.shuffler.largest_batch
        n_ghosts = -(-largest // recipe.virtual_batch_size)
        n_parts = min(MOST_PARTS, -(-min(largest, recipe.batch_size) // recipe.virtual_batch_size))
        super().__init__(
            recipe,
            rows,
            start.arrays,
            n_parts=dict.fromkeys([*ENCODER_WEIGHTS, "head", "bias"], n_parts),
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
        model = Model(
            wiring=design.wiring,
            weights=_encoder_part(weights),
            head_at=self.flat.offsets["head"],
            bias_at=self.flat.offsets["bias"],
            lambda_sparse=float(lambda_sparse),
            ghost_size=int(recipe.virtual_batch_size),
            ghost_momentum=float(recipe.ghost_momentum),
            decisions=aligned_zeros(design.n_steps, design.n_d, padded(largest)),
            d_decisions=aligned_zeros(design.n_steps, design.n_d, padded(largest)),
            d_masks=aligned_zeros(design.n_steps, design.n_groups, padded(largest)),
            no_prior=NO_PRIOR,
            no_masks=NO_MASKS,
            running=running,
            moments=aligned_zeros(n_ghosts, len(running[0]) + len(running[2]), 2),
        )
        # The length of a tuple is part of a kernel's type, so it is always the same.
        d_weights = tuple(_encoder_part(gradients[part % n_parts]) for part in range(MOST_PARTS))
        self._start, self._shared = start, (embedded, norm, model, d_weights)
        ghost_rows = min(largest, recipe.virtual_batch_size + 1)
        self._workspaces = defaultdict[int, Workspace](
            partial(_new_workspace, design, rows.objective, ghost_rows)
        )

    def kernel_for(self, stretch: Stretch) -> Callable[[int, Team], None]:
        return lambda seat, team: _run_steps(team, stretch, *self._shared, self._workspaces[seat])

    def predict(self, weights: Arrays, inputs: Floats) -> Floats:
        return in_slices(Network.of(self._start.lookups, self._start.design, weights).raw, inputs)


def _encoder_part(weights: Arrays) -> Weights:
    return Weights._make(weights[name] for name in ENCODER_WEIGHTS)


def _new_workspace(design: Design, objective: Objective, n_rows: int) -> Workspace:
    saved, scratch = design.new_saved(n_rows), design.new_scratch(n_rows)
    decision = aligned_zeros(design.n_d, padded(n_rows))
    return Workspace(saved, scratch, decision, Outputs.room(objective, n_rows))


@bare_kernel
def _run_steps(
    team: Team,
    stretch: Stretch,
    embedded: Embedded,
    norm: Norm,
    model: Model,
    d_weights: tuple[Weights, ...],
    work: Workspace,
) -> None:
    n_parts = len(stretch.parameters.gradients)
    for step in range(len(stretch.cuts) - 1):
        numbers = stretch.order[stretch.cuts[step] : stretch.cuts[step + 1]]
        n_rows = len(numbers)
        n_ghosts = min(-(-n_rows // model.ghost_size), n_rows // 2)  # as in `ghost_batches`
        embed(team, embedded, stretch.rows.inputs, numbers)
        _normalise(team, norm, embedded.features, n_rows)
        while claim_part(team, n_parts):
            part = own_part(team)
            for ghost in range(part, n_ghosts, n_parts):
                start, stop = n_rows * ghost // n_ghosts, n_rows * (ghost + 1) // n_ghosts
                kernels.forward(
                    model.wiring,
                    model.weights,
                    norm.out,
                    model.no_prior,
                    start,
                    stop,
                    True,
                    work.saved,
                    model.decisions,
                    model.no_masks,
                )
                _keep_moments(work.saved, stop - start, model.moments[ghost])
                loss = _head(stretch, model, numbers, start, stop, part, work)
                stretch.losses[part] += loss + _sparsity(model, work.saved, start, stop, n_rows)
                kernels.backward(
                    model.wiring,
                    model.weights,
                    work.saved,
                    model.d_decisions,
                    model.d_masks,
                    start,
                    stop,
                    work.scratch,
                    d_weights[part],
                    embedded.d_features,
                )
        while claim_part(team, 1):
            _track(model.running, model.moments[:n_ghosts], model.ghost_momentum)
        _normalise_back(team, norm, embedded.features, n_rows, embedded.d_features)
        embed_back(team, embedded, n_rows)
        update(
            team, stretch.parameters, stretch.steps_before + step + 1, stretch.rate_factors[step]
        )


@bare_kernel
def _head(
    stretch: Stretch, model: Model, numbers: Ints, start: int, stop: int, part: int, work: Workspace
) -> float:
    """Take one ghost batch from its decisions to its summed loss, and back."""
    weights, gradients = stretch.parameters.weights, stretch.parameters.gradients[part]
    decision, outputs, n_rows, head = work.decision, work.outputs, stop - start, model.head_at
    for step in range(len(model.decisions)):
        for unit in range(len(decision)):
            total, own = decision[unit], model.decisions[step, unit, start:]
            for row in range(n_rows):
                total[row] = own[row] + (total[row] if step else np.float32(0))
    for output in range(len(outputs.raw)):
        for row in range(outputs.raw.shape[1]):
            outputs.raw[output, row] = weights[model.bias_at + output]
    multiply(weights[head:], len(decision), 1, decision, n_rows, True, outputs.raw)
    own_numbers, share = numbers[start:stop], 1 / len(numbers)
    loss = weighted_loss(stretch.objective, stretch.rows, own_numbers, share, outputs)
    for output in range(len(outputs.raw)):
        d_bias = np.float32(0)
        for row in range(n_rows):
            d_bias += outputs.slopes[output, row]
        gradients[model.bias_at + output] += d_bias
    add_products(outputs.slopes, decision, n_rows, work.scratch.room, gradients[head:])
    multiply(weights[head:], 1, len(decision), outputs.slopes, n_rows, False, decision)
    for step in range(len(model.decisions)):
        for unit in range(len(decision)):
            total, own = decision[unit], model.d_decisions[step, unit, start:]
            for row in range(n_rows):
                own[row] = total[row]
    return loss


@bare_kernel
def _sparsity(model: Model, saved: Saved, start: int, stop: int, batch_size: int) -> float:
    """Return the masks' weighted entropy, summed over the rows, and fill in its gradient."""
    n_steps, n_groups, _ = saved.masks.shape
    factor, total = -model.lambda_sparse / n_steps, 0.0
    for step in range(n_steps if model.lambda_sparse else 0):
        for group in range(n_groups):
            mask, d_mask = saved.masks[step, group], model.d_masks[step, group, start:]
            for row in range(stop - start):
                logarithm = np.log(mask[row] + np.float32(1e-15))
                total += mask[row] * logarithm
                d_mask[row] = (logarithm + 1) * (factor / batch_size)
    return factor * total


@bare_kernel
def _keep_moments(saved: Saved, n_rows: int, moments: Floats) -> None:
    at = 0
    for found in (as_flat(saved.moments), as_flat(saved.attention_moments)):
        for pair in range(0, len(found), 2):
            moments[at, 0], moments[at, 1] = found[pair], found[pair + 1] * (n_rows / (n_rows - 1))
            at += 1


@bare_kernel
def _track(running: tuple[Floats, ...], moments: Floats, momentum: float) -> None:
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
