"""Reading files, explanations, reports, and stopping a fit."""

import json
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Options, Row, median_seconds, seconds

from tabgrove import read_table
from tabgrove.datasets import make_syn
from tabgrove.estimator.internals import family_of

FAMILIES = ("node", "deep-forest", "mlp", "tabnet", "tab-pet")
COMMAND = (sys.executable, "-m", "tabgrove")


def reading(options: Options) -> Iterator[Row]:
    """A clean CSV of 50,000 and 500,000 rows, beside `pandas.read_csv`."""
    warnings.simplefilter("ignore")
    for problem in options.problems(["higgs", "adult", "bike-sharing"]):
        found = []
        for n_rows in (50_000, 500_000):
            with tempfile.NamedTemporaryFile(suffix=".csv") as file:
                problem.X_train.sample(n_rows, replace=True, random_state=0).to_csv(
                    file.name, index=False
                )
                found.append(
                    median_seconds(
                        3, partial(read_table, file.name), partial(pd.read_csv, file.name)
                    )
                )
        (few, _), (ours, theirs) = found
        yield {
            "table": problem.name,
            "s": ours,
            "pandas s": theirs,
            "ratio": ours / theirs,
            "ten times the rows": ours / few,
        }


def explaining(options: Options) -> Iterator[Row]:
    """Explaining 1,000 rows beside the fit, with one bag: both times grow with the bags."""
    for problem in options.problems(["adult"]):
        for family in FAMILIES:
            model = options.of(family).estimator(problem.task, n_bags=1)
            family_of(model).warm_up()
            fit = seconds(model.fit, problem.X_train, problem.y_train)
            yield {
                "model": family,
                "fit s": fit,
                "explain s": seconds(model.explain, problem.X_test[:1000]),
            }


def faithfulness(options: Options) -> Iterator[Row]:
    """Syn2 and Syn6: the share on the true columns. Real tables: how far a prediction moves when
    its two top columns, over two random ones, take other rows' cells."""
    problems = list(options.problems(["churn", "steel-plates"]))
    for family in (*FAMILIES, "auto"):
        build = partial(options.of(family).estimator, n_bags=2, time_limit=4)
        row: Row = {"model": family}
        for number in (2, 6):
            X, y, _, relevant = make_syn(number, 5000, random_state=0)
            sizes = (
                build("binary").fit(X[100:], y[100:]).explain(X[:100]).to_frame().abs().to_numpy()
            )
            row[f"Syn{number}"] = sizes[relevant[:100]].sum() / sizes.sum()
        for problem in problems:
            model, X = (
                build(problem.task).fit(problem.X_train, problem.y_train),
                problem.X_test[:40],
            )
            sizes = np.abs(model.explain(X).values).sum(axis=2)
            draws = np.random.default_rng(0).random((10, *sizes.shape))
            by_chance = np.mean([_moved(model, X, each, problem.X_train) for each in draws])
            row[problem.name] = _moved(model, X, sizes, problem.X_train) / by_chance
        yield row


def _moved(model: object, X: pd.DataFrame, sizes: np.ndarray, donors: pd.DataFrame) -> float:
    is_top = np.tile(sizes >= np.sort(sizes, axis=1)[:, -2:-1], (5, 1))
    own = pd.concat([X] * 5, ignore_index=True)
    other = donors.sample(len(own), random_state=0).reset_index(drop=True)
    return float(
        np.abs(model.predict_proba(own.mask(is_top, other)) - model.predict_proba(own)).mean()
    )


def reporting(options: Options) -> Iterator[Row]:
    """What a report adds to a one-minute fit from the command line."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.html")
        line = [
            *_fit_california(options, folder),
            "--time-limit",
            "60",
            "--json",
            "--report",
            str(report),
        ]
        with subprocess.Popen(
            line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as fit:
            said = {each.split()[0]: time.monotonic() for each in fit.stderr if each.strip()}
            took = json.loads(fit.stdout.read())["seconds"]
        yield {
            "fit s": took,
            "report s": said["Wrote"] - said["Saved"],
            "MB": report.stat().st_size / 1e6,
        }


def stopping(options: Options) -> Iterator[Row]:
    """From SIGTERM, five seconds into a fit, to the end of the process with its model saved."""
    for family in (*FAMILIES, "auto"):
        with tempfile.TemporaryDirectory() as folder:
            line = [*_fit_california(options, folder), "--model", family]
            with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as fit:
                next(each for each in fit.stderr if each.startswith("Task"))
                time.sleep(5)
                fit.send_signal(signal.SIGTERM)
                yield {"model": family, "s": seconds(fit.wait), "saved": Path(folder, "m").exists()}


def _fit_california(options: Options, folder: str) -> list[str]:
    data = options.data / "california.parquet"
    return [*COMMAND, "fit", str(data), "--target", "median_house_value", "--out", f"{folder}/m"]
