"""The pretrainer's decoder, without torch: its shape, its start, and what it makes of rows."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_softmax

from tabgrove.arrays import Array, Arrays, Floats, Ints
from tabgrove.tabnet.design import Design, fold
from tabgrove.tabnet.model import NORM_PARTS, Network

_MOST_LEVELS = 256  # a category with more is an input only


@dataclass(frozen=True)
class Decoding:
    """Its outputs are the numbers, standardised, and then the logits of each category's levels.

    The paper reconstructs embeddings, but learned ones can shrink to make that easy, and cannot
    be turned back into a cell.
    """

    body: Network
    n_numbers: int

    @cached_property
    def design(self) -> Design:
        """Each step's decision has a transformer, as in an encoder that has no attention."""
        n_d, n_steps = self.body.design.n_d, self.body.design.n_steps
        return Design(np.zeros(n_d, np.int64), np.ones(n_d, np.float32), n_d, 0, n_steps - 1, 1, 1)

    @cached_property
    def categories(self) -> Ints:
        """[categories, 3]: each one's input, and the start and stop of its logits."""
        n_levels = self.body.lookups.n_levels
        inputs = np.flatnonzero((n_levels > 1) & (n_levels <= _MOST_LEVELS))
        stops = self.n_numbers + np.cumsum(n_levels[inputs])
        return np.ascontiguousarray(np.c_[inputs, stops - n_levels[inputs], stops])

    @property
    def n_outputs(self) -> int:
        return int(self.categories[:, 2].max(initial=self.n_numbers))

    @cached_property
    def input_groups(self) -> Ints:
        return self.body.design.groups[np.unique(self.body.lookups.sources, return_index=True)[1]]

    def initial_weights(self, numbers: Floats, rng: np.random.Generator) -> Arrays:
        """`numbers` are the training rows' inputs, with NaN where they are not known."""
        stack = self.design.stack
        n_hidden = stack.n_transformers * stack.width
        weights = {
            "decoder.transformers.linear": stack.initial_matrices(rng),
            "decoder.head": rng.normal(0, 0.5 / math.sqrt(n_hidden), (self.n_outputs, n_hidden)),
            "decoder.bias": np.zeros(self.n_outputs),
            "centres": np.nanmean(numbers, axis=0, dtype=float),
            "spreads": np.nanstd(numbers, axis=0, dtype=float).clip(min=1e-30),
        }
        for part, value in zip(NORM_PARTS, (1, 0, 0, 1), strict=True):
            weights[f"decoder.transformers.norms.{part}"] = np.full(stack.units, value)
        return {name: array.astype(np.float32) for name, array in weights.items()}

    def outputs(self, inputs: Floats, shown: Array) -> Floats:
        """Reconstruct the rows from the cells that `shown`, [rows, groups], marks."""
        weights, stack, hidden = self.body.arrays, self.design.stack, []
        scale, shift = fold(*(weights[f"decoder.transformers.norms.{part}"] for part in NORM_PARTS))
        for step, x in enumerate(self.body.steps(inputs, shown=shown)[0]):
            for block in range(stack.units[1]):
                z = stack.matrix(weights["decoder.transformers.linear"], step, block) @ x
                value, gate = np.split(
                    z * scale[step, block, :, None] + shift[step, block, :, None], 2
                )
                x = (x + value * expit(gate)) * math.sqrt(0.5) if block else value * expit(gate)
            hidden.append(x)
        return (weights["decoder.head"] @ np.concatenate(hidden)).T + weights["decoder.bias"]

    def errors(self, inputs: Floats, known: Array, shown: Array) -> Floats:
        """Sum each row's errors over the cells that are known but not shown."""
        out, n, weights = self.outputs(inputs, shown), self.n_numbers, self.body.arrays
        counted = known & ~shown[:, self.input_groups]
        numbers = (inputs[:, :n] - weights["centres"]) / weights["spreads"]
        total = ((out[:, :n] - numbers) ** 2 * counted[:, :n]).sum(axis=1)
        for column, start, stop in self.categories:
            levels, logarithms = inputs[:, column].astype(int), log_softmax(out[:, start:stop], 1)
            total -= logarithms[np.arange(len(out)), levels] * counted[:, column]
        return total
