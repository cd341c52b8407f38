"""Arrays in fewer bytes: exactly where that is possible, and rounded where a caller asks."""

import numpy as np

from tabgrove.arrays import Array, Floats

_WHOLE_TYPES = (np.uint8, np.int8, np.uint16, np.int16, np.int32)
_LARGEST_HALF = float(np.finfo(np.float16).max)
_FEWEST_BYTES = 128  # for a smaller array, the note of its type would cost more than it saves


def narrowed(array: Array) -> Array:
    """Return the same values in the smallest type of their kind that holds every one exactly."""
    if array.nbytes < _FEWEST_BYTES or array.itemsize == 1:
        return array
    if array.dtype.kind in "iu":
        low, high = int(array.min()), int(array.max())
        fitting = (t for t in _WHOLE_TYPES if np.iinfo(t).min <= low and high <= np.iinfo(t).max)
        return array.astype(next(fitting, array.dtype), copy=False)
    for dtype in (np.float16, np.float32):
        if np.dtype(dtype).itemsize < array.itemsize and _survives(array, dtype):
            return array.astype(dtype)
    return array


def in_half_precision(array: Floats) -> Floats:
    """Round to about three digits, so that `narrowed` halves the array. Huge values stay whole."""
    if array.size and np.abs(array).max() > _LARGEST_HALF:
        return array
    return array.astype(np.float16).astype(array.dtype)


def _survives(array: Floats, dtype: type) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        parts = (array.flat[:_FEWEST_BYTES], array)  # nearly all that fail do so at once
        return all(np.array_equal(part.astype(dtype), part, equal_nan=True) for part in parts)
