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
    """A packed MLP ensemble for two classes, many classes or several labels.

    Examples
    --------
    >>> from tabgrove import MLPClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = MLPClassifier(n_bags=1, random_state=0).fit(X, y)
    >>> model.classes_.tolist(), model.predict_proba(X[:3]).shape
    (['default', 'repaid'], (3, 2))
    """


@dataclass(kw_only=True, eq=False, repr=False)
class MLPRegressor(Regressor[MLPModel], MLPEstimator):
    """A packed MLP ensemble for one numeric target or several.

    Examples
    --------
    >>> from tabgrove import MLPRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 600, n_columns=4, random_state=0)
    >>> model = MLPRegressor(n_bags=1, random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.8
    True
    """
