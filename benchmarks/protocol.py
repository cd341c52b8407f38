"""The benchmark protocol: which tables, how they are split, and how a model is scored."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

SUITE = (
    "credit-g", "cmc", "yeast", "steel-plates", "phoneme", "wine-quality", "churn",
    "higgs", "bike-sharing", "letter", "california", "adult", "diamonds", "covertype",
)  # fmt: skip
PROBABILITY_FLOOR = 1e-6


@dataclass(frozen=True)
class Problem:
    """One table, split into the rows to fit and the rows to score."""

    name: str
    task: str
    categorical: list[str]
    X_train: pd.DataFrame
    y_train: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series

    @classmethod
    def of(cls, entry: dict[str, Any], train: pd.DataFrame, test: pd.DataFrame) -> Problem:
        target = entry["target"]
        return cls(
            entry["name"], entry["task"], entry["categorical"],
            train.drop(columns=target), train[target], test.drop(columns=target), test[target],
        )  # fmt: skip

    @property
    def has_classes(self) -> bool:
        return self.task in ("binary", "multiclass")


def table_names(folder: Path) -> list[str]:
    return [entry["name"] for entry in json.loads((folder / "manifest.json").read_text())]


def load_problem(folder: Path, name: str, *, dev: bool = False) -> Problem:
    """Read a table, which may be in a subfolder with its own manifest, as "papers/mnist" is.

    With `dev`, split its training rows again and leave the test rows unseen.
    """
    folder, name = (folder / name).parent, Path(name).name
    entries = {entry["name"]: entry for entry in json.loads((folder / "manifest.json").read_text())}
    entry = entries[name]
    frame = pd.read_parquet(folder / entry["file"])
    if "standard_split" in entry:
        cut = entry["standard_split"]["train_rows"]
        train, test = frame.iloc[:cut], frame.iloc[cut:]
    else:
        train, test = split_rows(frame, entry)
    if dev:
        train, test = split_rows(train, entry)
    return Problem.of(entry, train, test)


def split_rows(frame: pd.DataFrame, entry: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    if entry["task"] == "ranking":
        queries = frame[entry["group"]]
        _, held_out = train_test_split(queries.unique(), test_size=0.25, random_state=0)
        return frame[~queries.isin(held_out)], frame[queries.isin(held_out)]
    labels = None if entry["task"] == "regression" else frame[entry["target"]].astype(str)
    train, test = train_test_split(frame, test_size=0.25, random_state=0, stratify=labels)
    return train, test


def loss_of(model: Any, X: pd.DataFrame, problem: Problem) -> float:
    """Log loss with floored probabilities, or RMSE, on the problem's test rows."""
    truth = np.asarray(problem.y_test)
    if not problem.has_classes:
        return float(np.sqrt(np.mean((model.predict(X) - truth) ** 2)))
    column = {str(label): i for i, label in enumerate(model.classes_)}
    of_truth = model.predict_proba(X)[np.arange(len(truth)), [column[str(y)] for y in truth]]
    return float(-np.log(np.maximum(of_truth, PROBABILITY_FLOOR)).mean())


def geometric_mean(values: list[float]) -> float:
    return float(np.exp(np.mean(np.log(values))))
