"""TabNet's estimators: their settings, and what each costs."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tabgrove.estimator.internals import fitted_of
from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.neural.estimator import NeuralEstimator
from tabgrove.rules import NONE, NOT_NEGATIVE, Rule
from tabgrove.runtime.threads import using_cores
from tabgrove.settings import picked, setting
from tabgrove.tabnet.family import TabNetFamily
from tabgrove.tabnet.model import TabNetModel
from tabgrove.tabnet.presets import PRESETS
from tabgrove.tabnet.pretraining import TabNetPretrainer
from tabgrove.tabnet.settings import TabNetSettings
from tabgrove.tabnet.views import Masks, mean_masks

_PRETRAINER = Rule(
    "a fitted TabNetPretrainer",
    lambda x: isinstance(x, TabNetPretrainer) and x.__sklearn_is_fitted__(),
)


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetEstimator(TabNetSettings, NeuralEstimator[TabNetModel]):
    """Steps that each choose some columns, and add a decision.

    Parameters
    ----------
    lambda_sparse : float, default=0.02
        The weight of the masks' entropy in the loss. Higher gives sparser masks.
    pretrained : TabNetPretrainer or None, default=None
        Start from this fitted encoder. Its columns, scaling and architecture then apply, whatever
        the settings here say.
    """

    lambda_sparse: float = setting(0.02, NOT_NEGATIVE)
    pretrained: TabNetPretrainer | None = setting(None, _PRETRAINER | NONE)

    _presets: ClassVar[dict[str, dict[str, Any]]] = PRESETS

    def masks(self, X: Any, *, bag: int | None = None) -> Masks:
        """Return the masks of one bag, or their mean over all.

        Bags order their steps differently, so the steps' masks are clearest in one.
        """
        bags = self._learned.bags if bag is None else [self._bag(bag)]
        with using_cores(self.n_jobs):
            return mean_masks(bags, self._table(X), self._learned.schema.names)

    def _family(self) -> TabNetFamily:
        settings, start = picked(TabNetSettings, self), self.pretrained
        if start is None or not _PRETRAINER.accepts(start):  # a fit has refused a wrong one by now
            return TabNetFamily(settings, self.lambda_sparse)
        return TabNetFamily(settings, self.lambda_sparse, fitted_of(start), start.column_kinds)


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetClassifier(Classifier[TabNetModel], TabNetEstimator):
    """TabNet for two classes, many classes or several labels.

    Examples
    --------
    >>> from tabgrove import TabNetClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = TabNetClassifier(n_bags=1, random_state=0).fit(X, y)
    >>> model.classes_.tolist(), model.predict_proba(X[:3]).shape
    (['default', 'repaid'], (3, 2))
    """


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetRegressor(Regressor[TabNetModel], TabNetEstimator):
    """TabNet for one numeric target or several.

    Examples
    --------
    >>> from tabgrove import TabNetRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 600, n_columns=4, random_state=0)
    >>> model = TabNetRegressor(n_bags=1, random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.8
    True
    """
