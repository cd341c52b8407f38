"""TabNet's training steps as kernels, around those of its encoder. `layers.py` has the twin."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Floats, Ints, aligned_zeros
from tabgrove.losses.objective import Objective, Outputs, weighted_loss
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.kernel_learner import Stretch
from tabgrove.neural.updates import update
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.products import add_products, multiply, padded
from tabgrove.runtime.teams import Team, claim_part, own_part
from tabgrove.tabnet import body_steps
from tabgrove.tabnet.body_steps import Body, BodyLearner
from tabgrove.tabnet.design import NO_PRIOR, Design
from tabgrove.tabnet.kernels import Saved, Scratch
from tabgrove.tabnet.model import Network
from tabgrove.tabnet.recipe import Recipe


class Head(NamedTuple):
    matrix_at: int  # among the flat weights
    bias_at: int
    lambda_sparse: float
    no_prior: Floats


class Workspace(NamedTuple):
    """One thread's arrays, for one ghost batch at a time."""

    saved: Saved
    scratch: Scratch
    decision: Floats  # [n_d, rows]: the sum over the steps, and later its gradient
    outputs: Outputs


class TabNetLearner(BodyLearner):
    def __init__(self, recipe: Recipe, rows: BagRows, start: Network, lambda_sparse: float) -> None:
        super().__init__(recipe, rows, start, head=("head", "bias"))
        offsets = self.flat.offsets
        self._head = Head(offsets["head"], offsets["bias"], float(lambda_sparse), NO_PRIOR)
        self._workspaces = defaultdict[int, Workspace](
            partial(_new_workspace, start.design, rows.objective, self.ghost_rows)
        )

    def kernel_for(self, stretch: Stretch) -> Callable[[int, Team], None]:
        shared = stretch, self.body, self._head
        return lambda seat, team: _run_steps(team, *shared, self._workspaces[seat])


def _new_workspace(design: Design, objective: Objective, n_rows: int) -> Workspace:
    saved, scratch = design.new_saved(n_rows), design.new_scratch(n_rows)
    decision = aligned_zeros(design.n_d, padded(n_rows))
    return Workspace(saved, scratch, decision, Outputs.room(objective, n_rows))


@bare_kernel
def _run_steps(team: Team, stretch: Stretch, body: Body, head: Head, work: Workspace) -> None:
    n_parts = len(stretch.parameters.gradients)
    for step in range(len(stretch.cuts) - 1):
        numbers = stretch.order[stretch.cuts[step] : stretch.cuts[step + 1]]
        n_rows, n_ghosts = len(numbers), body_steps.count_ghosts(body, len(numbers))
        body_steps.embed_and_normalise(team, body, stretch.rows.inputs, numbers)
        while claim_part(team, n_parts):
            part = own_part(team)
            for ghost in range(part, n_ghosts, n_parts):
                start, stop = n_rows * ghost // n_ghosts, n_rows * (ghost + 1) // n_ghosts
                body_steps.encode(body, head.no_prior, ghost, start, stop, work.saved)
                loss = _head(stretch, body, head, numbers, start, stop, part, work)
                loss += _sparsity(body, head.lambda_sparse, work.saved, start, stop, n_rows)
                stretch.losses[part] += loss
                body_steps.encode_back(body, start, stop, part, work.saved, work.scratch)
        body_steps.finish(team, body, n_rows)
        update(
            team, stretch.parameters, stretch.steps_before + step + 1, stretch.rate_factors[step]
        )


@bare_kernel
def _head(
    stretch: Stretch,
    body: Body,
    head: Head,
    numbers: Ints,
    start: int,
    stop: int,
    part: int,
    work: Workspace,
) -> float:
    """Take one ghost batch from its decisions to its summed loss, and back."""
    weights, gradients = stretch.parameters.weights, stretch.parameters.gradients[part]
    decision, outputs, n_rows = work.decision, work.outputs, stop - start
    for step in range(len(body.decisions)):
        for unit in range(len(decision)):
            total, own = decision[unit], body.decisions[step, unit, start:]
            for row in range(n_rows):
                total[row] = own[row] + (total[row] if step else np.float32(0))
    for output in range(len(outputs.raw)):
        for row in range(outputs.raw.shape[1]):
            outputs.raw[output, row] = weights[head.bias_at + output]
    multiply(weights[head.matrix_at :], len(decision), 1, decision, n_rows, True, outputs.raw)
    own_numbers, share = numbers[start:stop], 1 / len(numbers)
    loss = weighted_loss(stretch.objective, stretch.rows, own_numbers, share, outputs)
    for output in range(len(outputs.raw)):
        d_bias = np.float32(0)
        for row in range(n_rows):
            d_bias += outputs.slopes[output, row]
        gradients[head.bias_at + output] += d_bias
    add_products(outputs.slopes, decision, n_rows, work.scratch.room, gradients[head.matrix_at :])
    multiply(weights[head.matrix_at :], 1, len(decision), outputs.slopes, n_rows, False, decision)
    for step in range(len(body.decisions)):
        for unit in range(len(decision)):
            total, own = decision[unit], body.d_decisions[step, unit, start:]
            for row in range(n_rows):
                own[row] = total[row]
    return loss


@bare_kernel
def _sparsity(
    body: Body, weight: float, saved: Saved, start: int, stop: int, batch_size: int
) -> float:
    """Return the masks' weighted entropy, summed over the rows, and fill in its gradient."""
    n_steps, n_groups, _ = saved.masks.shape
    factor, total = -weight / n_steps, 0.0
    for step in range(n_steps if weight else 0):
        for group in range(n_groups):
            mask, d_mask = saved.masks[step, group], body.d_masks[step, group, start:]
            for row in range(stop - start):
                logarithm = np.log(mask[row] + np.float32(1e-15))
                total += mask[row] * logarithm
                d_mask[row] = (logarithm + 1) * (factor / batch_size)
    return factor * total
