"""The order in which an epoch visits the rows, and where its batches begin."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tabgrove.arrays import Ints

_BLOCK, _BLOCKS_AT_ONCE = 256, 2048


@dataclass(frozen=True)
class Shuffler:
    """Each pass gives every row once, in a new order, in batches of at most `batch_size`.

    There is always a batch, and a lone leftover row joins the one before it. With `query`, a
    query's rows follow each other, and it is cut only if it is longer than a batch. With
    `in_blocks`, rows are shuffled among many random blocks at a time, so that a disk is read in
    long stretches.
    """

    n_rows: int
    batch_size: int
    rng: np.random.Generator
    query: Ints | None = None
    in_blocks: bool = False

    @property
    def n_batches(self) -> int:
        return -(-self.n_rows // self.batch_size)

    @property
    def largest_batch(self) -> int:
        return min(self.n_rows, self.batch_size + 1)

    def __iter__(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield some rows' numbers and their cuts. Batch `i` is `order[cuts[i] : cuts[i + 1]]`."""
        in_blocks = self.in_blocks and self.query is None
        for order in self._windows() if in_blocks else [self.rng.permutation(self.n_rows)]:
            cuts = list(range(0, len(order), self.batch_size))
            if self.query is not None:
                places = self.rng.permutation(self.query.max() + 1)[self.query[order]]
                order = order[np.argsort(places, kind="stable")]
                cuts = self._query_cuts(np.sort(places))
            if len(cuts) > 1 and len(order) - cuts[-1] < min(2, self.batch_size):
                cuts.pop()
            yield order, np.array([*cuts, len(order)])

    def _windows(self) -> Iterator[Ints]:
        blocks = self.rng.permutation(-(-self.n_rows // _BLOCK))
        for some in np.array_split(blocks, -(-len(blocks) // _BLOCKS_AT_ONCE)):
            rows = (some[:, None] * _BLOCK + np.arange(_BLOCK)).ravel()
            yield self.rng.permutation(rows[rows < self.n_rows])

    def _query_cuts(self, places: Ints) -> list[int]:
        cuts = [0]
        while (furthest := cuts[-1] + self.batch_size) < len(places):
            query_start = int(np.searchsorted(places, places[furthest]))
            cuts.append(query_start if query_start > cuts[-1] else furthest)
        return cuts
