"""Finding families and estimators by their names, and opening model files."""

import os
from dataclasses import fields
from importlib import import_module
from typing import Any

from tabgrove.errors import InputError, ModelFileError
from tabgrove.estimator import registry
from tabgrove.estimator.base import NEVER_STORED, AnyLearner
from tabgrove.estimator.internals import fitted_of, restore
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.fitting.family import Family
from tabgrove.rules import JOBS
from tabgrove.storage.modelfile import read_model_file
from tabgrove.storage.state import State, require


def family_named(name: str) -> type[Family[Any]]:
    entry = _entry(name)
    return getattr(import_module(f"{entry.package}.family"), f"{entry.prefix}Family")


def estimator_for(family: str, task: str) -> type[AnyEstimator]:
    entry = _entry(family)
    if task not in entry.tasks:
        raise InputError(f"The model {family!r} does not do {task}. Choose another.")
    name = entry.prefix + registry.SUFFIXES[task]
    return getattr(import_module(f"{entry.package}.estimators"), name)


def load(path: str | os.PathLike[str], *, download: bool = False) -> Any:
    """Read the estimator that `save` wrote. No code from the file is run.

    With `download`, any text encoder that it needs is fetched now. Nothing else ever fetches one.

    Examples
    --------
    >>> from tabgrove import LinearClassifier, load
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> LinearClassifier().fit(X, y).save("loans.tabgrove")
    >>> load("loans.tabgrove").predict(X[:1]).tolist()
    ['repaid']
    """
    model = estimator_from(read_model_file(path), path)
    for encoder in fitted_of(model).schema.encoders if download else []:
        encoder.open(download=True)
    return model


def estimator_from(state: State, path: str | os.PathLike[str]) -> AnyLearner:
    try:
        name, modules = state["estimator"], registry.estimator_modules()
        if name.startswith("pytorch_tabnet."):
            raise ModelFileError(f"Open {path} with load_model, on the class that saved it.")
        if name not in modules:
            raise ModelFileError(f"{path} holds a {name!r}, which this tabgrove lacks. Upgrade it.")
        kind = getattr(import_module(modules[name]), name)
        # A later release may have more settings.
        known = {setting.name for setting in fields(kind)} - set(NEVER_STORED)
        estimator = kind(**{k: v for k, v in state["settings"].items() if k in known})
        require(JOBS.accepts(estimator.n_jobs), "n_jobs is no number of threads")
        restore(estimator, state)
    except ModelFileError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ModelFileError(
            f"{path} is damaged: its contents do not fit together ({error}). Restore it from a "
            "copy, or fit the model again."
        ) from error
    return estimator


def _entry(family: str) -> registry.Entry:
    if family not in registry.FAMILIES:
        known = ", ".join(registry.FAMILIES)
        raise InputError(f"There is no model {family!r}. Choose from: {known}.")
    return registry.FAMILIES[family]
