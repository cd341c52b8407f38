"""The `explain` command: the main reasons for each row's prediction."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tabgrove.commands import applying
from tabgrove.commands.applying import encoded, kept_columns, load_predictor, side_by_side
from tabgrove.commands.data import Data, blaming
from tabgrove.errors import InputError
from tabgrove.estimator.internals import family_of, fitted_of, table_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.reading.result import Reading
from tabgrove.report.results import ResultTable
from tabgrove.runtime.threads import using_cores
from tabgrove.table.cells import level_key, to_level
from tabgrove.table.schema import listing

_EXPLAINED_AT_ONCE = 2000


class Wanted(NamedTuple):
    """Which reasons to give."""

    n: int
    label: str | None = None
    adverse: bool = False
    reference: Path | None = None


def explain_file(model_path: Path, data: Data, keep: Sequence[str], wanted: Wanted) -> ResultTable:
    """List each row's output and its scale, the base, the value, and the main reasons."""
    model = load_predictor(model_path)
    parts, kept_names = applying.parts_and_kept_names(data, fitted_of(model), keep)
    wanted = wanted._replace(n=min(wanted.n, model.n_features_in_))
    reasons = [f"reason_{rank}" for rank in range(1, 1 + wanted.n)]
    columns = [*kept_names, "row", "output", "scale", "base", "value", *reasons]
    return ResultTable(columns, _lines(model, data, parts, keep, wanted))


def _lines(
    model: AnyEstimator, data: Data, parts: Iterable[Reading], keep: Sequence[str], wanted: Wanted
) -> Iterator[pd.DataFrame]:
    fitted, n_done = fitted_of(model), 0
    output = output_named(fitted, wanted.label)
    if wanted.reference is not None:
        fitted = _compared_with(model, data.beside(wanted.reference))
    with blaming(data):
        for part, table in encoded(model, parts, keep):
            X, kept = applying.inputs_of(model, part.frame, keep), kept_columns(part, keep)
            for start in range(0, max(1, len(X)), _EXPLAINED_AT_ONCE):
                rows = slice(start, start + _EXPLAINED_AT_ONCE)
                with using_cores(model.n_jobs):
                    explained = fitted.explain(table.take(rows), family_of(model).as_frame(X[rows]))
                first = explained.top(1, output)
                results = {"row": n_done + first["row"], **first[["output", "scale", "base"]]}
                results["value"] = first["base"] + explained.to_frame(output).sum(axis=1)
                top = explained.top(wanted.n, output, adverse=wanted.adverse)
                for rank in range(1, 1 + wanted.n):
                    reasons = top[top["rank"] == rank].set_index("row")["reason"]
                    results[f"reason_{rank}"] = (
                        reasons.astype(str).reindex(first["row"], fill_value="").to_numpy()
                    )
                n_done += len(first)
                yield side_by_side(kept[rows], results)


def output_named(fitted: Fitted[BagModel], label: str | None) -> Hashable:
    outputs = fitted.task.output_names
    by_key = {level_key(to_level(each) or ""): each for each in outputs}
    if label is not None and level_key(label) not in by_key:
        raise InputError(f"--class must be one of {listing(outputs)}; got {label!r}.")
    return None if label is None else by_key[level_key(label)]


def _compared_with(model: AnyEstimator, reference: Data) -> Fitted[BagModel]:
    fitted = fitted_of(model)
    with blaming(reference), using_cores(model.n_jobs):
        frame = pd.concat([part.frame for part in reference.parts_for(fitted)])
        return fitted.compared_with(table_of(model, frame))
