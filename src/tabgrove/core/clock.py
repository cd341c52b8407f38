"""Time limits, and the signal that stops every thread of a fit."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Deadline:
    end: float = math.inf
    cancelled: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def after(cls, seconds: float | None) -> Deadline:
        return cls() if seconds is None else cls(time.monotonic() + seconds)

    @property
    def passed(self) -> bool:
        return self.cancelled.is_set() or time.monotonic() >= self.end

    def share(self, fraction: float) -> Deadline:
        """An earlier deadline, that much of the way from now. It is cancelled with this one."""
        now = time.monotonic()
        return Deadline(now + fraction * (self.end - now), self.cancelled)

    def earlier(self, seconds: float) -> Deadline:
        return Deadline(self.end - seconds, self.cancelled)
