"""From a saved model and a file to a table of predictions, in the file's row order."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.core.fitted import load
from tabgrove.core.tasks import Classification, Task
from tabgrove.errors import InputError
from tabgrove.jobs.outputs import check_output
from tabgrove.jobs.rows import blaming, read_for, require_columns
from tabgrove.table.cells import to_level


def predict_file(
    model_path: Path,
    data: Path,
    keep: Sequence[str],
    out: Path | None,
    coverage: float | None = None,
) -> pd.DataFrame:
    if out is not None:
        check_output(out, [model_path, data])
    model = load(model_path)
    if coverage is not None and not hasattr(model, "predict_interval"):
        raise InputError(
            f"--interval needs a regressor, but {model_path} holds a {type(model).__name__}."
        )
    frame = read_for(model, data)
    with blaming(data):
        require_columns(frame, keep, "--keep")
        X = frame if model._model.schema.named else frame.drop(columns=list(keep))
        results = _result_columns(model._model.task, model._predictions(X))
    if coverage is not None:
        bounds = model.predict_interval(X, coverage).reshape(len(X), len(results), 2)
        for target, name in enumerate(list(results)):
            for side, word in enumerate(("lower", "upper")):
                results[name.replace("prediction", word, 1)] = bounds[:, target, side]
    if clashes := [name for name in keep if name in results]:
        raise InputError(f"--keep {clashes[0]} clashes with a column of the output. Rename it.")
    written = read_for(model, data, keep) if keep else frame  # kept cells stay as they were typed
    return pd.DataFrame({name: written[name] for name in keep} | results)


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
