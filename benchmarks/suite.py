"""Benchmarks that apply to any family."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from harness import Options, Row, in_new_process, median_seconds, seconds
from memory import peak_growth_mb
from peers import catboost_frame, default_catboost
from protocol import SUITE, Problem, geometric_mean, loss_of

from tabgrove.losses.ranking import ndcg

MANY_ROWS = 100_000
RANKING_SEEDS = 5


def against_catboost(options: Options) -> Iterator[Row]:
    """Loss, fit time and prediction time beside default CatBoost."""
    options.warm_up()
    rows = []
    for problem in options.problems(SUITE):
        rows.append(_side_by_side(options, problem))
        yield rows[-1]
    yield {"table": "geometric mean", "loss ratio": geometric_mean([r["loss ratio"] for r in rows])}
    timed = [name for name in rows[0] if name.endswith((" s", " ms"))]
    yield {"table": "total"} | {name: sum(row[name] for row in rows) for name in timed}


def recorded_losses(options: Options) -> Iterator[Row]:
    """Loss beside the peers' losses in the data folder's peers.json. No peer is fitted."""
    if options.dev:
        raise SystemExit("peers.json holds test losses, so --dev does not apply. Use `suite`.")
    options.warm_up()
    peers, rows = json.loads((options.data / "peers.json").read_text()), []
    for problem in options.problems(SUITE):
        model = options.estimator(problem.task)
        took = seconds(model.fit, problem.X_train, problem.y_train)
        loss = loss_of(model, problem.X_test, problem)
        ratios = {f"over {name}": loss / its["loss"] for name, its in peers[problem.name].items()}
        rows.append(ratios)
        yield {"table": problem.name, "fit s": took, "loss": loss} | ratios
    shared = [name for name in rows[0] if all(name in row for row in rows)]
    yield {"table": "geometric mean"} | {n: geometric_mean([r[n] for r in rows]) for n in shared}


def _side_by_side(options: Options, problem: Problem) -> Row:
    ours, single = options.estimator(problem.task), options.estimator(problem.task, n_bags=1)
    peer = default_catboost(problem, options.threads, options.seed)
    peer_fit = seconds(peer.fit, catboost_frame(problem.X_train, problem), problem.y_train)
    our_fit = seconds(ours.fit, problem.X_train, problem.y_train)
    single.fit(problem.X_train, problem.y_train)

    peer_loss = loss_of(peer, catboost_frame(problem.X_test, problem), problem)
    loss = loss_of(ours, problem.X_test, problem)
    many = problem.X_test.sample(MANY_ROWS, replace=True, random_state=0)
    method = "predict_proba" if problem.has_classes else "predict"

    def predictors(X: Any) -> list[Any]:
        theirs = partial(
            getattr(peer, method), catboost_frame(X, problem), thread_count=options.threads
        )
        return [theirs, partial(getattr(ours, method), X), partial(getattr(single, method), X)]

    peer_many, our_many, single_many = median_seconds(3, *predictors(many))
    peer_one, our_one = median_seconds(200, *predictors(problem.X_test[:1])[:2])
    return {
        "table": problem.name,
        "loss": loss,
        "CatBoost loss": peer_loss,
        "loss ratio": loss / peer_loss,
        "one-bag ratio": loss_of(single, problem.X_test, problem) / peer_loss,
        "fit s": our_fit,
        "CatBoost fit s": peer_fit,
        "100k s": our_many,
        "one-bag 100k s": single_many,
        "CatBoost 100k s": peer_many,
        "one row ms": 1000 * our_one,
        "CatBoost one row ms": 1000 * peer_one,
    }


def intervals(options: Options) -> Iterator[Row]:
    """How many test rows the 90% intervals cover: in all, and in the worst fifth by prediction."""
    for problem in options.problems(["wine-quality", "bike-sharing", "california", "diamonds"]):
        yield coverage(
            options.estimator(problem.task).fit(problem.X_train, problem.y_train), problem
        )
        for date in problem.X_train.select_dtypes("datetime").columns[:1]:
            X = pd.concat([problem.X_train, problem.X_test]).sort_values(date, kind="stable")
            y, cut = pd.concat([problem.y_train, problem.y_test])[X.index], len(problem.X_train)
            in_time = Problem(
                f"{problem.name}, by time", problem.task, [], X[:cut], y[:cut], X[cut:], y[cut:]
            )
            yield coverage(
                options.estimator(problem.task, time_column=date).fit(X[:cut], y[:cut]), in_time
            )


def coverage(model: Any, problem: Problem) -> Row:
    low, high = model.predict_interval(problem.X_test).T
    covered = problem.y_test.between(low, high).to_numpy()
    fifths = np.array_split(covered[np.argsort(model.predict(problem.X_test))], 5)
    return {
        "table": problem.name,
        "covered": covered.mean(),
        "worst fifth": min(fifth.mean() for fifth in fifths),
        "mean width": np.mean(high - low),
    }


def thread_scaling(options: Options) -> Iterator[Row]:
    """A default fit on one thread and on --threads."""
    options.warm_up()
    for problem in options.problems(["california", "adult"]):
        models = [options.estimator(problem.task, n_jobs=n) for n in (1, options.threads)]
        one, many = (seconds(model.fit, problem.X_train, problem.y_train) for model in models)
        yield {
            "table": problem.name,
            "one thread s": one,
            "threads s": many,
            "speed-up": one / many,
        }


def row_scaling(options: Options) -> Iterator[Row]:
    """Time per epoch and peak memory of one fixed network, on ten times the rows."""
    for n_rows in (100_000, 1_000_000):
        yield in_new_process(_fit_generated, options, n_rows)


def _fit_generated(options: Options, n_rows: int) -> Row:
    options.warm_up()
    X = np.random.default_rng(0).standard_normal((n_rows, 28), np.float32)
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2:]).sum(axis=1) / 3 > 0
    model = options.estimator("binary", n_bags=1, max_epochs=3, patience=None, batch_size=512)
    growth = peak_growth_mb(lambda: model.fit(X, y))
    epochs = model.history_.query("stage == 'epoch'")["seconds"].diff()
    return {
        "rows": n_rows,
        "epoch s": epochs.median(),
        "table MB": X.nbytes / 2**20,
        "peak growth MB": growth,
    }


def ranking(options: Options) -> Iterator[Row]:
    """NDCG@10 on `rank` beside CatBoost's ranker, as a mean over seeds."""
    options.warm_up()
    for problem in options.problems(["rank"]):
        X, X_test = (rows.drop(columns="query_id") for rows in (problem.X_train, problem.X_test))
        qid, qid_test = problem.X_train["query_id"], problem.X_test["query_id"].to_numpy()
        for name in ("CatBoost", "squared_error", "listwise"):
            scores, times = [], []
            for seed in range(options.seed, options.seed + RANKING_SEEDS):
                if name == "CatBoost":
                    model, key = default_catboost(problem, options.threads, seed), "group_id"
                else:
                    model, key = options.estimator("ranking", loss=name, random_state=seed), "qid"
                times.append(seconds(model.fit, X, problem.y_train, **{key: qid}))
                scores.append(
                    ndcg(model.predict(X_test), problem.y_test.to_numpy(float), qid_test, 10)
                )
            yield {
                "model": name,
                "NDCG@10": np.mean(scores),
                "sd": np.std(scores, ddof=1),
                "fit s": np.mean(times),
            }
