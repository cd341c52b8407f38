"""A GPU kernel earns its place: it is compared with its plain twin before it is relied on."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tabgrove.errors import warn

_RELATIVE, _ABSOLUTE = 2e-3, 1e-5
_MOST_CHECKS = 64  # batches of ever new sizes would otherwise pay for the twin every time

Operation = Callable[..., Any]  # from tensors and plain values, to a tensor or several


class CheckedKernel:
    """Calls the kernel; or the twin, once the kernel has failed or differed on any shapes."""

    def __init__(self, name: str, kernel: Operation, twin: Operation) -> None:
        self.name, self.kernel, self.twin = name, kernel, twin
        self.is_trusted = True
        self._checked: set[tuple[object, ...]] = set()

    def __call__(self, *arguments: Any) -> Any:
        case = tuple((x.shape, x.requires_grad) if isinstance(x, Tensor) else x for x in arguments)
        if self.is_trusted and case not in self._checked and len(self._checked) < _MOST_CHECKS:
            if fault := self._find_fault(arguments):
                self.is_trusted = False
                warn(f"The GPU kernel for {self.name} {fault}, so plain torch takes its place.")
            self._checked.add(case)
        return (self.kernel if self.is_trusted else self.twin)(*arguments)

    def _find_fault(self, arguments: tuple[Any, ...]) -> str | None:
        wanted = values_and_gradients(self.twin, arguments)
        try:
            found = values_and_gradients(self.kernel, arguments)
        except Exception as error:  # Triton, its compilers and the driver each have their own
            return f"fails ({type(error).__name__}: {str(error)[:200]})"
        if not all(each.isfinite().all() for each in wanted):
            return None  # the fit has diverged, which is not the kernel's fault
        for ours, theirs in zip(found, wanted, strict=True):
            allowed = _RELATIVE * theirs.norm() + _ABSOLUTE * theirs.numel() ** 0.5
            if ours.shape != theirs.shape or not (ours - theirs).norm() <= allowed:
                return "differs from its twin"
        return None


@torch.enable_grad()
def values_and_gradients(operation: Operation, arguments: tuple[Any, ...]) -> list[Tensor]:
    """Run it on copies, and return its results and the gradients of a fixed mix of the first."""
    copies = [
        x.detach().clone().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x
        for x in arguments
    ]
    results = operation(*copies)
    first, *others = results if isinstance(results, tuple) else [results]
    learned = [x for x in copies if isinstance(x, Tensor) and x.requires_grad]
    mix = torch.arange(first.numel(), device=first.device).to(first.dtype).sin().view(first.shape)
    gradients = torch.autograd.grad(first, learned, mix) if learned else ()
    return [each.detach() for each in (first, *others, *gradients)]
