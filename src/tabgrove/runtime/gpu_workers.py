"""One lasting process for each GPU of a Ray cluster, in which bags train side by side.

Plain tasks would not do. Ray fills one GPU before it takes the next, and gives each such task a new
process, which must import torch and start CUDA.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

Result = TypeVar("Result")

_SECONDS_FOR_THE_REST = 10  # a GPU that is not ours by then is held by other work


class _Process:
    def run(self, function: Callable[..., Result], *arguments: object) -> Result:
        return function(*arguments)


@dataclass
class _Worker:
    actor: Any  # Ray's handle of a `_Process`
    n_running: int = 0
    n_given: int = 0


class GPUWorkers:
    """They start with the first task, and hold their GPUs until `stop`."""

    def __init__(self, ray: Any, n_gpus: int, n_at_once: int, n_retries: int) -> None:
        self._ray, self.n_gpus, self._lock = ray, n_gpus, threading.Lock()
        self._workers: list[_Worker] = []
        # They ask for no core, or on a small cluster they would starve the blend's other members.
        self._kind = ray.remote(
            num_cpus=0,
            num_gpus=1,
            max_concurrency=n_at_once,
            max_restarts=n_retries,
            max_task_retries=n_retries,
        )(_Process)

    @contextmanager
    def least_busy(self) -> Iterator[Any]:
        """Give the remote method that runs a function there. Idle workers take turns."""
        with self._lock:
            if not self._workers:
                self._start()
            worker = min(self._workers, key=lambda each: (each.n_running, each.n_given))
            worker.n_running += 1
            worker.n_given += 1
        try:
            yield worker.actor.run
        finally:
            with self._lock:
                worker.n_running -= 1

    def stop(self) -> None:
        while self._workers:
            self._ray.kill(self._workers.pop().actor)

    def _start(self) -> None:
        actors = [self._kind.remote() for _ in range(self.n_gpus)]
        greetings = [actor.run.remote(bool) for actor in actors]
        self._ray.wait(greetings, num_returns=1)
        ready, _ = self._ray.wait(greetings, num_returns=len(actors), timeout=_SECONDS_FOR_THE_REST)
        for actor, greeting in zip(actors, greetings, strict=True):
            if greeting in ready:
                self._workers.append(_Worker(actor))
            else:
                self._ray.kill(actor)
        self.n_gpus = len(self._workers)
