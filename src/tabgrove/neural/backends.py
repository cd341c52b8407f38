"""The one place that chooses between an operation's kernels and its plain twin."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import torch

Form = TypeVar("Form")


@dataclass(frozen=True)
class Implementations(Generic[Form]):
    """The forms of one operation, which all take the same arguments and compute the same."""

    plain: Form  # in ordinary torch; it reads like the paper, and is the others' test oracle
    cpu: Form
    cuda: Form | None = None

    def choose(self, *tensors: torch.Tensor, fused: bool = True) -> Form:
        """Return the form for these tensors. Kernels take only float32, and only if `fused`."""
        if not fused or any(tensor.dtype != torch.float32 for tensor in tensors):
            return self.plain
        return {"cpu": self.cpu, "cuda": self.cuda}.get(tensors[0].device.type) or self.plain
