"""Training rows as tensors on the device, cut into shuffled batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Array, Ints
from tabgrove.targets.samples import Sample

_BLOCK, _BLOCKS_AT_ONCE = 256, 2048


@dataclass(frozen=True)
class Batch:
    inputs: tuple[Tensor, ...]  # the network's arguments
    y: Tensor  # class numbers [rows], or floats [rows, outputs]
    weight: Tensor
    query: Tensor | None = None

    @classmethod
    def of(cls, inputs: tuple[Array, ...], sample: Sample, device: torch.device) -> Batch:
        """Nothing here is float64, which Apple's GPUs lack. Rows on disk stay there."""
        device = torch.device("cpu") if sample.table.is_on_disk else device
        y = sample.y.astype(np.float32 if sample.y.ndim == 2 else np.int64, copy=False)
        query = None if sample.query is None else torch.from_numpy(sample.query).to(device)
        tensors = tuple(torch.from_numpy(array).to(device) for array in inputs)
        weight = torch.from_numpy(sample.weight).to(device)
        return cls(tensors, torch.from_numpy(y).to(device), weight, query)

    def __len__(self) -> int:
        return len(self.y)

    def to(self, device: torch.device) -> Batch:
        if device == self.y.device:
            return self
        query = None if self.query is None else self.query.to(device)
        inputs = tuple(tensor.to(device) for tensor in self.inputs)
        return Batch(inputs, self.y.to(device), self.weight.to(device), query)

    def take(self, rows: Tensor) -> Batch:
        return Batch(
            tuple(tensor.index_select(0, rows) for tensor in self.inputs),
            self.y.index_select(0, rows),
            self.weight.index_select(0, rows),
            None if self.query is None else self.query.index_select(0, rows),
        )


class Batches:
    """Each pass gives every row once, in a new order, in batches of at most `size`.

    There is always a batch, and a lone leftover row joins the one before it. With
    `whole_queries`, a query is cut only if it is longer than a batch. With `in_blocks`, rows are
    shuffled among many random blocks at a time, so that a disk is read in long stretches.
    """

    def __init__(
        self, rows: Batch, size: int, rng: np.random.Generator, *, whole_queries: bool = False,
        in_blocks: bool = False,
    ) -> None:  # fmt: skip
        self.rows, self.size, self.rng = rows, size, rng
        self._query = rows.query.cpu().numpy() if whole_queries and rows.query is not None else None
        self._in_blocks = in_blocks and self._query is None
        self.device = rows.y.device  # where the batches go
        self.place = (0, 1)  # of several processes, each takes every n-th batch

    def __len__(self) -> int:
        return -(-len(self.rows) // (self.size * self.place[1]))

    def __iter__(self) -> Iterator[Batch]:
        for order in self._windows() if self._in_blocks else [self.rng.permutation(len(self.rows))]:
            cuts = list(range(0, len(order), self.size))
            if self._query is not None:
                places = self.rng.permutation(self._query.max() + 1)[self._query[order]]
                order = order[np.argsort(places, kind="stable")]
                cuts = self._query_cuts(np.sort(places))
            if len(cuts) > 1 and len(order) - cuts[-1] < min(2, self.size):
                cuts.pop()
            index, ends = torch.from_numpy(order).to(self.rows.y.device), [*cuts[1:], len(order)]
            own, n_processes = self.place
            for first in range(0, len(cuts), n_processes):
                number = (first + own) % len(cuts)  # all must take the same number of steps
                yield self.rows.take(index[cuts[number] : ends[number]]).to(self.device)

    def _windows(self) -> Iterator[Ints]:
        blocks = self.rng.permutation(-(-len(self.rows) // _BLOCK))
        for some in np.array_split(blocks, -(-len(blocks) // _BLOCKS_AT_ONCE)):
            rows = (some[:, None] * _BLOCK + np.arange(_BLOCK)).ravel()
            yield self.rng.permutation(rows[rows < len(self.rows)])

    def _query_cuts(self, places: Ints) -> list[int]:
        cuts = [0]
        while (furthest := cuts[-1] + self.size) < len(places):
            query_start = int(np.searchsorted(places, places[furthest]))
            cuts.append(query_start if query_start > cuts[-1] else furthest)
        return cuts
