"""Masked reconstruction: hide cells, and learn to tell them from the rest of their row."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from tabgrove.arrays import Array, Arrays, Floats, Ints
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.neural import fitting
from tabgrove.neural.loop import Scores
from tabgrove.neural.shuffling import Shuffler
from tabgrove.neural.torch.batches import Batch, Batches
from tabgrove.neural.torch.devices import resolve_device, serial_torch
from tabgrove.neural.torch.embeddings import tensor
from tabgrove.neural.torch.learners import learner_for
from tabgrove.neural.torch.torch_learner import forward_in_chunks, load_arrays
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.progress import Record
from tabgrove.table.table import MISSING_CODE, Table
from tabgrove.tabnet.autograd import body_of
from tabgrove.tabnet.design import Stack
from tabgrove.tabnet.layers import Body, Decoder, frozen
from tabgrove.tabnet.model import TabNetModel
from tabgrove.tabnet.recipe import Recipe
from tabgrove.targets.samples import Sample

_MOST_LEVELS = 256  # a category with more is an input only


class Reconstructor(nn.Module):
    """Its outputs are the numbers, standardised, and then the logits of each category's levels.

    The paper reconstructs embeddings, but learned ones can shrink to make that easy, and cannot
    be turned back into a cell.
    """

    centres: Tensor
    spreads: Tensor
    input_groups: Tensor

    def __init__(
        self, body: Body, n_numbers: int, recipe: Recipe, rng: np.random.Generator
    ) -> None:
        super().__init__()
        lookups, design = body.embeddings.lookups, body.encoder.design
        self.body, self.n_numbers = body, n_numbers
        categories = np.flatnonzero((lookups.n_levels > 1) & (lookups.n_levels <= _MOST_LEVELS))
        ends = np.cumsum([n_numbers, *lookups.n_levels[categories]]).tolist()
        self.logits = {
            i: slice(*p) for i, p in zip(categories.tolist(), pairwise(ends), strict=True)
        }
        stack = Stack(design.n_steps, design.n_d, design.n_d, 1, 1)
        self.decoder = Decoder(stack, ends[-1], rng, None, recipe.momentum)
        self.register_buffer("centres", torch.zeros(n_numbers))
        self.register_buffer("spreads", torch.ones(n_numbers))
        groups = design.groups[np.unique(lookups.sources, return_index=True)[1]]
        self.register_buffer("input_groups", torch.tensor(groups), persistent=False)

    def forward(self, inputs: Tensor, shown: Tensor) -> Tensor:
        """Reconstruct the rows from the cells that `shown` [rows, groups] marks."""
        out: Tensor = self.decoder(self.body(inputs, shown.T)[0])
        return out

    def errors(self, out: Tensor, inputs: Tensor, counted: Tensor) -> Tensor:
        """Sum each row's errors over the cells that `counted` [rows, inputs] marks."""
        n = self.n_numbers
        numbers = (inputs[:, :n] - self.centres) / self.spreads
        total = ((out[:, :n] - numbers).square() * counted[:, :n]).sum(1)
        for column, logits in self.logits.items():
            levels = inputs[:, column].long()
            surprise = nn.functional.cross_entropy(out[:, logits], levels, reduction="none")
            total = total + surprise * counted[:, column]
        return total


@dataclass(frozen=True)
class PretrainingRecipe(Recipe):
    epochs_averaged = 1


