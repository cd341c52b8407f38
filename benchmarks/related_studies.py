"""Related tables: the blend beside LightGBM on others' aggregates, and the time that ours take."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import lightgbm
import numpy as np
import pandas as pd
from harness import Options, Row, in_new_process, seconds
from memory import resident_mb
from related_tasks import Task, all_tasks
from sklearn.metrics import log_loss, root_mean_squared_error

from tabgrove import BoostedTreesRegressor, Related
from tabgrove.estimator.internals import options_of
from tabgrove.fitting.rows import RowArguments
from tabgrove.related.fitting import learn_join, warm_up_joining

_TESTED_SHARE, _STOPPING_SHARE = 0.2, 0.15
_N_ROWS, _N_KEYS, _DAYS = 100_000, 20_000, 720


def against_lightgbm(options: Options) -> Iterator[Row]:
    """The latest fifth of each task is tested. FEATURETOOLS_PYTHON adds that library's features."""
    for task in all_tasks():
        if options.tables and task.name not in options.tables:
            continue
        train, test = _latest(task, np.arange(len(task.y)), _TESTED_SHARE)
        if options.dev:
            train, test = _latest(task, train, _TESTED_SHARE)
        kind, kinds = (
            "binary" if task.has_classes else "regression",
            dict.fromkeys(task.ignored, "ignore"),
        )
        model = options.estimator(kind, time_column=task.time, column_kinds=kinds)
        model.set_params(time_limit=model.time_limit or 60)
        took = seconds(model.fit, task.X.iloc[train], task.y.iloc[train], related=task.related)
        predict = model.predict_proba if task.has_classes else model.predict
        ours = _loss(task, test, predict(task.X.iloc[test], related=task.related))
        peer = _lightgbm(task, _by_hand(task), train, test, options)
        row = {
            "task": task.name,
            "rows": len(train),
            "columns": model.n_features_in_,
            "fit s": took,
        }
        row |= {"loss": ours, "over by hand": ours / peer}
        if (
            "FEATURETOOLS_PYTHON" in os.environ
            and len({x.on for x in task.related.values() if not x.via}) == 1
        ):
            found, row["Featuretools s"] = _by_featuretools(task)
            row["over Featuretools"] = ours / _lightgbm(task, found, train, test, options)
        yield row


