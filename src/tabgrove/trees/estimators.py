"""The boosted trees' estimators."""

from dataclasses import dataclass

from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.estimator.supervised import Estimator
from tabgrove.settings import picked
from tabgrove.trees.family import BoostedTreesFamily
from tabgrove.trees.model import TreesModel
from tabgrove.trees.settings import BoostedTreesSettings


@dataclass(kw_only=True, eq=False, repr=False)
class BoostedTreesEstimator(BoostedTreesSettings, Estimator[TreesModel]):
    """What the boosted trees' classifier and regressor share."""

    def _family(self) -> BoostedTreesFamily:
        return BoostedTreesFamily(picked(BoostedTreesSettings, self))


@dataclass(kw_only=True, eq=False, repr=False)
class BoostedTreesClassifier(Classifier[TreesModel], BoostedTreesEstimator):
    """Boosted trees for two classes, many classes or several labels.

    Examples
    --------
    >>> from tabgrove import BoostedTreesClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = BoostedTreesClassifier(n_bags=1, random_state=0).fit(X, y)
    >>> model.classes_.tolist(), model.predict_proba(X[:3]).shape
    (['default', 'repaid'], (3, 2))
    """


@dataclass(kw_only=True, eq=False, repr=False)
class BoostedTreesRegressor(Regressor[TreesModel], BoostedTreesEstimator):
    """Boosted trees for one numeric target or several.

    Examples
    --------
    >>> from tabgrove import BoostedTreesRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 600, n_columns=4, random_state=0)
    >>> model = BoostedTreesRegressor(n_bags=1, random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.7
    True
    """
