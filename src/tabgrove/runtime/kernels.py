"""The one way that a function becomes a compiled kernel."""

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import Linkage
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numba.core.types.misc import unliteral

Function = TypeVar("Function", bound=Callable[..., Any])

_COMPILERS = {"kernel", "bare_kernel", "helper", "intrinsic"}  # a module with compiled code has one
# Sums may be reordered, so that they vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
}


class _OnlyInlined(Compiler):
    """Leaves optimising and machine code to the kernel that a function ends up in.

    Numba would otherwise do both at every level of calls.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        library = self.state.targetctx.codegen().create_library(function.__qualname__)
        self.state.library = library

        def keep_for_inlining() -> None:
            for each in library.get_defined_functions():
                if each.linkage == Linkage.external:
                    each.linkage = Linkage.available_externally

        library._optimize_final_module = keep_for_inlining  # noqa: SLF001 (it has no public hook)
        return super().compile_extra(function)


class _ForgivingCache(FunctionCache):
    """A cache that is damaged, or whose disk is full, costs a compilation and nothing more."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # The name has the source's checksum. Numba before 0.68 would also go by the file's time.
        self._cache_file._source_stamp = None  # noqa: SLF001

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            rtsys.initialize(context)  # Numba would also import all that it needs to compile
            return self._load_overload(signature, context)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # this reads the damaged index too, if it could not be replaced
            super().save_overload(signature, compiled)


INLINED: dict[str, Any] = {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": _OnlyInlined,
}


def kernel(function: Function) -> Function:
    """Compile on first use: serial, without the GIL, and cached where the disk allows."""
    return _compile(function, _OPTIONS | {"_nrt": True})  # or it would follow its first caller


def bare_kernel(function: Function) -> Function:
    """Compile a kernel that counts no references: it passes arrays for free, but makes none."""
    return _compile(function, _OPTIONS | {"_nrt": False})


def helper(function: Function) -> Function:
    """Compile a function into the kernels that call it."""
    return cast(Function, numba.njit(**_OPTIONS | INLINED)(function))


def _compile(function: Function, options: dict[str, Any]) -> Function:
    try:
        # Numba names a cache file after its function. Left alone, it would overlook edits in other
        # files, and fail on a file that names a class which a later release has renamed.
        function.__qualname__ += f"_{_source_checksum(inspect.getmodule(function)):x}"
        compiled = numba.njit(**options)(function)
        compiled._cache = _ForgivingCache(function)  # noqa: SLF001 (cache=True does only this)
    except (RuntimeError, TypeError, OSError):  # there is no writable folder, or no source file
        compiled = numba.njit(**options)(function)
    # Another kernel that calls this one gets it as a helper, and only one for all constants.
    inner = numba.njit(**options | INLINED)(function)
    compiled.get_overload = inner.get_overload
    compiled.get_call_template = lambda args, kws: inner.get_call_template(
        tuple(map(unliteral, args)), kws
    )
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
