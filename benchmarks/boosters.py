"""The three boosters at their best: tuned by Optuna against the clock, or bagged and calibrated."""

from __future__ import annotations

import bisect
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import catboost
import lightgbm
import numpy as np
import optuna
import pandas as pd
import xgboost
from peers import catboost_frame, default_catboost
from protocol import PROBABILITY_FLOOR, Problem
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.model_selection import KFold, StratifiedKFold

MOST_TREES, PATIENCE = 10_000, 50
FOLDED_ROWS = 10_000  # below, a trial is five folds and predicts their mean; above, one of ten

# Name: (first trial, low, high). Every range is logarithmic except the shares and depths.
SPACES: dict[str, dict[str, tuple[Any, Any, Any]]] = {
    "CatBoost": {
        "learning_rate": (0.15, 0.02, 0.4),
        "depth": (6, 3, 10),
        "l2_leaf_reg": (3.0, 0.1, 30.0),
        "random_strength": (1.0, 0.1, 10.0),
        "one_hot_max_size": (64, 2, 64),
        "max_ctr_complexity": (1, 1, 4),
    },
    "XGBoost": {
        "learning_rate": (0.1, 0.01, 0.3),
        "max_depth": (7, 2, 12),
        "min_child_weight": (1.0, 0.01, 30.0),
        "reg_lambda": (1.0, 0.01, 30.0),
        "subsample": (0.8, 0.5, 1.0),
        "colsample_bynode": (0.8, 0.2, 1.0),
    },
    "LightGBM": {
        "learning_rate": (0.07, 0.01, 0.3),
        "num_leaves": (63, 4, 255),
        "min_child_samples": (20, 2, 100),
        "reg_lambda": (1.0, 0.01, 30.0),
        "subsample": (0.8, 0.5, 1.0),
        "colsample_bytree": (0.8, 0.3, 1.0),
    },
}
_LINEAR = ("depth", "max_depth", "subsample", "colsample_bynode", "colsample_bytree")


@dataclass(frozen=True)
class Rows:
    """A problem as all three boosters read it, with classes numbered from 0."""

    problem: Problem
    X: pd.DataFrame
    y: np.ndarray
    X_test: pd.DataFrame
    y_test: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> Rows:
        X = catboost_frame(pd.concat([problem.X_train, problem.X_test]), problem)
        y, n = np.r_[np.asarray(problem.y_train), np.asarray(problem.y_test)], len(problem.y_train)
        y = np.unique(y.astype(str), return_inverse=True)[1] if problem.has_classes else y * 1.0
        return cls(problem, X[:n], y[:n], X[n:], y[n:])

    def folds(self, n: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
        kind = StratifiedKFold if self.problem.has_classes else KFold
        return list(kind(n, shuffle=True, random_state=seed).split(self.X, self.y))

    def loss(self, predictions: np.ndarray, y: np.ndarray) -> float:
        if not self.problem.has_classes:
            return float(np.sqrt(np.mean((predictions - y) ** 2)))
        of_truth = predictions[np.arange(len(y)), y]
        return float(-np.log(np.maximum(of_truth, PROBABILITY_FLOOR)).mean())


@dataclass(frozen=True)
class Booster:
    """One early-stopped model, and when each of its trees was done."""

    predict: Callable[[pd.DataFrame, int], np.ndarray]  # with that many trees
    n_best: int
    times: list[float]

    def n_trees_by(self, moment: float) -> int:
        return min(self.n_best, max(1, bisect.bisect(self.times, moment)))


def tuned_losses(
    name: str, problem: Problem, limits: Sequence[float], threads: int, seed: int
) -> Iterator[float]:
    """One study, and for each limit the test loss of the best trial that was ready by then."""
    rows, started = Rows.of(problem), time.monotonic()
    folds = rows.folds(5, seed) if len(rows.y) < FOLDED_ROWS else rows.folds(10, seed)[:1]
    end, trials = started + max(limits), []

    def objective(trial: optuna.Trial) -> float:
        settings = {key: _suggest(trial, key, *span[1:]) for key, span in SPACES[name].items()}
        boosters, losses = [], []
        for train, valid in folds:
            boosters.append(_fit(name, settings, rows, train, valid, end, threads, seed))
            found = boosters[-1].predict(rows.X.iloc[valid], boosters[-1].n_best)
            losses.append(rows.loss(found, rows.y[valid]))
            trial.report(float(np.mean(losses)), len(losses))
            is_cut = len(losses) < len(folds) and (trial.should_prune() or time.monotonic() > end)
            if is_cut and trials:
                raise optuna.TrialPruned
        if not trials or np.mean(losses) < trials[-1][0]:
            trials.append((float(np.mean(losses)), min(time.monotonic(), end), boosters))
        return float(np.mean(losses))

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=6, seed=seed))
    study.enqueue_trial({key: span[0] for key, span in SPACES[name].items()})
    study.optimize(objective, timeout=max(limits))
    for moment in (started + limit for limit in limits):
        boosters = ([trials[0]] + [each for each in trials if each[1] <= moment])[-1][2]
        ready = [each for each in boosters if each.times[-1] <= moment] or boosters[:1]
        found = np.mean([each.predict(rows.X_test, each.n_trees_by(moment)) for each in ready], 0)
        yield rows.loss(found, rows.y_test)


