"""A pool of threads that, unlike the standard one, takes work after the main script has ended."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")

_SECONDS_BETWEEN_LOOKS = 0.2


class Pool:
    """It starts threads on demand, up to `most`. A task sees its caller's context variables."""

    def __init__(self, most: int) -> None:
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._idle, self._unstarted = threading.Semaphore(0), threading.Semaphore(most)

    def submit(self, task: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        self._tasks.put((future, partial(copy_context().run, task)))
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._serve, name="tabgrove", daemon=True).start()
        return future

    def close(self) -> None:
        """Let the threads end once they have nothing more to do."""
        self._tasks.put(None)

    def _serve(self) -> None:
        while (job := self._tasks.get()) is not None:
            self._run(*job)
            del job  # or an idle thread would keep the task's arrays alive
        self.close()

    def _run(self, future: Future[Any], task: Callable[[], Any]) -> None:
        try:
            result = task() if future.set_running_or_notify_cancel() else None
        except BaseException as error:
            self._idle.release()
            future.set_exception(error)
            return
        self._idle.release()
        if not future.cancelled():
            future.set_result(result)


def wait_for(futures: Iterable[Future[Result]]) -> None:
    """Wait in short spells, as on Windows Ctrl-C does not end a long one."""
    waiting = set(futures)
    while waiting := wait(waiting, _SECONDS_BETWEEN_LOOKS).not_done:
        pass
