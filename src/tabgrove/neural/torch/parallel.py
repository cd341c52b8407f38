"""One network in several processes under `torchrun`. All must take every decision alike."""

import atexit
import inspect
import os
from typing import Any, Self

import torch
from torch import distributed, nn

from tabgrove.errors import InputError
from tabgrove.runtime.clock import Ledger

STEPS_PER_LOOK = 32  # agreeing on the clock costs as much as sharing the gradients


def join(*, on_gpu: bool) -> None:
    if distributed.is_initialized():
        return
    if "WORLD_SIZE" not in os.environ:
        raise InputError(
            "data_parallel=True needs several processes. Start the program with torchrun, such as "
            "`torchrun --standalone --nproc-per-node 2 script.py`."
        )
    if on_gpu:  # where there are fewer GPUs than processes, NCCL will say so
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())


def place() -> tuple[int, int]:
    """This process's number, and how many there are."""
    return distributed.get_rank(), distributed.get_world_size()


def of_first(value: float) -> float:
    """The first process's value, in all of them."""
    shared = torch.tensor(value, dtype=torch.float64, device=_device_of_group())
    distributed.broadcast(shared, 0)
    return shared.item()


def _device_of_group() -> str:
    """A group that the user made with NCCL alone cannot send a tensor of the CPU."""
    backends = distributed.get_backend()
    return "cuda" if "nccl" in backends and "cpu" not in backends else "cpu"


def replicated(network: nn.Module) -> nn.Module:
    """Each exchange is slow, so buffers are left alone: only the first process's are used.

    `static_graph` allows for the parameters that some designs never use.
    """
    kind: Any = nn.parallel.DistributedDataParallel
    is_renamed = "forward_sync_buffers" in inspect.signature(kind).parameters  # in newer torch
    unshared = {"forward_sync_buffers" if is_renamed else "broadcast_buffers": False}
    return kind(network, static_graph=True, gradient_as_bucket_view=True, **unshared)


class Agreement(Ledger):
    """Time is up for all processes as soon as it is for one."""

    def settle_seed(self, drawn: int) -> int:
        return int(of_first(drawn))

    def settle(self, answer: int) -> int:
        shared = torch.tensor(int(answer), device=_device_of_group())
        distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return int(shared)

    def branch(self, name: object) -> Self:
        return self
