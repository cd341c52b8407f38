"""The array types that cross module boundaries, and arrays as kernels like them."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Arrays: TypeAlias = dict[str, Floats]  # a network's weights, under torch's names for them


def aligned_empty(*shape: int) -> Floats:
    """A float32 array that starts on a cache line, so that no tile straddles two."""
    size = math.prod(shape)
    raw = np.empty(size + 16, np.float32)
    skip = -raw.__array_interface__["data"][0] % 64 // 4
    return raw[skip : skip + size].reshape(shape)


def aligned_zeros(*shape: int) -> Floats:
    array = aligned_empty(*shape)
    array.fill(0)
    return array


def flatten_single(values: Floats) -> Floats:
    return values[:, 0] if values.shape[1] == 1 else values
