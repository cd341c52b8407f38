"""TabNet beside pytorch-tabnet."""

import contextlib
import sys
import time
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import torch
from harness import Options, Row, median_seconds, seconds
from protocol import PROBABILITY_FLOOR, SUITE, Problem
from sklearn.model_selection import train_test_split

from tabgrove.arrays import Array
from tabgrove.compat.pytorch_tabnet import tab_model
from tabgrove.compat.pytorch_tabnet.callbacks import Callback

EXAMPLE = {
    "n_d": 16, "n_a": 16, "n_steps": 4, "gamma": 1.5, "lambda_sparse": 1e-6, "momentum": 0.95,
    "mask_type": "entmax", "optimizer_params": {"lr": 1e-2, "weight_decay": 1e-5},
}  # fmt: skip
SETUPS = {
    "defaults": ({}, {}),
    "example": (EXAMPLE, {"batch_size": 4096, "virtual_batch_size": 1024}),
}


def encoded(problem: Problem) -> tuple[Array, Array, dict[str, Any]]:
    """Standardised numbers and category codes, as pytorch-tabnet needs them."""
    X, cut = pd.concat([problem.X_train, problem.X_test]), len(problem.X_train)
    for name in X:
        if name in problem.categorical:
            X[name] = pd.factorize(X[name], use_na_sentinel=False)[0]
        else:
            values = pd.to_numeric(X[name]).astype(float)
            X[name] = ((values - values.iloc[:cut].mean()) / (values.iloc[:cut].std() or 1)).fillna(
                0
            )
    at = sorted(X.columns.get_loc(name) for name in problem.categorical)
    categories = {"cat_idxs": at, "cat_dims": [int(X.iloc[:, i].max()) + 1 for i in at]}
    x = np.ascontiguousarray(X, np.float32)
    return x[:cut], x[cut:], categories | {"verbose": 0}


class EpochClock(Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.started = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.times.append(time.perf_counter() - self.started)


def speed(options: Options) -> Iterator[Row]:
    """An epoch and 100,000 predictions, by one script on either library, on all cores."""
    peer = import_module("pytorch_tabnet.tab_model")
    for problem in options.problems(["covertype", "adult"]):
        X, X_test, categories = encoded(problem)
        y, many = problem.y_train.to_numpy(str), np.resize(X_test, (100_000, X.shape[1]))
        for name, (settings, fit) in SETUPS.items():
            models = [each.TabNetClassifier(**categories, **settings) for each in (peer, tab_model)]
            clocks = [EpochClock(), EpochClock()]
            for model, clock in zip(models, clocks, strict=True):
                model.fit(X, y, max_epochs=3, callbacks=[clock], compute_importance=False, **fit)
            theirs, ours = (np.median(clock.times) for clock in clocks)
            slow, fast = median_seconds(3, *(partial(m.predict_proba, many) for m in models))
            yield {
                "table": problem.name, "setup": name, "epoch s": ours, "their epoch s": theirs,
                "epoch ratio": theirs / ours, "100k s": fast, "their 100k s": slow,
                "100k ratio": slow / fast, "loss": models[1].history["loss"][-1],
                "their loss": models[0].history["loss"][-1],
            }  # fmt: skip


def against_its_defaults(options: Options) -> Iterator[Row]:
    """pytorch-tabnet's test loss at its defaults, with 15% of the training rows to stop on."""
    torch.set_num_threads(options.threads)
    peer = import_module("pytorch_tabnet.tab_model")
    for problem in options.problems(SUITE):
        X, X_test, categories = encoded(problem)
        if problem.has_classes:
            classes, y = np.unique(problem.y_train.to_numpy(str), return_inverse=True)
            model, metric = peer.TabNetClassifier(**categories), "logloss"
        else:
            centre, scale = problem.y_train.mean(), problem.y_train.std()
            y = ((problem.y_train - centre) / scale).to_numpy()[:, None]
            model, metric = peer.TabNetRegressor(**categories), "mse"
        X, X_val, y, y_val = train_test_split(X, y, test_size=0.15, random_state=options.seed)
        with contextlib.redirect_stdout(sys.stderr):
            took = seconds(
                model.fit, X, y, [(X_val, y_val)], None, [metric], drop_last=len(X) > 1024
            )
        if problem.has_classes:
            truth = np.searchsorted(classes, problem.y_test.to_numpy(str))
            chances = model.predict_proba(X_test)[np.arange(len(truth)), truth]
            loss = -np.log(np.maximum(chances, PROBABILITY_FLOOR)).mean()
        else:
            errors = model.predict(X_test)[:, 0] * scale + centre - problem.y_test
            loss = np.sqrt(np.mean(errors**2))
        yield {"table": problem.name, "their loss": float(loss), "their fit s": took}
