"""Fitting one bag: encode, start, train by gradient, and keep the sparse form."""

import math
from collections.abc import Callable
from typing import Any

from tabgrove.arrays import Floats
from tabgrove.boosting.booster import Boosting, boost, count_bins, rows_to_boost
from tabgrove.errors import InputError
from tabgrove.fitting.jobs import BagJob
from tabgrove.losses.objective import Rows, best_constant
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.fitting import train_bag
from tabgrove.neural.loop import Learner
from tabgrove.node.dense import DenseNODE, boosted_start, warm_start
from tabgrove.node.settings import Recipe
from tabgrove.node.sparse import SparseNODE
from tabgrove.node.steps import NODELearner

_BOOSTING_TIME_SHARE = 0.5
_FIRST_BATCH = 1024
_TEMPERATURES = (0.02, 0.04, 0.08, 0.16, 0.32)
_USUAL_TEMPERATURE = 0.1
_SOFTER = 1.5  # training wins back what softening costs, so it pays to go past the best start


def fit_bag(recipe: Recipe, job: BagJob[SparseNODE]) -> SparseNODE:
    return _Fit(recipe, job).run()


class _Fit:
    def __init__(self, recipe: Recipe, job: BagJob[SparseNODE]) -> None:
        self.recipe, self.job = recipe, job
        self.rows = BagRows.of(
            recipe,
            job,
            job.previous.encoder if job.previous else None,
            levels="one-hot",
            largest_cross=recipe.category_crosses,
        )
        self.rng = self.rows.rng
        self.effort: dict[str, Any] = dict(job.effort or {})

    def run(self) -> SparseNODE:
        recipe, job, some_rows = self.recipe, self.job, rows_to_boost(self.rows.train, self.rng)
        first_batch = some_rows.inputs[self.rng.permutation(len(some_rows.inputs))[:_FIRST_BATCH]]
        bias = best_constant(self.rows.objective, some_rows)
        if job.previous is not None and recipe.choice == "hard-gumbel":
            raise InputError(
                "choice='hard-gumbel' keeps only hard trees, which cannot train on. For "
                "warm_start or partial_fit, use choice='gumbel'."
            )
        if job.previous is not None:
            start = warm_start(recipe, job.previous)
        elif recipe.init == "random":
            from tabgrove.node.autograd import random_start

            start = random_start(recipe, first_batch, bias, self.rng)
        else:
            start = self._boosted_start(some_rows, bias)
        learner = self._learner(start)
        weights, self.effort["epochs"] = train_bag(recipe, learner, self.rows, job)
        if isinstance(learner, NODELearner):
            layers = learner.sparse_layers(weights, first_batch)
        else:
            from tabgrove.node.autograd import sparse_layers

            layers = sparse_layers(learner, weights, first_batch)
        return SparseNODE(self.rows.encoder, layers, start.bias, start.scale, self.effort)

    def _learner(self, start: DenseNODE) -> Learner:
        if self.recipe.trains_in_kernels:
            return NODELearner(self.recipe, self.rows, start)
        from tabgrove.node.autograd import torch_learner

        return torch_learner(self.recipe, self.rows, start, self.job.seed)

    def _boosted_start(self, rows: Rows, bias: Floats) -> DenseNODE:
        recipe, job = self.recipe, self.job
        plan = Boosting(
            most_trees=self.effort.get("trees", recipe.n_trees * recipe.n_layers),
            fewest_trees=recipe.n_layers,
            depth=recipe.depth,
            rate=recipe.boosting_rate,
            n_bins=count_bins(len(rows.inputs)),
        )
        trees = boost(
            rows,
            bias,
            self.rows.objective,
            plan,
            x_valid=self.rows.held_out,
            score=job.score,
            rng=self.rng,
            deadline=job.deadline.share(_BOOSTING_TIME_SHARE),
            record=lambda n_trees, score: job.record("trees", n_trees, math.nan, score),
        )

        def softened(temperature: float) -> DenseNODE:
            return boosted_start(recipe, trees, temperature, rows.inputs.shape[1], bias, self.rng)

        self.effort["trees"] = len(trees.leaves)
        if "temperature" not in self.effort:
            self.effort["temperature"] = self._best_temperature(softened)
        return softened(self.effort["temperature"])

    def _best_temperature(self, softened: Callable[[float], DenseNODE]) -> float:
        """Soften the cuts for as long as that helps: smooth targets like it, steps do not."""
        best, best_score = _USUAL_TEMPERATURE, -math.inf
        if (held_out := self.rows.held_out) is None:
            return best
        predict = self._learner(softened(best)).predict
        for temperature in _TEMPERATURES:
            if self.job.deadline.passed:
                break
            score = self.job.score(predict(softened(temperature).weights, held_out))
            if not score >= best_score:
                break
            best, best_score = temperature * _SOFTER, score
        return best
