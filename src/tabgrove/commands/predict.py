"""From a saved model and a file to predictions or reasons, part by part and in the file's order."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.commands.data import Data, blaming, column_named
from tabgrove.errors import DriftWarning, InputError
from tabgrove.model.fitted import Fitted, load
from tabgrove.runtime import cluster
from tabgrove.runtime.threads import count_threads
from tabgrove.table.cells import level_key, to_level
from tabgrove.table.schema import listing
from tabgrove.table.table import Table
from tabgrove.targets.tasks import Classification, Task

_EXPLAINED_AT_ONCE = 2000


def load_predictor(path: Path) -> Any:
    model = load(path)
    if not hasattr(model, "predict"):
        raise InputError(
            f"{path} holds a {type(model).__name__}, which predicts no target. Give a model that "
            "`fit` saved."
        )
    return model.set_params(n_jobs=None)  # this machine may not be the one of the fit


def predicted(
    model: Any, parts: Iterable[pd.DataFrame], others: Sequence[str], address: str | None,
    compute: Callable[[Fitted, Table], Floats] = Fitted.predict,
) -> Iterator[tuple[pd.DataFrame, Floats]]:  # fmt: skip
    """Each part with its predictions. `others` are its columns that are no inputs."""

    def work(pair: tuple[pd.DataFrame, Table]) -> tuple[pd.DataFrame, Floats]:
        with model._threads():
            return pair[0], cluster.call(partial(compute, model._model, pair[1]))

    with cluster.connected(address, count_threads(None)):
        yield from cluster.in_order(work, _encoded(model, parts, others))


def predict_file(
    model_path: Path, data: Data, keep: Sequence[str], coverage: float | None, address: str | None
) -> Iterator[pd.DataFrame]:
    model, compute = load_predictor(model_path), Fitted.predict
    task = model._model.task
    if coverage is not None:
        if not hasattr(model, "predict_interval"):
            raise InputError(
                f"--interval needs a regressor, but {model_path} holds a {type(model).__name__}."
            )
        model._model.bounds(model._model.background, coverage)  # so that its errors come first
        compute = partial(_with_bounds, coverage)
    with blaming(data):
        for frame, found in predicted(
            model, data.parts_for(model._model, copied=keep), keep, address, compute
        ):
            results = _result_columns(task, found if coverage is None else found[..., 0])
            for target, name in enumerate(list(results) if coverage is not None else []):
                for side, word in enumerate(("lower", "upper"), 1):
                    results[name.replace("prediction", word, 1)] = found[:, target, side]
            yield _after_kept(frame, keep, results)


def explain_file(
    model_path: Path, data: Data, keep: Sequence[str], n: int, label: str | None
) -> Iterator[pd.DataFrame]:
    """Per row: what is explained and on what scale, the base, the value, and the main reasons."""
    model, n_done = load_predictor(model_path), 0
    fitted, outputs = model._model, model._model.task.output_names
    by_key = {level_key(to_level(each) or ""): each for each in outputs}
    if label is not None and level_key(label) not in by_key:
        raise InputError(f"--class must be one of {listing(outputs)}; got {label!r}.")
    output = None if label is None else by_key[level_key(label)]
    if label is None and getattr(fitted.task, "positive", None) is not None:
        output = outputs[fitted.task.positive]
    with blaming(data):
        for part, table in _encoded(model, data.parts_for(fitted, copied=keep), keep):
            for start in range(0, max(1, len(part)), _EXPLAINED_AT_ONCE):
                rows = slice(start, start + _EXPLAINED_AT_ONCE)
                with model._threads():
                    explained = fitted.explain(
                        table.take(rows), model._as_frame(_inputs(model, part[rows], keep))
                    )
                top, width = explained.top(n, output), min(n, len(fitted.schema.names))
                first = top[::width].reset_index(drop=True)
                results = {
                    "row": n_done + first["row"],
                    "output": first["output"],
                    "scale": first["scale"],
                    "base": first["base"],
                }
                results["value"] = first["base"] + explained.to_frame(output).sum(axis=1)
                results |= {
                    f"reason_{i + 1}": top["reason"].to_numpy()[i::width] for i in range(width)
                }
                n_done += len(first)
                yield _after_kept(part[rows], keep, results)


def _inputs(model: Any, part: pd.DataFrame, others: Sequence[str]) -> pd.DataFrame:
    if model._model.schema.named:
        return part
    return part.drop(columns=[name for name in part if name in others or name.endswith("\0")])


def _encoded(
    model: Any, parts: Iterable[pd.DataFrame], others: Sequence[str]
) -> Iterator[tuple[pd.DataFrame, Table]]:
    """A changed column is warned of once, not in every part."""
    n_rows, seen = 0, set()
    for part in parts:
        with warnings.catch_warnings(record=True, action="always", category=DriftWarning) as caught:
            try:
                table = model._table(_inputs(model, part, others))
            except InputError as error:
                raise InputError(
                    f"in the rows from {n_rows:,} on: {error}" if n_rows else str(error)
                ) from error
        for each in caught or []:
            if (key := re.sub(r"\d+%", "", str(each.message))) not in seen:
                seen.add(key)
                warnings.warn(each.message, stacklevel=1)
        n_rows += len(part)
        yield part, table


def _with_bounds(coverage: float, fitted: Fitted, table: Table) -> Floats:
    return np.dstack([fitted.predict(table), fitted.bounds(table, coverage)])


def _after_kept(frame: pd.DataFrame, keep: Sequence[str], results: dict[str, Any]) -> pd.DataFrame:
    """Kept cells stay as they were typed."""
    names = [column_named(frame, name, "--keep") for name in keep]
    if clashes := [name for name in names if name in results]:
        raise InputError(f"--keep {clashes[0]} clashes with a column of the output. Rename it.")
    kept = {name: frame.get(f"{name}\0", frame[name]).reset_index(drop=True) for name in names}
    # Each part of a Parquet file has its own levels.
    kept |= {k: v.astype(v.cat.categories.dtype) for k, v in kept.items() if _is_words(v)}
    return pd.DataFrame(kept | results)


def _is_words(cells: pd.Series) -> bool:
    return bool(cells.dtype == "category" and cells.cat.categories.dtype.kind == "O")


def _result_columns(task: Task, predictions: Floats) -> dict[str, Any]:
    names = [to_level(name) for name in task.output_names]
    if len(set(names)) < len(names):  # labels that differ only in spaces
        names = [str(name) for name in task.output_names]
    is_classifier = isinstance(task, Classification)
    decided = task.decide(predictions) if isinstance(task, Classification) else predictions
    if decided.ndim == 1 or decided.shape[1] == 1:
        columns = {"prediction": decided.reshape(-1)}
    else:
        columns = {f"prediction_{name}": decided[:, i] for i, name in enumerate(names)}
    if is_classifier:
        columns |= {f"probability_{name}": predictions[:, i] for i, name in enumerate(names)}
    return columns
