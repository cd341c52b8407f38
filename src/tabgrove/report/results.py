"""The results that the commands print, and that a report shows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from tabgrove.table.frames import Frame
from tabgrove.table.schema import Schema
from tabgrove.targets.tally import Score, ScoredRows

PLOTTED_ROWS, _MOST_CELLS = 5000, 1_000_000


@dataclass(frozen=True)
class Subject:
    """The table that a report is about."""

    name: str  # such as "price in sales.csv"
    X: pd.DataFrame  # its inputs, or a sample of them
    n_rows: int
    reading: str  # how the file and the task were understood
    column_names: list[str]  # all of the file's

    @classmethod
    def of(cls, name: str, frame: Frame, schema: Schema) -> Subject:
        """Take a sample of the model's own columns."""
        rows = np.random.default_rng(0).permutation(frame.n_rows)[
            : min(PLOTTED_ROWS, 1 + _MOST_CELLS // frame.n_columns)
        ]
        X = pd.DataFrame(schema.cells(frame.take(rows))).infer_objects()
        return cls(
            name,
            X.set_axis(schema.names, axis=1) if schema.named else X,
            frame.n_rows,
            "",
            schema.names,
        )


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
    about: str | None = None  # the class whose precision and recall are scored
    classes: list[Evaluation] = field(default_factory=list)  # of over two, or of labels
    curve: list[dict[str, float]] = field(default_factory=list)  # of precision against recall
    by: str | None = None  # the column of the segments
    scored: ScoredRows | None = field(default=None, repr=False)  # for plots; never printed


@dataclass(frozen=True)
class ColumnDrift:
    column: str
    change: str  # "frozen", "missing", "rescaled", "shifted", or nothing if it may be chance
    matters: bool
    distance: float  # the share of the rows that would have to change
    effect: float  # how far a prediction typically moves when they do
    importance: float


@dataclass(frozen=True)
class DriftCheck:
    rows: int
    has_drifted: bool
    columns: list[ColumnDrift]  # those that changed first, each by their effect
    output: str  # what the next two are means of
    mean: float
    usual_mean: float
    output_distance: float
    alert_rate: float | None  # with a threshold
    usual_alert_rate: float | None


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
