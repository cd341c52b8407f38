"""Pretraining on a file of unlabelled rows, ahead of a fit."""

from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from tabgrove.core import registry
from tabgrove.errors import InputError
from tabgrove.jobs.rows import blaming, require_columns
from tabgrove.table.files import read_table


def pretrain(model: Any, X: pd.DataFrame, path: Path, as_text: Collection[str]) -> None:
    """On the file's rows and on X's, with the model's own settings and half of its time."""
    if not hasattr(model, "pretrained"):
        raise InputError("--unlabelled pretrains TabNet. Add --model tabnet.")
    words = [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]
    rows = read_table(path, as_text=[*as_text, *words])
    if model.time_limit is not None:
        model.time_limit /= 2
    kind = registry.estimator_named("TabNetPretrainer")
    shared = {setting.name for setting in fields(kind)} & set(model.get_params()) - {"validation"}
    with blaming(path):
        require_columns(rows, list(X.columns), "The training file")
        everything = pd.concat([X, rows[X.columns]], ignore_index=True)
        model.pretrained = kind(**{name: getattr(model, name) for name in shared}).fit(everything)
