"""Room on disk for the arrays of a table that is larger than memory."""

import shutil
import tempfile
from typing import IO, Any, Self

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.errors import InputError
from tabgrove.table.table import Table


class GrowingArray:
    """Rows in a temporary file that has no name, so that not even a kill leaves it behind."""

    def __init__(self, width: int, dtype: Any) -> None:
        self.width, self.dtype, self.n_rows = width, np.dtype(dtype), 0
        self._file: IO[bytes] = tempfile.TemporaryFile(prefix="tabgrove-")  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()  # a mapping outlives it

    def require_room(self, n_rows: int) -> None:
        needed, folder = n_rows * self.width * self.dtype.itemsize, tempfile.gettempdir()
        if needed > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"The table's cache needs {needed / 2**30:.1f} GB in {folder}, where "
                f"{free / 2**30:.1f} GB are free. Set TMPDIR to a folder on a larger disk."
            )

    def append(self, rows: Array) -> None:
        self._file.write(np.ascontiguousarray(rows, self.dtype).reshape(-1).data)
        self.n_rows += len(rows)

    def mapped(self, n_rows: int | None = None) -> Array:
        """The rows so far, or that many new ones."""
        shape = (self.n_rows if n_rows is None else n_rows, self.width)
        if 0 in shape:
            return np.empty(shape, self.dtype)
        self._file.flush()
        return np.memmap(self._file, self.dtype, "r+", shape=shape)


def room_beside(table: Table, shape: tuple[int, int]) -> Floats:
    """An empty float32 array: in memory, or on disk if the table is."""
    if not table.is_on_disk:
        return np.empty(shape, np.float32)
    with GrowingArray(shape[1], np.float32) as room:
        room.require_room(shape[0])
        return np.asarray(room.mapped(shape[0]))
