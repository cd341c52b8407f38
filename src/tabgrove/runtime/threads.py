"""One ordinary thread pool, shared between nested levels of work.

Kernels are serial and release the GIL. A budget counts the spare cores: folds take them first,
and a kernel inside a fold is split only over the cores that are idle at that moment. Callers
divide work so that results do not depend on how many threads took part.
"""

import contextvars
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, lru_cache
from itertools import count
from typing import Any, TypeVar

from joblib import cpu_count

from tabgrove.runtime.pool import Pool, wait_for

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Budget:
    def __init__(self, threads: int) -> None:
        self.threads, self.spare = threads, threads - 1
        self._lock = threading.Lock()

    @cached_property
    def n_without_core(self) -> int:
        return max(0, self.threads - _usable_cores(""))

    def take(self, most: int) -> int:
        with self._lock:
            taken = max(0, min(most, self.spare))
            self.spare -= taken
        return taken

    def add(self, cores: int) -> None:
        with self._lock:
            self.spare += cores


_budget: contextvars.ContextVar[_Budget | None] = contextvars.ContextVar("budget", default=None)
_pool: Pool


def _start_afresh() -> None:
    global _pool
    _pool = Pool(1024)


_start_afresh()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)  # a used pool hangs in the child


def count_threads(n_jobs: int | None) -> int:
    """Return the threads that `n_jobs` asks for. None and -1 mean all, and -2 all but one."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    usable = _usable_cores(os.environ.get("OMP_NUM_THREADS", ""))
    return max(1, usable + 1 + (n_jobs or -1))


def count_idle_cores() -> int:
    """Return the budget's spare threads, as far as the machine has cores to spare for them.

    Fine work is split only over these. Parts that had to take turns would only wait for each other.
    """
    if (budget := _budget.get()) is None or budget.spare <= 0:
        return 0
    return max(0, budget.spare - budget.n_without_core)


def _usable_cores(share: str) -> int:
    """Count the cores, within any share that joblib or Ray gave this process."""
    cores = _count_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)
    if share == "1" and (n_peers := os.environ.get("LOCAL_WORLD_SIZE", "")).isdecimal():
        return max(1, cores // max(1, int(n_peers)))  # torchrun says 1, whatever the machine has
    return min(cores, int(share)) if share.isdecimal() and int(share) else cores


@lru_cache(maxsize=1)
def _count_cores(n_allowed: int) -> int:
    """Ask joblib, which follows any container's quota but is slow, when the affinity changes."""
    return int(cpu_count())


@contextmanager
def thread_budget(threads: int, *, apart: bool = False) -> Iterator[None]:
    """Let the work inside use this many threads in all. Outside any budget, work is serial.

    Inside another budget, several threads mean the spare ones of that, unless they are `apart`.
    """
    outer = _budget.get()
    token = _budget.set(outer if outer and threads > 1 and not apart else _Budget(threads))
    try:
        yield
    finally:
        _budget.reset(token)


def using_cores(n_jobs: int | None) -> AbstractContextManager[None]:
    """Let the work inside use the threads that `n_jobs` asks for."""
    return thread_budget(count_threads(n_jobs))


def map_tasks(
    task: Callable[[Item], Result], items: Sequence[Item], most_at_once: int | None = None
) -> list[Result]:
    """Apply `task` to each item, on this thread and on any spare cores."""
    budget = _budget.get()
    n_helpers = budget.take(min(len(items), most_at_once or len(items)) - 1) if budget else 0
    if budget is None or n_helpers == 0:
        return [task(item) for item in items]

    results: list[Any] = [None] * len(items)
    tickets = count()
    failed = threading.Event()

    def work_then_free_core() -> None:
        try:
            while (index := next(tickets)) < len(items) and not failed.is_set():
                results[index] = task(items[index])
        except BaseException:
            failed.set()
            raise
        finally:
            budget.add(1)

    helpers = [_pool.submit(work_then_free_core) for _ in range(n_helpers)]
    try:
        work_then_free_core()
    finally:
        wait_for(helpers)  # they write into arrays that the caller owns
        budget.add(-1)
    for helper in helpers:
        helper.result()
    return results


def divide_cores(task: Callable[[int], object], n_parts: int) -> None:
    """Run `task(threads)` that many times side by side, each with its own part of the idle cores.

    With one budget for all, a part could find its cores lent out just when it starts long work.
    """
    n_cores = 1 + count_idle_cores()
    n_parts = min(n_parts, n_cores)

    def run(part: int) -> None:
        with thread_budget(threads := (n_cores + part) // n_parts, apart=True):
            task(threads)

    map_tasks(run, range(n_parts))


def split_range(
    task: Callable[[int, int], object], size: int, *, grain: int = 1, parts_per_thread: int = 1
) -> None:
    """Call `task(start, stop)` on parts of `range(size)`, cut at multiples of `grain`.

    With several parts per thread, a fast core takes over from a slow one.
    """
    grains, threads = -(-size // grain), 1 + count_idle_cores()
    parts = min(size // grain, threads * parts_per_thread) if threads > 1 else 1
    if parts <= 1:
        task(0, size)
        return
    cuts = [min(size, grains * part // parts * grain) for part in range(parts + 1)]
    map_tasks(lambda part: task(cuts[part], cuts[part + 1]), range(parts), threads)
