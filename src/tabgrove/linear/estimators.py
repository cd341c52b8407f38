"""The linear model's estimators."""

from dataclasses import dataclass

from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.estimator.supervised import Estimator
from tabgrove.linear.family import LinearFamily
from tabgrove.linear.model import LinearModel
from tabgrove.linear.settings import LinearSettings
from tabgrove.settings import picked


@dataclass(kw_only=True, eq=False, repr=False)
class LinearEstimator(LinearSettings, Estimator[LinearModel]):
    """What the linear classifier and regressor share."""

    def _family(self) -> LinearFamily:
        return LinearFamily(picked(LinearSettings, self))


@dataclass(kw_only=True, eq=False, repr=False)
class LinearClassifier(Classifier[LinearModel], LinearEstimator):
    """Logistic regression on the table as it is: two classes, many classes or several labels."""


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegressor(Regressor[LinearModel], LinearEstimator):
    """Ridge regression on the table as it is, for one numeric target or several."""
