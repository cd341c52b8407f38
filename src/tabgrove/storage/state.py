"""Checks on what a model file held. Kernels do not check bounds, so loading must."""

from typing import Any, TypeAlias

import numpy as np

from tabgrove.arrays import Array

State: TypeAlias = dict[str, Any]  # plain values and arrays, as a model file holds them

_LARGEST = 1e300


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def checked(array: Any, dtype: type, *shape: int | None, finite: bool = True) -> Array:
    """Return the array if it has this type and shape, where None stands for any length."""
    require(isinstance(array, np.ndarray) and array.dtype == dtype, "an array has the wrong type")
    fits = array.ndim == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    )
    require(fits, f"an array has shape {array.shape}, not {shape}")
    require(not finite or np.isfinite(array).all(), "an array is not finite")
    return np.asarray(array)


def require_indices(indices: Array, size: int) -> None:
    require(((indices >= 0) & (indices < size)).all(), "an index is out of range")


def checked_number(value: Any, low: float = -_LARGEST, high: float = _LARGEST) -> float:
    """Return the value if it is a plain number within these bounds."""
    require(type(value) in (int, float) and low <= value <= high, f"{value!r:.40} is out of range")
    return float(value)


def checked_numbers(values: Any, count: int) -> list[float]:
    """Return the values if they are a list of so many plain numbers, which fit in a float32."""
    require(isinstance(values, list) and len(values) == count, "a list has the wrong length")
    return [checked_number(value, -1e30, 1e30) for value in values]
