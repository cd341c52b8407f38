"""Running tasks on Ray. Outside `connected`, the same calls run on this machine's threads."""

import contextvars
import copy
import io
import logging
import math
import os
import pickle
import secrets
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar
from unittest import mock

import numpy as np

from tabgrove.errors import InputError, needing, warn
from tabgrove.runtime.clock import Deadline, excusing, keeping_signal_handlers, now
from tabgrove.runtime.gpu_workers import GPUWorkers
from tabgrove.runtime.pool import Pool, wait_for
from tabgrove.runtime.threads import map_tasks, thread_budget

Item = TypeVar("Item")
Result = TypeVar("Result")

_SHARED_BYTES = 2**18
_RETRIES = 3
_TASKS_PER_GPU = 8  # at once


class Cluster:
    """A connection to Ray. Each task takes one core, and large objects are sent only once."""

    def __init__(self, ray: Any, *, on_gpu: bool = False) -> None:
        self.ray, self._lock = ray, threading.Lock()
        self._doing_it_here = threading.Lock()
        self._stored: dict[int, Any] = {}
        self._task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_run_task)
        self.gpus = self._gpu_workers() if on_gpu else None

    @property
    def n_cores(self) -> int:
        """How many tasks run at once."""
        n_cores = max(1, int(self.ray.cluster_resources().get("CPU", 1)))
        return min(n_cores, _TASKS_PER_GPU * self.gpus.n_gpus) if self.gpus else n_cores

    def call(
        self,
        function: Callable[[], Result],
        deadline: Deadline | None,
        prepare: Callable[[], None] | None = None,
        on_gpu: bool = False,
    ) -> Result:
        """Run the function as a task. Raise `Abandoned` if the deadline is cancelled first."""
        given, gpus = (*self._packed(function), prepare), self.gpus if on_gpu else None
        with gpus.least_busy() if gpus else nullcontext() as worker:
            task = worker.remote(_run_task, *given) if worker else self._task.remote(*given)
            while not self.ray.wait([task], timeout=0.1)[0]:
                if deadline is not None and deadline.cancelled:
                    self.ray.cancel(task, force=not gpus)  # a GPU's process has other tasks too
                    raise Abandoned
        try:
            result: Result = pickle.loads(self.ray.get(task))
        except self.ray.exceptions.RayTaskError as error:
            raise error.cause from error
        except self.ray.exceptions.RayError as error:  # its workers died, or ran out of memory
            warn(f"Ray could not finish a task ({type(error).__name__}), so it is done here.")
            with self._doing_it_here, thread_budget(1):
                return function()
        return result

    def _gpu_workers(self) -> GPUWorkers:
        if not (n_gpus := int(self.ray.cluster_resources().get("GPU", 0))):
            raise InputError("device is a GPU, but the cluster has none. Use device='cpu'.")
        return GPUWorkers(self.ray, n_gpus, _TASKS_PER_GPU, _RETRIES)

    def _packed(self, function: Callable[[], Any]) -> tuple[bytes, list[Any]]:
        content, references, reference_to = io.BytesIO(), list[Any](), self._reference_to
        numbers: dict[int, int] = {}

        class Packer(self.ray.cloudpickle.Pickler):  # type: ignore[name-defined]
            def persistent_id(self, value: Any) -> int | None:
                is_large = isinstance(value, np.ndarray) and value.nbytes >= _SHARED_BYTES
                if not (is_large or getattr(type(value), "is_shared", False) is True):
                    return None
                if id(value) not in numbers:
                    numbers[id(value)] = len(references)
                    references.append(reference_to(value))
                return numbers[id(value)]

        Packer(content, protocol=5).dump(function)
        return content.getvalue(), references

    def _reference_to(self, value: Any) -> Any:
        with self._lock:
            if id(value) not in self._stored:
                # Ray would copy a memory map whole, but sends a plain view of it as it is.
                plain = np.asarray(value) if isinstance(value, np.memmap) else value
                self._stored[id(value)] = self.ray.put(plain)
                weakref.finalize(value, self._stored.pop, id(value), None)
            return self._stored[id(value)]


class Abandoned(Exception):
    """A remote task was given up, as its fit was stopped."""


_cluster: contextvars.ContextVar[Cluster | None] = contextvars.ContextVar("cluster", default=None)


def current() -> Cluster | None:
    return _cluster.get()


