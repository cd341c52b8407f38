"""The default blend on the wide suite, and on generated shapes that suit a simple model."""

import json
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Options, Row, seconds
from peers import catboost_frame, default_catboost, with_words_as_categories
from protocol import Problem, geometric_mean, loss_of, table_names
from records import record_peer, recorded_peers
from shapes import SHAPES

from tabgrove.estimator.internals import family_of, fitted_of
from tabgrove.estimator.supervised import AnyEstimator

SECONDS = 60


def against_peers(options: Options) -> Iterator[Row]:
    """The blend's loss in 60 seconds over CatBoost's and AutoGluon's, from `wide_peers.json`."""
    if options.dev:
        raise SystemExit("The peers' losses are on test rows, so --dev does not apply.")
    rows = []
    for problem in options.problems(table_names(options.data)):
        model, took = fitted_blend(options, problem)
        loss, peers = loss_of(model, problem.X_test, problem), _peers_on(options, problem)
        ratios = {"over CatBoost": loss / peers["catboost"]["loss"]}
        if presets := [peers[name]["loss"] for name in peers if name.startswith("autogluon")]:
            ratios["over AutoGluon"] = loss / min(presets)
        ratios["held out over test"] = fitted_of(model).score["value"] / loss
        weights = model.leaderboard_.query("weight > 0")["weight"].round(2).to_dict()
        rows.append(ratios | {"seconds": took, "MB": megabytes_of(model.save)})
        yield {"table": problem.name, "loss": loss} | rows[-1] | {"weights": json.dumps(weights)}
    yield from summaries(pd.DataFrame(rows))


def summaries(found: pd.DataFrame) -> Iterator[Row]:
    found = found.dropna(axis=1, how="all")
    yield {"table": "geometric mean"} | {k: geometric_mean(found[k].dropna()) for k in found}
    yield {"table": "median"} | found.median().to_dict()
    yield {"table": "highest"} | found.max().to_dict()


def against_simple_models(options: Options) -> Iterator[Row]:
    """The blend's loss in 60 seconds over that of the simple model for each generated table."""
    for name in options.tables or SHAPES:
        problem, simple = SHAPES[name](np.random.default_rng(options.seed))
        model, took = fitted_blend(options, problem)
        ours, theirs = (
            loss_of(each, problem.X_test, problem)
            for each in (model, simple.fit(problem.X_train, problem.y_train))
        )
        yield {
            "shape": name,
            "loss": ours,
            "simple": theirs,
            "ratio": ours / theirs,
            "seconds": took,
        }


def fitted_blend(
    options: Options, problem: Problem, **settings: bool
) -> tuple[AnyEstimator, float]:
    model = options.of("auto").estimator(problem.task, **settings)
    family_of(model.set_params(time_limit=model.time_limit or SECONDS)).warm_up()
    with warnings.catch_warnings(action="ignore"):
        return model, seconds(model.fit, problem.X_train, problem.y_train)


def probe_tables(folder: Path) -> list[str]:
    """Return the tables for which the folder itself has the peers' results."""
    return list(json.loads((folder / "peers.json").read_text()))


def megabytes_of(write: Callable[[Path], None]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "model")
        return path.stat().st_size / 1e6


def _peers_on(options: Options, problem: Problem) -> dict[str, dict[str, float]]:
    given = options.data / "peers.json"
    known = json.loads(given.read_text()).get(problem.name, {}) if given.exists() else {}
    if "catboost" not in known | recorded_peers().get(problem.name, {}):
        problem = with_words_as_categories(problem)
        peer = default_catboost(problem, options.threads)
        took = seconds(peer.fit, catboost_frame(problem.X_train, problem), problem.y_train)
        loss = loss_of(peer, catboost_frame(problem.X_test, problem), problem)
        record_peer(problem.name, "catboost", {"loss": loss, "seconds": took})
    return known | recorded_peers().get(problem.name, {})
