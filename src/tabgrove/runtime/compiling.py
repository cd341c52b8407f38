"""Noticing that kernels are being compiled, and compiling them in several processes."""

import gc
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numba
from numba.core import event

from tabgrove.runtime.clock import repeating_lost_interrupts
from tabgrove.runtime.messages import tell

# Without the collector it is a tenth faster. Its input ends when this process does, even by a kill.
_PREAMBLE = """
import gc, os, threading
gc.disable()
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
"""


class Compilation(NamedTuple):
    """Some work that fills the cache, to be done here or by another Python."""

    run: Callable[[], None]
    program: str


class _FirstKernel(event.Listener):
    """Numba sends this event only for what it did not find in the cache."""

    def __init__(self, react: Callable[[bool], None]) -> None:
        self._react, self._has_reacted = react, False

    def on_start(self, started: event.Event) -> None:
        kernel = started.data["dispatcher"]
        if not self._has_reacted and kernel.py_func.__module__.startswith("tabgrove."):
            self._has_reacted = True
            self._react(kernel.stats.cache_path is not None)

    def on_end(self, _: event.Event) -> None:
        return


def cache_folder() -> Path | None:
    """Return the folder under which Numba keeps the kernels, or None if it can write nowhere."""
    try:
        own = Path(numba.njit(cache=True)(cache_folder).stats.cache_path)
    except RuntimeError:
        return None
    return own.parents[1] if own.name == "__pycache__" else own.parent


def on_first_compile(react: Callable[[bool], None]) -> AbstractContextManager[object]:
    """React once if the block compiles a kernel. The argument tells whether it will be cached."""
    return event.install_listener("numba:compile", _FirstKernel(react))


@contextmanager
def announcing_compilation(*, verbose: int) -> Iterator[None]:
    def announce(is_cached: bool) -> None:
        advice = "No cache folder can be written, so set NUMBA_CACHE_DIR to one that can."
        rest = "This happens once after installing." if is_cached else advice
        if verbose:
            tell(f"Compiling kernels. {rest}")

    with on_first_compile(announce), repeating_lost_interrupts():
        yield


def compile_side_by_side(work: Sequence[Compilation], n_cores: int) -> None:
    """Do the work here from its start, while other processes do it backwards from near its end.

    Each finds in the cache what another has finished, so the short items belong in the middle.
    Compiling holds Python's lock, so threads would gain nothing. With a full cache none is started.
    """
    helpers: list[subprocess.Popen[bytes]] = []
    was_collecting = gc.isenabled()

    def start_helpers(is_cached: bool) -> None:
        gc.disable()
        can_help = is_cached and sys.executable and not getattr(sys, "frozen", False)
        for number in range(min(n_cores, len(work)) - 1 if can_help else 0):
            programs = [each.program for each in work[len(work) - number - 1 : 0 : -1]]
            with suppress(OSError):  # no process can be started
                helpers.append(_start_python("\n".join(programs)))

    try:
        with on_first_compile(start_helpers):
            for each in work:
                each.run()
    finally:
        if was_collecting:
            gc.enable()
        for process in helpers:
            with process:
                process.kill()


def _start_python(program: str) -> subprocess.Popen[bytes]:
    """Start a silent Python that imports the same packages as this one."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    nowhere = subprocess.DEVNULL
    command, pipe = [sys.executable, "-P", "-c", _PREAMBLE + program], subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=nowhere, stderr=nowhere)
