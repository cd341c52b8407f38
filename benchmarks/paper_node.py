"""The claims of the NODE paper, on the largest numeric tables that we hold.

Losses are over that of CatBoost at its defaults, fitted in the same run.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness import Options, Row, seconds
from joblib import Parallel, delayed
from peers import catboost_frame, default_catboost
from protocol import Problem, loss_of

TABLES = ["california", "wide/protein", "wide/give-me-some-credit", "covertype"]
# A sixteenth of the trees at ten times the rate, and at most 2,000 steps for every variant.
SMALL = {"n_trees": 128, "learning_rate": 0.01, "patience": 5, "max_epochs": 20}
VARIANTS: dict[str, dict[str, Any]] = {
    "four layers": {"n_layers": 4, "n_trees": 32, "extra_outputs": 2},
    "gumbel": {"choice": "hard-gumbel"},
    "sparsemax": {"choice": "sparsemax"},
    "softmax": {"choice": "softmax"},
    "entmax": {},
}
ANALYSED_ROWS = 1000


def one_layer(options: Options) -> Iterator[Row]:
    """The preset "paper". It can take hours, unless --set gives a time_limit."""
    return _by_preset(options, "paper")


def eight_layers(options: Options) -> Iterator[Row]:
    """The preset "paper-deep". It can take hours, unless --set gives a time_limit."""
    return _by_preset(options, "paper-deep")


def _by_preset(options: Options, preset: str) -> Iterator[Row]:
    for problem in options.problems(TABLES):
        peer = _catboost(options, problem)
        yield {"table": problem.name} | peer | _node(options.of("node"), problem, preset, peer)


def ablations(options: Options) -> Iterator[Row]:
    """One layer against four, and the four choice functions, each on one thread."""
    problems = list(options.problems(TABLES))
    peers = {problem.name: _catboost(options, problem) for problem in problems}

    def run(problem: Problem, name: str) -> Row:
        settings = SMALL | VARIANTS[name] | options.settings
        own = replace(options, model="node", threads=1, settings=settings)
        row: Row = {"table": problem.name, "variant": name}
        return row | _node(own, problem, "paper", peers[problem.name])

    yield from Parallel(options.threads, return_as="generator")(
        delayed(run)(problem, name) for name in VARIANTS for problem in problems
    )


def _catboost(options: Options, problem: Problem) -> Row:
    peer = default_catboost(problem, options.threads, options.seed)
    took = seconds(peer.fit, catboost_frame(problem.X_train, problem), problem.y_train)
    loss = loss_of(peer, catboost_frame(problem.X_test, problem), problem)
    return {"CatBoost's loss": loss, "CatBoost s": took}


def _node(options: Options, problem: Problem, preset: str, peer: Row) -> Row:
    model = options.estimator(problem.task, preset)
    row: Row = {"fit s": seconds(model.fit, problem.X_train, problem.y_train)}
    history = model.history_.set_index("step")["val_score"]
    row |= {
        "ratio": loss_of(model, problem.X_test, problem) / peer["CatBoost's loss"],
        "steps": model.steps_per_epoch * int(history.index[-1]),
        "best step": model.steps_per_epoch * int(history.idxmax()),
    }
    if model.n_layers > 1:
        X, y = problem.X_test[:ANALYSED_ROWS], problem.y_test[:ANALYSED_ROWS]
        roles = {"feeds": model.learned_importances(X, y), "predicts": model.tree_contributions(X)}
        for name, values in roles.items():
            shares = 100 * values.groupby("layer").sum() / values.sum()
            row[f"{name}, % by layer"] = " ".join(f"{share:.0f}" for share in shares)
    return row
