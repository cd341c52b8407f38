"""The `explain` command: the main reasons for each row's prediction."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from tabgrove.commands import applying
from tabgrove.commands.applying import encoded, kept_columns, load_predictor, side_by_side
from tabgrove.commands.data import Data, blaming
from tabgrove.errors import InputError
from tabgrove.estimator.internals import family_of, fitted_of
from tabgrove.runtime.threads import using_cores
from tabgrove.table.cells import level_key, to_level
from tabgrove.table.schema import listing

_EXPLAINED_AT_ONCE = 2000


def explain_file(
    model_path: Path, data: Data, keep: Sequence[str], n: int, label: str | None
) -> Iterator[pd.DataFrame]:
    """Yield each row's output and its scale, the base, the value, and the `n` main reasons."""
    model, n_done = load_predictor(model_path), 0
    fitted = fitted_of(model)
    outputs, width = fitted.task.output_names, min(n, len(fitted.schema.names))
    by_key = {level_key(to_level(each) or ""): each for each in outputs}
    if label is not None and level_key(label) not in by_key:
        raise InputError(f"--class must be one of {listing(outputs)}; got {label!r}.")
    output = None if label is None else by_key[level_key(label)]
    if label is None and (positive := getattr(fitted.task, "positive", None)) is not None:
        output = outputs[positive]
    with blaming(data):
        for part, table in encoded(model, data.parts_for(fitted, copied=keep), keep):
            X, kept = applying.inputs_of(model, part.frame, keep), kept_columns(part, keep)
            for start in range(0, max(1, len(X)), _EXPLAINED_AT_ONCE):
                rows = slice(start, start + _EXPLAINED_AT_ONCE)
                with using_cores(model.n_jobs):
                    explained = fitted.explain(table.take(rows), family_of(model).as_frame(X[rows]))
                top = explained.top(n, output)
                first = top[::width].reset_index(drop=True)
                results = {"row": n_done + first["row"], **first[["output", "scale", "base"]]}
                results["value"] = first["base"] + explained.to_frame(output).sum(axis=1)
                for rank in range(width):
                    results[f"reason_{rank + 1}"] = top["reason"].to_numpy()[rank::width]
                n_done += len(first)
                yield side_by_side(kept[rows], results)
