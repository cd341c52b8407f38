"""A record of what each candidate member predicts, so that blends can be tried without training.

Only a table's training rows are used. Some of them are fitted, and the others stand for new rows.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from harness import Options, Row, seconds
from protocol import PROBABILITY_FLOOR, Problem, table_names
from scipy.linalg import inv
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

MOST_FITTED_ROWS, MOST_NEW_ROWS, MOST_KERNEL_ROWS = 4000, 8000, 2500
MEMBERS: dict[str, dict[str, Any]] = {
    "linear": {"family": "linear"},
    "linear-crosses": {"family": "linear", "category_crosses": 3},
    "node": {"family": "node"},
    "node-crosses": {"family": "node", "category_crosses": 3},
    "node-shallow": {"family": "node", "depth": 3, "n_trees": 500},
    "node-deep": {"family": "node", "n_layers": 3},
    "trees": {"family": "trees"},
    "node-more-trees": {"family": "node", "n_trees": 800},
    "deep-forest": {"family": "deep-forest"},
    "extra-trees": {"family": "deep-forest", "forests": ["extra", "extra"], "max_features": 0.7},
    "mlp": {"family": "mlp"},
    "mlp-plain": {"family": "mlp", "number_width": 0},
    "mlp-two-layers": {"family": "mlp", "number_width": 8, "n_layers": 2},
    "tabnet": {"family": "tabnet"},
    "tab-pet": {"family": "tab-pet"},
}


def record(options: Options) -> Iterator[Row]:
    """Store each candidate's out-of-fold and new outputs under --records, unless they are there."""
    for problem in map(_cut_down, replace(options, dev=True).problems(table_names(options.data))):
        (folder := options.records / problem.name).mkdir(parents=True, exist_ok=True)
        y = pd.concat([problem.y_train, problem.y_test])
        y = np.unique(y, return_inverse=True)[1] if problem.has_classes else y.to_numpy(float)
        np.savez(folder / "y", held_out=y[: len(problem.y_train)], new=y[len(problem.y_train) :])
        row: Row = {"table": problem.name}
        for name in [*MEMBERS, *TRIALS]:
            if not (path := folder / f"{name}.npz").exists() and _applies(name, problem):
                with warnings.catch_warnings(action="ignore"):
                    found = TRIALS.get(name, _member)(options, problem, name)
                np.savez(path, **found)
                row[name] = round(found["seconds"], 1)
        yield row


def _cut_down(problem: Problem) -> Problem:
    X, y = (
        pd.concat([problem.X_train, problem.X_test]),
        pd.concat([problem.y_train, problem.y_test]),
    )
    n_fitted = min(len(problem.X_train), MOST_FITTED_ROWS)
    fitted, new = slice(n_fitted), slice(n_fitted, n_fitted + MOST_NEW_ROWS)
    return Problem(
        problem.name, problem.task, problem.categorical, X[fitted], y[fitted], X[new], y[new]
    )


def _applies(name: str, problem: Problem) -> bool:
    if name.endswith("-crosses"):
        return len(problem.categorical) >= 2
    if name == "node-on-logs":
        return not problem.has_classes and problem.y_train.min() >= 0 and problem.y_train.skew() > 1
    if name == "kernel":
        return len(problem.X_train) <= MOST_KERNEL_ROWS and not problem.categorical
    return problem.has_classes or "calibrated" not in name


def _member(options: Options, problem: Problem, name: str, **settings: Any) -> Row:
    """A blend of one member has the folds and the calibration that it would have among others."""
    model = options.of("auto").estimator(problem.task, members=[MEMBERS[name]], **settings)
    model.fit(problem.X_train, problem.y_train)
    predict = model.predict_proba if problem.has_classes else model.predict
    outputs = {"held_out": model.oof_predictions_, "new": predict(problem.X_test)}
    if problem.has_classes:
        outputs = {name: np.log(each.clip(1e-12)) for name, each in outputs.items()}
    return outputs | {"seconds": model.leaderboard_["seconds"].item(), "folds": model.n_bags_}


def _stopped_on_calibrated_loss(options: Options, problem: Problem, name: str) -> Row:
    def score(model: Any, X: Any, y: Any) -> float:
        logs = np.log(model.predict_proba(X).clip(PROBABILITY_FLOOR))
        truth = np.arange(len(y)), np.searchsorted(model.classes_, y)
        found = minimize_scalar(
            lambda factor: -log_softmax(factor * logs, axis=1)[truth].mean(),
            bounds=(0.5, 2),
            options={"xatol": 0.02},
        )
        return -found.fun

    return _member(options, problem, name.removesuffix("-calibrated"), scoring=score)


def _on_logs(options: Options, problem: Problem, name: str) -> Row:
    """One factor puts the mean right on the way back."""
    shift = 0.05 * problem.y_train.mean()
    found = _member(options, replace(problem, y_train=np.log(problem.y_train + shift)), "node")
    factor = (problem.y_train + shift).mean() / np.exp(found["held_out"]).mean()
    return found | {key: factor * np.exp(found[key]) - shift for key in ("held_out", "new")}


def _kernel(options: Options, problem: Problem, name: str) -> Row:
    """Ridge on a Laplace kernel, with its exact leave-one-out outputs as the held-out ones."""
    X = pd.concat([problem.X_train, problem.X_test]).select_dtypes("number").astype(float)
    X, n = ((X - X.mean()) / X.std()).fillna(0).clip(-4, 4).to_numpy(), len(problem.X_train)
    y = pd.get_dummies(problem.y_train) if problem.has_classes else problem.y_train.to_frame()
    y, found = y.to_numpy(float), []

    def fit() -> None:
        distances = cdist(X, X[:n]) / np.sqrt(X.shape[1])
        for width, penalty in ((1, 0.1), (1, 1), (4, 0.02), (4, 0.3)):
            kernel = np.exp(-distances / width)
            duals = (inverse := inv(kernel[:n] + penalty * np.eye(n))) @ (y - y.mean(axis=0))
            found.append(
                (y - duals / np.diag(inverse)[:, None], kernel[n:] @ duals + y.mean(axis=0))
            )

    took = seconds(fit)
    best = min(found, key=lambda pair: np.square(pair[0] - y).sum())
    best = [np.log(each.clip(0.01)) if problem.has_classes else each[:, 0] for each in best]
    return {"held_out": best[0], "new": best[1], "seconds": took, "folds": 1}


TRIALS = {
    "mlp-calibrated": _stopped_on_calibrated_loss,
    "node-on-logs": _on_logs,
    "kernel": _kernel,
}
