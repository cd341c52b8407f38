"""The typed way inside an estimator, for our own packages. Users' programs must not rely on it."""

# ruff: noqa: SLF001

from typing import Any

from tabgrove.estimator.base import Learned, Learner
from tabgrove.estimator.supervised import AnyEstimator, Estimator
from tabgrove.fitting.family import Family
from tabgrove.fitting.options import FitOptions
from tabgrove.model.bags import Model
from tabgrove.model.fitted import Fitted
from tabgrove.storage.state import State
from tabgrove.table.table import Table


def fitted_of(estimator: Learner[Learned]) -> Learned:
    return estimator._learned


def fitted_as_set(estimator: Estimator[Model]) -> Fitted[Model]:
    return estimator._as_set()


def family_of(estimator: Estimator[Model]) -> Family[Model]:
    return estimator._family()


def options_of(estimator: AnyEstimator) -> FitOptions:
    return estimator._options()


def table_of(estimator: AnyEstimator, X: Any) -> Table:
    return estimator._table(X)


def adopt(estimator: Learner[Learned], fitted: Learned) -> None:
    estimator._adopt(fitted)


def restore(estimator: Learner[Learned], state: State) -> None:
    estimator._adopt(estimator._load(state))
