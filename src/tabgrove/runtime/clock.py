"""Time limits, the signal that stops every thread of a fit, and the record of both."""

import _thread
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Self

Pages = dict[str, dict[str, int]]  # by a ledger's name, and then by the number of the question
STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_SECONDS_TO_LEAVE_HOOK = 0.01
_excused: ContextVar[float] = ContextVar("excused", default=0.0)


def now() -> float:
    """Return the time in seconds. Every duration that a decision rests on is taken from here."""
    return time.monotonic()


@dataclass
class Ledger:
    """The answers that the clock gave one thread, in order. They let a fit be repeated exactly."""

    pages: Pages
    replayed_seed: int | None = None  # with one, the answers are read from the pages
    name: str = ""
    _n_asked: int = field(default=0, init=False)

    def settle(self, answer: int) -> int:
        question, self._n_asked = str(self._n_asked), self._n_asked + 1
        if self.replayed_seed is not None:
            return self.pages.get(self.name, {}).get(question, 0)
        if answer:  # nearly all are 0
            self.pages.setdefault(self.name, {})[question] = int(answer)
        return answer

    def settle_seed(self, drawn: int) -> int:
        """Return the seed that the fit must use, given the one that it drew."""
        return drawn if self.replayed_seed is None else self.replayed_seed

    def own_pages(self) -> Pages:
        """Return the answers to this ledger and to its branches."""
        names = [name for name in list(self.pages) if f"{name}/".startswith(f"{self.name}/")]
        return {name: self.pages[name] for name in names}

    def branch(self, name: object) -> Self:
        return replace(self, name=f"{self.name}/{name}")


@dataclass(frozen=True)
class Deadline:
    """The moment by which some work must end, unless it is cancelled before then."""

    end: float = math.inf
    stops: tuple[threading.Event, ...] = field(default_factory=lambda: (threading.Event(),))
    ledger: Ledger | None = None

    @classmethod
    def after(cls, seconds: float | None, ledger: Ledger | None = None) -> Self:
        return cls(math.inf if seconds is None else now() + seconds, ledger=ledger)

    @property
    def passed(self) -> bool:
        """Tell whether time is up. The ledger records it, so other threads must ask a `branch`."""
        is_replay = self.ledger is not None and self.ledger.replayed_seed is not None
        return bool(self.settle(self.is_over)) or (is_replay and self.cancelled)

    @property
    def is_over(self) -> bool:
        """Tell whether time is up, unrecorded. Put any decision from it through `settle`."""
        return self.cancelled or now() >= self.end

    @property
    def cancelled(self) -> bool:
        return any(stop.is_set() for stop in self.stops)

    def seconds_left(self) -> float:
        """Return the time left, to a millisecond. The ledger records it."""
        left = 0 if self.cancelled else self.end - now()
        answer = self.settle(0 if left == math.inf else max(1, round(1000 * left)))
        return answer / 1000 if answer else math.inf

    def settle(self, answer: int) -> int:
        """Record a number that came from the clock. A replay gets the recorded one back."""
        return answer if self.ledger is None else self.ledger.settle(answer)

    def cancel(self) -> None:
        self.stops[-1].set()

    def share(self, fraction: float) -> Self:
        """Return the deadline that lies that share of the way from now to this one."""
        start = now()
        return replace(self, end=start + fraction * (self.end - start))

    def earlier(self, seconds: float) -> Self:
        return replace(self, end=self.end - seconds)

    def branch(self, name: object) -> Self:
        return replace(self, ledger=self.ledger and self.ledger.branch(name))

    def apart(self) -> Self:
        """Return the same deadline, as one that can be cancelled without cancelling this one."""
        return replace(self, stops=(*self.stops, threading.Event()))

    def __reduce__(self) -> tuple[Any, ...]:
        """Send the time that is left and the time of day, as another machine has another clock."""
        return _received, (self.end - now(), time.time(), self.ledger)


def _received(seconds: float, sent: float, ledger: Ledger | None) -> Deadline:
    waited = max(0, time.time() - sent - _excused.get())  # in a queue
    return Deadline.after(seconds - waited, ledger)


@contextmanager
def excusing(seconds: float) -> Iterator[None]:
    """A deadline that is received in this block does not count so many seconds of its wait."""
    token = _excused.set(seconds)
    try:
        yield
    finally:
        _excused.reset(token)


@contextmanager
def repeating_lost_interrupts() -> Iterator[None]:
    """Python drops a Ctrl-C that strikes in a callback from C, as LLVM makes. Send it again."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = sys.unraisablehook

    def repeat(lost: "sys.UnraisableHookArgs") -> None:
        ours = [x for x in STOP_SIGNALS if signal.getsignal(x) is signal.default_int_handler]
        if lost.exc_type is KeyboardInterrupt and ours:
            threading.Timer(_SECONDS_TO_LEAVE_HOOK, _thread.interrupt_main, ours[:1]).start()
        else:
            before(lost)

    sys.unraisablehook = repeat
    try:
        yield
    finally:
        sys.unraisablehook = before


@contextmanager
def winding_up_on_interrupt(deadline: Deadline) -> Iterator[None]:
    """Ctrl-C cancels the deadline, and raises only once the block is done. A second does at once.

    A signal whose handler is the user's own is left alone.
    """
    is_main, received = threading.current_thread() is threading.main_thread(), []
    ours = [
        number
        for number in STOP_SIGNALS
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


@contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Undo what a library sets inside this block."""
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            if handler is not None and signal.getsignal(number) is not handler:
                signal.signal(number, handler)
