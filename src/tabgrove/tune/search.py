"""The search as a scikit-learn estimator."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tabgrove.errors import InputError, InputWarning, gathered, warn
from tabgrove.estimator.internals import family_of
from tabgrove.estimator.supervised import AnyEstimator, Estimator
from tabgrove.fitting.rows import RowArguments
from tabgrove.losses.catalogue import LOSS_SETTINGS
from tabgrove.model.bags import predict_raw
from tabgrove.related.given import Given, Related
from tabgrove.rules import FLAG, MAPPING, NONE, PATH, POSITIVE, SEED, TEXT, Rule, whole
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.messages import tell
from tabgrove.runtime.threads import count_threads, using_cores
from tabgrove.settings import check_names, check_settings, setting
from tabgrove.targets import splits
from tabgrove.targets.scoring import make_score
from tabgrove.targets.tasks import Regression
from tabgrove.tune.folds import Folds, fit_fold
from tabgrove.tune.trials import Study

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

_ESTIMATOR = Rule("one of tabgrove's estimators", lambda x: isinstance(x, Estimator))
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_OF_SCALE = ("class_weight", *LOSS_SETTINGS)
_OF_QUESTION = ("exposure_column", "time_column", "horizon", "positive_class")
_REFIT_SHARE = 0.25  # of a time limit


def _best_has(name: str) -> Callable[[OptunaSearch], bool]:
    return lambda search: hasattr(search.estimator, name)


@dataclass(eq=False, repr=False)
class OptunaSearch(MetaEstimatorMixin, BaseEstimator):
    """Searches an estimator's settings by cross-validation, and fits the best on all rows.

    Parameters
    ----------
    estimator : one of tabgrove's estimators
        Its own settings are the first trial, and its `scoring` or else its own loss scores
        every trial, also one with another `loss` or `class_weight`.
    space : dict or None, default=None
        By setting: a list of choices, (low, high) or (low, high, "log"). None is the family's.
    n_trials : int or None, default=30
        In all, with those of a study that is resumed. None goes on until `time_limit`.
    time_limit : float or None, default=None
        Seconds. A quarter of them is kept for the last fit.
    cv : int or splitter, default=3
        Trials that are behind after a fold are pruned.
    study : path or None, default=None
        A journal file. The same search, started again, goes on from there.
    refit : bool, default=True
    cluster : str or None, default=None
        Run the trials as Ray tasks: "local" starts a Ray, and an address joins one.
    random_state : int, RandomState or None, default=None
    verbose : int, default=1

    Examples
    --------
    >>> from tabgrove import LinearRegressor, OptunaSearch
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> search = OptunaSearch(LinearRegressor(), space={"penalty": [1.0, 10.0]}, n_trials=3)
    >>> len(search.fit(X, y).trials_)
    3
    """

    estimator: AnyEstimator = field(metadata={"rule": _ESTIMATOR})
    space: Mapping[str, Any] | None = setting(None, MAPPING | NONE)
    n_trials: int | None = setting(30, whole(1) | NONE)
    time_limit: float | None = setting(None, POSITIVE | NONE)
    cv: int | splits.Splitter = setting(3, whole(2) | Rule("a splitter", splits.is_splitter))
    study: str | os.PathLike[str] | None = setting(None, PATH | NONE)
    refit: bool = setting(True, FLAG)
    cluster: str | None = setting(None, TEXT | NONE)
    random_state: int | np.random.RandomState | None = setting(None, SEED)
    verbose: int = setting(1, whole(0) | FLAG)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        qid: Any = None,
        related: Mapping[str, Related] | None = None,
    ) -> Self:
        """Sets `best_params_`, `best_score_`, `best_estimator_`, `trials_` and `study_`."""
        check_settings(self)
        check_settings(self.estimator)
        space, family = self._space(), family_of(self.estimator)
        if self.time_limit is not None:
            family.warm_up()
        deadline = Deadline.after(self.time_limit)
        with gathered() as told:
            given = RowArguments(X, y, sample_weight, qid, groups)
            folds = Folds.with_related(self.estimator, given, related, self.cv)
        _warn_of(told)  # before the search, so that none is wasted on a leak
        own = self.estimator.get_params() | {"n_jobs": None, "verbose": 0}
        described = [type(self.estimator).__name__, repr(own), repr(space)]
        described = [_ADDRESS.sub("", each) for each in described]  # or no search would resume
        name = joblib.hash([described, folds.whole.everything.arrays(), folds.splits])
        study = Study(self.study, name, space, check_random_state(self.random_state).randint(2**31))
        n_cores, on_gpu = count_threads(self.estimator.n_jobs), family.trains_on_gpu()
        with cluster.connected(self.cluster, n_cores, on_gpu=on_gpu):
            deadline = cluster.warm_up(family.warm_up, family.start_device, deadline)
            searching = deadline.share(1 - _REFIT_SHARE * self.refit)
            score = partial(_score_fold, self.estimator, self._judge(space), folds)
            self.study_ = study.run(score, len(folds.splits), self.n_trials, searching, self._tell)
            self.best_score_ = self.study_.best_value
            self.best_params_ = study.settings_of(self.study_.best_trial)
            self.trials_ = pd.DataFrame(
                {"state": t.state.name.lower(), "score": t.value, **study.settings_of(t)}
                for t in self.study_.trials
            ).rename_axis("trial")
            if self.refit:
                best = clone(self.estimator).set_params(**self.best_params_)
                if self.time_limit is not None:
                    best.time_limit = max(deadline.seconds_left(), _REFIT_SHARE * self.time_limit)
                extras = {"groups": groups, "related": related} | (
                    {} if qid is None else {"qid": qid}
                )
                with gathered() as again:
                    self.best_estimator_ = best.fit(X, y, sample_weight, **extras)
                _warn_of([each for each in again if str(each) not in map(str, told)])
        return self

    def predict(self, X: Any, *, related: Given = None) -> Any:
        return self._best.predict(X, related=related)

    @available_if(_best_has("predict_proba"))
    def predict_proba(self, X: Any, *, related: Given = None) -> Any:
        return self._best.predict_proba(X, related=related)

    @available_if(_best_has("predict_interval"))
    def predict_interval(self, X: Any, coverage: float = 0.9, *, related: Given = None) -> Any:
        return self._best.predict_interval(X, coverage, related=related)

    def score(self, X: Any, y: Any, **keywords: Any) -> float:
        """The best estimator's own `score`."""
        return float(self._best.score(X, y, **keywords))

    @property
    def classes_(self) -> Any:
        return self._best.classes_

    @property
    def n_features_in_(self) -> int:
        return int(self._best.n_features_in_)

    @property
    def _best(self) -> AnyEstimator:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _space(self) -> Mapping[str, Any]:
        if self.n_trials is None and self.time_limit is None:
            raise InputError("The search would never end. Give n_trials or time_limit.")
        space = self.space or family_of(self.estimator).search_space
        if not space:
            raise InputError("A blend has no settings to tune. Tune one family, or give a space.")
        check_names(type(self.estimator), space, "space")
        barred = [name for name in space if name in _OF_QUESTION]
        levels = [*space.get("quantile", []), getattr(self.estimator, "quantile", 0)]
        if barred := barred + ["quantile"] * ("quantile" in space and any(map(np.ndim, levels))):
            raise InputError(
                f"space has {barred[0]}, which changes what is predicted or scored, so the trials "
                "could not be compared. Set it on the estimator."
            )
        return space

    def _judge(self, space: Mapping[str, Any]) -> AnyEstimator:
        """Return the settings by which all trials are scored alike."""
        judge = clone(self.estimator)
        if hasattr(judge, "class_weight") and (
            "class_weight" in space or judge.scoring is not None
        ):
            judge.set_params(class_weight=None)
        return judge

    def _tell(self, trial: FrozenTrial) -> None:
        if self.verbose:
            state = trial.state.name.lower()
            result = f"{trial.value:.5g}" if state == "complete" else state
            tell(f"Trial {trial.number}: {result}")

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)


