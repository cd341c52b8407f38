"""How much work the machine can do right now, as opposed to how many cores it reports."""

import time

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.runtime.kernels import bare_kernel
from tabgrove.runtime.threads import count_idle_cores, map_tasks

_ROUNDS_PER_CALL = 256
_CALLS_PER_SECOND = 2200  # on the reference core, an AMD EPYC's


def measure_cores(seconds: float) -> float:
    """Keep the budget's threads busy for that long. Return how many reference cores they match.

    The work fills a core's load and store units, so that a second hyperthread adds little to it.
    """
    bins = np.random.default_rng(0).integers(1024, size=4096, dtype=np.uint16)
    _add_up(bins, 0, np.zeros(1024, np.float32))  # loading the kernel must not count
    started = time.perf_counter()

    def count_calls(_: int) -> int:
        histogram, n_calls = np.zeros(1024, np.float32), 0
        while n_calls == 0 or time.perf_counter() < started + seconds:
            _add_up(bins, _ROUNDS_PER_CALL, histogram)
            n_calls += 1
        return n_calls

    n_calls = sum(map_tasks(count_calls, range(1 + count_idle_cores())))
    return n_calls / (time.perf_counter() - started) / _CALLS_PER_SECOND


@bare_kernel
def _add_up(bins: Ints, n_rounds: int, histogram: Floats) -> None:
    for _ in range(n_rounds):
        for row in range(len(bins)):
            histogram[bins[row]] += np.float32(1)
