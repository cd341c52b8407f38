"""Multi-grained scanning as a scikit-learn transformer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from tabgrove import settings
from tabgrove.arrays import Array, Floats
from tabgrove.deepforest.holdout import Holdout
from tabgrove.deepforest.objective import vector_size
from tabgrove.deepforest.scanning import SCAN_KINDS, Scan
from tabgrove.deepforest.settings import ScanSettings
from tabgrove.errors import InputError
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.threads import count_threads, thread_budget
from tabgrove.settings import JOBS, SEED, Rule, one_of
from tabgrove.table.schema import Schema
from tabgrove.table.table import Table
from tabgrove.targets.samples import Sample, read_groups, read_weights
from tabgrove.targets.tasks import Classification, Regression, Targets, Task


@dataclass(kw_only=True, eq=False, repr=False)
class MultiGrainedScanner(ScanSettings, TransformerMixin, BaseEstimator):
    """Describes each sequence or image by the class vectors of its windows.

    `fit_transform` describes a row only by trees that saw none of its windows, so it differs from
    `fit` and then `transform`, and is the one to train a later model on. Without an `input_shape`,
    a row is one sequence. `help(DeepForestClassifier)` describes the scanning settings.

    Parameters
    ----------
    task : "auto", "classification" or "regression", default="auto"
        "auto" takes text and whole numbers as classes.
    n_jobs : int or None, default=None
    random_state : int, RandomState or None, default=None
    """

    task: Literal["auto", "classification", "regression"] = "auto"
    n_jobs: int | None = None
    random_state: Any = None

    _rules: ClassVar[dict[str, Rule]] = {
        "task": one_of("auto", "classification", "regression"),
        "n_jobs": JOBS,
        "random_state": SEED,
    }

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Rows with equal `groups` are held out together."""
        self._fit(X, y, sample_weight, groups)
        return self

    def fit_transform(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> Floats:
        """Held-out class vectors, [rows, features]."""
        train, holdout = self._fit(X, y, sample_weight, groups)
        out = np.empty((len(train.table), self.n_features_out_), np.float32)
        out[train.rows] = self._vectors(train.own_table(), holdout)
        weightless = np.setdiff1d(np.arange(len(out)), train.rows)
        out[weightless] = self._vectors(train.table.take(weightless), None)
        return out

    def transform(self, X: Any) -> Floats:
        """[rows, features], by grain, forest, pool of windows and class."""
        check_is_fitted(self)
        return self._vectors(self._schema.encode(self._as_frame(X), type(self).__name__), None)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        check_is_fitted(self)
        names = [
            f"grain{number}_{kind}_pool{pool}_{output}"
            for number, grain in enumerate(self._scan.grains)
            for kind in SCAN_KINDS
            for pool in range(grain.n_pools)
            for output in self._task.output_names
        ]
        return np.array(names, object)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Sample, Holdout]:
        settings.check_settings(self)
        frame = self._as_frame(X)
        schema = Schema.learn(frame)
        shape = self.input_shape or (max(1, frame.n_columns // self.n_channels),)
        shaped = type(self)(**self.get_params() | {"input_shape": shape})
        schema, plan = shaped._scanned_schema(schema), shaped._scan_plan(frame.n_rows)
        targets = Targets.read(y, frame.n_rows, type(self).__name__)
        weight = read_weights(sample_weight, "sample_weight", frame.n_rows)
        task = self._learn_task(targets, weight)
        train = Sample(
            schema.encode(frame), np.arange(frame.n_rows), task.encode(targets),
            (weight / weight[weight > 0].mean()).astype(np.float32),
            group=None if groups is None else read_groups(groups, "groups", frame.n_rows),
        ).weighted_rows()  # fmt: skip
        plan.require_room(frame.n_rows, vector_size(task), bytes_per_feature=8)
        seed = check_random_state(self.random_state).randint(2**31)
        with thread_budget(count_threads(self.n_jobs)):
            self._scan, holdout = Scan.fit(plan, task, train, seed, Deadline())
        self._schema, self._task, self.n_features_in_ = schema, task, frame.n_columns
        self.n_features_out_ = sum(plan.n_features(vector_size(task)))
        self.grains_ = plan.describe()
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array(schema.names, object)
        return train, holdout

    def _learn_task(self, targets: Targets, weight: Floats) -> Task:
        regression = self.task == "regression"
        if self.task == "auto" and targets.values.dtype.kind in "iuf":
            numbers = targets.numbers()
            regression = type_of_target(numbers) not in _CLASS_TARGETS
            if not regression and len(np.unique(numbers)) > max(100, len(numbers) / 2):
                raise InputError("y could be classes or amounts. Set task to say which.")
        if regression:
            return Regression.learn(targets, weight, "squared_error")
        return Classification.learn(targets, weight)

    def _vectors(self, table: Table, holdout: Holdout | None) -> Floats:
        with thread_budget(count_threads(self.n_jobs)):
            found = np.hstack([v for grain in self._scan.vectors(table, holdout) for v in grain])
        if isinstance(self._task, Regression):
            in_units = self._task.decode(found.reshape(-1, self._task.n_outputs))
            return in_units.reshape(found.shape).astype(np.float32)
        return found

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


_CLASS_TARGETS = ("binary", "multiclass", "multilabel-indicator")
