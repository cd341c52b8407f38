"""Noticing that kernels are being compiled, and compiling them in several processes."""

import os
import subprocess
import sys
import threading
from collections import deque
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
    """Do the work here from its start, while other processes do it from its end.

    Compiling holds Python's lock, so threads would gain nothing. With a full cache none is started.
    """
    waiting = deque(work)
    helpers: list[threading.Thread] = []
    running: list[subprocess.Popen[bytes]] = []

    def help_out() -> None:
        with suppress(IndexError, OSError):  # nothing is left, or no process can be started
            while True:
                with _start_python(waiting.pop().program) as process:
                    running.append(process)
                    process.wait()

    def start_helpers(is_cached: bool) -> None:
        can_help = is_cached and sys.executable and not getattr(sys, "frozen", False)
        for _ in range(min(n_cores - 1, len(waiting)) if can_help else 0):
            helpers.append(threading.Thread(target=help_out, daemon=True))
            helpers[-1].start()

    try:
        with on_first_compile(start_helpers):
            while (own := _next_of(waiting)) is not None:
                own.run()
        for helper in helpers:
            helper.join()
    finally:
        waiting.clear()
        for process in running:
            process.kill()
    for each in work:  # this loads what the helpers made, and makes up for any that failed
        each.run()


def _next_of(waiting: deque[Compilation]) -> Compilation | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None


def _start_python(program: str) -> subprocess.Popen[bytes]:
    """Start a silent Python that imports the same packages as this one."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    nowhere = subprocess.DEVNULL
    command, pipe = [sys.executable, "-P", "-c", _PREAMBLE + program], subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=nowhere, stderr=nowhere)