def bagged_catboost_loss(problem: Problem, threads: int, seed: int) -> float:
    """Its defaults, stopped early on each of five folds, averaged, with one temperature."""
    rows, held_out, found = Rows.of(problem), [], []
    method = "predict_proba" if problem.has_classes else "predict"
    folds = rows.folds(5, seed)
    for train, valid in folds:
        model = default_catboost(problem, threads, seed).fit(
            rows.X.iloc[train], rows.y[train],
            eval_set=(rows.X.iloc[valid], rows.y[valid]), early_stopping_rounds=2 * PATIENCE,
        )  # fmt: skip
        held_out.append(getattr(model, method)(rows.X.iloc[valid]))
        found.append(getattr(model, method)(rows.X_test))
    if not problem.has_classes:
        return rows.loss(np.mean(found, axis=0), rows.y_test)

    def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
        return softmax(np.log(np.maximum(probabilities, 1e-12)) / temperature, axis=1)

    oof, y = np.concatenate(held_out), np.concatenate([rows.y[valid] for _, valid in folds])
    best = minimize_scalar(lambda t: rows.loss(tempered(oof, t), y), bounds=(0.2, 5)).x
    return rows.loss(tempered(np.mean(found, axis=0), best), rows.y_test)


def _suggest(trial: optuna.Trial, name: str, low: Any, high: Any) -> Any:
    suggest = trial.suggest_int if isinstance(low, int) else trial.suggest_float
    return suggest(name, low, high, log=name not in _LINEAR)


def _fit(
    name: str, settings: dict[str, Any], rows: Rows, train: np.ndarray, valid: np.ndarray,
    end: float, threads: int, seed: int,
) -> Booster:  # fmt: skip
    X, y, held_out = rows.X.iloc[train], rows.y[train], [(rows.X.iloc[valid], rows.y[valid])]
    role = "Classifier" if rows.problem.has_classes else "Regressor"
    common, times = settings | {"n_estimators": MOST_TREES, "random_state": seed}, []

    def is_late() -> bool:
        times.append(time.monotonic())
        return times[-1] > end

    if name == "CatBoost":
        model = getattr(catboost, f"CatBoost{role}")(
            **common, cat_features=rows.problem.categorical or None, thread_count=threads,
            verbose=0, allow_writing_files=False, early_stopping_rounds=PATIENCE,
        )  # fmt: skip
        clock = SimpleNamespace(after_iteration=lambda _: not is_late())
        model.fit(X, y, eval_set=held_out, callbacks=[clock])
        n_best, limit = model.tree_count_, lambda n: {"ntree_end": n}
    elif name == "XGBoost":

        class Clock(xgboost.callback.TrainingCallback):
            def after_iteration(self, *_: Any) -> bool:
                return is_late()

        model = getattr(xgboost, f"XGB{role}")(
            **common, n_jobs=threads, enable_categorical=True,
            callbacks=[xgboost.callback.EarlyStopping(rounds=PATIENCE), Clock()],
        )  # fmt: skip
        model.fit(X, y, eval_set=held_out, verbose=False)
        n_best, limit = model.best_iteration + 1, lambda n: {"iteration_range": (0, n)}
    else:

        def clock(state: Any) -> None:
            if is_late():
                raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list)

        model = getattr(lightgbm, f"LGBM{role}")(
            **common, subsample_freq=1, n_jobs=threads, verbose=-1
        )
        stops = [lightgbm.early_stopping(PATIENCE, verbose=False), clock]
        model.fit(X, y, eval_set=held_out, callbacks=stops)
        n_best, limit = model.best_iteration_, lambda n: {"num_iteration": n}
    predict = model.predict_proba if rows.problem.has_classes else model.predict
    return Booster(lambda X, n: predict(X, **limit(n)), n_best, times)
