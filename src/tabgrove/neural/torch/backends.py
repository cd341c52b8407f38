"""The one place that chooses between an operation's kernels and its plain twin."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Generic, TypeVar

import torch

Form = TypeVar("Form")

_wants_gpu_kernels = ContextVar("wants_gpu_kernels", default=False)


@dataclass(frozen=True)
class Implementations(Generic[Form]):
    """The forms of one operation, which all take the same arguments and compute the same."""

    plain: Form  # in ordinary torch; it reads like the paper, and is the others' test oracle
    cpu: Form | None = None
    cuda: Form | None = None  # in Triton, and only inside `using_gpu_kernels`

    def choose(self, *tensors: torch.Tensor, fused: bool = True) -> Form:
        """Return the form for these tensors. Kernels take only float32, and only if `fused`."""
        if any(tensor.dtype != torch.float32 for tensor in tensors):
            return self.plain
        if _wants_gpu_kernels.get():
            return self.cuda or self.plain
        return (fused and tensors[0].device.type == "cpu" and self.cpu) or self.plain


@contextmanager
def using_gpu_kernels() -> Iterator[None]:
    """Take Triton's kernels within this block and thread, if Triton is installed."""
    token = _wants_gpu_kernels.set(find_spec("triton") is not None)
    try:
        yield
    finally:
        _wants_gpu_kernels.reset(token)
