"""The one way that a function becomes a compiled kernel."""

import inspect
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core.types.misc import unliteral

Function = TypeVar("Function", bound=Callable[..., Any])

_COMPILERS = {"kernel", "bare_kernel", "helper", "intrinsic"}  # a module with compiled code has one
# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    # A kernel that called another would run one of two copies of it, by what was compiled or loaded
    # first. They can round differently, so a first fit would differ from later ones.
    "forceinline": True,
    "fastmath": {"reassoc", "contract", "nsz"},
}


def kernel(function: Function) -> Function:
    """Compile on first use: serial, without the GIL, and cached where the disk allows."""
    return _compile(function, _OPTIONS | {"_nrt": True})  # or it would follow its first caller


def bare_kernel(function: Function) -> Function:
    """Compile a kernel that counts no references: it passes arrays for free, but makes none."""
    return _compile(function, _OPTIONS | {"_nrt": False})


def helper(function: Function) -> Function:
    """Compile a function into the kernels that call it."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def _compile(function: Function, options: dict[str, Any]) -> Function:
    try:
        # Numba names a cache file after its function. Left alone, it would overlook edits in other
        # files, and fail on a file that names a class which a later release has renamed.
        function.__qualname__ += f"_{_source_checksum(inspect.getmodule(function)):x}"
        compiled = numba.njit(cache=True, **options)(function)
    except (RuntimeError, TypeError, OSError):  # there is no writable folder, or no source file
        compiled = numba.njit(**options)(function)
    # Numba would also compile a kernel again for each constant that another one passes to it.
    template_for = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template_for(tuple(map(unliteral, args)), kws)
    return cast(Function, compiled)


@cache
def _source_checksum(module: ModuleType) -> int:
    """Return a checksum of a module's source, and of the compiled code that it imports."""
    checksum = zlib.crc32(Path(inspect.getfile(module)).read_bytes())
    imported = {inspect.getmodule(value) for value in vars(module).values()} - {module}
    for other in sorted(filter(None, imported), key=lambda each: each.__name__):
        if other.__name__.startswith("tabgrove.") and _COMPILERS & vars(other).keys():
            checksum = zlib.crc32(str(_source_checksum(other)).encode(), checksum)
    return checksum
