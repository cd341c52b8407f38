"""The pretrainer's steps as kernels. `layers.Reconstructor` is the twin."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats, Ints, aligned_zeros
from tabgrove.losses.objective import Objective, Rows
from tabgrove.neural.kernel_learner import MOST_PARTS, Stretch
from tabgrove.neural.shuffling import Shuffler
from tabgrove.neural.updates import update
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.products import add_products, multiply, padded, room_for_products
from tabgrove.runtime.teams import Team, claim_part, own_part
from tabgrove.tabnet import body_steps, kernels
from tabgrove.tabnet.body_steps import Body, BodyLearner
from tabgrove.tabnet.decoding import Decoding
from tabgrove.tabnet.kernels import Saved, Scratch, Weights, Wiring
from tabgrove.tabnet.recipe import Recipe

_TRANSFORMERS = tuple(
    f"decoder.transformers.{name}" for name in ("linear", "norms.scale", "norms.shift")
)


@dataclass(frozen=True)
class Game:
    """The rows whose cells are hidden."""

    inputs: Floats
    known: Array
    ratio: float
    shuffler: Shuffler
    hiding: np.random.Generator

    @cached_property
    def train(self) -> Rows:
        nothing = np.zeros(0, np.float32)
        return Rows(self.inputs, nothing[:, None], nothing, np.zeros(0, np.int64))

    @property
    def objective(self) -> Objective:
        return Objective(0, 0, np.zeros(0))

    def draw_shown(self, n_rows: int, n_groups: int) -> Array:
        return self.hiding.random((n_rows, n_groups), np.float32) >= self.ratio


class Decoder(NamedTuple):
    wiring: Wiring
    weights: Weights
    d_weights: tuple[Weights, ...]
    running: tuple[Floats, ...]  # as in `Body`
    moments: Floats
    head_at: int  # among the flat weights
    bias_at: int
    centres: Floats
    spreads: Floats
    categories: Ints
    input_groups: Ints
    known: Array  # [all rows, inputs]
    factor: float  # so that a typical hidden cell counts for 1
    prior: Floats  # [groups, rows]: which cells of the batch are shown


class Workspace(NamedTuple):
    saved: Saved
    scratch: Scratch
    own_saved: Saved  # the decoder's
    own_scratch: Scratch
    hidden: Floats  # [steps * n_d, rows], and later its gradient
    out: Floats  # [outputs, rows], and later its gradient
    room: Floats


class PretrainingLearner(BodyLearner):
    def __init__(self, recipe: Recipe, game: Game, start: Decoding) -> None:
        super().__init__(recipe, game, start.body, (*_TRANSFORMERS, "decoder.head", "decoder.bias"))
        weights, none = self.flat.views(self.flat.parameters.weights), aligned_zeros(0, 0)
        parts = [weights, *map(self.flat.views, self.flat.parameters.gradients)]
        own, *d_own = (
            Weights._make([*(each[name] for name in _TRANSFORMERS), none, none, none])
            for each in parts
        )
        running = [weights[f"decoder.transformers.norms.{p}"].ravel() for p in ("mean", "variance")]
        self._game = game
        self._decoder = Decoder(
            start.design.wiring,
            own,
            d_weights=tuple(d_own[part % len(d_own)] for part in range(MOST_PARTS)),
            running=(*running, none.ravel(), none.ravel()),
            moments=aligned_zeros(len(self.body.moments), len(running[0]), 2),
            head_at=self.flat.offsets["decoder.head"],
            bias_at=self.flat.offsets["decoder.bias"],
            centres=weights["centres"],
            spreads=weights["spreads"],
            categories=start.categories,
            input_groups=start.input_groups,
            known=game.known,
            factor=1 / (game.ratio * game.inputs.shape[1]),
            prior=aligned_zeros(*self.body.d_masks.shape[1:]),
        )
        self._workspaces = defaultdict[int, Workspace](
            partial(_new_workspace, start, self.ghost_rows)
        )

    def kernel_for(self, stretch: Stretch) -> Callable[[int, Team], None]:
        shown = self._game.draw_shown(stretch.cuts[-1] - stretch.cuts[0], len(self._decoder.prior))
        shared = stretch, self.body, self._decoder, shown
        return lambda seat, team: _run_steps(team, *shared, self._workspaces[seat])


def _new_workspace(decoding: Decoding, n_rows: int) -> Workspace:
    design, own = decoding.body.design, decoding.design
    n_hidden = design.n_steps * design.n_d
    return Workspace(
        design.new_saved(n_rows),
        design.new_scratch(n_rows),
        own.new_saved(n_rows),
        own.new_scratch(n_rows),
        hidden=aligned_zeros(n_hidden, padded(n_rows)),
        out=aligned_zeros(decoding.n_outputs, padded(n_rows)),
        room=room_for_products(n_rows, n_hidden),
    )


@bare_kernel
def _run_steps(
    team: Team, stretch: Stretch, body: Body, decoder: Decoder, shown: Array, work: Workspace
) -> None:
    n_parts, prior, groups = len(stretch.parameters.gradients), decoder.prior, body.wiring.groups
    for step in range(len(stretch.cuts) - 1):
        numbers = stretch.order[stretch.cuts[step] : stretch.cuts[step + 1]]
        n_rows, own_shown = len(numbers), shown[stretch.cuts[step] - stretch.cuts[0] :]
        n_ghosts = body_steps.count_ghosts(body, n_rows)
        body_steps.embed_and_normalise(team, body, stretch.rows.inputs, numbers)
        while claim_part(team, n_parts):
            part = own_part(team)
            for ghost in range(part, n_ghosts, n_parts):
                start, stop = n_rows * ghost // n_ghosts, n_rows * (ghost + 1) // n_ghosts
                for row in range(start, stop):
                    for group in range(len(prior)):
                        prior[group, row] = own_shown[row, group]
                _hide(prior, groups, start, stop, body.norm.out)
                body_steps.encode(body, prior, ghost, start, stop, work.saved)
                _decode(stretch, body, decoder, start, stop, work)
                body_steps.keep_moments(work.own_saved, stop - start, decoder.moments[ghost])
                stretch.losses[part] += _errors(stretch, decoder, numbers, start, stop, work.out)
                _decode_back(stretch, body, decoder, start, stop, part, work)
                body_steps.encode_back(body, start, stop, part, work.saved, work.scratch)
                _hide(prior, groups, start, stop, body.embedded.d_features)
        while claim_part(team, 1):
            body_steps.track(decoder.running, decoder.moments[:n_ghosts], body.ghost_momentum)
        body_steps.finish(team, body, n_rows)
        update(
            team, stretch.parameters, stretch.steps_before + step + 1, stretch.rate_factors[step]
        )


@bare_kernel
def _hide(prior: Floats, groups: Ints, start: int, stop: int, features: Floats) -> None:
    for feature in range(len(features)):
        values, shown = features[feature, start:], prior[groups[feature], start:]
        for row in range(stop - start):
            values[row] *= shown[row]


@bare_kernel
def _decode(
    stretch: Stretch, body: Body, decoder: Decoder, start: int, stop: int, work: Workspace
) -> None:
    saved, weights, n = work.own_saved, stretch.parameters.weights, stop - start
    n_d = body.decisions.shape[1]
    for row in range(len(saved.live)):
        saved.live[row] = row < n
    for step in range(len(body.decisions)):
        kernels.load(body.decisions[step], start, n, saved.inputs[step])
        kernels.transform(decoder.wiring, decoder.weights, saved, step, n, True)
        kernels.load(saved.outputs[step, -1], 0, n, work.hidden[step * n_d : (step + 1) * n_d])
    for output in range(len(work.out)):
        for row in range(len(saved.live)):
            work.out[output, row] = weights[decoder.bias_at + output]
    multiply(weights[decoder.head_at :], len(work.hidden), 1, work.hidden, n, True, work.out)


@bare_kernel
def _decode_back(
    stretch: Stretch,
    body: Body,
    decoder: Decoder,
    start: int,
    stop: int,
    part: int,
    work: Workspace,
) -> None:
    weights, gradients = stretch.parameters.weights, stretch.parameters.gradients[part]
    n, n_d, scratch = stop - start, body.decisions.shape[1], work.own_scratch
    for output in range(len(work.out)):
        for row in range(n):
            gradients[decoder.bias_at + output] += work.out[output, row]
    add_products(work.out, work.hidden, n, work.room, gradients[decoder.head_at :])
    multiply(weights[decoder.head_at :], 1, len(work.hidden), work.out, n, False, work.hidden)
    for step in range(len(body.decisions)):
        kernels.load(work.hidden[step * n_d : (step + 1) * n_d], 0, n, scratch.outputs)
        kernels.transform_back(
            decoder.wiring,
            decoder.weights,
            work.own_saved,
            step,
            n,
            scratch,
            decoder.d_weights[part],
        )
        kernels.store(scratch.inputs, start, n, -np.inf, body.d_decisions[step])


@bare_kernel
def _errors(
    stretch: Stretch, decoder: Decoder, numbers: Ints, start: int, stop: int, out: Floats
) -> float:
    """Return a ghost batch's summed errors, and turn `out` into the gradient of their mean."""
    total, share = 0.0, decoder.factor / len(numbers)
    for row in range(stop - start):
        inputs, known = (
            stretch.rows.inputs[numbers[start + row]],
            decoder.known[numbers[start + row]],
        )
        for column in range(len(decoder.centres)):
            counts = known[column] and not decoder.prior[decoder.input_groups[column], start + row]
            error = (
                out[column, row]
                - (inputs[column] - decoder.centres[column]) / decoder.spreads[column]
            )
            total += error * error * counts
            out[column, row] = 2 * share * error * counts
        for number in range(len(decoder.categories)):
            column, first, last = decoder.categories[number]
            logits = out[first:last, row]
            if known[column] and not decoder.prior[decoder.input_groups[column], start + row]:
                total += _surprise(logits, int(inputs[column]), share)
            else:
                for level in range(len(logits)):
                    logits[level] = 0
    return decoder.factor * total


@bare_kernel
def _surprise(logits: Floats, own: int, share: float) -> float:
    """Return the cross entropy, and turn the logits into `share` times its gradient."""
    top, own_logit, odds = logits[0], logits[own], 0.0
    for level in range(len(logits)):
        top = max(top, logits[level])
    for level in range(len(logits)):
        logits[level] = np.exp(logits[level] - top)
        odds += logits[level]
    for level in range(len(logits)):
        logits[level] = share * (logits[level] / odds - (level == own))
    return np.log(odds) + top - own_logit
