"""Masked reconstruction: hide cells, and learn to tell them from the rest of their row."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tabgrove.arrays import Array, Arrays, Floats, Ints
from tabgrove.errors import needing
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.neural import fitting
from tabgrove.neural.kernel_learner import in_slices
from tabgrove.neural.loop import Learner, Scores
from tabgrove.neural.shuffling import Shuffler
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import Record
from tabgrove.table.table import MISSING_CODE, Table
from tabgrove.tabnet.decoding import Decoding
from tabgrove.tabnet.model import Network, TabNetModel
from tabgrove.tabnet.pretraining_steps import Game, PretrainingLearner
from tabgrove.tabnet.recipe import WITHOUT_STATISTICS, Recipe
from tabgrove.targets.samples import Sample


@dataclass(frozen=True)
class PretrainingRecipe(Recipe):
    epochs_averaged = 1


@dataclass(frozen=True)
class Pretraining:
    recipe: PretrainingRecipe
    entries: Ints
    ratio: float
    seed: int

    def fit(
        self, train: Sample, valid: Sample | None, deadline: Deadline, record: Record
    ) -> TabNetModel:
        recipe, rng = self.recipe, np.random.default_rng(self.seed)
        encoder = InputEncoder.fit(train, recipe.scaling, levels="codes")
        (inputs, known), n = _inputs_of(encoder, train.own_table()), len(encoder.numbers.slots)
        body = recipe.new_body(encoder, inputs, train.table.layout, self.entries, rng)
        decoder = Decoding(body, n).initial_weights(np.where(known, inputs, np.nan)[:, :n], rng)
        start = Decoding(replace(body, arrays=body.arrays | decoder), n)
        shuffler = Shuffler(len(inputs), recipe.batch_size, rng, n_steps=recipe.steps_per_epoch)
        game = Game(inputs, known, self.ratio, shuffler, np.random.default_rng([self.seed, 1]))
        validate = None
        if valid is not None:
            validate = self._validator(start, *_inputs_of(encoder, valid.own_table()))
        weights, epochs = fitting.train(
            recipe,
            self._learner(game, start, train),
            validate=validate,
            deadline=deadline,
            record=record,
        )
        return TabNetModel(
            encoder, Network.of(body.lookups, body.design, weights), {"epochs": epochs}
        )

    def _learner(self, game: Game, start: Decoding, train: Sample) -> Learner:
        if self.recipe.can_train_in_kernels(len(train)):
            return PretrainingLearner(self.recipe, game, start)
        with needing("torch", WITHOUT_STATISTICS):
            from tabgrove.tabnet.autograd import pretraining_learner

        return pretraining_learner(self.recipe, game, start, train)

    def _validator(
        self, start: Decoding, inputs: Floats, known: Array
    ) -> Callable[[Arrays], Scores]:
        """Every epoch is asked for the same cells."""
        body = start.body
        shown = np.random.default_rng(0).random((len(inputs), body.design.n_groups)) >= self.ratio

        @np.errstate(over="ignore", invalid="ignore")  # the loop will report that it diverged
        def validate(weights: Arrays) -> Scores:
            own = replace(start, body=Network.of(body.lookups, body.design, weights))
            errors = in_slices(own.errors, inputs, known, shown)
            return Scores(-float(errors.mean()) / (self.ratio * inputs.shape[1]))

        return validate


def filled(model: TabNetModel, table: Table) -> Table:
    """Fill the gaps. Cells stay missing where training had nothing to learn them from."""
    encoder, weights = model.encoder, model.network.arrays
    decoding, (inputs, known) = (
        Decoding(model.network, len(encoder.numbers.slots)),
        _inputs_of(encoder, table),
    )
    shown = np.ones((len(table), model.network.design.n_groups), bool)
    rows, columns = np.nonzero(~known)
    shown[rows, decoding.input_groups[columns]] = False
    out = in_slices(decoding.outputs, inputs, shown)
    numbers, codes = table.numbers.copy(), table.codes.copy()
    guesses = out[:, : decoding.n_numbers] * weights["spreads"] + weights["centres"]
    for curve, slot in enumerate(encoder.numbers.slots):
        gaps = ~known[:, curve]
        numbers[gaps, slot] = encoder.numbers.unscaled(curve, guesses[gaps, curve])
    first = encoder.n_inputs - codes.shape[1]
    for column, start, _ in decoding.categories:
        slot, gaps = column - first, ~known[:, column]
        levels = encoder.categories.table_of(slot, table.layout)[:, 0].astype(int)
        options = np.flatnonzero((levels > 0) & (np.arange(len(levels)) > MISSING_CODE))
        if len(options):
            codes[gaps, slot] = options[out[gaps][:, start + levels[options]].argmax(axis=1)]
    return Table(numbers, codes, table.layout)


def _inputs_of(encoder: InputEncoder, table: Table) -> tuple[Floats, Array]:
    """Return the network's inputs, and which of them are known."""
    inputs = encoder.transform(table)
    known = np.ones(inputs.shape, bool)
    known[:, : len(encoder.numbers.slots)] = ~np.isnan(table.numbers[:, encoder.numbers.slots])
    known[:, inputs.shape[1] - table.codes.shape[1] :] = table.codes != MISSING_CODE
    return inputs, known
