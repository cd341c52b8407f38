"""The Tab-PET paper's claims, each over 5 seeds of one bag, with 95% intervals.

Losses are ratios to the same seed's fit without encodings (alpha 0), as geometric means.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from harness import Options, Row
from joblib import Parallel, delayed
from protocol import Problem, loss_of
from scipy import stats

from tabgrove.datasets import make_grouped
from tabgrove.tabpet.graphs import METHODS

SEEDS = 5
TABLES = ["credit-g", "cmc", "yeast", "steel-plates"]
VARIANTS: dict[str, dict[str, Any]] = {
    "none (alpha 0)": {"alpha": 0},
    "none (full width)": {"encoding": None},
    "random": {"encoding": "random"},
    "learned": {"encoding": "learned"},
    **{method: {"graph": method} for method in METHODS},
    "SAINT, none": {"backbone": "saint", "alpha": 0},
    "SAINT, spearman": {"backbone": "saint"},
    "TabTransformer, none": {"backbone": "tabtransformer", "alpha": 0},
    "TabTransformer, spearman": {"backbone": "tabtransformer"},
}
# The paper's small network for its synthetic experiments.
SMALL = {"n_blocks": 1, "n_heads": 1, "number_embedding": "linear", "k": 4, "max_epochs": 30}


def _fit(options: Options, problem: Problem, seed: int, settings: dict[str, Any]) -> list[float]:
    model = options.estimator(problem.task, n_bags=1, n_jobs=1, random_state=seed, **settings)
    model.fit(problem.X_train, problem.y_train)
    entropy = model.graph_.entropy if model.graph_ else np.nan
    return [loss_of(model, problem.X_test, problem), model.effective_rank(problem.X_test), entropy]


def _runs(options: Options, problems: Sequence[Sequence[Problem]], settings: dict[str, Any]) -> Any:
    """Loss, rank and entropy, each [seeds, problems]."""
    found = Parallel(options.threads)(
        delayed(_fit)(options, problem, options.seed + seed, settings)
        for seed, own in enumerate(problems)
        for problem in own
    )
    return np.reshape(found, (SEEDS, -1, 3)).transpose(2, 0, 1)


def _interval(values: Any) -> Row:
    logs = np.log(values).mean(axis=1)
    reach = stats.t.ppf(0.975, SEEDS - 1) * stats.sem(logs)
    return {
        name: float(np.exp(logs.mean() + side * reach))
        for name, side in (("mean", 0), ("low", -1), ("high", 1))
    }


def _grouped(n_groups: int) -> list[list[Problem]]:
    tables = [make_grouped(n_groups, random_state=seed) for seed in range(SEEDS)]
    return [
        [Problem("", "regression", [], X[:1000], y[:1000], X[1000:], y[1000:])]
        for X, y, _ in tables
    ]


def on_tables(options: Options) -> Iterator[Row]:
    """The controls, the five graphs and the three backbones, on the suite's smallest tables."""
    problems, base = [list(options.problems(TABLES))] * SEEDS, None
    for name, settings in VARIANTS.items():
        losses, _, entropies = _runs(options, problems, {"alpha": 1.0} | settings)
        base = losses if base is None else base
        entropy = {"entropy": float(entropies.mean())} if name in METHODS else {}
        yield {"variant": name} | _interval(losses / base) | entropy


def by_structure(options: Options) -> Iterator[Row]:
    """Generated tables with 4, 15 and 26 groups among 30 columns, by alpha."""
    for n_groups in (4, 15, 26):
        problems = _grouped(n_groups)
        base = _runs(options, problems, SMALL | {"alpha": 0})[0]
        for alpha in (0.1, 0.5, 2, 10):
            losses = _runs(options, problems, SMALL | {"alpha": alpha})[0]
            yield {"groups": n_groups, "alpha": alpha} | _interval(losses / base)


def rank(options: Options) -> Iterator[Row]:
    """The effective rank of CLS's outputs by alpha, on generated tables with 4 groups."""
    for encoding in ("graph", "random"):
        for alpha in (0, 1, 3, 10, 30):
            ranks = _runs(options, _grouped(4), SMALL | {"alpha": alpha, "encoding": encoding})[1]
            yield {"encoding": encoding, "alpha": alpha} | _interval(ranks)
