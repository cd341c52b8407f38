"""Peak memory. Peers import this under their own Python, so it needs no other package."""

from collections.abc import Callable
from pathlib import Path
from typing import Any


def resident_mb(field: str = "VmRSS") -> float:
    """Now, or at its peak with "VmHWM". Linux only."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def peak_growth_mb(action: Callable[[], Any]) -> float:
    """How far resident memory peaks above its level before the action."""
    Path("/proc/self/clear_refs").write_text("5")  # resets this process's own high-water mark
    before = resident_mb()
    action()
    return resident_mb("VmHWM") - before
