"""The one door through which Triton's kernels are launched."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from triton import JITFunction

_launching = threading.Lock()


def launch(kernel: JITFunction, grid: tuple[int, ...], *arguments: object) -> None:
    """Launch one kernel at a time. A replayed step does not come here, so it waits for none.

    Triton has no lock. Threads that meet a kernel at once would each compile it and replace the
    others', which unloads code that a captured step still points to.
    """
    with _launching:
        kernel[grid](*arguments)