def _latest(task: Task, rows: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    times = task.X[task.time].iloc[rows]
    is_late = (times >= times.sort_values().iloc[int((1 - share) * len(rows))]).to_numpy(bool)
    return rows[~is_late], rows[is_late]


def _loss(task: Task, rows: np.ndarray, found: np.ndarray) -> float:
    return (log_loss if task.has_classes else root_mean_squared_error)(task.y.iloc[rows], found)


def _by_hand(task: Task) -> pd.DataFrame:
    rows, parts = task.X.assign(now=task.X[task.time], line=range(len(task.X))), []
    with duckdb.connect() as connection:
        connection.register("r", rows)
        for name, related in task.related.items():
            if name in task.by_hand:
                connection.register("e", related.source)
                earlier = f'e."{related.time}" < r.now'
                if rows[related.on].nunique() < 200:  # whose aggregates look back a day at most
                    earlier += f' AND e."{related.time}" >= r.now - INTERVAL 1 DAY'
                found = connection.sql(f"""SELECT {", ".join(task.by_hand[name])} FROM r LEFT JOIN e
                    ON r.{related.on} = e.{related.on} AND {earlier}
                    GROUP BY line, now ORDER BY line""")
                parts.append(found.df().astype(float))
            elif related.via is None:
                joined = rows[[related.on]].merge(related.source, how="left")
                parts.append(joined.drop(columns=related.on))
    return pd.concat(parts, axis=1)


def _by_featuretools(task: Task) -> tuple[pd.DataFrame, float]:
    """It computes each distinct time anew, so the flights, each with its own, would take days."""
    described = {name: (x.on, x.time, x.via) for name, x in task.related.items()}
    with tempfile.TemporaryDirectory() as name:
        about = {"key": task.ignored[0], "time": task.time, "related": described}
        ((folder := Path(name)) / "about.json").write_text(json.dumps(about))
        task.X.to_parquet(folder / "rows")
        for own, related in task.related.items():
            related.source.reset_index(drop=True).to_parquet(folder / own)
        program = Path(__file__).with_name("featuretools_side.py")
        took = subprocess.check_output([os.environ["FEATURETOOLS_PYTHON"], program, folder])
        return pd.read_parquet(folder / "found"), float(took)


def _lightgbm(
    task: Task, found: pd.DataFrame, train: np.ndarray, test: np.ndarray, options: Options
) -> float:
    """It stops on the latest training rows and is fitted again on all, as the blend is."""
    X = pd.concat([task.X.drop(columns=list(task.ignored)), found], axis=1, ignore_index=True)
    X = X.apply(
        lambda x: (
            x.astype("category")
            if x.dtype.kind in "OU"
            else x.astype("int64" if x.dtype.kind == "M" else float)
        )
    )
    kind = lightgbm.LGBMClassifier if task.has_classes else lightgbm.LGBMRegressor
    model = kind(n_estimators=5000, learning_rate=0.02, colsample_bytree=0.7, verbose=-1)
    model.set_params(
        subsample=0.8, subsample_freq=1, n_jobs=options.threads, random_state=options.seed
    )
    early, late = _latest(task, train, _STOPPING_SHARE)
    stopping = [lightgbm.early_stopping(100, verbose=False)]
    model.fit(
        X.iloc[early],
        task.y.iloc[early],
        eval_set=[(X.iloc[late], task.y.iloc[late])],
        callbacks=stopping,
    )
    model.set_params(n_estimators=model.best_iteration_).fit(X.iloc[train], task.y.iloc[train])
    return _loss(
        task, test, (model.predict_proba if task.has_classes else model.predict)(X.iloc[test])
    )


def scaling(options: Options) -> Iterator[Row]:
    """100,000 rows with generated orders in a Parquet file: all that precedes the training."""
    for n_orders, is_skewed in ((10**7, False), (10**7, True), (10**8, False)):
        if options.tables and str(n_orders) not in options.tables:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "orders.parquet"
            customer = f"(hash(i, 1) % {_N_KEYS})::INT"
            if is_skewed:  # five customers have four fifths of the orders
                customer = (
                    f"CASE WHEN hash(i, 0) % 5 > 0 THEN (hash(i, 1) % 5)::INT ELSE {customer} END"
                )
            duckdb.sql(f"""SELECT {customer} AS customer,
                DATE '2024-01-01' + to_seconds((hash(i, 2) % {_DAYS * 86_400})::INT) AS ordered,
                hash(i, 3) % 10000 / 100 AS amount, (hash(i, 4) % 5)::INT AS items,
                ['web', 'shop', 'phone'][1 + (hash(i, 5) % 3)::INT] AS channel
                FROM range({n_orders}) t(i)""").write_parquet(str(path))
            yield {"orders": n_orders, "skewed": is_skewed} | in_new_process(
                _joining, path, options
            )


def _joining(path: Path, options: Options) -> Row:
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, _DAYS, _N_ROWS), "D")
    X = pd.DataFrame({"customer": rng.integers(_N_KEYS, size=_N_ROWS), "day": days})
    recent = (
        duckdb.sql(f"""SELECT customer, avg(amount) - 20 * avg(items) + count(*) % 7 AS y
        FROM '{path}' GROUP BY ALL""")
        .df()
        .set_index("customer")["y"]
    )
    y, related = (
        X["customer"].map(recent).fillna(0),
        {"orders": Related(path, "customer", "ordered")},
    )
    settings = options_of(BoostedTreesRegressor(time_column="day", n_jobs=options.threads))
    warm_up_joining(related, settings)
    joins = []
    took = seconds(lambda: joins.append(learn_join(RowArguments(X, y), related, settings)))
    return {"kept": len(joins[0].relations.names), "s": took, "peak MB": resident_mb("VmHWM")}
