"""What the benchmarks share: their options, clocks and output."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from protocol import Problem, load_problem

from tabgrove.estimator.loading import estimator_for

Row = dict[str, Any]


@dataclass(frozen=True)
class Options:
    data: Path
    model: str
    tables: list[str] | None
    threads: int
    seed: int
    settings: dict[str, Any]
    dev: bool
    records: Path = Path("records")
    split: int = 0

    def problems(self, default: Sequence[str]) -> Iterator[Problem]:
        for name in self.tables or default:
            yield load_problem(self.data, name, dev=self.dev)

    def of(self, model: str) -> Options:
        return replace(self, model=model)

    def estimator(self, task: str, preset: str | None = None, **overrides: Any) -> Any:
        kind = estimator_for(
            self.model, "classification" if task in ("binary", "multiclass") else task
        )
        common = {"n_jobs": self.threads, "random_state": self.seed, "verbose": 0}
        settings = common | self.settings | overrides
        return kind.from_preset(preset, **settings) if preset else kind(**settings)

    def warm_up(self) -> None:
        """Imports and compilation happen once per install, so they are not timed."""
        x = np.random.default_rng(0).normal(size=(60, 3))
        self.estimator("regression").fit(x, x.sum(axis=1)).predict(x[:1])


def seconds(action: Callable[..., Any], *arguments: Any, **keywords: Any) -> float:
    started = time.perf_counter()
    action(*arguments, **keywords)
    return time.perf_counter() - started


def median_seconds(repeats: int, *actions: Callable[[], Any]) -> list[float]:
    """The actions take turns, so that a slow spell of the machine hits them alike."""
    times = [[seconds(action) for action in actions] for _ in range(repeats)]
    return list(np.median(times, axis=0).tolist())


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def markdown(rows: list[Row]) -> str:
    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["-"] * len(names), *([cell(row.get(n, "")) for n in names] for row in rows)]
    return "\n".join(f"|{'|'.join(line)}|" for line in lines)
