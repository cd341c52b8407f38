"""The model of one bag, and predicting with several on all cores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime.threads import map_tasks
from tabgrove.storage.state import State
from tabgrove.table.table import Layout, Table

_CHUNK = 2048  # rows predicted at once: enough to hide Python, few enough to stay in cache
_UNKNOWN_NANOSECONDS = 20_000  # about those of a small transformer


class BagModel(ABC):
    """What one bag learned. Each family has a subclass, with `effort` as a field or a property."""

    if TYPE_CHECKING:  # a real property here would keep a subclass from making it a field

        @property
        def effort(self) -> Mapping[str, Any]:
            """The work that proved best, such as epochs, for a refit to repeat."""

    @abstractmethod
    def predict_raw(self, table: Table) -> Floats:
        """Return the outputs before the task's link function, [rows, task.n_outputs]."""

    @abstractmethod
    def to_state(self) -> State:
        """Return the plain values and arrays that the model file stores."""

    @property
    def number_slots(self) -> Ints | None:
        """The numbers that it reads, or None if that may be any."""
        return None

    @property
    def export_obstacles(self) -> list[str]:
        """The parts of it that ONNX cannot hold, in words."""
        return []

    @property
    def nanoseconds_per_row(self) -> float:
        """Its time in a large batch, guessed from its shape alone, so that a seed decides a fit."""
        return _UNKNOWN_NANOSECONDS

    def lighter_forms(self) -> Sequence["BagModel"]:
        """List smaller models that predict almost alike. Every bag of one fit lists as many."""
        return []


Model = TypeVar("Model", bound=BagModel)


def main_columns(model: BagModel, layout: Layout) -> Ints:
    """Return the columns that may matter to a model."""
    slots = model.number_slots
    return np.union1d(
        layout.number_sources[slice(None) if slots is None else slots], layout.code_sources
    )


def predict_raw(bags: Sequence[BagModel], table: Table, rows: Ints | None = None) -> Floats:
    """Return the mean raw output of the bags."""

    def predict(chunk: Table) -> Floats:
        total = bags[0].predict_raw(chunk).astype(np.float64)
        for bag in bags[1:]:
            total += bag.predict_raw(chunk)
        return total / len(bags)

    return in_chunks(predict, table, rows)


def in_chunks(
    function: Callable[[Table], Floats], table: Table, rows: Ints | None = None
) -> Floats:
    """Apply a function of rows to all of a table, or to some `rows`, on the idle cores."""

    def of_chunk(start: int) -> Floats:
        part = slice(start, start + _CHUNK)
        return function(table.take(part if rows is None else rows[part]))

    n_rows = len(table if rows is None else rows)
    if rows is None and n_rows <= _CHUNK:
        return function(table)
    return np.concatenate(map_tasks(of_chunk, range(0, max(n_rows, 1), _CHUNK)))
