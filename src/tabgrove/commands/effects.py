"""The `effects` command: an additive model as one table."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from tabgrove.commands.applying import load_predictor
from tabgrove.commands.explain import output_named
from tabgrove.errors import InputError
from tabgrove.estimator.internals import fitted_of
from tabgrove.node.estimators import NODEEstimator


def effects_in(model_path: Path, label: str | None) -> Iterator[pd.DataFrame]:
    model = load_predictor(model_path)
    if not (isinstance(model, NODEEstimator) and model.max_interaction):
        raise InputError(
            f"{model_path} is no sum of effects. Fit with --model node --set max_interaction=2."
        )
    yield model.effects(output_named(fitted_of(model), label)).to_frame()
