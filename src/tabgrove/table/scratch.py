"""Room on disk for the arrays of a table that is larger than memory."""

import shutil
import tempfile
from typing import IO, Any, Self

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.errors import InputError
from tabgrove.table.table import Table

_CELLS_AT_ONCE = 2**20


class GrowingArray:
    """Rows in a temporary file that has no name, so that not even a kill leaves it behind."""

    def __init__(self, width: int, dtype: Any) -> None:
        self.width, self.dtype, self.n_rows = width, np.dtype(dtype), 0
        self._file: IO[bytes] = tempfile.TemporaryFile(buffering=0, prefix="tabgrove-")  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()  # a mapping outlives it

    def require_room(self, n_rows: int) -> None:
        needed = n_rows * self.width * self.dtype.itemsize
        if needed > shutil.disk_usage(tempfile.gettempdir()).free:
            raise _no_room(f"needs {needed / 2**20:,.0f} MB more")

    def append(self, rows: Array) -> None:
        content = np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data
        try:
            while len(content):
                content = content[self._file.write(content) :]
        except OSError as error:
            raise _no_room(f"could not be written ({error.strerror})") from error
        self.n_rows += len(rows)

    def append_zeros(self, n_rows: int) -> None:
        """Write them out. A mapping of blocks that the disk has yet to find would end in SIGBUS."""
        self.require_room(n_rows)
        zeros = np.zeros((1 + _CELLS_AT_ONCE // max(1, self.width), self.width), self.dtype)
        for start in range(0, n_rows, len(zeros)):
            self.append(zeros[: n_rows - start])

    def mapped(self) -> Array:
        shape = (self.n_rows, self.width)
        if 0 in shape:
            return np.empty(shape, self.dtype)
        return np.memmap(self._file, self.dtype, "r+", shape=shape)


def _no_room(fault: str) -> InputError:
    free = shutil.disk_usage(folder := tempfile.gettempdir()).free
    return InputError(
        f"The table's cache {fault} in {folder}, where {free / 2**20:,.0f} MB are free. Set TMPDIR "
        "to a folder on a larger disk."
    )


def room_beside(table: Table, shape: tuple[int, int]) -> Floats:
    """An empty float32 array: in memory, or on disk if the table is."""
    if not table.is_on_disk:
        return np.empty(shape, np.float32)
    with GrowingArray(shape[1], np.float32) as room:
        room.append_zeros(shape[0])
        return np.asarray(room.mapped())
