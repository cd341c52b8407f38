"""The record of a fit, and the bar that shows it on standard error or in a notebook."""

from __future__ import annotations

import copy
import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol, Self

from tabgrove.runtime.messages import tell

if TYPE_CHECKING:
    from rich.progress import Progress

HISTORY_COLUMNS = ["bag", "refit", "stage", "step", "train_loss", "val_score", "seconds"]
_REFRESHES_PER_SECOND = 4

History = dict[str, list[Any]]  # by column
Figures = Mapping[str, float]  # further columns of the history


class Record(Protocol):
    def __call__(
        self, stage: str, step: int, loss: float, score: float, others: Figures | None = None, /
    ) -> None: ...


class Monitor:
    """The history of a fit, which its bags report to from any thread."""

    def __init__(self, bar: Progress | None, title: str, n_jobs: int) -> None:
        self._records: list[dict[str, Any]] = []
        self._started, self.member = time.monotonic(), ""
        self._bar, self._n_jobs, self._n_done = bar, n_jobs, 0
        if bar is not None:
            self._row = bar.add_task(title, total=n_jobs, status="starting")

    def of_member(self, name: str) -> Self:
        """Return a monitor for one member of a blend, whose bags count as one job together."""
        own = copy.copy(self)
        own.member = name
        return own

    def expect(self, n_more_jobs: int) -> None:
        self._n_jobs += n_more_jobs
        if self._bar is not None:
            self._bar.update(self._row, total=self._n_jobs)

    def record(
        self,
        bag: int,
        refit: bool,
        stage: str,
        step: int,
        train_loss: float,
        val_score: float,
        others: Figures | None = None,
    ) -> None:
        values = (bag, refit, stage, step, train_loss, val_score, time.monotonic() - self._started)
        line = dict(zip(HISTORY_COLUMNS, values, strict=True), member=self.member)
        self._records.append({**line, **(others or {})})
        if self._bar is not None:
            self._bar.update(self._row, status=f"{self.member} bag {bag + 1}: {stage} {step}")

    def finish_job(self, note: str = "") -> None:
        self._n_done += 1
        if self._bar is None or self.member:
            return
        self._bar.advance(self._row)
        if not (self._bar.console.is_terminal or self._bar.console.is_jupyter):  # a log gets lines
            seconds = time.monotonic() - self._started
            done = f"Trained {self._n_done} of {self._n_jobs} ({seconds:.0f} s)"
            tell(f"{done}: {note}" if note else done)

    def history(self) -> History:
        records = sorted(self._records, key=lambda r: (r["refit"], r["member"], r["bag"]))
        names = ["member"] * any(record["member"] for record in records) + HISTORY_COLUMNS
        names += [name for record in records for name in record if name != "member"]
        return {
            name: [record.get(name, math.nan) for record in records]
            for name in dict.fromkeys(names)
        }


@contextmanager
def monitoring(title: str, n_jobs: int, *, verbose: int) -> Iterator[Monitor]:
    if not verbose:
        yield Monitor(None, title, n_jobs)
        return
    from rich.console import Console  # which a prediction need not wait for
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, highlight=False)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.completed}/{task.total}"),
        TimeElapsedColumn(),
        TextColumn("{task.fields[status]}"),
    )
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=_REFRESHES_PER_SECOND,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )
    with _shown_in_notebook(bar) if console.is_jupyter else _shown_in_terminal(bar):
        yield Monitor(bar, title, n_jobs)


@contextmanager
def _shown_in_terminal(bar: Progress) -> Iterator[None]:
    """The terminal may be closed before the fit ends."""
    if not bar.disable:
        bar.start()
    try:
        yield
    finally:
        with suppress(OSError):
            bar.live.stop()


@contextmanager
def _shown_in_notebook(bar: Progress) -> Iterator[None]:
    """Keep one output of the cell up to date. rich's own live display would need ipywidgets."""
    from IPython.display import DisplayHandle

    output, done, blank = DisplayHandle(), threading.Event(), {"text/plain": ""}

    def refresh() -> None:
        while not done.wait(1 / _REFRESHES_PER_SECOND):
            output.update(bar.make_tasks_table(bar.tasks))

    output.display(blank, raw=True)
    (thread := threading.Thread(target=refresh, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        output.update(blank, raw=True)
