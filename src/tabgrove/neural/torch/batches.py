"""Training rows as tensors on the device, cut into shuffled batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Array
from tabgrove.neural.shuffling import Shuffler
from tabgrove.targets.samples import Sample

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Batch:
    inputs: tuple[Tensor, ...]  # the network's arguments
    y: Tensor  # class numbers [rows], or floats [rows, outputs]
    weight: Tensor
    query: Tensor | None = None

    @classmethod
    def of(cls, inputs: tuple[Array, ...], sample: Sample, device: torch.device) -> Batch:
        """Nothing here is float64, which Apple's GPUs lack. Rows on disk stay there."""
        device = _CPU if sample.table.is_on_disk else device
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

    def fill_from(self, other: Batch) -> None:
        """Copy a batch of the same size into these tensors."""
        torch._foreach_copy_(
            [*self.inputs, self.y, self.weight], [*other.inputs, other.y, other.weight]
        )

    def take(self, rows: Tensor) -> Batch:
        return Batch(
            tuple(tensor.index_select(0, rows) for tensor in self.inputs),
            self.y.index_select(0, rows),
            self.weight.index_select(0, rows),
            None if self.query is None else self.query.index_select(0, rows),
        )


@dataclass
class Batches:
    """The rows in the shuffler's order."""

    rows: Batch
    shuffler: Shuffler
    device: torch.device = _CPU  # where the batches go
    place: tuple[int, int] = (0, 1)  # of several processes, each takes every n-th batch

    def __len__(self) -> int:
        return -(-self.shuffler.n_batches // self.place[1])

    def __iter__(self) -> Iterator[Batch]:
        own, n_processes = self.place
        for order, cuts in self.shuffler:
            index, n_batches = torch.from_numpy(order).to(self.rows.y.device), len(cuts) - 1
            for first in range(0, n_batches, n_processes):
                number = (first + own) % n_batches  # all must take the same number of steps
                yield self.rows.take(index[cuts[number] : cuts[number + 1]]).to(self.device)
