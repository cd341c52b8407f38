"""Stable names for families and estimators. A new family is one folder and one line here."""

from importlib import import_module
from typing import Any

from tabgrove.errors import InputError

# Command-line name: (module, prefix of the classes, their suffixes)
FAMILIES = {
    "auto": ("tabgrove.auto.estimators", "Auto", ("Classifier", "Regressor")),
    "node": ("tabgrove.node.estimators", "NODE", ("Classifier", "Regressor", "Ranker")),
    "deep-forest": ("tabgrove.deepforest.estimators", "DeepForest", ("Classifier", "Regressor")),
    "tabnet": ("tabgrove.tabnet.estimators", "TabNet", ("Classifier", "Regressor")),
    "tab-pet": ("tabgrove.tabpet.estimators", "TabPET", ("Classifier", "Regressor")),
    "mlp": ("tabgrove.mlp.estimators", "MLP", ("Classifier", "Regressor")),
}
DEFAULT_FAMILY, RANKING_FAMILY = "auto", "node"

# Class name, as model files store it: module
ESTIMATORS = {
    prefix + suffix: module for module, prefix, suffixes in FAMILIES.values() for suffix in suffixes
} | {"TabNetPretrainer": "tabgrove.tabnet.pretraining"}
_SUFFIXES = {"classification": "Classifier", "regression": "Regressor", "ranking": "Ranker"}


def estimator_named(name: str) -> Any:
    return getattr(import_module(ESTIMATORS[name]), name)


def estimator_for(family: str, task: str) -> Any:
    if family not in FAMILIES:
        raise InputError(f"There is no model {family!r}. Choose from: {', '.join(FAMILIES)}.")
    name = FAMILIES[family][1] + _SUFFIXES[task]
    if name not in ESTIMATORS:
        raise InputError(f"The model {family!r} does not do {task}. Choose another.")
    return estimator_named(name)


def family_of(estimator: Any) -> str | None:
    modules = [kind.__module__ for kind in type(estimator).__mro__]
    return next((name for name, entry in FAMILIES.items() if entry[0] in modules), None)


def exporter() -> Any:
    """It knows every family, so it lies above them, and is found by name as they are."""
    return import_module("tabgrove.export.model")
