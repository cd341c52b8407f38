"""A column whose cells are lists of numbers of one length, such as embeddings."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from tabgrove import limits
from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.table.cells import is_missing


@dataclass(frozen=True)
class VectorColumn:
    """It fills a slot for each number, and is one column in explanations."""

    name: str
    width: int
    kind: ClassVar[str] = "vector"

    def __post_init__(self) -> None:
        if not (type(self.width) is int and 0 < self.width <= limits.MOST_COLUMNS):
            raise InputError(
                f"Column {self.name!r} has lists of {self.width} numbers. Give 1 to "
                f"{limits.MOST_COLUMNS:,}."
            )

    @classmethod
    def among(cls, name: str, cells: Any) -> Self | None:
        """Return None unless the first cell that is not empty is a list of numbers."""
        if getattr(cells.dtype, "kind", "") != "O":
            return None
        first: Any = next((cell for cell in cells if not _is_empty(cell)), None)
        is_vector = _is_list(first) and all(isinstance(x, Real | None) for x in first)
        return cls(name, len(first)) if is_vector else None

    def encode(self, cells: Any) -> Floats:
        """`cells` are as the frame has them."""
        found = np.full((len(cells), self.width), np.nan)
        for row, cell in enumerate(cells):
            if _is_empty(cell):
                continue
            try:
                found[row] = np.asarray(cell if _is_list(cell) else [], float).reshape(self.width)
            except (ValueError, TypeError):
                raise InputError(
                    f"Column {self.name!r} must hold lists of {self.width} numbers, but row {row} "
                    "(counting from 0) does not. Correct or empty that cell, or drop the column. "
                    "A single row that is a dict goes in a list."
                ) from None
        return found.clip(-limits.LARGEST_NUMBER, limits.LARGEST_NUMBER)


def _is_list(cell: object) -> bool:
    return isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1)


def _is_empty(cell: Any) -> bool:
    return len(cell) == 0 if _is_list(cell) else np.ndim(cell) == 0 and is_missing(cell)
