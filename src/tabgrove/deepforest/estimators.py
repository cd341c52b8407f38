"""Deep Forest's estimators."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tabgrove.deepforest.cascade import Cascade
from tabgrove.deepforest.family import DeepForestFamily
from tabgrove.deepforest.paths import Paths, trace_paths
from tabgrove.deepforest.recipe import LevelRules
from tabgrove.deepforest.settings import CascadeSettings
from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.estimator.supervised import Estimator
from tabgrove.rules import FLAG
from tabgrove.runtime.threads import using_cores
from tabgrove.settings import picked, setting
from tabgrove.storage.state import State

# Where the paper is silent, these follow its authors' code.
_PAPER = {
    "forests": ["random"] * 4 + ["completely-random"] * 4,
    "n_trees": 500,
    "n_folds": 3,
    "shared_folds": False,
    "max_features": "sqrt",
    "min_samples_leaf": 1,
    "combine": "mean",
    "max_levels": 100,
    "patience": 4,
    "min_gain": 0.0,
    "scan_trees": 500,
    "stride": 2,
    "pool": 2,
    "scan_min_samples_leaf": 10,
    "scan_max_depth": 100,
    "max_columns": None,
}
_PAPER_FOR_SCANNING = {"patience": 8}


@dataclass(kw_only=True, eq=False, repr=False)
class DeepForestEstimator(CascadeSettings, Estimator[Cascade]):
    """What the cascade's classifier and regressor share."""

    @classmethod
    def _preset(cls, name: str, overrides: State) -> State:
        scans = overrides.get("input_shape") is not None
        return super()._preset(name, overrides) | (_PAPER_FOR_SCANNING if scans else {})

    def paths(self, X: Any, *, bag: int = 0) -> Paths:
        """Return what each level predicts for each row, and which columns its trees ask about."""
        with using_cores(self.n_jobs):
            return trace_paths(self._bag(bag), self._table(X), self._learned)


@dataclass(kw_only=True, eq=False, repr=False)
class DeepForestClassifier(Classifier[Cascade], DeepForestEstimator):
    """A cascade of forests for two classes, many classes or several labels.

    Parameters
    ----------
    screening : bool, default=False
        Rows that a level is sure of go no further, and later levels spend more trees on the rest.

    Examples
    --------
    >>> from tabgrove import DeepForestClassifier
    >>> from tabgrove.datasets import make_loans
    >>> X = make_loans(1000, random_state=0)
    >>> y = X.pop("outcome")
    >>> model = DeepForestClassifier(random_state=0).fit(X, y)
    >>> model.classes_.tolist(), model.predict_proba(X[:3]).shape
    (['default', 'repaid'], (3, 2))
    """

    screening: bool = setting(False, FLAG)

    _presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _PAPER | {"scoring": "accuracy"}}

    def _family(self) -> DeepForestFamily:
        # A temperature cannot change a score that counts only the likeliest class.
        calibrate = self.calibrate and self.scoring not in ("accuracy", "balanced_accuracy")
        rules = LevelRules(screening=self.screening, calibrate=calibrate)
        return DeepForestFamily(picked(CascadeSettings, self), rules)


@dataclass(kw_only=True, eq=False, repr=False)
class DeepForestRegressor(Regressor[Cascade], DeepForestEstimator):
    """A cascade of forests for one numeric target or several.

    Parameters
    ----------
    residual : bool, default=True
        With the squared error, later levels learn what the level before got wrong, rather than
        the target anew.

    Examples
    --------
    >>> from tabgrove import DeepForestRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 600, n_columns=4, random_state=0)
    >>> model = DeepForestRegressor(random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.8
    True
    """

    residual: bool = setting(True, FLAG)

    _presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _PAPER | {"residual": False}}

    def _family(self) -> DeepForestFamily:
        return DeepForestFamily(picked(CascadeSettings, self), LevelRules(residual=self.residual))
