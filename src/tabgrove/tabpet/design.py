"""The shape of a network. Nothing here imports torch."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.storage.state import State, checked, require, require_indices

BACKBONES = ("ft-transformer", "saint", "tabtransformer")
NUMBER_EMBEDDINGS = ("piecewise", "linear", "mlp")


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
