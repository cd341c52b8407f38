"""Applying a saved model to a file, part by part and in the file's order."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.commands.data import Data, blaming, column_named
from tabgrove.errors import InputError, gathered, warn
from tabgrove.estimator.internals import adopt, fitted_as_set, fitted_of, table_of
from tabgrove.estimator.loading import load
from tabgrove.estimator.predictors import Classifier
from tabgrove.estimator.supervised import AnyEstimator, Estimator
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.reading.result import Reading
from tabgrove.runtime import cluster
from tabgrove.runtime.threads import count_threads, using_cores
from tabgrove.table.reservoir import Reservoir
from tabgrove.table.table import Table


def load_predictor(path: Path, threshold: object = None) -> AnyEstimator:
    if not isinstance(model := load(path), Estimator):
        raise InputError(
            f"{path} holds a {type(model).__name__}, which predicts no target. Give a model that "
            "`fit` saved."
        )
    if threshold is not None:
        if not isinstance(model, Classifier):
            raise InputError(
                f"--threshold needs a classifier, but {path} holds a {type(model).__name__}."
            )
        model.set_params(threshold=threshold)
    with suppress(InputError):  # only what decides needs a threshold
        adopt(model, fitted_as_set(model))
    return model.set_params(n_jobs=None)  # this machine may not be the one of the fit


def predicted(
    model: AnyEstimator,
    parts: Iterable[Reading],
    others: Sequence[str],
    address: str | None,
    compute: Callable[[Fitted[BagModel], Table], Floats] = Fitted.predict,
) -> Iterator[tuple[Reading, Table, Floats]]:
    """Yield each part with its table and predictions. `others` are columns that are no inputs."""

    def work(pair: tuple[Reading, Table]) -> tuple[Reading, Table, Floats]:
        with using_cores(model.n_jobs):
            return *pair, cluster.call(partial(compute, fitted_of(model), pair[1]))

    with cluster.connected(address, count_threads(None)):
        yield from cluster.in_order(work, encoded(model, parts, others))


def inputs_of(model: AnyEstimator, frame: pd.DataFrame, others: Sequence[str]) -> pd.DataFrame:
    """Leave out the other columns, if the model reads its own by position."""
    return frame if fitted_of(model).schema.named else frame.drop(columns=others, errors="ignore")


def encoded(
    model: AnyEstimator, parts: Iterable[Reading], others: Sequence[str]
) -> Iterator[tuple[Reading, Table]]:
    """Yield each part with its table. A changed column is warned of once, not in every part."""
    n_rows, seen, batch = 0, set(), Reservoir()
    for part in parts:
        with gathered() as caught:
            try:
                table = table_of(model, inputs_of(model, part.to_pandas(), others))
            except InputError as error:
                raise InputError(
                    f"in the rows from {n_rows:,} on: {error}" if n_rows else str(error)
                ) from error
        for each in caught:
            if (key := re.sub(r"\d+%", "", str(each))) not in seen:
                seen.add(key)
                warn(str(each), type(each))
        n_rows += len(part.frame)
        batch.add(table)
        yield part, table
    if batch.table is not None:  # one part of a sorted file is no fair sample
        fitted_of(model).warn_of_drift(batch.table)


def parts_and_kept_names(
    data: Data, fitted: Fitted[BagModel], keep: Sequence[str]
) -> tuple[Iterator[Reading], list[str]]:
    """Start to read a file. Its first part tells how it spells the columns that --keep names."""
    with blaming(data):
        parts = data.with_options(keeps_every_row=True).parts_for(fitted, copied=keep)
        first = next(parts)
        return chain([first], parts), list(kept_columns(first, keep))


def kept_columns(part: Reading, keep: Sequence[str]) -> pd.DataFrame:
    """Return the columns that --keep names, with their cells as they were typed."""
    names = [column_named(part.frame, name, "--keep") for name in keep]
    kept = {name: part.as_written.get(name, part.frame[name]) for name in names}
    # Each part of a Parquet file has its own levels.
    kept |= {k: v.astype(v.cat.categories.dtype) for k, v in kept.items() if _is_words(v)}
    return pd.DataFrame(kept)


def side_by_side(kept: pd.DataFrame, results: dict[str, Any]) -> pd.DataFrame:
    if clashes := [name for name in kept if name in results]:
        raise InputError(f"--keep {clashes[0]} clashes with a column of the output. Rename it.")
    return pd.DataFrame(dict(kept.reset_index(drop=True).items()) | results)


def _is_words(cells: pd.Series) -> bool:
    return bool(cells.dtype == "category" and cells.cat.categories.dtype.kind == "O")
