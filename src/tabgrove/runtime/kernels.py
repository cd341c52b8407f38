"""The one way that a function becomes a compiled kernel."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
}


def kernel(function: Function) -> Function:
    """Compile on first use: serial, without the GIL, and cached where the disk allows."""
    return _compile(function, _OPTIONS)


def bare_kernel(function: Function) -> Function:
    """A kernel that counts no references: it passes arrays around for free, but makes none."""
    return _compile(function, _OPTIONS | {"_nrt": False})


def helper(function: Function) -> Function:
    """Compile into the kernels that call it. Keep it in their file, or the cache goes stale."""
    return cast(
        Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    )


def _compile(function: Function, options: dict[str, Any]) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # Numba found no writable folder
        return cast(Function, numba.njit(**options)(function))
