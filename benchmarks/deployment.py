"""What a model costs to serve, and what a first run costs."""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from harness import Options, Row, median_seconds, seconds
from peers import catboost_frame, default_catboost, with_words_as_categories
from protocol import Problem, loss_of
from wide_suite import fitted_blend, megabytes_of, probe_tables, summaries

from tabgrove.estimator.internals import fitted_of
from tabgrove.estimator.supervised import AnyEstimator

FORMS = {"default": {}, "compact": {"compact": True}}
BATCH_ROWS = 50_000


def against_catboost(options: Options) -> Iterator[Row]:
    """The default and the compact model's size and speed, with CatBoost timed in turn with them."""
    rows = []
    for problem in options.problems(probe_tables(options.data)):
        fitted = {form: fitted_blend(options, problem, **own) for form, own in FORMS.items()}
        as_peer = with_words_as_categories(problem)
        peer = default_catboost(as_peer, options.threads)
        peer.fit(catboost_frame(problem.X_train, as_peer), problem.y_train)
        models = [model for model, _ in fitted.values()]
        with warnings.catch_warnings(action="ignore"):
            batch, single = (
                _predicting(models, peer, as_peer, *sizes) for sizes in ((BATCH_ROWS, 3), (1, 101))
            )
            for number, (form, (model, took)) in enumerate(fitted.items()):
                row = {"loss": loss_of(model, problem.X_test, problem), "seconds": took}
                row["MB"] = megabytes_of(model.save)
                row["batch over CatBoost"] = batch[number] / batch[-1]
                row["one row over CatBoost"] = single[number] / single[-1]
                row |= {"batch ms": 1000 * batch[number], "one row ms": 1000 * single[number]}
                rows.append({"form": form} | row | _own_measures(model, problem))
                yield {"table": problem.name} | rows[-1]
    for form, own in pd.DataFrame(rows).groupby("form", sort=False):
        yield from ({"form": form} | line for line in summaries(own.drop(columns="form")))


def first_runs(options: Options) -> Iterator[Row]:
    """The seconds of whole commands, with an empty compile cache and with a full one."""
    problem = next(options.problems(["heloc"]))
    with tempfile.TemporaryDirectory() as folder:
        pd.concat([problem.X_train, problem.y_train], axis=1).to_parquet(f"{folder}/train.parquet")
        problem.X_test[:1].to_parquet(f"{folder}/new.parquet")

        def run(cache: str, line: str) -> Row:
            environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/{cache}"}
            command = [sys.executable, "-m", "tabgrove", *line.split()]
            how = {"cwd": folder, "env": environment, "check": True, "capture_output": True}
            return {
                "cache": cache,
                "command": line,
                "seconds": seconds(subprocess.run, command, **how),
            }

        fit = f"fit train.parquet --target {problem.y_train.name} --time-limit 60 --seed 0"
        predict = "predict train.tabgrove new.parquet"
        for cache, line in [
            *[("of the fits", fit)] * 2,
            ("empty", predict),
            ("of the model", "warm-up train.tabgrove"),
            ("of the model", predict),
        ]:
            yield run(cache, line)


def _predicting(
    models: list[AnyEstimator], peer: Any, problem: Problem, n_rows: int, repeats: int
) -> list[float]:
    """Return each model's seconds for that many test rows in a frame, and then CatBoost's."""
    rows = problem.X_test.iloc[np.arange(n_rows) % len(problem.X_test)].reset_index(drop=True)
    theirs = catboost_frame(rows, problem)
    method = "predict_proba" if problem.has_classes else "predict"
    actions: list[Callable[[], object]] = [lambda m=m: getattr(m, method)(rows) for m in models]
    threads = peer.get_param("thread_count")
    return median_seconds(
        repeats, *actions, lambda: getattr(peer, method)(theirs, thread_count=threads)
    )


def _own_measures(model: AnyEstimator, problem: Problem) -> Row:
    rows = [problem.X_test[i : i + 1] for i in range(11)]
    found = {"explain ms": 1000 * np.median([seconds(model.explain, row) for row in rows])}
    found["held out over test"] = fitted_of(model).score["value"] / loss_of(
        model, problem.X_test, problem
    )
    if model.compact_loss_ratio_ is not None:
        found["claimed loss ratio"] = model.compact_loss_ratio_
    if model.compact and not fitted_of(model).export_obstacles:
        found["ONNX over file"] = megabytes_of(model.to_onnx) / megabytes_of(model.save)
    return found
