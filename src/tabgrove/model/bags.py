"""The model of one bag, and predicting with several on all cores."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime.threads import map_tasks
from tabgrove.storage.state import State
from tabgrove.table.table import Layout, Table

_CHUNK = 2048  # rows predicted at once: enough to hide Python, few enough to stay in cache
_UNKNOWN_NANOSECONDS = 20_000  # about those of a small transformer


class BagModel(Protocol):
    """What one bag learned. Each family has a class of its own for this."""

    @property
    def effort(self) -> Mapping[str, Any]:
        """The work that proved best, such as epochs, for a refit to repeat."""

    def predict_raw(self, table: Table) -> Floats:
        """Return the outputs before the task's link function, [rows, task.n_outputs]."""

    def to_state(self) -> State:
        """Return the plain values and arrays that the model file stores."""


Model = TypeVar("Model", bound=BagModel)


def export_obstacles(model: BagModel) -> list[str]:
    """Name what ONNX cannot hold. A model that has any lists them under this name."""
    return list(getattr(model, "export_obstacles", []))


def nanoseconds_per_row(model: BagModel) -> float:
    """Guess a model's time in a large batch from its shape alone, so that a seed decides a fit."""
    return float(getattr(model, "nanoseconds_per_row", _UNKNOWN_NANOSECONDS))


def lighter_forms(model: Model) -> list[Model]:
    """List smaller models that predict almost alike. Every bag of one fit lists as many."""
    return list(getattr(model, "lighter_forms", list)())


def main_columns(model: BagModel, layout: Layout) -> Ints:
    """Return the columns that may matter. A model may name the `number_slots` that it reads."""
    slots = getattr(model, "number_slots", None)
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
