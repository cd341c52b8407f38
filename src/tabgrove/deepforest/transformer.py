"""Multi-grained scanning as a scikit-learn transformer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import type_of_target

from tabgrove.arrays import Array, Floats
from tabgrove.deepforest.holdout import Holdout
from tabgrove.deepforest.images import flattened, with_shared_scales
from tabgrove.deepforest.objective import vector_size
from tabgrove.deepforest.scanning import SCAN_KINDS, Scan, ScanPlan
from tabgrove.deepforest.settings import ScanSettings
from tabgrove.errors import InputError
from tabgrove.estimator.base import Learner
from tabgrove.fitting.goals import Goal
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import ColumnReader, RowArguments, read_rows
from tabgrove.losses.base import LossSettings
from tabgrove.rules import JOBS, SEED, one_of
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.threads import using_cores
from tabgrove.settings import check_settings, picked, setting
from tabgrove.storage.state import State
from tabgrove.table.frames import Frame, as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import Table
from tabgrove.targets.given import Targets
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Classification, Regression, Task

_CLASS_TARGETS = ("binary", "multiclass", "multilabel-indicator")


@dataclass(frozen=True)
class _Scanned:
    schema: Schema
    task: Task
    scan: Scan

    def to_state(self) -> State:
        return {name: part.to_state() for name, part in vars(self).items()}


@dataclass(frozen=True)
class _ScanReader(ColumnReader, Goal):
    """How the scanner reads its columns and its targets."""

    settings: ScanSettings
    task: str

    def learn_schema(self, frame: Frame, kinds: Mapping[str | int, str] | None) -> Schema:
        return with_shared_scales(Schema.learn(frame), self.shaped(frame.n_columns))

    def shaped(self, n_columns: int) -> ScanSettings:
        """Return the settings with an `input_shape`. Without one, a row is one sequence."""
        length = max(1, n_columns // self.settings.n_channels)
        return replace(self.settings, input_shape=self.settings.input_shape or (length,))

    def learn_task(self, targets: Targets, weight: Floats) -> Task:
        regression = self.task == "regression"
        if self.task == "auto" and targets.values.dtype.kind in "iuf":
            numbers = targets.numbers()
            regression = type_of_target(numbers) not in _CLASS_TARGETS
            if not regression and len(np.unique(numbers)) > max(100, len(numbers) / 2):
                raise InputError("y could be classes or amounts. Set task to say which.")
        if regression:
            return Regression.learn(targets, weight, LossSettings())
        return Classification.learn(targets, weight)


@dataclass(kw_only=True, eq=False, repr=False)
class MultiGrainedScanner(ScanSettings, TransformerMixin, Learner[_Scanned]):
    """Describes each sequence or image by the class vectors of its windows.

    `fit_transform` describes a row only by trees that saw none of its windows, so it differs from
    `fit` and then `transform`, and is the one to train a later model on. Without an `input_shape`,
    a row is one sequence.

    Parameters
    ----------
    task : "auto", "classification" or "regression", default="auto"
        "auto" takes text and whole numbers as classes.
    n_jobs : int or None, default=None
    random_state : int, RandomState or None, default=None

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from tabgrove import MultiGrainedScanner
    >>> X, y = load_digits(n_class=2, return_X_y=True)
    >>> scanner = MultiGrainedScanner(input_shape=(8, 8), windows=[7], scan_trees=5)
    >>> len(scanner.fit(X, y).transform(X[:3]))
    3
    """

    task: Literal["auto", "classification", "regression"] = setting(
        "auto", one_of("auto", "classification", "regression")
    )
    n_jobs: int | None = setting(None, JOBS)
    random_state: int | np.random.RandomState | None = setting(None, SEED)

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
        schema, frame = self._learned.schema, as_frame(flattened(X, self))
        return self._vectors(schema.encode(frame, type(self).__name__), None)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        names = [
            f"grain{number}_{kind}_pool{pool}_{output}"
            for number, grain in enumerate(self._learned.scan.grains)
            for kind in SCAN_KINDS
            for pool in range(grain.n_pools)
            for output in self._learned.task.output_names
        ]
        return np.array(names, object)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Sample, Holdout]:
        check_settings(self)
        reader = _ScanReader(picked(ScanSettings, self), self.task)
        given = RowArguments(flattened(X, self), y, sample_weight, groups=groups)
        rows = read_rows(given, reader, FitOptions(name=type(self).__name__, goal=reader))
        n_rows, train = len(rows.everything), rows.everything.weighted_rows()
        plan = ScanPlan.of(reader.shaped(len(rows.schema.names)), n_rows)
        plan.require_room(n_rows, vector_size(rows.task), bytes_per_feature=8)
        seed = check_random_state(self.random_state).randint(2**31)
        with using_cores(self.n_jobs):
            scan, holdout = Scan.fit(plan, rows.task, train, seed, Deadline())
        self._adopt(_Scanned(rows.schema, rows.task, scan))
        return train, holdout

    def _load(self, state: State) -> _Scanned:
        schema, task = Schema.from_state(state["schema"]), Task.from_state(state["task"])
        return _Scanned(
            schema, task, Scan.from_state(state["scan"], schema.layout, vector_size(task))
        )

    def _attributes(self, fitted: _Scanned) -> State:
        grains = fitted.scan.grains
        n_out = len(SCAN_KINDS) * vector_size(fitted.task) * sum(each.n_pools for each in grains)
        shown = {"n_features_out": n_out, "grains": [grain.describe() for grain in grains]}
        return super()._attributes(fitted) | shown

    def _vectors(self, table: Table, holdout: Holdout | None) -> Floats:
        with using_cores(self.n_jobs):
            found = np.hstack(
                [v for grain in self._learned.scan.vectors(table, holdout) for v in grain]
            )
        if isinstance(self._learned.task, Regression):
            in_units = self._learned.task.decode(found.reshape(-1, self._learned.task.n_outputs))
            return in_units.reshape(found.shape).astype(np.float32)
        return found

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
