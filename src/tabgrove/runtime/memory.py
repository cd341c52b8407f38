"""Memory: refusing a job at its start rather than being killed in its middle, and reusing it."""

from pathlib import Path

import numpy as np
import psutil

from tabgrove.errors import InputError

# A container's limit and use, under cgroup 2 and 1.
_CONTAINER_FILES = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "rss"),
)


def available_bytes() -> int:
    available = int(psutil.virtual_memory().available)
    for limit, statistics, used in _CONTAINER_FILES:
        try:
            figures = dict(line.split() for line in Path(statistics).read_text().splitlines())
            available = min(available, int(Path(limit).read_text()) - int(figures[used]))
        except (OSError, ValueError, KeyError):  # no such container, or no limit
            continue
    return available


def require_memory(needed: float, job: str, remedy: str) -> None:
    if needed > 2**26 and needed > (available := available_bytes()):
        raise InputError(
            f"{job} needs about {needed / 2**30:.1f} GB of memory, but {available / 2**30:.1f} GB "
            f"are free. {remedy}"
        )


def keep_freed_memory() -> None:
    """Make glibc keep freed blocks of up to 32 MB, by showing it one that large.

    Otherwise it hands them back, and every training step pays for their pages again.
    """
    np.empty(31 * 2**20, np.uint8)
