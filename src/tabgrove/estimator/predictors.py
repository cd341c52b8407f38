"""What makes an estimator a classifier, a regressor or a ranker."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import Tags

from tabgrove.arrays import Array, Floats, flatten_single
from tabgrove.errors import InputError, warn
from tabgrove.estimator.supervised import Estimator
from tabgrove.fitting.goals import ClassificationGoal, Goal, RankingGoal, RegressionGoal
from tabgrove.fitting.rows import RowArguments, refuse_other_order
from tabgrove.losses.base import LossSettings
from tabgrove.losses.catalogue import REGRESSION_LOSSES
from tabgrove.losses.ranking import ndcg
from tabgrove.model.bags import Model
from tabgrove.model.budgets import is_budget
from tabgrove.model.decisions import THRESHOLD
from tabgrove.model.fitted import Fitted
from tabgrove.related.given import Given, Related
from tabgrove.rules import (
    AUTO,
    FLAG,
    FRACTION,
    MAPPING,
    NONE,
    POSITIVE,
    TEXT,
    Rule,
    list_of,
    number,
    one_of,
    whole,
)
from tabgrove.runtime.threads import using_cores
from tabgrove.settings import picked, setting
from tabgrove.storage.state import State
from tabgrove.table.frames import as_frame
from tabgrove.targets.given import Targets
from tabgrove.targets.samples import read_groups
from tabgrove.targets.tasks import Classification, Regression

_COLUMN = TEXT | whole(0)
_LEVELS = Rule(
    "a rising list of such",
    lambda x: (
        isinstance(x, list | tuple | np.ndarray)
        and np.ndim(x) == 1
        and len(x) > 0
        and all(map(FRACTION.accepts, x))
        and bool((np.diff(x) > 0).all())
    ),
)


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, Estimator[Model]):
    """Two classes, many classes, or several yes-or-no labels at once.

    Parameters
    ----------
    class_weight : dict, "balanced" or None, default=None
        Multiplies the rows' weights, in the loss and in validation. Probabilities then describe
        the reweighted population, not the real one. For multi-label targets use `sample_weight`.
    calibrate : bool, default=True
        Fit a temperature on the held-out rows. It never changes the likeliest class.
    threshold : float, str, dict or None, default=None
        `predict` gives the positive class, or each label, from this probability on. It is tuned on
        the held-out rows for "f1", "balanced_accuracy", "accuracy", "matthews_corrcoef", or costs
        such as {"false_positive": 1, "false_negative": 5}. A budget is {"alert_rate": 0.03},
        {"precision": 0.8} or {"recall": 0.9}. None predicts the likeliest class. A number or a
        budget can be changed after the fit. See `threshold_`.
    positive_class : label or None, default=None
        The class that `threshold` is about. Of two, None means the second in `classes_`; for a
        budget it means "yes" or 1, or else the rarer.
    """

    class_weight: Mapping[Any, float] | Literal["balanced"] | None = setting(
        None, MAPPING | one_of("balanced", None)
    )
    calibrate: bool = setting(True, FLAG)
    threshold: float | str | Mapping[str, float] | None = setting(None, THRESHOLD)
    positive_class: Any = None

    def predict_proba(self, X: Any, *, related: Given = None) -> Floats:
        """Return probabilities [rows, classes], in the order of `classes_`."""
        return self._predictions(X, related)

    def predict(self, X: Any, *, related: Given = None) -> Array:
        """Return each row's label, by `threshold` if it is set. Several labels get 0 or 1 each."""
        return self._deciding().decide(self._predictions(X, related))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, related: Given = None) -> float:
        """Return the share of the rows that `predict` gets right."""
        refuse_other_order(RowArguments(X, y, sample_weight))
        X = self.join(X, related)
        return float(super().score(X, y, sample_weight))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("threshold", "positive_class") and self.__sklearn_is_fitted__():
            self.threshold_ = self._attributes(self._learned)["threshold"]

    def _deciding(self) -> Classification:
        task = self._learned.task
        assert isinstance(task, Classification)
        return picked(ClassificationGoal, self).redecided(task)

    def _notes(self) -> list[str]:
        try:
            self._deciding()
        except InputError as error:
            warn(f"{error} Until then, predict refuses.")
        return super()._notes()

    def _as_set(self) -> Fitted[Model]:
        return replace(self._learned, task=self._deciding())

    def _goal(self) -> Goal:
        return picked(ClassificationGoal, self)

    def _attributes(self, fitted: Fitted[Model]) -> State:
        task = fitted.task
        assert isinstance(task, Classification)
        thresholds = None if is_budget(self.threshold) else task.thresholds
        with suppress(InputError):  # `predict` says what is wrong with a later setting
            thresholds = picked(ClassificationGoal, self).redecided(task).thresholds
        return super()._attributes(fitted) | {
            "classes": task.classes_for_scorers,
            "temperature": fitted.temperature,
            "threshold": thresholds[0] if thresholds and not task.multilabel else thresholds,
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(RegressorMixin, Estimator[Model]):
    """One target or several.

    Parameters
    ----------
    loss : str, default="squared_error"
        "squared_error" predicts the mean, and so do "poisson" (counts), "tweedie" (amounts that
        are often 0) and "gamma" (amounts above 0). "absolute_error" predicts the median, "huber"
        a mean that wild targets hardly move, and "quantile" a quantile.
    quantile : float or list, default=0.5
        The level for loss="quantile". Several rising levels give [rows, levels] that never cross.
    tweedie_power : float, default=1.5
        Near 1 is like "poisson", and near 2 like "gamma".
    huber_delta : float or "auto", default="auto"
        Errors beyond this count linearly. "auto" is half the target's typical deviation.
    exposure_column : str, int or None, default=None
        A column of `X`, such as the years insured, that predictions are proportional to. The
        target is the row's total, and rows count in proportion to their exposure.
    series_column : str, int, list or None, default=None
        With `time_column`: what names a row's series, such as its shop. The score is compared
        with each series' latest value, and with its value a season earlier.
    season : int or None, default=None
        The time steps in a season. None is a day of hours, a week of days, or else a year.
    horizon : int or None, default=None
        With `time_column`: how many steps ahead forecasts are made. The model then gets each
        series' earlier targets, from that many steps back, and `predict` needs those as the related
        table "history".
    """

    loss: str = setting("squared_error", one_of(*(loss.name for loss in REGRESSION_LOSSES)))
    quantile: float | Sequence[float] = setting(0.5, FRACTION | _LEVELS)
    tweedie_power: float = setting(1.5, number("between 1 and 2", lambda x: 1 < x < 2))
    huber_delta: float | Literal["auto"] = setting("auto", POSITIVE | AUTO)
    exposure_column: str | int | None = setting(None, _COLUMN | NONE)
    series_column: str | int | Sequence[str | int] | None = setting(
        None, _COLUMN | list_of("a list of columns", _COLUMN.accepts) | NONE
    )
    season: int | None = setting(None, whole(2) | NONE)
    horizon: int | None = setting(None, whole(1) | NONE)

    def predict(self, X: Any, *, related: Given = None) -> Floats:
        """Return one value per row, or [rows, outputs] for several targets or quantiles."""
        found = self._predictions(X, related)
        return found if self._task.has_several_quantiles else flatten_single(found)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, related: Given = None) -> float:
        """Return R², or for quantiles the mean share of the pinball loss that is saved."""
        refuse_other_order(RowArguments(X, y, sample_weight))
        X = self.join(X, related)
        if (task := self._task).loss.predicts != "quantile":
            return float(super().score(X, y, sample_weight))
        found = self.predict(X)
        by_level = found.T if task.has_several_quantiles else [found]
        pairs = zip(by_level, np.ravel(task.loss.parameters), strict=True)
        scores = [
            d2_pinball_score(y, own, sample_weight=sample_weight, alpha=q) for own, q in pairs
        ]
        return float(np.mean(scores))

    def predict_interval(self, X: Any, coverage: float = 0.9, *, related: Given = None) -> Floats:
        """Return bounds [rows, 2] or [rows, targets, 2], which are wider where rows are harder.

        They hold that share of the targets of rows that are like the held-out ones.
        """
        table = self._table(X, related)
        with using_cores(self.n_jobs):
            return flatten_single(self._learned.bounds(table, coverage))

    @property
    def _task(self) -> Regression:
        task = self._learned.task
        assert isinstance(task, Regression)
        return task

    def _goal(self) -> Goal:
        if self.time_column is None and (
            self.series_column is not None or self.season or self.horizon
        ):
            raise InputError(
                "series_column, season and horizon describe rows over time. Set time_column."
            )
        return picked(RegressionGoal, self, loss=picked(LossSettings, self))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class Ranker(Estimator[Model]):
    """Orders the rows of each query by relevance. `scoring` also takes "ndcg" and "ndcg@K".

    Parameters
    ----------
    loss : "squared_error" or "listwise", default="squared_error"
        "listwise" is the cross-entropy between a softmax over a query's scores and its gains.
    """

    loss: Literal["squared_error", "listwise"] = setting(
        "squared_error", one_of("squared_error", "listwise")
    )

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        qid_val: Any = None,
        groups: Any = None,
        related: Mapping[str, Related] | None = None,
    ) -> Self:
        """Train on relevance grades of 0 or more. `qid` names each row's query, in any order.

        Queries are held out whole, or with their `groups` if those are given.
        """
        if X_val is not None:
            if qid is not None and qid_val is None:
                raise InputError("X_val needs qid_val, which names each validation row's query.")
            qid_val = or_one_query(qid_val, X_val)
        given = RowArguments(
            X, y, sample_weight, or_one_query(qid, X), qid if groups is None else groups
        )
        valid = RowArguments(X_val, y_val, sample_weight_val, qid_val, suffix="_val")
        return self._fit(given, valid, related)

    def predict(self, X: Any, *, related: Given = None) -> Floats:
        """Return a score per row. Within a query, higher is more relevant."""
        return self._predictions(X, related)[:, 0]

    def score(
        self, X: Any, y: Any, qid: Any = None, *, k: int | None = 10, related: Given = None
    ) -> float:
        """Return the mean NDCG at `k`, with gain 2**y - 1, of the queries with a relevant row."""
        refuse_other_order(RowArguments(X, y, query=qid))
        scores = self.predict(X, related=related)
        relevance = Targets.read(y, len(scores), type(self).__name__).numbers()[:, 0]
        query = read_groups(or_one_query(qid, X), "qid", len(scores))
        return ndcg(scores, relevance, query, k)

    def _goal(self) -> Goal:
        return picked(RankingGoal, self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


def or_one_query(qid: Any, X: Any) -> Any:
    if qid is not None:
        return qid
    warn("No qid was given, so all rows form one query.")
    return np.zeros(as_frame(X).n_rows, int)
