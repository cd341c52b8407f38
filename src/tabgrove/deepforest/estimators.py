"""Deep Forest's estimators: their settings, and what each costs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Literal, cast

from scipy import sparse

from tabgrove.deepforest import training
from tabgrove.deepforest.cascade import Cascade
from tabgrove.deepforest.forest import KINDS
from tabgrove.deepforest.paths import Paths, trace_paths
from tabgrove.deepforest.recipe import Recipe
from tabgrove.deepforest.settings import ScanSettings
from tabgrove.errors import InputError
from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.estimator.supervised import Estimator, fit_tiny
from tabgrove.model.bags import BagModel, FitBag, FitPlan
from tabgrove.model.fitted import Fitted
from tabgrove.settings import (
    AUTO,
    FLAG,
    NONE,
    NOT_NEGATIVE,
    Rule,
    list_of,
    number,
    one_of,
    whole,
)
from tabgrove.table.frames import Frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import Layout

_MOST_FILLED = 0.1  # a sparse matrix with more of its cells filled is made dense
_LEARNER = one_of(*KINDS) | Rule("a scikit-learn estimator", lambda x: hasattr(x, "fit"))
_PAPER = {
    "forests": ["random", "random", "completely-random", "completely-random"],
    "n_trees": 500,
    "n_folds": 3,
    "max_features": "sqrt",
    "min_samples_leaf": 1,
    "combine": "mean",
    "max_levels": 100,
    "min_gain": 0.0,
    "scan_trees": 500,
    "stride": 1,
    "pool": 1,
    "max_windows": None,
}


@dataclass(kw_only=True, eq=False, repr=False)
class _DeepForest(ScanSettings, Estimator):
    """A cascade of forests.

    Parameters
    ----------
    forests : list or "auto", default="auto"
        Each level's learners: "random", "extra" (the best of some random cuts),
        "completely-random", or a scikit-learn estimator. "auto" is a random and an extra forest
        with pure leaves, and one of each with larger leaves.
    final_estimator : str, estimator or None, default=None
        One more such learner, on top of the best level.
    n_trees : int or "auto", default="auto"
        Per forest and fold; time and size grow in proportion. See `n_trees_`.
    max_levels : int, default=10
        `n_levels_` says how many were kept.
    patience : int, "auto" or None, default="auto"
        Levels without a better score before growth stops. "auto" is one per grain.
    min_gain : float, default=0.002
        The share by which a level must better the best score to count.
    combine : "weighted" or "mean", default="weighted"
        A level predicts with its learners' mean, or with weights fitted on held-out rows.
    max_features : "auto", "sqrt", int or float, default="auto"
        Features tried per split: the root of their number, a count or a share. "auto" is one to
        four times the root with forests="auto", and otherwise the root.
    max_depth : int or None, default=None
    min_samples_split : int, default=2
    min_samples_leaf : int or "auto", default="auto"
        "auto" is 1, apart from the larger leaves of forests="auto".
    """

    forests: Sequence[Any] | Literal["auto"] = "auto"
    final_estimator: Any = None
    n_trees: int | Literal["auto"] = "auto"
    max_levels: int = 10
    patience: int | Literal["auto"] | None = "auto"
    min_gain: float = 0.002
    combine: Literal["weighted", "mean"] = "weighted"
    max_features: Literal["auto", "sqrt"] | float = "auto"
    max_depth: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int | Literal["auto"] = "auto"

    _validates_itself: ClassVar[bool] = True
    _rules: ClassVar[dict[str, Rule]] = {
        "forests": list_of(f"a list, each {_LEARNER.wanted}", _LEARNER.accepts) | AUTO,
        "final_estimator": _LEARNER | NONE,
        "n_trees": whole(1) | AUTO,
        "max_levels": whole(1),
        "patience": whole(1) | AUTO | NONE,
        "min_gain": NOT_NEGATIVE,
        "combine": one_of("weighted", "mean"),
        "max_features": one_of("auto", "sqrt")
        | whole(1)
        | number("above 0, up to 1.0", lambda x: 0 < x <= 1 and not isinstance(x, Integral)),
        "max_depth": whole(1) | NONE,
        "min_samples_split": whole(2),
        "min_samples_leaf": whole(1) | AUTO,
    }

    def paths(self, X: Any, *, bag: int = 0) -> Paths:
        """What each level predicts for each row, and which columns its trees ask about."""
        if not whole(0, len(self._cascades) - 1).accepts(bag):
            raise InputError(f"bag must be from 0 to {len(self._cascades) - 1}; got {bag!r}.")
        with self._threads():
            return trace_paths(self._cascades[bag], self._table(X), self._model)

    @property
    def _cascades(self) -> list[Cascade]:
        return cast(list[Cascade], self._model.members)

    def _compile(self) -> None:
        fit_tiny(DeepForestRegressor, n_trees=1, max_levels=1)

    def _learn_schema(self, frame: Frame) -> Schema:
        if self.input_shape is not None:
            return self._scanned_schema(super()._learn_schema(frame))
        most = _MOST_FILLED * frame.n_rows * frame.n_columns
        if sparse.issparse(frame.matrix) and frame.matrix.nnz < most and not self.column_kinds:
            return Schema.of_sparse(frame)
        return super()._learn_schema(frame)

    def _member_fitter(self, plan: FitPlan) -> tuple[FitBag, dict[str, Any]]:
        recipe = Recipe.resolve(self, plan.pilot.task, len(plan.train))
        resolved = {
            "n_trees": recipe.n_trees,
            "n_folds": recipe.n_folds,
            "grains": recipe.scan.describe() if recipe.scan else [],
        }
        return partial(training.fit_bag, recipe), resolved

    @classmethod
    def _member_from_state(cls, state: dict[str, Any], layout: Layout, n_outputs: int) -> BagModel:
        return Cascade.from_state(state, layout, n_outputs)

    def _adopt(self, fitted: Fitted) -> None:
        n_levels = max(member.effort["levels"] for member in fitted.members)
        super()._adopt(replace(fitted, resolved=fitted.resolved | {"n_levels": n_levels}))


@dataclass(kw_only=True, eq=False, repr=False)
class _Screened(_DeepForest):
    """What only classes allow.

    Parameters
    ----------
    screening : bool, default=False
        Rows that a level is sure of go no further, and later levels spend more trees on the rest.
    """

    screening: bool = False

    _rules: ClassVar[dict[str, Rule]] = {"screening": FLAG}
    _presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _PAPER | {"scoring": "accuracy"}}


@dataclass(kw_only=True, eq=False, repr=False)
class _Residual(_DeepForest):
    """What only numbers allow.

    Parameters
    ----------
    residual : bool, default=True
        With the squared error, later levels learn what the level before got wrong, rather than
        the target anew.
    """

    residual: bool = True

    _rules: ClassVar[dict[str, Rule]] = {"residual": FLAG}
    _presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _PAPER | {"residual": False}}


@dataclass(kw_only=True, eq=False, repr=False)
class DeepForestClassifier(Classifier, _Screened):
    """A cascade of forests for two classes, many classes or several labels."""


@dataclass(kw_only=True, eq=False, repr=False)
class DeepForestRegressor(Regressor, _Residual):
    """A cascade of forests for one numeric target or several."""
