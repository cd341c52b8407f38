"""The record of a fit, and the bar that shows it on standard error."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

HISTORY_COLUMNS = ["bag", "refit", "stage", "step", "train_loss", "val_score", "seconds"]


class Monitor:
    """Collects what the bags report, from any thread."""

    def __init__(self, bar: Progress | None, title: str, n_jobs: int) -> None:
        self._records: list[dict[str, Any]] = []
        self._started = time.monotonic()
        self._bar, self._n_jobs, self._n_done = bar, n_jobs, 0
        if bar is not None:
            self._row = bar.add_task(title, total=n_jobs, status="starting")

    def record(
        self, bag: int, refit: bool, stage: str, step: int, train_loss: float, val_score: float
    ) -> None:
        values = (bag, refit, stage, step, train_loss, val_score, time.monotonic() - self._started)
        self._records.append(dict(zip(HISTORY_COLUMNS, values, strict=True)))
        if self._bar is not None:
            self._bar.update(self._row, status=f"bag {bag + 1}: {stage} {step}")

    def finish_job(self) -> None:
        self._n_done += 1
        if self._bar is None:
            return
        self._bar.advance(self._row)
        if not self._bar.console.is_terminal:  # a log gets lines, as it cannot show a bar
            seconds = time.monotonic() - self._started
            self._bar.console.print(f"Trained {self._n_done} of {self._n_jobs} ({seconds:.0f} s)")

    def history(self) -> dict[str, list[Any]]:
        records = sorted(self._records, key=lambda record: (record["refit"], record["bag"]))
        return {name: [record[name] for record in records] for name in HISTORY_COLUMNS}


@contextmanager
def monitoring(title: str, n_jobs: int, *, verbose: int) -> Iterator[Monitor]:
    if not verbose:
        yield Monitor(None, title, n_jobs)
        return
    console = Console(stderr=True, highlight=False)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        TextColumn("{task.completed}/{task.total}"),
        TimeElapsedColumn(),
        TextColumn("{task.fields[status]}"),
    )
    with Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as bar:
        yield Monitor(bar, title, n_jobs)
