"""The MLP's estimators."""

from dataclasses import dataclass

from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.mlp.family import MLPFamily
from tabgrove.mlp.model import MLPModel
from tabgrove.mlp.settings import MLPSettings
from tabgrove.neural.estimator import NeuralEstimator
from tabgrove.settings import picked


@dataclass(kw_only=True, eq=False, repr=False)
class MLPEstimator(MLPSettings, NeuralEstimator[MLPModel]):
    """What the MLP's classifier and regressor share."""

    def _family(self) -> MLPFamily:
        return MLPFamily(picked(MLPSettings, self))


@dataclass(kw_only=True, eq=False, repr=False)
class MLPClassifier(Classifier[MLPModel], MLPEstimator):
    """A packed MLP ensemble for two classes, many classes or several labels."""


@dataclass(kw_only=True, eq=False, repr=False)
class MLPRegressor(Regressor[MLPModel], MLPEstimator):
    """A packed MLP ensemble for one numeric target or several."""
