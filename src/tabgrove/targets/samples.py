"""Rows of a table with everything that training needs to know about them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import InputError
from tabgrove.losses.objective import Rows
from tabgrove.table.cells import to_level
from tabgrove.table.columns import read_numbers
from tabgrove.table.frames import RawColumn, as_cells, raw_column, to_pandas
from tabgrove.table.table import Table

MOST_DRAWN_FROM = 200_000
_SHARE_FOR_RARE = 0.1  # of a sample, if every class were rare
_FEWEST_PEOPLE = 20  # fewer groups are rather sites or years


@dataclass(frozen=True)
class Sample:
    """Some rows of a table. The table is shared between folds, never copied."""

    table: Table
    rows: Ints
    y: Array  # encoded by the task, one entry per row in `rows`
    weight: Floats  # float32, with a mean near 1
    query: Ints | None = None
    group: Ints | None = None  # rows of one group are held out together
    source: Any = None  # the user's X that the table came from, if a scorer may read it
    times: Floats | None = None  # nothing that is derived for a row may come from later ones

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def learned(self) -> dict[Hashable, object]:
        """What members have learned from exactly these rows. See `inputs.derived.once_per_fold`."""
        return {}

    @property
    def people(self) -> Ints | None:
        """The groups, if each may be one person. Its rows then count as one who has a value."""
        return self.group if self.n_groups >= _FEWEST_PEOPLE else None

    @property
    def n_groups(self) -> int:
        """Without groups, each row is its own."""
        return len(self) if self.group is None else int(np.count_nonzero(np.bincount(self.group)))

    def with_inputs(self, inputs: Floats) -> Rows:
        """Return these rows as the training kernels read them.

        The small arrays are copied, as a read-only one would make Numba compile every kernel again.
        """
        targets = np.array(self.y.reshape(len(self), -1), np.float32, order="C")
        query = np.array(() if self.query is None else self.query, np.int64)
        return Rows(np.asarray(inputs), targets, np.array(self.weight, np.float32), query)

    def take(self, index: Array) -> Sample:
        query, group = (None if each is None else each[index] for each in (self.query, self.group))
        times = None if self.times is None else self.times[index]
        own = self.rows[index], self.y[index], self.weight[index]
        return Sample(self.table, *own, query, group, self.source, times)

    def thinned(self, most: int) -> Sample:
        """Return at most that many rows, drawn from all over and the same every time."""
        if len(self) <= most:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), most, replace=False)))

    def thinned_by_class(self, most: int) -> Sample:
        """Return about that many rows. A rare class keeps more, which then weigh less each."""
        if len(self) <= most or self.y.ndim > 1:
            return self.thinned(most)
        sizes = np.maximum(np.bincount(self.y), 1)
        fair = _SHARE_FOR_RARE * most / len(sizes)
        chances = np.clip(max(fair, 1) / sizes, most / len(self), 1).astype(np.float32)
        some = self.take(np.random.default_rng(0).random(len(self), np.float32) < chances[self.y])
        weight = some.weight / chances[some.y]
        return replace(some, weight=weight / weight.mean())

    def draw_rows(self, count: int, rng: np.random.Generator) -> Ints:
        """Draw rows of the table by their weight, with replacement."""
        pool = self.thinned(MOST_DRAWN_FROM)
        weight = pool.weight.astype(np.float64)
        return np.asarray(rng.choice(pool.rows, count, p=weight / weight.sum()))

    def own_table(self) -> Table:
        """Return a table of these rows alone. It is a copy, unless they are the whole table."""
        is_whole = np.array_equal(self.rows, np.arange(len(self.table)))
        return self.table if is_whole else self.table.take(self.rows)

    def arrays(self) -> list[Array]:
        """Return everything that these rows consist of, for a checksum."""
        table = self.own_table()
        cells: Any = table.numbers
        numbers = [cells.data, cells.indices, cells.indptr] if table.layout.sparse else [cells]
        parts = (*numbers, table.codes, self.y, self.weight, self.group, self.query, self.times)
        return [part for part in parts if part is not None]

    def weighted_rows(self) -> Sample:
        """Leave out the rows whose weight is zero."""
        return self if self.weight.all() else self.take(self.weight > 0)


def read_vector(values: Any, name: str, n_rows: int) -> RawColumn:
    """Read one value per row, from any kind of series, array or list."""
    values = to_pandas(values)
    if not hasattr(values, "iloc") or values.ndim != 1:
        values = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if values.shape != (n_rows,):
        raise InputError(
            f"{name} must have one value for each of the {n_rows} rows; got shape {values.shape}."
        )
    return raw_column(values, name)


def read_weights(weights: Any, name: str, n_rows: int) -> Floats:
    if weights is None:
        return np.ones(n_rows)
    if isinstance(weights, int | float):
        weights = np.full(n_rows, weights)
    values = read_numbers(read_vector(weights, name, n_rows), name)
    if len(bad := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))):
        raise InputError(
            f"{name} must be finite and not negative, but row {bad[0]} has {values[bad[0]]}. "
            "A weight of 0 leaves a row out."
        )
    if not values.any():
        raise InputError(f"{name} is zero for every row. Give at least one weight above zero.")
    return values


def read_groups(groups: Any, name: str, n_rows: int) -> Ints:
    """Number the groups from 0, in the order of their names."""
    cells = as_cells(read_vector(groups, name, n_rows))
    levels = [to_level(cell) for cell in cells.distinct]
    numbers = {level: i for i, level in enumerate(sorted({x for x in levels if x is not None}))}
    codes = np.array([numbers.get(level, -1) for level in levels])[cells.index]  # type: ignore[arg-type]
    if (codes < 0).any():
        raise InputError(f"{name} is missing in row {np.argmin(codes)}. Give every row one.")
    return np.unique(codes, return_inverse=True)[1]
