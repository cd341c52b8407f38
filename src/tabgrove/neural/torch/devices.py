"""Where torch works: which device, and on how many threads of its own."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from tabgrove.errors import InputError

_lock = threading.Lock()
_fits_running = 0
_threads_before = 1


def resolve_device(name: str) -> torch.device:
    """Return the named device. "auto" is the CPU, whose kernels beat plain torch on a GPU."""
    if name == "auto":
        return torch.device("cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        device = torch.device("meta")
    present: dict[str, Callable[[], bool]] = {
        "cpu": lambda: True,
        "cuda": lambda: (device.index or 0) < torch.cuda.device_count(),
        "mps": torch.backends.mps.is_available,
    }
    if device.type not in present:
        raise InputError(f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'; got {name!r}.")
    if not present[device.type]():
        raise InputError(f"device={name!r}, but torch finds no such device. Use device='cpu'.")
    return device


def start_cuda(device: torch.device) -> None:
    """Do what takes seconds the first time: make the context, and load the matrix products."""
    ones = torch.ones(8, 8, device=device)
    (ones @ ones).sum().item()


def present_gpu(name: str) -> torch.device | None:
    """A model that was fitted on a GPU may be loaded on a machine that lacks it."""
    try:
        return resolve_device(name) if name.startswith("cuda") else None
    except InputError:
        return None


class Constants:
    """Small arrays that go to each device once, as every copy from the host makes a GPU wait."""

    def __init__(self, *arrays: ArrayLike) -> None:
        self._arrays = arrays
        self._tensors: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = {}

    def like(self, other: torch.Tensor) -> list[torch.Tensor]:
        """Return them on the other's device, and any floats with its type."""
        if (key := (other.device, other.dtype)) not in self._tensors:
            arrays = map(np.asarray, self._arrays)
            self._tensors[key] = [
                torch.tensor(x, dtype=other.dtype if x.dtype.kind == "f" else None, device=key[0])
                for x in arrays
            ]
        return self._tensors[key]

    def __reduce__(self) -> tuple[type[Self], tuple[ArrayLike, ...]]:
        return type(self), self._arrays


def summed_by(groups: torch.Tensor, values: torch.Tensor, n_groups: int) -> torch.Tensor:
    """Add up the values' rows by group, in a fixed order, which `index_add` lacks on CUDA."""
    totals = values.new_zeros(n_groups, *values.shape[1:])
    return totals.index_put_((groups,), values, accumulate=True)


def dropped(x: torch.Tensor, rate: float, generator: torch.Generator) -> torch.Tensor:
    """Dropout by a generator of the bag's own, as torch's is shared by all threads."""
    return x * (torch.rand(x.shape, generator=generator, device=x.device) >= rate) / (1 - rate)


def seeded_by_torch() -> np.random.Generator:
    """Return a generator that follows `torch.manual_seed`, for modules in a user's own network."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


@contextmanager
def serial_torch() -> Iterator[None]:
    """Keep torch on one thread: its idle workers spin on the cores that our own threads want.

    The setting is per thread, but also the default for new ones, so every thread that leaves
    puts back what the first to enter found.
    """
    global _fits_running, _threads_before
    with _lock:
        found = torch.get_num_threads()  # also settles this thread's lazily copied default
        if _fits_running == 0:
            _threads_before = found
        _fits_running += 1
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            _fits_running -= 1
            torch.set_num_threads(_threads_before)


def _forget_other_threads() -> None:
    global _lock, _fits_running
    _lock, _fits_running = threading.Lock(), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
