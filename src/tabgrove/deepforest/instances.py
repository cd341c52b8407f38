"""What a forest reads: the binned columns of a table, or windows on binned images."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from tabgrove.arrays import Array, Ints
from tabgrove.deepforest.growing import Features
from tabgrove.deepforest.walking import Block

MOST_FEATURES = 2**23  # a split keeps its feature in 23 bits
_ORIGIN = np.zeros(1, np.uint32)
_NOT_SPARSE = (MOST_FEATURES, np.zeros(0, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.uint8))


@dataclass(frozen=True)
class Columns:
    """Dense features, and then any sparse ones."""

    dense: Array  # uint8 [features, rows]
    sparse: Any = None  # uint8 CSR [rows, features]

    n_positions = n_pools = 1
    pools = _ORIGIN

    def __len__(self) -> int:
        return self.dense.shape[1]

    @property
    def width(self) -> int:
        """One more than the highest feature number."""
        return len(self.dense) + (0 if self.sparse is None else self.sparse.shape[1])

    n_features = width

    def take(self, rows: Ints) -> Columns:
        sparse = None if self.sparse is None else self.sparse[rows]
        return Columns(self.dense.take(rows, axis=1), sparse)

    def after(self, first: Array) -> Columns:
        return Columns(np.concatenate([first, self.dense]), self.sparse)

    @cached_property
    def features(self) -> Features:
        cells, candidates = self.dense.reshape(-1), np.arange(self.width, dtype=np.int32)
        if self.sparse is None:
            return Features(cells, len(self), 1, _ORIGIN, candidates, *_NOT_SPARSE)
        by_column = self.sparse.tocsc()
        by_column.sort_indices()
        # Most columns are too rare to split a node, so the common ones are drawn more often.
        filled = np.r_[np.full(len(self.dense), len(self)), np.diff(by_column.indptr)]
        return Features(
            cells, len(self), 1, _ORIGIN, candidates.repeat(np.sqrt(filled).astype(int)),
            len(self.dense), by_column.indptr.astype(np.int64),
            by_column.indices.astype(np.uint32), by_column.data,
        )  # fmt: skip

    def block(self, rows: slice) -> Block:
        part = self.dense[:, rows]
        stride = part.shape[1] + 64 * (part.shape[1] % 128 == 0)  # or columns collide in the cache
        cells = np.zeros((self.width, stride), np.uint8)
        cells[: len(part), : part.shape[1]] = part
        if self.sparse is not None:
            filled = self.sparse[rows].tocoo()
            cells[len(part) + filled.col, filled.row] = filled.data
        return Block(cells.reshape(-1), stride, 1, _ORIGIN, _ORIGIN)


@dataclass(frozen=True)
class Windows:
    """A window is an offset into its row, and a feature an offset from there: none is copied."""

    images: Array  # uint8 [rows, cells]
    offsets: Ints  # int32: a window's cells
    positions: Ints  # uint32: the windows' first cells
    pools: Ints  # uint32 [positions]

    def __len__(self) -> int:
        return len(self.images)

    @property
    def width(self) -> int:
        return int(self.offsets[-1]) + 1

    @property
    def n_features(self) -> int:
        return len(self.offsets)

    @property
    def n_positions(self) -> int:
        return len(self.positions)

    @property
    def n_pools(self) -> int:
        return int(self.pools[-1]) + 1

    @property
    def features(self) -> Features:
        cells, row_step = self.images.reshape(-1), self.images.shape[1]
        return Features(cells, 1, row_step, self.positions, self.offsets, *_NOT_SPARSE)

    def block(self, rows: slice) -> Block:
        cells, row_step = self.images[rows].reshape(-1), self.images.shape[1]
        return Block(cells, 1, row_step, self.positions, self.pools)


Instances: TypeAlias = Columns | Windows
