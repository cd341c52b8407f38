"""The results that the commands print, and that a report shows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from tabgrove.targets.tally import Score, ScoredRows


@dataclass(frozen=True)
class Subject:
    """The table that a report is about."""

    name: str  # such as "price in sales.csv"
    X: pd.DataFrame  # its inputs, or a sample of them
    n_rows: int
    reading: str  # how the file and the task were understood
    column_names: list[str]  # all of the file's


@dataclass(frozen=True)
class ResultTable:
    """A table whose columns are known at once, and whose rows are computed as they are written."""

    columns: list[str]
    parts: Iterable[pd.DataFrame]


@dataclass(frozen=True)
class Evaluation:
    source: str  # which rows were scored
    rows: int
    scores: dict[str, Score]
    baseline: str
    lift: list[dict[str, Any]] = field(default_factory=list)
    segments: list[Evaluation] = field(default_factory=list)
    totals: dict[str, float] = field(default_factory=dict)  # "actual" and "predicted"
    tenths: list[dict[str, float]] = field(default_factory=list)
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)  # the best first
    origin: Literal["held out", "training", "unknown"] = "unknown"  # of the rows
    scored: ScoredRows | None = field(default=None, repr=False)  # for plots; never printed


@dataclass(frozen=True)
class ModelScores:
    model: str
    scores: dict[str, float]  # means over the folds
    spreads: dict[str, float]  # and standard deviations
    fit_seconds: float  # per fold
    predict_seconds: float


@dataclass(frozen=True)
class Comparison:
    task: str
    rows: int
    folds: int
    results: list[ModelScores]  # the best first, by the first score
