"""The main claim of the Tab-PET paper, by its protocol: what Spearman encodings gain.

Each seed splits a table 60:20:20 and trains one network for each value of alpha. A gain is over
the same seed's network at alpha 0, in balanced accuracy or RMSE.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import Options, Row, seconds
from joblib import Parallel, delayed
from protocol import Problem
from scipy import stats
from sklearn.metrics import get_scorer
from sklearn.model_selection import train_test_split

from tabgrove.tabpet.positions import ALPHAS

TABLES = [
    "credit-g", "cmc", "yeast", "steel-plates", "phoneme", "wide/pima-diabetes", "wide/eucalyptus",
    "wide/blood-transfusion", "wide/marketing-campaign", "wide/seismic-bumps", "wide/qsar-biodeg",
    "wide/anneal", "wide/maternal-health", "wide/cardiotocography", "wide/skillcraft",
    "wide/bank-churn", "wide/airfoil", "wide/fiat-500", "wide/qsar-fish-toxicity",
    "wide/healthcare-insurance", "wide/medical-expenditure", "wide/used-cars-india", "wine-quality",
]  # fmt: skip
PUBLISHED = {"classes": 1.72, "regression": 4.34}
SEEDS = 6
RANKED_ALPHAS = (0.0, 1.0, 10.0)
# The paper's recipe at the default size and pace. --set takes any of these back.
SMALLER = {
    "width": 32, "n_blocks": 2, "n_heads": 4, "batch_size": 128, "learning_rate": 0.005,
    "patience": 10, "max_epochs": 80,
}  # fmt: skip


class Run(NamedTuple):
    validation: float  # higher is better
    test: float
    rank: float
    seconds: float


def gains(options: Options) -> Iterator[Row]:
    """The gain with alpha chosen on validation rows and on test rows, and the effective rank."""
    options, rows = replace(options.of("tab-pet"), settings=SMALLER | options.settings), []
    for problem in options.problems(TABLES):
        found = Parallel(options.threads)(
            delayed(_run)(replace(options, seed=options.seed + seed, threads=1), problem, alpha)
            for seed in range(SEEDS)
            for alpha in ALPHAS
        )
        rows.append(_summary(problem, Run(*np.reshape(found, (SEEDS, len(ALPHAS), -1)).T)))
        yield rows[-1]
    for kind, part in pd.DataFrame(rows).groupby("kind"):
        row: Row = {"table": "mean", "kind": kind, "published %": PUBLISHED[str(kind)]}
        for name in ("by validation %", "by test %", "random pick %"):
            reach = stats.t.ppf(0.975, len(part) - 1) * part[name].sem()
            row |= {name: part[name].mean(), f"{name} ±": reach}
        yield row


def _run(options: Options, problem: Problem, alpha: float) -> Run:
    X = pd.concat([problem.X_train, problem.X_test], ignore_index=True)
    y = pd.concat([problem.y_train, problem.y_test], ignore_index=True)

    def split(rows: pd.Index) -> list[pd.Index]:
        strata = y[rows] if problem.has_classes else None
        size = len(y) // 5
        return train_test_split(rows, test_size=size, stratify=strata, random_state=options.seed)

    rest, test = split(y.index)
    train, valid = split(rest)
    model = options.estimator(problem.task, "paper", alpha=alpha)
    took = seconds(model.fit, X.loc[train], y[train], X_val=X.loc[valid], y_val=y[valid])
    score = get_scorer(
        "balanced_accuracy" if problem.has_classes else "neg_root_mean_squared_error"
    )
    scores = [score(model, X.loc[rows], y[rows]) for rows in (valid, test)]
    return Run(*scores, model.effective_rank(X.loc[test]), took)


def _summary(problem: Problem, runs: Run) -> Row:
    """Each of the runs' figures is an array [alphas, seeds], whose first alpha is 0."""
    gain = 100 * (runs.test[1:] - runs.test[0]) / np.abs(runs.test[0])
    chosen = runs.validation[1:].argmax(axis=0)
    return {
        "table": problem.name,
        "kind": "classes" if problem.has_classes else "regression",
        "by validation %": float(gain[chosen, np.arange(SEEDS)].mean()),
        "by test %": float(gain.mean(axis=1).max()),
        "random pick %": float(gain.mean()),
        **{f"rank at {a:g}": float(runs.rank[ALPHAS.index(a)].mean()) for a in RANKED_ALPHAS},
        "core s": float(runs.seconds.sum()),
    }
