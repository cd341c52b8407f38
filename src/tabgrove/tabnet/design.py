"""The shape of an encoder, and running it on the kernels. Nothing here imports torch."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from tabgrove.arrays import Floats, Ints, aligned_zeros
from tabgrove.runtime.products import padded, room_for_products
from tabgrove.storage.state import State, checked, checked_number, require, require_indices
from tabgrove.tabnet import kernels
from tabgrove.tabnet.kernels import NORM_EPSILON, Saved, Scratch, Weights, Wiring

NO_PRIOR, NO_MASKS = np.zeros((0, 0), np.float32), np.zeros((0, 0, 0), np.float32)
_ROWS_AT_ONCE = 48

Draw = Callable[[tuple[int, ...], np.random.Generator], Floats]  # matrices [..., outputs, inputs]


def gentle(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Every matrix feeds a norm, so its size only sets how fast it learns. Large is slow."""
    return rng.normal(0, 2**0.5 * shape[-1] ** -0.25, shape).astype(np.float32)


def glorot(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    limit = np.sqrt(6 / (shape[-2] + shape[-1]))
    return rng.uniform(-limit, limit, shape).astype(np.float32)


@dataclass(frozen=True)
class Stack:
    """Feature transformers whose first `n_shared` blocks have the same linear weights."""

    n_transformers: int
    n_inputs: int
    width: int
    n_shared: int
    n_independent: int

    @property
    def units(self) -> tuple[int, int, int]:
        return self.n_transformers, self.n_shared + self.n_independent, 2 * self.width

    def matrix_shape(self, block: int) -> tuple[int, int]:
        return 2 * self.width, self.width if block else self.n_inputs

    @cached_property
    def matrix_starts(self) -> Ints:
        """[transformers, blocks]: where each block's matrix is among the flat weights."""
        starts, size = np.zeros(self.units[:2], np.int64), 0
        for block in range(self.units[1]):
            cells, is_own = np.prod(self.matrix_shape(block)), block >= self.n_shared
            starts[:, block] = size + is_own * cells * np.arange(self.n_transformers)
            size = starts[-1, block] + cells
        return starts

    @property
    def n_weights(self) -> int:
        return int(self.matrix_starts[-1, -1] + np.prod(self.matrix_shape(self.units[1] - 1)))

    def initial_matrices(self, rng: np.random.Generator, draw: Draw = gentle) -> Floats:
        flat = np.empty(self.n_weights, np.float32)
        for number, block in np.ndindex(self.units[:2]):
            matrix = self.matrix(flat, number, block)
            matrix[:] = draw(matrix.shape, rng)
        return flat

    def matrix(self, weights: Any, transformer: int, block: int) -> Any:
        """A view of an array or tensor."""
        start, (rows, columns) = self.matrix_starts[transformer, block], self.matrix_shape(block)
        return weights[start : start + rows * columns].reshape(rows, columns)


@dataclass(frozen=True)
class Design:
    groups: Ints  # int64 [features]: the mask entry of each
    shares: Floats  # float32 [features]: how much of that entry it gets
    n_d: int = 8
    n_a: int = 8
    n_steps: int = 3
    n_shared: int = 2
    n_independent: int = 2
    gamma: float = 1.3
    mask_type: str = "sparsemax"

    @cached_property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1

    @cached_property
    def stack(self) -> Stack:
        width = self.n_d + self.n_a
        return Stack(self.n_steps + 1, len(self.groups), width, self.n_shared, self.n_independent)

    @cached_property
    def wiring(self) -> Wiring:
        entmax = self.mask_type == "entmax"
        return Wiring(self.stack.matrix_starts, self.groups, self.shares, float(self.gamma), entmax)

    @property
    def weight_shapes(self) -> list[tuple[int, ...]]:
        """In the order of `Weights`."""
        units, masks = self.stack.units, (self.n_steps, self.n_groups)
        attention = (self.n_steps, self.n_groups * self.n_a)
        return [(self.stack.n_weights,), units, units, attention, masks, masks]

    def initial_attention(self, rng: np.random.Generator, draw: Draw = gentle) -> Floats:
        return draw((self.n_steps, self.n_groups, self.n_a), rng).reshape(self.n_steps, -1)

    def new_saved(self, n_rows: int) -> Saved:
        rows, stack = padded(n_rows), self.stack
        masks = (self.n_steps, self.n_groups)
        return Saved(
            inputs=aligned_zeros(stack.n_transformers, stack.n_inputs, rows),
            normed=aligned_zeros(*stack.units, rows),
            outputs=aligned_zeros(*stack.units[:2], stack.width, rows),
            logits=aligned_zeros(*masks, rows),
            masks=aligned_zeros(*masks, rows),
            priors=aligned_zeros(self.n_steps + 1, self.n_groups, rows),
            live=aligned_zeros(rows),
            moments=aligned_zeros(*stack.units, 2),
            attention_moments=aligned_zeros(*masks, 2),
        )

    def new_scratch(self, n_rows: int) -> Scratch:
        features, width = len(self.groups), self.stack.width
        sizes = (features, features, width, 2 * width, self.n_groups, self.n_groups)
        lines = [aligned_zeros(size, padded(n_rows)) for size in sizes]
        return Scratch._make([*lines, room_for_products(n_rows, max(features, width))])

    def predict(
        self, folded: Weights, features: Floats, prior: Floats = NO_PRIOR, *, with_masks: bool
    ) -> tuple[Floats, Floats]:
        """Decisions [steps, n_d, rows] and masks [steps, groups, rows]."""
        n_rows = features.shape[1]
        decisions = np.empty((self.n_steps, self.n_d, n_rows), np.float32)
        masks = np.empty((self.n_steps * with_masks, self.n_groups, n_rows), np.float32)
        size = max(1, min(n_rows, _ROWS_AT_ONCE))
        saved = self.new_saved(size)
        kernels.predict(self.wiring, folded, features, prior, size, saved, decisions, masks)
        return decisions, masks

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, n_features: int) -> Self:
        design = cls(**state)
        require_indices(checked(design.groups, np.int64, n_features), n_features)
        checked(design.shares, np.float32, n_features)
        sizes = [design.n_d, design.n_a, design.n_steps, design.n_shared + design.n_independent]
        require(all(type(size) is int and 0 < size < 2**16 for size in sizes), "a size is wrong")
        require(min(design.n_shared, design.n_independent) >= 0, "a size is wrong")
        require(type(design.mask_type) is str, "the kind of mask is wrong")
        checked_number(design.gamma, 0, 1e6)
        return design


def fold(scale: Floats, shift: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """A norm with fixed statistics is one multiplication and one addition."""
    scale = scale / np.sqrt(np.maximum(variance, 0) + np.float32(NORM_EPSILON))
    return scale, shift - mean * scale
