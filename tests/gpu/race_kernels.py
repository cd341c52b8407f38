"""Four threads meet every kernel at once in Triton's own launcher. Print each compilation.

The driver and the compiler are stand-ins, so nothing is computed.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from tabgrove.neural.torch import entmax
from tabgrove.node import layers as trees
from tabgrove.tabnet import norms

N_THREADS = 4
together = threading.Barrier(N_THREADS)


def compile_slowly(source, **_):
    compiled.append(f"{source.fn.__module__}.{source.name}")
    time.sleep(0.2)
    return mock.Mock()


def learned(*shape):
    return torch.ones(shape, requires_grad=True)


def step(_):
    for operation, arguments in (
        (entmax.ON_GPU, (learned(4, 4), 1.5)),
        (trees.ON_GPU, (learned(4, 4), learned(2, 4, 1), 1.5)),
        (norms.ON_GPU, (learned(4, 4), learned(4), learned(4), *torch.ones(2, 4), 1, 0.1)),
    ):
        together.wait(60)
        out = operation.kernel(*arguments)
        (out[0] if isinstance(out, tuple) else out).sum().backward()


compiled, driver = [], mock.Mock()
driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
triton.runtime.driver.set_active(driver)
with mock.patch("triton.compiler.compile", compile_slowly), ThreadPoolExecutor(N_THREADS) as pool:
    list(pool.map(step, range(N_THREADS)))
print(*compiled, sep="\n")
