"""Fitting one bag: encode, start, train by gradient, and keep the sparse form."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tabgrove.arrays import Floats
from tabgrove.fitting.jobs import BagJob
from tabgrove.neural import fitting, loop
from tabgrove.neural.batches import Batch, Batches
from tabgrove.neural.devices import resolve_device, serial_torch
from tabgrove.neural.encoding import InputEncoder
from tabgrove.neural.losses import loss_for
from tabgrove.node import start
from tabgrove.node.boosting import Boosting, boost
from tabgrove.node.layers import TreeStack
from tabgrove.node.settings import Recipe
from tabgrove.node.sparse import SparseNODE

_BOOSTING_TIME_SHARE = 0.5
_FINELY_BINNED_ROWS = 10_000
_MOST_BOOSTED_ROWS = 500_000
_FIRST_BATCH = 1024
_TEMPERATURES = (0.02, 0.04, 0.08, 0.16, 0.32)
_USUAL_TEMPERATURE = 0.1
_SOFTER = 1.5  # training wins back what softening costs, so it pays to go past the best start
_RATE_MULTIPLES = {"logits": 3.0, "log_temperatures": 1.0, "thresholds": 0.2, "leaves": 2.0}


def fit_bag(recipe: Recipe, job: BagJob[SparseNODE]) -> SparseNODE:
    with serial_torch():
        return _Fit(recipe, job).run()


class _Fit:
    def __init__(self, recipe: Recipe, job: BagJob[SparseNODE]) -> None:
        self.recipe, self.job, self.loss = recipe, job, loss_for(job.task)
        self.rng, self.device = np.random.default_rng(job.seed), resolve_device(recipe.device)
        if job.previous is None:
            self.encoder = InputEncoder.fit(job.train, recipe.scaling)
        else:
            self.encoder = job.previous.encoder
        self.x = self.encoder.training_inputs(job.train, self.rng)
        self.x_valid = None if job.valid is None else self.encoder.transform_rows(job.valid)
        self.batches = Batches(
            Batch.of((self.x,), job.train, self.device),
            recipe.batch_size,
            self.rng,
            whole_queries=job.task.loss == "listwise",
            in_blocks=job.train.table.is_on_disk,
        )
        self.effort: dict[str, Any] = dict(job.effort or {})

    def run(self) -> SparseNODE:
        job, rows = self.job, self._starting_rows()
        first_rows = rows.inputs[0].numpy()[self.rng.permutation(len(rows))[:_FIRST_BATCH]]
        bias = self.loss.best_constant(rows, job.task.n_outputs).numpy()
        if job.previous is not None:
            stack = start.warm_start(self.recipe, job.previous)
        elif self.recipe.init == "random":
            stack = start.random_start(self.recipe, torch.from_numpy(first_rows), bias, self.rng)
        else:
            stack = self._boosted_start(rows, bias)

        self._train(stack)
        layers = start.to_sparse(stack, first_rows)
        return SparseNODE(self.encoder, layers, stack.bias.numpy(), stack.scale, self.effort)

    def _starting_rows(self) -> Batch:
        """Boosting works in memory, so of very many rows it gets a sample, with queries whole."""
        train = self.job.train
        rows = Batch.of((self.x,), train, torch.device("cpu"))
        if len(rows) <= _MOST_BOOSTED_ROWS:
            return rows
        n_units = len(rows) if train.query is None else train.query.max() + 1
        kept = self.rng.random(n_units, np.float32) < _MOST_BOOSTED_ROWS / len(rows)
        kept = kept if train.query is None else kept[train.query] | (train.query == train.query[0])
        return rows.take(torch.from_numpy(np.flatnonzero(kept)))

    def _boosted_start(self, rows: Batch, bias: Floats) -> TreeStack:
        recipe, job = self.recipe, self.job
        plan = Boosting(
            most_trees=self.effort.get("trees", recipe.n_trees * recipe.n_layers),
            fewest_trees=recipe.n_layers,
            depth=recipe.depth,
            rate=recipe.boosting_rate,
            n_bins=128 if len(rows) < _FINELY_BINNED_ROWS else 255,
        )
        trees = boost(
            rows, bias, self.loss, plan, x_valid=self.x_valid, score=job.score, rng=self.rng,
            deadline=job.deadline.share(_BOOSTING_TIME_SHARE),
            record=lambda n_trees, score: job.record("trees", n_trees, math.nan, score),
        )  # fmt: skip

        def softened(temperature: float) -> TreeStack:
            return start.boosted_start(recipe, trees, temperature, self.x.shape[1], bias, self.rng)

        self.effort["trees"] = len(trees.leaves)
        if "temperature" not in self.effort:
            self.effort["temperature"] = self._best_temperature(softened)
        return softened(self.effort["temperature"])

    def _best_temperature(self, softened: Callable[[float], TreeStack]) -> float:
        """Soften the cuts for as long as that helps: smooth targets like it, steps do not."""
        best, best_score = _USUAL_TEMPERATURE, -math.inf
        for temperature in _TEMPERATURES:
            validate = self._validation(softened(temperature).to(self.device).eval())
            if validate is None or self.job.deadline.passed:
                break
            if not (score := validate()) >= best_score:
                break
            best, best_score = temperature * _SOFTER, score
        return best

    def _train(self, stack: TreeStack) -> None:
        stack.to(self.device)
        stack.generator = torch.Generator(self.device).manual_seed(self.job.seed)
        self.effort["epochs"] = fitting.train(
            self.recipe, stack, self.batches, _parameter_groups(stack, self.recipe), loss=self.loss,
            validate=self._validation(stack), deadline=self.job.deadline, record=self.job.record,
            epochs=self.effort.get("epochs"), checkpoint=self.job.checkpoint,
        )  # fmt: skip

    def _validation(self, stack: TreeStack) -> Callable[[], float] | None:
        if self.x_valid is None:
            return None
        inputs = [torch.from_numpy(self.x_valid).to(self.device)]
        fused = self.recipe.fused and self.device.type == "cpu"  # the twin needs far more memory
        size = max(self.recipe.batch_size, 2048 if fused else 1)
        return lambda: self.job.score(loop.forward_in_chunks(stack, inputs, size))


def _parameter_groups(stack: TreeStack, recipe: Recipe) -> list[dict[str, Any]]:
    return [
        {
            "params": [getattr(layer, name) for layer in stack.layers],
            "lr": recipe.learning_rate * (multiple if recipe.init == "boosted" else 1),
        }
        for name, multiple in _RATE_MULTIPLES.items()
    ]
