"""Time limits, the signal that stops every thread of a fit, and the record of both."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

Pages = dict[str, dict[str, int]]  # by a ledger's name, and then by the number of the question


class Ledger:
    """What the clock answered one thread, in order. Given the same answers, a fit does the same."""

    def __init__(self, pages: Pages, *, replays: bool = False, name: str = "") -> None:
        self.pages, self.replays, self.name, self._n_asked = pages, replays, name, 0

    def settle(self, answer: int) -> int:
        question, self._n_asked = str(self._n_asked), self._n_asked + 1
        if self.replays:
            return self.pages.get(self.name, {}).get(question, 0)
        if answer:  # nearly all are 0
            self.pages.setdefault(self.name, {})[question] = int(answer)
        return answer

    def branch(self, name: object) -> Ledger:
        return Ledger(self.pages, replays=self.replays, name=f"{self.name}/{name}")


@dataclass(frozen=True)
class Deadline:
    end: float = math.inf
    stops: tuple[threading.Event, ...] = field(default_factory=lambda: (threading.Event(),))
    ledger: Ledger | None = None

    @classmethod
    def after(cls, seconds: float | None, ledger: Ledger | None = None) -> Deadline:
        return cls(math.inf if seconds is None else time.monotonic() + seconds, ledger=ledger)

    @property
    def passed(self) -> bool:
        """On the record, so only one thread may ask. Others take a `branch`."""
        is_replay = self.ledger is not None and self.ledger.replays
        return bool(self.settle(self.is_over)) or (is_replay and self.cancelled)

    @property
    def is_over(self) -> bool:
        """Off the record: whatever comes of it must go through `settle`."""
        return self.cancelled or time.monotonic() >= self.end

    @property
    def cancelled(self) -> bool:
        return any(stop.is_set() for stop in self.stops)

    def seconds_left(self) -> float:
        """On the record, to a millisecond."""
        left = 0 if self.cancelled else self.end - time.monotonic()
        answer = self.settle(0 if left == math.inf else max(1, round(1000 * left)))
        return answer / 1000 if answer else math.inf

    def settle(self, answer: int) -> int:
        """A number that came from the clock; in a replay, the one that came at first."""
        return answer if self.ledger is None else self.ledger.settle(answer)

    def cancel(self) -> None:
        self.stops[-1].set()

    def share(self, fraction: float) -> Deadline:
        """An earlier deadline, that much of the way from now. It is cancelled with this one."""
        now = time.monotonic()
        return replace(self, end=now + fraction * (self.end - now))

    def earlier(self, seconds: float) -> Deadline:
        return replace(self, end=self.end - seconds)

    def branch(self, name: object) -> Deadline:
        return replace(self, ledger=self.ledger and self.ledger.branch(name))

    def apart(self) -> Deadline:
        """One that can be cancelled without this one."""
        return replace(self, stops=(*self.stops, threading.Event()))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine has another clock."""
        return Deadline.after, (self.end - time.monotonic(), self.ledger)


@contextmanager
def winding_up_on_interrupt(deadline: Deadline) -> Iterator[None]:
    """Ctrl-C cancels the deadline, and raises only once the block is done. A second does at once.

    A signal whose handler is the user's own is left alone.
    """
    is_main, received = threading.current_thread() is threading.main_thread(), []
    ours = [
        number
        for number in (signal.SIGINT, signal.SIGTERM)
        if is_main and signal.getsignal(number) is signal.default_int_handler
    ]

    def handle_with(handler: Any) -> None:
        for number in ours:
            signal.signal(number, handler)

    def wind_up(number: int, _: Any) -> None:
        received.append(number)
        deadline.cancel()
        handle_with(signal.default_int_handler)

    handle_with(wind_up)
    try:
        yield
    finally:
        handle_with(signal.default_int_handler)
    if received:
        raise KeyboardInterrupt(received[0])
