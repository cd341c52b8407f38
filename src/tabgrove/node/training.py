"""Fitting one bag: encode, start, train by gradient, and keep the sparse form."""

from typing import Any

from tabgrove.boosting.booster import rows_to_boost
from tabgrove.errors import InputError
from tabgrove.fitting.jobs import BagJob
from tabgrove.losses.objective import best_constant
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.fitting import train_bag
from tabgrove.neural.loop import Learner
from tabgrove.node.dense import DenseNODE, in_turn, warm_start
from tabgrove.node.settings import Recipe
from tabgrove.node.sparse import SparseNODE
from tabgrove.node.stack_steps import StackLearner
from tabgrove.node.starts import BoostedStart, random_start
from tabgrove.node.steps import NODELearner

_FIRST_BATCH = 1024


def fit_bag(recipe: Recipe, job: BagJob[SparseNODE]) -> SparseNODE:
    if job.previous is not None and recipe.choice == "hard-gumbel":
        raise InputError(
            "choice='hard-gumbel' keeps only hard trees, which cannot train on. For "
            "warm_start or partial_fit, use choice='gumbel'."
        )
    encoder = job.previous.encoder if job.previous else None
    rows = BagRows.of(recipe, job, encoder, levels="one-hot", largest_cross=recipe.category_crosses)
    effort: dict[str, Any] = dict(job.effort or {})
    some_rows = rows_to_boost(rows.train, rows.rng)
    first_batch = some_rows.inputs[rows.rng.permutation(len(some_rows.inputs))[:_FIRST_BATCH]]
    bias = best_constant(rows.objective, some_rows)
    if job.previous is not None:
        start = warm_start(recipe, job.previous)
    elif recipe.init == "random":
        start = random_start(recipe, first_batch, bias, rows.rng)
    else:
        start = BoostedStart(recipe, job, rows, bias, effort).find(some_rows, first_batch)
    weights, effort["epochs"] = train_bag(recipe, _learner(recipe, rows, start, job), rows, job)
    layers = in_turn(recipe, start.with_weights(weights).in_force(recipe), first_batch)
    return SparseNODE(rows.encoder, layers, start.bias, start.scale, effort)


def _learner(recipe: Recipe, rows: BagRows, start: DenseNODE, job: BagJob[SparseNODE]) -> Learner:
    if recipe.trains_in_kernels:
        return (NODELearner if recipe.is_plain else StackLearner)(recipe, rows, start)
    from tabgrove.node.autograd import torch_learner

    return torch_learner(recipe, rows, start, job.seed)
