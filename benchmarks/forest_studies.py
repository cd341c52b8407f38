"""Deep Forest's own benchmarks: the builder, the cascade beside DF21, and scanning."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import Options, Row, in_new_process, median_seconds, seconds
from memory import resident_mb
from protocol import Problem, geometric_mean, load_problem, loss_of
from sklearn.ensemble import RandomForestClassifier

from tabgrove.arrays import Array
from tabgrove.deepforest.forest import Forest, ForestPlan, class_targets
from tabgrove.deepforest.holdout import Holdout
from tabgrove.deepforest.instances import Columns
from tabgrove.inputs.bins import Binner, Binning
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.threads import thread_budget

SHAPES = {"osuleaf": (427,), "orl": (32, 32), "mnist": (28, 28)}
SEEDS = 3


def as_arrays(problem: Problem) -> dict[str, Array]:
    """What the peers need, for both sides: numbers only, with categories as codes."""
    X = pd.concat([problem.X_train, problem.X_test])
    for name in X.select_dtypes(exclude="number"):
        X[name] = pd.factorize(X[name], sort=True)[0]
    numbers, cut = X.fillna(X.median()).to_numpy(np.float32), len(problem.X_train)
    y = pd.concat([problem.y_train, problem.y_test])
    y = pd.factorize(y, sort=True)[0] if problem.has_classes else y.to_numpy(float)
    X_train, X_test = (np.ascontiguousarray(part) for part in np.split(numbers, [cut]))
    return {"X": X_train, "y": y[:cut], "X_test": X_test, "y_test": y[cut:]}


class OneForest:
    """Our builder behind scikit-learn's two calls. Binning is part of each."""

    def __init__(self, threads: int, seed: int) -> None:
        self.threads, self.seed = threads, seed

    def fit(self, X: Array, y: Array) -> None:
        with thread_budget(self.threads):
            self.binner = Binner.fit(X, Binning())
            self.forest = Forest.grow(
                ForestPlan(n_trees=100), Columns(self.binner.transform(X)),
                class_targets(y, y.max() + 1, np.ones(len(y))),
                Holdout.plan(len(y), y, None, None, self.seed), self.seed, Deadline(),
            )  # fmt: skip

    def predict_proba(self, X: Array) -> Array:
        with thread_budget(self.threads):
            return self.forest.predict(Columns(self.binner.transform(X)))[:, 0]


def one_forest(options: Options) -> Iterator[Row]:
    """100 full trees beside scikit-learn's random forest."""
    rows = []
    for problem in options.problems(["letter", "covertype", "mnist"]):
        data, runs = as_arrays(problem), []
        OneForest(1, 0).fit(data["X"][:50], data["y"][:50])
        for seed in range(options.seed, options.seed + SEEDS):
            models = (
                RandomForestClassifier(100, n_jobs=options.threads, random_state=seed),
                OneForest(options.threads, seed),
            )
            fits = [seconds(model.fit, data["X"], data["y"]) for model in models]
            predictors = [partial(model.predict_proba, data["X_test"]) for model in models]
            right = [np.mean(predict().argmax(1) == data["y_test"]) for predict in predictors]
            sizes = [len(pickle.dumps(model)) / 2**20 for model in models]
            runs.append([fits, median_seconds(7, *predictors), sizes, right])
        row: Row = {"table": problem.name}
        names = ("fit s", "predict s", "MB", "accuracy")
        for name, (theirs, ours) in zip(names, np.mean(runs, axis=0).tolist(), strict=True):
            row |= {name: ours, f"their {name}": theirs, f"{name} ratio": theirs / ours}
        rows.append(row)
        yield row
    ratios = [name for name in rows[0] if name.endswith("ratio")]
    yield {"table": "geometric mean"} | {n: geometric_mean([r[n] for r in rows]) for n in ratios}


def against_df21(options: Options) -> Iterator[Row]:
    """DF21's defaults on both sides. DF21_PYTHON names an interpreter that has deep-forest."""
    sides = {
        "DF21 ": (os.environ["DF21_PYTHON"], "deepforest"),
        "": (sys.executable, "tabgrove.compat.deepforest"),
    }
    script, layers = (
        Path(__file__).with_name("df21_side.py"),
        options.settings.get("max_layers", 20),
    )
    for problem in options.problems(["letter", "mnist", "higgs", "wine-quality"]):
        row: Row = {"table": problem.name}
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder) / "arrays.npz", **as_arrays(problem))
            for side, (python, module) in sides.items():
                command = [python, script, module, path, options.threads, options.seed, layers]
                found = json.loads(subprocess.check_output(list(map(str, command))))
                row |= {side + name: value for name, value in found.items()}
        yield row | {"faster": row["DF21 s"] / row["s"], "memory": row["MB"] / row["DF21 MB"]}


def scanning(options: Options) -> Iterator[Row]:
    """The default cascade without and with scanning. Memory is the whole process's peak.

    orl has only 100 test rows, so its figures are means over seeds.
    """
    for name in options.tables or ["letter", *SHAPES]:
        for shape in dict.fromkeys([None, SHAPES.get(name)]):
            seeds = range(options.seed, options.seed + (SEEDS if name == "orl" else 1))
            runs = [
                in_new_process(_fit_scanned, replace(options, seed=s), name, shape) for s in seeds
            ]
            yield {"table": name, "input_shape": shape} | pd.DataFrame(runs).mean().to_dict()


def _fit_scanned(options: Options, name: str, shape: Any) -> Row:
    options.warm_up()
    problem = load_problem(options.data, name, dev=options.dev)
    model = options.estimator(problem.task, input_shape=shape)
    return {
        "fit s": seconds(model.fit, problem.X_train, problem.y_train),
        "levels": model.n_levels_,
        "accuracy": model.score(problem.X_test, problem.y_test),
        "log loss": loss_of(model, problem.X_test, problem),
        "peak MB": resident_mb("VmHWM"),
    }


def level_scaling(options: Options) -> Iterator[Row]:
    """Seconds for one level of the default forests, on ten times the rows."""
    options.warm_up()
    for n_rows in (20_000, 200_000):
        X = np.random.default_rng(0).standard_normal((n_rows, 28), np.float32)
        y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2:]).sum(axis=1) / 3 > 0
        model = options.estimator("binary", max_levels=1)
        yield {"rows": n_rows, "level s": seconds(model.fit, X, y)}
