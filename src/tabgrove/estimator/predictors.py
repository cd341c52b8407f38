"""What makes an estimator a classifier, a regressor or a ranker."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from tabgrove.arrays import Array, Floats
from tabgrove.errors import InputError, InputWarning
from tabgrove.estimator.supervised import Estimator
from tabgrove.fitting.rows import RowArguments
from tabgrove.model.calibration import fit_temperature
from tabgrove.model.decisions import THRESHOLD, tuned_threshold
from tabgrove.model.fitted import Fitted
from tabgrove.model.intervals import Intervals
from tabgrove.settings import FLAG, FRACTION, MAPPING, NOT_NEGATIVE, Rule, one_of
from tabgrove.table.cells import to_level
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import listing
from tabgrove.targets import metrics
from tabgrove.targets.samples import Sample, read_groups
from tabgrove.targets.scoring import flatten_single
from tabgrove.targets.tasks import Classification, Ranking, Regression, Targets, Task


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, Estimator):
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
        such as {"false_positive": 1, "false_negative": 5}. None predicts the likeliest class.
        See `threshold_`.
    positive_class : label or None, default=None
        The class that `threshold` is about. Of two, None means the second in `classes_`.
    """

    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    calibrate: bool = True
    threshold: float | str | Mapping[str, float] | None = None
    positive_class: Any = None

    _rules: ClassVar[dict[str, Rule]] = {
        "class_weight": MAPPING | one_of("balanced", None),
        "calibrate": FLAG,
        "threshold": THRESHOLD,
    }

    def predict_proba(self, X: Any) -> Floats:
        """[rows, classes], in the order of `classes_`."""
        return self._predictions(X)

    def predict(self, X: Any) -> Array:
        """Each row's label, by `threshold` if set; for several labels, 0 or 1 each."""
        task = self._model.task
        assert isinstance(task, Classification)
        return task.decide(self._predictions(X))

    def _learn_task(self, targets: Targets, weight: Floats) -> Task:
        return Classification.learn(targets, weight)

    def _class_weights(self, task: Task, y: Array) -> Floats | float:
        assert isinstance(task, Classification)
        if self.class_weight is None:
            return 1.0
        if task.multilabel:
            raise InputError(
                "class_weight does not apply to multi-label targets. Use sample_weight."
            )
        if not isinstance(self.class_weight, Mapping):
            return np.asarray(1 / np.where(task.baseline > 0, task.baseline, 1)[y])
        labels = [to_level(label) for label in task.classes.tolist()]
        given = {to_level(label): weight for label, weight in self.class_weight.items()}
        for label, weight in given.items():
            # A fold of an outer search may lack a rare class, so that alone is no mistake.
            if label not in labels and not set(labels) <= set(given):
                raise InputError(
                    f"class_weight names {label!r}, but the classes are {listing(labels)}."
                )
            if not NOT_NEGATIVE.accepts(weight):
                raise InputError(
                    f"class_weight for {label!r} must be {NOT_NEGATIVE.wanted}; got {weight!r}."
                )
        return np.array([given.get(label, 1.0) for label in labels], float)[y]

    def _fit_temperature(self, task: Task, raw: Floats, sample: Sample) -> float:
        return fit_temperature(task, raw, sample) if self.calibrate and len(sample) else 1.0

    def _check_task(self, task: Task, *, holds_out: bool) -> None:
        self._positive(task)
        if isinstance(self.threshold, str | Mapping) and not holds_out:
            raise InputError(
                "A threshold is tuned on held-out rows. Give a number, or a validation."
            )

    def _positive(self, task: Task) -> int | None:
        assert isinstance(task, Classification)
        labels = [to_level(label) for label in task.classes.tolist()]
        if task.multilabel and self.positive_class is not None:
            raise InputError("positive_class does not apply to multi-label targets. Leave it out.")
        if task.multilabel or (self.threshold is None and self.positive_class is None):
            return None
        if self.positive_class is None and len(labels) == 2:
            return 1
        if self.positive_class is None or to_level(self.positive_class) not in labels:
            raise InputError(
                f"positive_class must be one of {listing(labels)}; got {self.positive_class!r}."
            )
        return labels.index(to_level(self.positive_class))

    def _conclude(self, fitted: Fitted, held_out: Sample, raw: Floats) -> Fitted:
        task, goal, thresholds = fitted.task, self.threshold, None
        assert isinstance(task, Classification)
        positive = self._positive(task)
        if goal is not None:
            chances, truth = task.respond(raw), held_out.y == (1 if task.multilabel else positive)
            pairs = (
                zip(chances.T, truth.T, strict=True)
                if task.multilabel
                else [(chances[:, positive], truth)]
            )
            thresholds = [
                tuned_threshold(goal, own, is_positive, held_out.weight)
                if isinstance(goal, str | Mapping)
                else float(goal)
                for own, is_positive in pairs
            ]
        return replace(fitted, task=replace(task, positive=positive, thresholds=thresholds))

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        assert isinstance(fitted.task, Classification)
        self.classes_ = fitted.task.classes
        self.temperature_ = fitted.temperature
        thresholds = fitted.task.thresholds
        self.threshold_ = thresholds if fitted.task.multilabel or not thresholds else thresholds[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.target_tags.multi_output = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(RegressorMixin, Estimator):
    """One target or several.

    Parameters
    ----------
    loss : "squared_error", "absolute_error", "poisson" or "quantile", default="squared_error"
        These predict the mean, the median, the mean of a count, and a quantile.
    quantile : float, default=0.5
        The level for loss="quantile".
    """

    loss: Literal["squared_error", "absolute_error", "poisson", "quantile"] = "squared_error"
    quantile: float = 0.5

    _rules: ClassVar[dict[str, Rule]] = {
        "loss": one_of("squared_error", "absolute_error", "poisson", "quantile"),
        "quantile": FRACTION,
    }

    def predict(self, X: Any) -> Floats:
        """[rows], or [rows, targets] for several targets."""
        return flatten_single(self._predictions(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Lower and upper bounds, [rows, 2] or [rows, targets, 2], wider where rows are harder.

        They hold that share of the targets of rows that are like the held-out ones.
        """
        table = self._table(X)
        with self._threads():
            return flatten_single(self._model.bounds(table, coverage))

    def _learn_task(self, targets: Targets, weight: Floats) -> Task:
        return Regression.learn(targets, weight, self.loss, self.quantile)

    def _conclude(self, fitted: Fitted, held_out: Sample, raw: Floats) -> Fitted:
        assert isinstance(fitted.task, Regression)
        found = fitted.task.standardise(fitted.task.respond(raw))

        def of_target(i: int) -> Intervals:
            errors = held_out.y[:, i] - found[:, i]
            return Intervals.fit(held_out, found[:, i], errors, fitted.importances, fitted.seed)

        targets = range(fitted.task.n_outputs if len(held_out) else 0)
        return replace(fitted, intervals=[of_target(i) for i in targets])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class Ranker(Estimator):
    """Orders the rows of each query by relevance. `scoring` also takes "ndcg" and "ndcg@K".

    Parameters
    ----------
    loss : "squared_error" or "listwise", default="squared_error"
        "listwise" is the cross-entropy between a softmax over a query's scores and its gains.
    """

    loss: Literal["squared_error", "listwise"] = "squared_error"

    _rules: ClassVar[dict[str, Rule]] = {"loss": one_of("squared_error", "listwise")}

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
        return self._fit(given, valid)

    def predict(self, X: Any) -> Floats:
        """A score per row; within a query, higher is more relevant."""
        return self._predictions(X)[:, 0]

    def score(self, X: Any, y: Any, qid: Any = None, *, k: int | None = 10) -> float:
        """NDCG at `k`, with gain 2**y - 1, averaged over the queries that have a relevant row."""
        scores = self.predict(X)
        relevance = Targets.read(y, len(scores), type(self).__name__).numbers()[:, 0]
        query = read_groups(or_one_query(qid, X), "qid", len(scores))
        return metrics.ndcg(scores, relevance, query, k)

    def _learn_task(self, targets: Targets, weight: Floats) -> Task:
        return Ranking.learn(targets, weight, self.loss)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


def or_one_query(qid: Any, X: Any) -> Any:
    if qid is not None:
        return qid
    warnings.warn("No qid was given, so all rows form one query.", InputWarning, stacklevel=3)
    return np.zeros(as_frame(X).n_rows, int)
