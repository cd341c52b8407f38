"""Pretraining on a file of unlabelled rows, ahead of a fit."""

from dataclasses import fields
from typing import Any

import pandas as pd

from tabgrove.commands.data import Data, blaming, column_named
from tabgrove.commands.problems import Problem
from tabgrove.errors import InputError
from tabgrove.estimator import registry


def pretrain(model: Any, problem: Problem, data: Data) -> None:
    """On the file's rows and the problem's, with the model's own settings and half of its time."""
    if not hasattr(model, "pretrained"):
        raise InputError("--unlabelled pretrains TabNet. Add --model tabnet.")
    X = problem.X
    words = [name for name in X if X[name].dtype.kind not in "biufM"]
    learned = X.attrs["tabgrove"].get("notations", {})
    found = data.with_options(as_text=words, learned=learned, expected=problem.inputs).to_fit()
    rows = found if isinstance(found, pd.DataFrame) else found.sample
    if model.time_limit is not None:
        model.time_limit /= 2
    kind = registry.estimator_named("TabNetPretrainer")
    shared = {setting.name for setting in fields(kind)} & set(model.get_params()) - {"validation"}
    with blaming(data):
        rows = rows[[column_named(rows, name, "The training file") for name in X]].set_axis(
            X.columns, axis=1
        )
        everything = pd.concat([X, rows], ignore_index=True)
        everything.attrs = X.attrs
        model.pretrained = kind(**{name: getattr(model, name) for name in shared}).fit(everything)
