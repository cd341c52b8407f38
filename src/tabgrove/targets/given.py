"""The targets as the user gave them, read as numbers, labels or classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import InputError
from tabgrove.table.cells import is_missing
from tabgrove.table.columns import read_numbers
from tabgrove.table.frames import as_cells, raw_column, to_pandas


@dataclass(frozen=True)
class Targets:
    """The user's y as a matrix, and the names that came with it."""

    values: Array  # [rows, columns]
    names: list[str] | None

    @classmethod
    def read(cls, y: Any, n_rows: int, owner: str, argument: str = "y") -> Targets:
        if y is None:
            raise InputError(f"{owner} requires y to be passed, but the target y is None.")
        y = to_pandas(y.toarray() if sparse.issparse(y) else y)
        labels = y.columns if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]
        values = np.asarray(y)
        if values.dtype.kind == "U" and isinstance(y, list | tuple):
            values = np.array(y, object)  # or NumPy would turn NaN into "nan"
        if values.ndim not in (1, 2) or len(values) != n_rows or 0 in values.shape[1:]:
            raise InputError(
                f"{argument} must have one entry for each of the {n_rows} rows; "
                f"got shape {values.shape}."
            )
        named = all(isinstance(label, str) for label in labels)
        return cls(
            values if values.ndim == 2 else values[:, None],
            list(map(str, labels)) if named else None,
        )

    def label(self, column: int) -> str:
        return f"The target {self.names[column]!r}" if self.names else "The target y"

    def ordered_like(self, names: list[str] | None, n_columns: int) -> Targets:
        if self.values.shape[1] != n_columns:
            raise InputError(f"The target has {self.values.shape[1]} column(s), not {n_columns}.")
        if not names or not self.names or sorted(names) != sorted(self.names):
            return self
        return Targets(self.values[:, [self.names.index(name) for name in names]], names)

    def numbers(self) -> Floats:
        numbers = np.empty(self.values.shape)
        for column, values in enumerate(self.values.T):
            label = self.label(column)
            numbers[:, column] = read_numbers(raw_column(values, label), label)
            if len(bad := np.flatnonzero(~np.isfinite(numbers[:, column]))):
                raise InputError(
                    f"{label} is missing (NaN) or infinity in {len(bad)} row(s), first in row "
                    f"{bad[0]}. Drop those rows."
                )
        return numbers

    def indicators(self) -> Floats:
        """Return the 0 and 1 of several labels."""
        y = self.numbers()
        if len(bad := np.argwhere((y != 0) & (y != 1))):
            row, column = bad[0]
            raise InputError(
                f"{self.label(column)} is {y[row, column]} in row {row}, but several target "
                "columns mean multi-label classification, in which each holds 0 or 1."
            )
        return y

    def classes(self) -> tuple[Array, Ints]:
        """Return the sorted labels, and each row's position among them."""
        values, label = self.values[:, 0], self.label(0)
        cells = as_cells(raw_column(values, label))
        if len(missing := np.flatnonzero(cells.map(is_missing, bool))):
            raise InputError(
                f"{label} is missing (NaN) in {len(missing)} row(s), first in row {missing[0]}. "
                "Drop those rows."
            )
        for cell in cells.distinct:
            if isinstance(cell, float) and not cell.is_integer():
                raise InputError(
                    f"Unknown label type: continuous. {label} has the value {cell}, which is no "
                    "class. Use a regressor, or turn the labels into text."
                )
        distinct = np.array(cells.distinct, values.dtype)
        if distinct.dtype == object and not any(isinstance(cell, str) for cell in cells.distinct):
            distinct = np.array(cells.distinct)  # numbers or booleans that came as objects
        try:
            classes, numbers = np.unique(distinct, return_inverse=True)
        except TypeError:
            raise InputError(f"{label} mixes text with other types. Make it all text.") from None
        return classes, numbers[cells.index]
