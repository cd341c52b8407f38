"""One network in several processes under `torchrun`. All must take every decision alike."""

from __future__ import annotations

import atexit
import os
from collections.abc import Callable

import torch
from torch import distributed, nn

from tabgrove.core.clock import Ledger
from tabgrove.errors import InputError


def join() -> None:
    if distributed.is_initialized():
        return
    if "WORLD_SIZE" not in os.environ:
        raise InputError(
            "data_parallel=True needs several processes. Start the program with torchrun, such as "
            "`torchrun --standalone --nproc-per-node 2 script.py`."
        )
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())


def place() -> tuple[int, int]:
    """This process's number, and how many there are."""
    return distributed.get_rank(), distributed.get_world_size()


def of_first(value: float) -> float:
    """The first process's value, in all of them."""
    shared = torch.tensor(value, dtype=torch.float64)
    distributed.broadcast(shared, 0)
    return shared.item()


def scored_by_first(validate: Callable[[], float]) -> Callable[[], float]:
    """Batch-norm statistics differ a little between the processes, and so would their scores."""
    return lambda: of_first(validate() if distributed.get_rank() == 0 else 0.0)


def replicated(network: nn.Module) -> nn.Module:
    # The graph is static, but some designs leave a parameter unused.
    return nn.parallel.DistributedDataParallel(network, static_graph=True)


class Agreement(Ledger):
    """Time is up for all processes as soon as it is for one."""

    def __init__(self) -> None:
        super().__init__({})

    def settle(self, answer: int) -> int:
        shared = torch.tensor(int(answer))
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return int(shared)

    def branch(self, name: object) -> Ledger:
        return self
