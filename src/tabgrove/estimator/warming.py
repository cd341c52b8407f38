"""Filling the compile cache ahead of need: for families' fits, or for one model's predictions."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pandas as pd

from tabgrove.errors import gathered
from tabgrove.estimator.internals import family_of, fitted_of
from tabgrove.estimator.loading import estimator_for
from tabgrove.estimator.registry import FAMILIES
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.model.shapley import shapley_values
from tabgrove.runtime.compiling import Compilation, compile_side_by_side
from tabgrove.runtime.threads import count_threads
from tabgrove.table.text import TextColumn

_BATCH_SIZES = (1, 100)  # a few rows take other kernels than many


def warm_up_families(names: Iterable[str], n_jobs: int | None, *others: Callable[[], None]) -> None:
    """Load the kernels that these families train with, and those that `others` need.

    Missing ones compile side by side. The `others` must be functions at the top of a module.
    """
    program = f"from {__name__} import warm_up_family; warm_up_family({{!r}})"
    work = [
        Compilation(partial(warm_up_family, name), program.format(name))
        for name in sorted(set(names), key=list(FAMILIES).index)  # NODE and linear take longest
    ]
    middle = len(work) // 2
    work[middle:middle] = [
        Compilation(each, f"from {each.__module__} import {each.__name__}; {each.__name__}()")
        for each in others
    ]
    compile_side_by_side(work, count_threads(n_jobs))


def warm_up_family(name: str) -> None:
    family_of(estimator_for(name, "regression")()).warm_up()


def warm_up_texts_and_screening() -> None:
    """Load the kernels that learn from free text and wide tables, and those that explain."""
    texts = pd.DataFrame({"text": [f"word {i % 5} and {i % 7}" for i in range(40)]})
    model = estimator_for("linear", "regression")(
        column_kinds={0: "text"}, max_columns=1, n_bags=1, verbose=0
    )
    with gathered():
        warm_up_model(model.fit(texts, np.arange(40) % 5))


def warm_up_model(model: AnyEstimator) -> None:
    """Load the kernels that this model predicts and explains with."""
    fitted = fitted_of(model)
    for column in fitted.schema.columns:
        if isinstance(column, TextColumn):
            column.encode(np.zeros(1))
    shapley_values(
        lambda rows: np.zeros((len(rows), 1)), fitted.background.take(slice(1)), fitted.background
    )
    for size in _BATCH_SIZES:
        fitted.predict(fitted.background.take(np.arange(size) % len(fitted.background)))
