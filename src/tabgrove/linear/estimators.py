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
    """Logistic regression on the table as it is: two classes, many classes or several labels.

    Examples
    --------
    >>> from tabgrove import LinearClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = LinearClassifier(random_state=0).fit(X, y)
    >>> model.classes_.tolist(), model.predict_proba(X[:3]).shape
    (['default', 'repaid'], (3, 2))
    """


@dataclass(kw_only=True, eq=False, repr=False)
class LinearRegressor(Regressor[LinearModel], LinearEstimator):
    """Ridge regression on the table as it is, for one numeric target or several.

    Examples
    --------
    >>> from tabgrove import LinearRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 600, n_columns=4, random_state=0)
    >>> model = LinearRegressor(random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.8
    True
    """
