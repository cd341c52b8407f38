"""Small tables and quick estimators that many tests share."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tabgrove import (
    AutoClassifier,
    AutoRegressor,
    BoostedTreesClassifier,
    BoostedTreesRegressor,
    DeepForestClassifier,
    DeepForestRegressor,
    LinearClassifier,
    LinearRegressor,
    MLPClassifier,
    MLPRegressor,
    NODEClassifier,
    NODERegressor,
    TabNetClassifier,
    TabNetRegressor,
    TabPETClassifier,
    TabPETRegressor,
)

QUICK = {"n_trees": 30, "depth": 3, "max_epochs": 3, "n_bags": 2, "random_state": 0, "verbose": 0}

SMALL_NODE = "--model node --set n_trees=30 --set depth=3 --set max_epochs=2 --set n_bags=2"
FOREST = {"n_trees": 10, "max_levels": 2, "n_bags": 2, "random_state": 0, "verbose": 0}
TABNET = {
    "n_d": 8,
    "max_epochs": 20,
    "number_width": 1,
    "learning_rate": 0.04,
    "batch_size": 64,
    "n_bags": 2,
    "random_state": 0,
    "verbose": 0,
}
TABPET = {
    "width": 16,
    "n_heads": 2,
    "n_blocks": 1,
    "max_epochs": 25,
    "attention_dropout": 0,
    "dropout": 0,
    "batch_size": 64,
    "learning_rate": 0.02,
    "n_bags": 2,
    "random_state": 0,
    "verbose": 0,
}

TREES = {"n_trees": 60, "learning_rate": 0.2, "n_bags": 2, "random_state": 0, "verbose": 0}
MLP = {
    "width": 16,
    "n_layers": 2,
    "dropout": 0,
    "max_epochs": 20,
    "batch_size": 64,
    "learning_rate": 0.1,
}
MEMBERS = [
    {"family": "node", "n_trees": 30, "depth": 3, "max_epochs": 2},
    {"family": "deep-forest", "n_trees": 8, "max_levels": 1},
]
MLP |= {"n_bags": 2, "random_state": 0, "verbose": 0}
LINEAR = {"n_bags": 2, "random_state": 0, "verbose": 0}
AUTO = {"members": MEMBERS, "n_bags": 2, "random_state": 0, "verbose": 0}

# Every family's classifier and regressor, with settings that fit in a blink.
NETWORK_CLASSIFIERS = [
    (NODEClassifier, QUICK),
    (TabNetClassifier, TABNET),
    (TabPETClassifier, TABPET),
    (MLPClassifier, MLP),
]
NETWORK_REGRESSORS = [
    (NODERegressor, QUICK),
    (TabNetRegressor, TABNET),
    (TabPETRegressor, TABPET),
    (MLPRegressor, MLP),
]
CLASSIFIERS = [
    *NETWORK_CLASSIFIERS,
    (DeepForestClassifier, FOREST),
    (BoostedTreesClassifier, TREES),
    (LinearClassifier, LINEAR),
    (AutoClassifier, AUTO),
]
REGRESSORS = [
    *NETWORK_REGRESSORS,
    (DeepForestRegressor, FOREST),
    (BoostedTreesRegressor, TREES),
    (LinearRegressor, LINEAR),
    (AutoRegressor, AUTO),
]


def mixed_table(rows=400, seed=0):
    """Columns of every kind, and a signal that depends on `size` and `colour` alone."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=rows),
            "colour": rng.choice(["red", "green", "blue"], rows),
            "noise": rng.normal(size=rows),
            "count": pd.array(rng.integers(0, 9, rows), "Int64"),
            "member": rng.random(rows) < 0.5,
            "town": pd.Categorical(rng.choice([f"town {i}" for i in range(15)], rows)),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
        }
    )
    signal = X["size"] + 2 * (X["colour"] == "red") - 0.7
    for name in ("noise", "count", "town", "joined"):
        X.loc[rng.random(rows) < 0.1, name] = None
    return X, signal.rename("signal")


def labels_of(signal):
    return pd.Series(np.where(signal > 0, "yes", "no"), signal.index, name="answer")


def main_output(model):
    return next(
        getattr(model, m) for m in ("predict_proba", "predict", "embed") if hasattr(model, m)
    )


def child_environment():
    """In which another Python finds tabgrove and these helpers."""
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path])}
