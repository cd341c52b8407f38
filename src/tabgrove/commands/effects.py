"""The `effects` command: an additive model as one table."""

from pathlib import Path

from tabgrove.commands.applying import load_predictor
from tabgrove.commands.explain import output_named
from tabgrove.errors import InputError
from tabgrove.estimator.internals import fitted_of
from tabgrove.node.estimators import NODEEstimator
from tabgrove.report.results import ResultTable


def effects_in(model_path: Path, label: str | None) -> ResultTable:
    model = load_predictor(model_path)
    if not (isinstance(model, NODEEstimator) and model.max_interaction):
        raise InputError(
            f"{model_path} is no sum of effects. Fit with --model node --set max_interaction=2."
        )
    table = model.effects(output_named(fitted_of(model), label)).to_frame()
    return ResultTable(list(table), [table])
