"""Our place among the published entries of TabArena (Erickson et al., 2025), on its own folds."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Options, Row, seconds
from protocol import Problem, geometric_mean, loss_of, split_rows
from sklearn.metrics import roc_auc_score
from wide_suite import fitted_blend, megabytes_of

from tabgrove.estimator.supervised import AnyEstimator

PRETRAINED = "TabPFN|TabICL|TabDPT"
PEERS = {
    "CatBoost, bagged": "CAT (default)",
    "RealMLP": "REALMLP (default)",
    "RealMLP, tuned": "REALMLP (tuned + ensemble)",
    "LightGBM on TabPrep, tuned": "(Prep)LightGBM (tuned + ensemble)",
}


def against_published(options: Options) -> Iterator[Row]:
    """One --split of the arena's tables: our error over that of some entries, and our place."""
    if options.dev:
        raise SystemExit("The published errors are on test rows, so --dev does not apply.")
    folder = options.data / "arena"
    published = pd.read_csv(folder / "published.csv")
    published = published[~published["method"].str.contains(PRETRAINED, case=False)]
    errors = published.pivot(index="table", columns="method", values="mean_error")
    errors = errors.loc[options.tables or errors.index].assign(tabgrove=np.nan)
    difficulty = pd.read_csv(folder / "difficulty.csv").set_index(["table", "split"])["difficulty"]
    for name in errors.index:
        problem = arena_problem(options.data, name, options.split)
        model, took = _fitted(options, problem)
        error = error_of(model, problem) / difficulty[name, options.split]
        errors.loc[name, "tabgrove"] = error
        ratios = {peer: error / errors.loc[name, method] for peer, method in PEERS.items()}
        rank = errors.loc[name].rank()["tabgrove"]
        per_row = 1e6 * seconds(model.predict, problem.X_test) / len(problem.X_test)
        costs = {"seconds": took, "MB": megabytes_of(model.save), "microseconds": per_row}
        yield {"table": name, "error": error, **ratios, "rank": rank, **costs}
    over = {peer: errors["tabgrove"] / errors[method] for peer, method in PEERS.items()}
    mean_ranks = errors.rank(axis=1).mean()
    yield {"table": "geometric mean"} | {peer: geometric_mean(own) for peer, own in over.items()}
    yield {"table": "median"} | {peer: own.median() for peer, own in over.items()}
    yield {"table": "mean rank", "rank": mean_ranks["tabgrove"]}
    yield {"table": f"place of {len(mean_ranks)}", "rank": mean_ranks.rank()["tabgrove"]}


def arena_problem(data: Path, name: str, split: int, *, dev: bool = False) -> Problem:
    """With `dev`, the training rows are split again, and the test rows stay unseen."""
    folder = data if (data / f"{name}.parquet").exists() else data / "wide"
    entries = json.loads((folder / "manifest.json").read_text())
    entry = next(each for each in entries if each["name"] == name)
    frame, (repeat, fold) = pd.read_parquet(folder / entry["file"]), divmod(split, 3)
    wanted = [("table", "==", name), ("repeat", "==", repeat)]
    folds = pd.read_parquet(data / "arena/folds.parquet", filters=wanted)["fold"].to_numpy()
    train, test = frame[(folds != fold) & (folds >= 0)], frame[folds == fold]
    return Problem.of(entry, *(split_rows(train, entry) if dev else (train, test)))


def error_of(model: AnyEstimator, problem: Problem) -> float:
    """The arena takes 1 - AUC for two classes, and otherwise the usual loss."""
    if problem.task != "binary":
        return loss_of(model, problem.X_test, problem)
    return 1 - roc_auc_score(problem.y_test, model.predict_proba(problem.X_test)[:, 1])


def _fitted(options: Options, problem: Problem) -> tuple[AnyEstimator, float]:
    if options.model == "auto":
        return fitted_blend(options, problem)
    model = options.estimator(problem.task)
    return model, seconds(model.fit, problem.X_train, problem.y_train)
