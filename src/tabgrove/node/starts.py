"""Where NODE's training starts: from boosted trees, or at random as in the paper."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from tabgrove.arrays import Floats
from tabgrove.boosting.booster import Boosting, HardTrees, boost, count_bins
from tabgrove.fitting.jobs import BagJob
from tabgrove.losses.objective import Rows
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.entmax_kernels import entmax_of
from tabgrove.node import buffers
from tabgrove.node.dense import DenseLayer, DenseNODE, blank_layers, in_turn, logits_of
from tabgrove.node.gates import gate_table
from tabgrove.node.settings import Recipe
from tabgrove.node.sparse import SparseLayer, SparseNODE
from tabgrove.node.stack_steps import StackLearner

_BOOSTING_TIME_SHARE = 0.5
_TEMPERATURES = (0.02, 0.04, 0.08, 0.16, 0.32)
_USUAL_TEMPERATURE = 0.1
_SOFTER = 1.5  # training wins back what softening costs, so it pays to go past the best start
_SOFTER_ON_OUTPUTS = 2  # these move in training, and a sharp cut would lose its place
_EARLY_ROWS, _MOST_EARLY_EPOCHS = 500_000, 20  # that the earlier layers train on first
_EARLY_RATE, _EARLY_TIME_SHARE = 0.02, 0.25
_START_LEAK = 0.01  # the most weight that a boosted selector leaves to all the other columns
Offset = Callable[[Floats], Floats]  # from the last layer's inputs to what the earlier ones predict


def random_start(
    recipe: Recipe, first_batch: Floats, bias: Floats, rng: np.random.Generator
) -> DenseNODE:
    n_trees = [recipe.n_trees] * recipe.n_layers
    layers = blank_layers(recipe, first_batch.shape[1], n_trees, len(bias))

    def start(layer: DenseLayer, seen: Floats, n_mirrored: int) -> None:
        inputs = np.c_[seen[:, :n_mirrored], -seen[:, :n_mirrored], seen[:, n_mirrored:]]
        start_at_random(layer, inputs, recipe.alpha, rng)

    in_turn(recipe, layers, first_batch, before=start)
    return DenseNODE(layers, bias, 1 / sum(n_trees))


def start_at_random(
    layer: DenseLayer, inputs: Floats, alpha: float, rng: np.random.Generator
) -> None:
    """Each cut sits at a random row of the batch, whose inputs to the gate lie within ±1."""
    layer.logits[:] = rng.random(layer.logits.shape)
    layer.leaves[:] = rng.standard_normal(layer.leaves.shape)
    choices = inputs @ sparse.csc_array(entmax_of(layer.logits, alpha))
    rows = rng.integers(len(inputs), size=choices.shape[1])
    layer.thresholds[:] = choices[rows, np.arange(len(rows))]
    widest = np.abs(choices - layer.thresholds).max(axis=0)
    layer.log_temperatures[:] = np.log(np.where(widest > 1e-6, widest, 1))


@dataclass
class BoostedStart:
    """The last layer is boosted, on the inputs and on the outputs of the layers before it.

    Those first train for a few epochs from the random start, so that they have something to say.
    Boosted trees would not: their outputs fit the training rows too well to be built on.
    """

    recipe: Recipe
    job: BagJob[SparseNODE]
    bag: BagRows
    bias: Floats
    effort: dict[str, Any]

    def find(self, rows: Rows, first_batch: Floats) -> DenseNODE:
        recipe, held_out, n_inputs = self.recipe, self.bag.held_out, rows.inputs.shape[1]
        earlier = self._trained_layers(first_batch)
        spreads, offset = np.ones(n_inputs), None
        if earlier.layers:
            layers = in_turn(recipe, earlier.layers, first_batch)
            model = SparseNODE(self.bag.encoder, layers, self.bias, earlier.scale, {})
            rows = rows._replace(inputs=self._with_outputs(model, rows.inputs))
            held_out = None if held_out is None else self._with_outputs(model, held_out)
            outputs = self._with_outputs(model, first_batch)[:, n_inputs:]
            spreads = np.r_[spreads, _SOFTER_ON_OUTPUTS * outputs.std(axis=0) + 1e-3]

            def offset(inputs: Floats) -> Floats:
                raw = model.run(buffers.packed_rows(np.ascontiguousarray(inputs[:, :n_inputs])))
                return buffers.unpacked_rows(raw, len(inputs)) - self.bias

        trees = self._boosted(rows, held_out, offset)
        self.effort["trees"] = len(trees.leaves)
        if "temperature" not in self.effort:
            self.effort["temperature"] = self._best_temperature(trees, spreads, held_out, offset)
        scale = earlier.scale if earlier.layers else float(trees.leaves.std()) or 1e-3
        sizes = [*(len(layer.leaves) for layer in earlier.layers), len(trees.leaves)]
        last = blank_layers(recipe, n_inputs, sizes, len(self.bias))[-1]
        self._soften(trees, self.effort["temperature"] * spreads, n_inputs, last)
        last.leaves[:] = trees.leaves / scale
        return DenseNODE([*earlier.layers, last], self.bias, scale)

    def _trained_layers(self, first_batch: Floats) -> DenseNODE:
        """Train the whole stack with a last layer like the others, and return it without that."""
        if self.recipe.n_layers == 1:
            return DenseNODE([], self.bias, 1.0)
        recipe = replace(
            self.recipe,
            n_trees=self.recipe.n_early_trees,
            init="random",
            learning_rate=_EARLY_RATE,
            lr_schedule=None,
            optimizer="adam",
            averaging=None,
        )
        start = random_start(recipe, first_batch, self.bias, self.bag.rng)
        batch_size = self.bag.shuffler.batch_size
        n_steps = min(
            _EARLY_ROWS // batch_size, _MOST_EARLY_EPOCHS * -(-len(self.bag.sample) // batch_size)
        )
        once = replace(self.bag, shuffler=replace(self.bag.shuffler, n_steps=max(1, n_steps)))
        learner = StackLearner(recipe, once, start)
        learner.run_epoch(self.job.deadline.share(_EARLY_TIME_SHARE).branch("early layers"))
        trained = start.with_weights(learner.weights())
        return replace(trained, layers=trained.layers[:-1])

    def _with_outputs(self, model: SparseNODE, inputs: Floats) -> Floats:
        outputs = model.outputs_of_trees(inputs)
        cap = self.recipe.max_layer_inputs
        n_skipped = 0 if cap is None else max(0, outputs.shape[1] - cap)
        return np.hstack([inputs, outputs[:, n_skipped:]])

    def _boosted(self, rows: Rows, held_out: Floats | None, offset: Offset | None) -> HardTrees:
        job, recipe = self.job, self.recipe
        plan = Boosting(
            most_trees=self.effort.get("trees", recipe.n_trees),
            fewest_trees=1,
            depth=recipe.depth,
            rate=recipe.boosting_rate,
            n_bins=count_bins(len(rows.inputs)),
        )
        return boost(
            rows,
            self.bias,
            self.bag.objective,
            plan,
            x_valid=held_out,
            score=job.score,
            rng=self.bag.rng,
            deadline=job.deadline.share(_BOOSTING_TIME_SHARE),
            record=lambda n_trees, score: job.record("trees", n_trees, math.nan, score),
            earlier=offset,
        )

    def _best_temperature(
        self, trees: HardTrees, spreads: Floats, held_out: Floats | None, offset: Offset | None
    ) -> float:
        """Soften the cuts for as long as that helps: smooth targets like it, steps do not."""
        best, best_score = _USUAL_TEMPERATURE, -math.inf
        if held_out is None:
            return best
        columns, packed = trees.columns.ravel(), buffers.packed_rows(held_out)
        before = self.bias + (offset(held_out) if offset else 0)
        for temperature in _TEMPERATURES:
            if self.job.deadline.passed:
                break
            soft = SparseLayer(
                n_inputs=len(spreads),
                offsets=np.arange(len(columns) + 1, dtype=np.int32),
                columns=columns.astype(np.int32),
                weights=np.ones(len(columns), np.float32),
                thresholds=trees.thresholds.ravel().astype(np.float32),
                sharpness=(1 / (temperature * spreads[columns])).astype(np.float32),
                leaves=trees.leaves,
                alpha=self.recipe.alpha,
            )
            raw = buffers.unpacked_rows(soft.run(packed, summed=True), len(held_out))
            if not (score := self.job.score(before + raw)) >= best_score:
                break
            best, best_score = temperature * _SOFTER, score
        return best

    def _soften(
        self, trees: HardTrees, temperatures: Floats, n_inputs: int, layer: DenseLayer
    ) -> None:
        """Give the layer the trees' questions. `temperatures` are by column."""
        alpha, columns, n_options = self.recipe.alpha, trees.columns.ravel(), len(layer.logits)
        # Other columns stay just inside entmax's support, so that they still get a gradient.
        # A gate whose slope lies between two values of its column has none to give.
        has_slope = trees.gaps.ravel() / 2 < gate_table(alpha)[1] * temperatures[columns]
        leaks = min(1e-4, _START_LEAK / n_options) * has_slope
        options = columns + (columns >= n_inputs) * n_inputs * self.recipe.mirror_inputs
        layer.logits[:] = logits_of(leaks, alpha)
        layer.logits[options, np.arange(len(options))] = logits_of(
            1 - leaks * (n_options - 1), alpha
        )
        layer.thresholds[:] = trees.thresholds.ravel()
        layer.log_temperatures[:] = np.log(temperatures[columns])
