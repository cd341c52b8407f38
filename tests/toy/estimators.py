from dataclasses import dataclass

from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.estimator.supervised import Estimator
from tabgrove.rules import POSITIVE
from tabgrove.settings import setting
from toy.family import ToyFamily


@dataclass(kw_only=True, eq=False, repr=False)
class ToyEstimator(Estimator):
    penalty: float = setting(1.0, POSITIVE)

    def _family(self):
        return ToyFamily(self.penalty)


@dataclass(kw_only=True, eq=False, repr=False)
class ToyClassifier(Classifier, ToyEstimator):
    pass


@dataclass(kw_only=True, eq=False, repr=False)
class ToyRegressor(Regressor, ToyEstimator):
    pass
