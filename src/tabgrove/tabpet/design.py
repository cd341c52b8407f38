"""The shape of a network. Nothing here imports torch."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.neural.lookup import Lookups
from tabgrove.storage.state import State, checked, require, require_indices

BACKBONES = ("ft-transformer", "saint", "tabtransformer")
NUMBER_EMBEDDINGS = ("piecewise", "linear", "mlp")
MLP_UNITS = 16  # of a number's own MLP
REFERENCE_ROWS = 48  # that every row attends to, in SAINT


@dataclass(frozen=True)
class Design:
    backbone: str
    width: int
    n_blocks: int
    n_heads: int
    number_embedding: str
    n_levels: Ints  # int64 [inputs]; 0 for a number
    ranges: Floats  # float32 [inputs, 2]
    columns: Ints  # int64 [inputs]: the original column of each
    encodings: Floats  # float32 [original columns, 2k], times alpha
    learns_encodings: bool

    @property
    def has_cls(self) -> bool:
        return self.backbone != "tabtransformer"

    @cached_property
    def is_embedded(self) -> Array:
        """[inputs]: TabTransformer makes tokens of categories alone."""
        return (self.n_levels > 0) | self.has_cls

    @cached_property
    def token_columns(self) -> Ints:
        """In the order of their first inputs."""
        return np.array(list(dict.fromkeys(self.columns[self.is_embedded].tolist())), np.int64)

    @property
    def n_tokens(self) -> int:
        return len(self.token_columns) + self.has_cls

    @property
    def n_blocks_run(self) -> int:
        return self.n_blocks if len(self.token_columns) else 0

    @property
    def n_plain_numbers(self) -> int:
        return int((~self.is_embedded).sum())

    @property
    def embedding_width(self) -> int:
        return self.width - self.encodings.shape[1]

    @property
    def embedded_inputs(self) -> Ints:
        return np.flatnonzero(self.is_embedded)

    @property
    def tokens_of_inputs(self) -> Ints:
        """The token of each embedded input."""
        numbers = {column: i + self.has_cls for i, column in enumerate(self.token_columns.tolist())}
        return np.array([numbers[each] for each in self.columns[self.is_embedded]], np.int64)

    @property
    def token_encodings(self) -> Floats:
        """[2k, tokens but CLS]"""
        return self.encodings[self.token_columns].T

    @property
    def n_mlps(self) -> int:
        """The first embedded inputs, which are numbers, have an MLP in place of a table."""
        return int((self.n_levels[self.is_embedded] == 0).sum()) * (self.number_embedding == "mlp")

    @property
    def bends(self) -> bool:
        return self.number_embedding == "piecewise"

    @cached_property
    def lookups(self) -> Lookups:
        inputs = self.embedded_inputs[self.n_mlps :]
        widths = np.full(len(inputs), self.embedding_width)
        return Lookups(self.n_levels[inputs], widths, self.ranges[inputs])

    def bytes_per_row(self, *, fused: bool) -> int:
        """About what a training step keeps."""
        n_tokens = len(self.token_columns) + 1
        n_full = self.n_blocks - (self.backbone == "ft-transformer")
        cells = self.width * (4 * len(self.columns) + n_tokens * (8 + 22 * n_full))
        return 4 * (cells + (0 if fused else 5 * n_full * self.n_heads * n_tokens**2))

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, n_inputs: int, n_columns: int) -> Self:
        design = cls(**state)
        known = design.backbone in BACKBONES and design.number_embedding in NUMBER_EMBEDDINGS
        sizes = (design.width, design.n_blocks, design.n_heads)
        require(
            known and all(type(size) is int and 0 < size <= 4096 for size in sizes),
            "a size is wrong",
        )
        require_indices(checked(design.n_levels, np.int64, n_inputs), 2**24)
        require_indices(checked(design.columns, np.int64, n_inputs), n_columns)
        checked(design.ranges, np.float32, n_inputs, 2)
        n_positions = checked(design.encodings, np.float32, n_columns, None).shape[1]
        require(
            n_positions < design.width and design.width % design.n_heads == 0, "a size is wrong"
        )
        return design