@dataclass(frozen=True)
class Pretraining:
    recipe: PretrainingRecipe
    entries: Ints
    ratio: float
    seed: int

    @serial_torch()
    def fit(
        self, train: Sample, valid: Sample | None, deadline: Deadline, record: Record
    ) -> TabNetModel:
        recipe, rng = self.recipe, np.random.default_rng(self.seed)
        device = resolve_device(recipe.device)
        encoder = InputEncoder.fit(train, recipe.scaling, levels="codes")
        inputs, known = _inputs_of(encoder, train.own_table())
        start = recipe.new_body(encoder, inputs, train.table.layout, self.entries, rng)
        network = Reconstructor(body_of(recipe, start), len(encoder.numbers.slots), recipe, rng)
        numbers = np.where(known, inputs, np.nan)[:, : len(encoder.numbers.slots)]
        network.centres.copy_(tensor(np.nanmean(numbers, axis=0, dtype=float)))
        network.spreads.copy_(tensor(np.nanstd(numbers, axis=0, dtype=float)).clamp(min=1e-30))
        game = _Game(network, self.ratio, torch.Generator(device).manual_seed(self.seed))
        shuffler = Shuffler(len(inputs), recipe.batch_size, rng, n_steps=recipe.steps_per_epoch)
        batches = Batches(Batch.of((inputs, known), train, device), shuffler, device)
        learner = learner_for(recipe, game, batches, lambda errors, _: errors.mean())

        validate = None
        if valid is not None:
            held_out = Batch.of(_inputs_of(encoder, valid.own_table()), valid, device).inputs

            def validate(weights: Arrays) -> Scores:
                same_cells = _Game(network, self.ratio, torch.Generator(device).manual_seed(0))
                with learner.holding(weights):
                    return Scores(-float(forward_in_chunks(same_cells, held_out, 4096).mean()))

        weights, epochs = fitting.train(
            recipe, learner, validate=validate, deadline=deadline, record=record
        )
        with learner.holding(weights):
            return TabNetModel(encoder, frozen(network), {"epochs": epochs})


class _Game(nn.Module):
    """Each row's error on randomly hidden cells, scaled so that a typical cell counts for 1."""

    def __init__(self, network: Reconstructor, ratio: float, generator: torch.Generator) -> None:
        super().__init__()
        self.network, self.ratio, self.generator = network, ratio, generator

    def forward(self, inputs: Tensor, known: Tensor) -> Tensor:
        shape = (len(inputs), self.network.body.encoder.design.n_groups)
        hidden = torch.rand(shape, generator=self.generator, device=inputs.device) < self.ratio
        counted = hidden[:, self.network.input_groups] * known
        errors = self.network.errors(self.network(inputs, 1 - hidden.float()), inputs, counted)
        return errors / (self.ratio * inputs.shape[1])


@serial_torch()
def filled(model: TabNetModel, recipe: Recipe, table: Table) -> Table:
    """Fill the gaps. Cells stay missing where training had nothing to learn them from."""
    encoder, rng = model.encoder, np.random.default_rng(0)
    network = Reconstructor(
        body_of(recipe, model.network), len(encoder.numbers.slots), recipe, rng
    ).eval()
    load_arrays(network, model.network.arrays)
    inputs, known = _inputs_of(encoder, table)
    shown = np.ones((len(table), model.network.design.n_groups), np.float32)
    rows, columns = np.nonzero(~known)
    shown[rows, network.input_groups.numpy()[columns]] = 0
    out = forward_in_chunks(network, [tensor(inputs), tensor(shown)], 4096)
    numbers, codes = table.numbers.copy(), table.codes.copy()
    guesses = out[:, : network.n_numbers] * network.spreads.numpy() + network.centres.numpy()
    for curve, slot in enumerate(encoder.numbers.slots):
        gaps = ~known[:, curve]
        numbers[gaps, slot] = encoder.numbers.unscaled(curve, guesses[gaps, curve])
    first = encoder.n_inputs - codes.shape[1]
    for column, logits in network.logits.items():
        slot, gaps = column - first, ~known[:, column]
        levels = encoder.categories.table_of(slot, table.layout)[:, 0].astype(int)
        options = np.flatnonzero((levels > 0) & (np.arange(len(levels)) > MISSING_CODE))
        if len(options):
            codes[gaps, slot] = options[out[gaps, logits][:, levels[options]].argmax(axis=1)]
    return Table(numbers, codes, table.layout)


def _inputs_of(encoder: InputEncoder, table: Table) -> tuple[Floats, Array]:
    """Return the network's inputs, and which of them are known."""
    inputs = encoder.transform(table)
    known = np.ones(inputs.shape, bool)
    known[:, : len(encoder.numbers.slots)] = ~np.isnan(table.numbers[:, encoder.numbers.slots])
    known[:, inputs.shape[1] - table.codes.shape[1] :] = table.codes != MISSING_CODE
    return inputs, known