def _warn_of(found: list[InputWarning]) -> None:
    for each in found:
        warn(str(each), type(each))


def _score_fold(
    estimator: AnyEstimator,
    judge: AnyEstimator,
    folds: Folds,
    changes: dict[str, Any],
    fold: int,
    deadline: Deadline,
) -> float:
    """Fit the changed estimator, and score it by the judge's loss or scorer and weights."""
    model = clone(estimator).set_params(
        **changes | {"verbose": 0, "cluster": None, "checkpoint": None}
    )
    if model.n_bags == "auto":  # bags hardly change which settings are best
        model.set_params(n_bags=1)
    if (seconds := deadline.seconds_left()) < (model.time_limit or np.inf):
        model.set_params(time_limit=seconds)
    check_settings(model)
    if "column_kinds" in changes:
        with gathered():
            folds = replace(folds, whole=Folds.of(model, folds.given, len(folds.splits)).whole)
    rows, sample = folds.read(model, fold)
    fitted = fit_fold(model, rows)
    with using_cores(model.n_jobs):
        raw = predict_raw(fitted.bags, sample.table) / fitted.temperature
    raw += np.asarray(fitted.task.shifts or 0)

    is_alike = all(
        repr(getattr(judge, x, None)) == repr(getattr(model, x, None)) for x in _OF_SCALE
    )
    task = fitted.task.unshifted()
    if is_alike or task.kind == "ranking":
        return make_score(judge.scoring, task, sample)(raw)
    judged, sample = folds.read(judge, fold)
    if isinstance(judged.task, Regression):
        task, raw = judged.task, judged.task.raw_for(task.respond(raw))
    return make_score(judge.scoring, task, sample)(raw)