@contextmanager
def connected(address: str | None, n_cores: int, *, on_gpu: bool = False) -> Iterator[None]:
    """Connect to Ray for this block. "local" starts one, and one that is running is used."""
    if address is None or current() is not None:
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if address == "local":
        keep_token_in_memory()
    with needing("cluster", "A cluster"):
        import ray
    is_ours = not ray.is_initialized()
    if is_ours:
        # Without address="local", Ray joins any cluster that it finds.
        embedded = {"num_cpus": n_cores, "include_dashboard": False} if address == "local" else {}
        try:
            with (
                without_usage_reporter(),
                _on_loopback() if address == "local" else nullcontext(),
                keeping_signal_handlers(),  # Ray exits on SIGTERM
            ):
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **embedded)
        except (ConnectionError, ValueError) as error:
            raise InputError(
                f"cluster={address!r} cannot be joined ({error}). Give 'local', or the address "
                "that `ray start --head` printed."
            ) from error
    try:
        _cluster.set(Cluster(ray, on_gpu=on_gpu))
        yield
    finally:
        if (cluster := current()) is not None and cluster.gpus is not None:
            cluster.gpus.stop()
        _cluster.set(None)
        if is_ours:
            ray.shutdown()


def keep_token_in_memory() -> None:
    """Give a new Ray an access token. Otherwise it would write one into the user's home folder."""
    stored = os.environ.get("RAY_AUTH_TOKEN_PATH", os.path.expanduser("~/.ray/auth_token"))
    if not os.path.exists(stored):
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex())


@contextmanager
def without_usage_reporter() -> Iterator[None]:
    """Keep a Ray that starts inside this block from starting its API server.

    Without a dashboard, that process only reports usage. It asks the clouds' metadata addresses
    where it runs before it looks at RAY_USAGE_STATS_ENABLED, and Ray has no setting against that.
    """
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Start Ray as it starts on macOS: it then seeks no route outside, and listens on no other."""
    with (
        mock.patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        yield


def call(
    function: Callable[[], Result],
    deadline: Deadline | None = None,
    prepare: Callable[[], None] | None = None,
    *,
    on_gpu: bool = False,
) -> Result:
    """Run the function on the cluster if there is one, and otherwise here.

    A worker first calls `prepare`, whose time does not count against the function's deadlines.
    `on_gpu` sends it to a GPU's process, if the cluster was joined for its GPUs.
    """
    cluster = current()
    return function() if cluster is None else cluster.call(function, deadline, prepare, on_gpu)


def warm_up(
    prepare: Callable[[], None], start_device: Callable[[], None], deadline: Deadline
) -> Deadline:
    """Let any cluster's workers get ready, and put off the deadline for so long."""
    if (cluster := current()) is None:
        return deadline
    started, is_timed = now(), deadline.end < math.inf
    try:
        if cluster.gpus is not None:  # even without a limit, as it may find the GPUs unusable
            start = partial(call, start_device, deadline, prepare if is_timed else None)
            side_by_side(lambda _: start(on_gpu=True), range(cluster.gpus.n_gpus))
        if is_timed:
            side_by_side(lambda _: call(prepare, deadline), range(cluster.n_cores))
    except Abandoned:
        raise KeyboardInterrupt from None
    return deadline.earlier(started - now())


def side_by_side(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Do what `map_tasks` does, for tasks that spend their time in `call`."""
    return map_tasks(task, items) if current() is None else list(in_order(task, items))


def in_order(task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield the tasks' results lazily, with enough in flight to keep the cluster busy."""
    if (cluster := current()) is None:
        yield from map(task, items)
        return
    pending: deque[Future[Result]] = deque()
    pool = Pool(n_cores := cluster.n_cores)

    def oldest() -> Result:
        wait_for([pending[0]])
        return pending.popleft().result()

    try:
        for item in items:
            pending.append(pool.submit(partial(task, item)))
            if len(pending) > 2 * n_cores:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        pool.close()
        wait_for([future for future in pending if not future.cancel()])


def _run_task(content: bytes, references: list[Any], prepare: Callable[[], None] | None) -> bytes:
    import ray

    # The store's arrays are read-only, for which Numba would compile every kernel again.
    shared = copy.deepcopy(ray.get(references))

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return shared[number]

    with thread_budget(1):
        started = now()
        if prepare is not None:
            prepare()
        with excusing(now() - started):
            function = Unpacker(io.BytesIO(content)).load()
        result: bytes = ray.cloudpickle.dumps(function(), protocol=4)
    return result
