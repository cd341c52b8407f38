"""The order in which an epoch visits the rows, and where its batches begin."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count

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

    An epoch is one pass. With `n_steps` it is that many batches instead, from as many passes as
    that takes, and the rows that would not fill a batch wait for another pass.
    """

    n_rows: int
    batch_size: int
    rng: np.random.Generator
    query: Ints | None = None
    in_blocks: bool = False
    n_steps: int | None = None

    @property
    def n_batches(self) -> int:
        return self.n_steps or -(-self.n_rows // self.batch_size)

    @property
    def largest_batch(self) -> int:
        return min(self.n_rows, self.batch_size + 1)

    def __iter__(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield some rows' numbers and their cuts. Batch `i` is `order[cuts[i] : cuts[i + 1]]`."""
        return self._one_pass() if self.n_steps is None else self._some_steps(self.n_steps)

    def _some_steps(self, n_left: int) -> Iterator[tuple[Ints, Ints]]:
        for order, cuts in chain.from_iterable(self._one_pass() for _ in count()):
            if self.query is None and len(cuts) > 2 and cuts[-1] - cuts[-2] < self.batch_size:
                cuts = cuts[:-1]
            yield order, cuts[: n_left + 1]
            if (n_left := n_left - (len(cuts) - 1)) <= 0:
                return

    def _one_pass(self) -> Iterator[tuple[Ints, Ints]]:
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
