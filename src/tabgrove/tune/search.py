"""The search as a scikit-learn estimator."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.utils import check_random_state, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from tabgrove import settings
from tabgrove.errors import InputError
from tabgrove.estimator import registry
from tabgrove.estimator.supervised import Estimator
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.threads import count_threads
from tabgrove.settings import FLAG, MAPPING, NONE, POSITIVE, TEXT, Rule, whole
from tabgrove.targets import splits
from tabgrove.tune.folds import Folds
from tabgrove.tune.spaces import SPACES
from tabgrove.tune.trials import Study

_REFIT_SHARE = 0.25  # of a time limit


def _best_has(name: str) -> Callable[[Any], bool]:
    return lambda search: hasattr(search.estimator, name)


@dataclass(eq=False, repr=False)
class OptunaSearch(MetaEstimatorMixin, BaseEstimator):
    """Searches an estimator's settings by cross-validation, and fits the best on all rows.

    Parameters
    ----------
    estimator : one of tabgrove's estimators
        Its own settings are the first trial, and its `scoring` is what the search maximises.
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
    """

    estimator: Any
    space: Mapping[str, Any] | None = None
    n_trials: int | None = 30
    time_limit: float | None = None
    cv: Any = 3
    study: str | os.PathLike[str] | None = None
    refit: bool = True
    cluster: str | None = None
    random_state: Any = None
    verbose: int = 1

    _rules: ClassVar[dict[str, Rule]] = {
        "estimator": Rule("one of tabgrove's estimators", lambda x: isinstance(x, Estimator)),
        "space": MAPPING | NONE,
        "n_trials": whole(1) | NONE,
        "time_limit": POSITIVE | NONE,
        "cv": whole(2) | Rule("a splitter", splits.is_splitter),
        "study": settings.PATH | NONE,
        "refit": FLAG,
        "cluster": TEXT | NONE,
        "random_state": settings.SEED,
        "verbose": whole(0) | FLAG,
    }

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, qid: Any = None
    ) -> Self:
        """Sets `best_params_`, `best_score_`, `best_estimator_`, `trials_` and `study_`."""
        settings.check_settings(self)
        settings.check_settings(self.estimator)
        space = self._space()
        if self.time_limit is not None:
            self.estimator._compile()
        deadline, seed = (
            Deadline.after(self.time_limit),
            check_random_state(self.random_state).randint(2**31),
        )
        folds = Folds.of(self.estimator, X, y, sample_weight, groups, qid, self.cv)
        own = self.estimator.get_params() | {"n_jobs": None, "verbose": 0}
        name = joblib.hash([type(self.estimator).__name__, repr(own), repr(space), folds])
        study = Study(self.study, name, space, seed)
        searching = deadline.share(1 - _REFIT_SHARE * self.refit)
        with cluster.connected(self.cluster, count_threads(self.estimator.n_jobs)):
            self.study_ = study.run(
                partial(_score_fold, self.estimator, folds),
                len(folds),
                self.n_trials,
                searching,
                self._tell,
            )
            self.best_score_ = self.study_.best_value
            self.best_params_ = study.settings_of(self.study_.best_trial)
            self.trials_ = pd.DataFrame(
                {"state": t.state.name.lower(), "score": t.value, **study.settings_of(t)}
                for t in self.study_.trials
            ).rename_axis("trial")
            if self.refit:
                best = clone(self.estimator).set_params(**self.best_params_)
                if self.time_limit is not None:
                    best.set_params(
                        time_limit=max(deadline.seconds_left(), _REFIT_SHARE * self.time_limit)
                    )
                extras = {"groups": groups} | ({} if qid is None else {"qid": qid})
                self.best_estimator_ = best.fit(X, y, sample_weight, **extras)
        return self

    def predict(self, X: Any) -> Any:
        return self._best.predict(X)

    @available_if(_best_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        return self._best.predict_proba(X)

    @available_if(_best_has("predict_interval"))
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        return self._best.predict_interval(X, coverage)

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
    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _space(self) -> Mapping[str, Any]:
        if self.n_trials is None and self.time_limit is None:
            raise InputError("The search would never end. Give n_trials or time_limit.")
        space = self.space or SPACES.get(registry.family_of(self.estimator) or "")
        if space is None:
            raise InputError("A blend has no settings to tune. Tune one family, or give a space.")
        settings.with_settings(type(self.estimator), dict.fromkeys(space), "space")
        return space

    def _tell(self, trial: Any) -> None:
        if self.verbose:
            result = (
                trial.state.name.lower() if trial.state.name != "COMPLETE" else f"{trial.value:.5g}"
            )
            print(f"Trial {trial.number}: {result}", file=sys.stderr, flush=True)

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)


def _score_fold(
    estimator: Any, folds: Folds, changes: dict[str, Any], fold: int, deadline: Deadline
) -> float:
    model = clone(estimator).set_params(
        **changes | {"verbose": 0, "cluster": None, "checkpoint": None}
    )
    if model.n_bags == "auto":  # bags hardly change which settings are best
        model.set_params(n_bags=1)
    if (seconds := deadline.seconds_left()) < (model.time_limit or np.inf):
        model.set_params(time_limit=seconds)
    return folds.score(folds.fit(model, fold), fold)
