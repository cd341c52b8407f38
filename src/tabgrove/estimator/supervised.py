"""The contract that every estimator keeps. A family adds its settings and fits one member."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from tabgrove import settings
from tabgrove.arrays import Array, Floats
from tabgrove.errors import InputError
from tabgrove.estimator import registry
from tabgrove.estimator.base import CommonSettings
from tabgrove.fitting import bagging
from tabgrove.fitting.bagging import Bag, Run
from tabgrove.fitting.rows import RowArguments
from tabgrove.fitting.training import Training
from tabgrove.fitting.validation import Validation
from tabgrove.model.bags import BagJob, BagModel, FitBag, FitPlan
from tabgrove.model.drift import warn_of_leaks
from tabgrove.model.explanation import Explanation
from tabgrove.model.fitted import Fitted, save_state
from tabgrove.reading.sources import FileTable
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline, winding_up_on_interrupt
from tabgrove.settings import AUTO, FLAG, FRACTION, NONE, TEXT, Rule, whole
from tabgrove.table.frames import Frame, as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import Layout, Table
from tabgrove.targets import splits
from tabgrove.targets.samples import Sample, read_groups, read_weights
from tabgrove.targets.scoring import make_score
from tabgrove.targets.tasks import Targets, Task


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(CommonSettings, ABC):
    """Settings that all families share.

    Parameters
    ----------
    n_bags : int or "auto", default="auto"
        Models that are trained on different folds and averaged. Fit and prediction time grow
        with it. See `n_bags_`.
    validation : "auto", float, splitter or None, default="auto"
        The rows that each bag holds out, to stop on and to calibrate with. "auto" is one fold
        per bag, or 15% for a single bag. A scikit-learn splitter gives one bag per split. None
        trains on all rows for a fixed length. `X_val` in `fit` overrides this.
    time_column : str, int or None, default=None
        Hold out the latest rows by this column instead of random ones.
    refit : bool or "auto", default="auto"
        Train every bag again on all rows, for the length that validation found. This doubles
        the time. "auto" does so with a `time_column`, whose newest rows would otherwise go unused.
    scoring : str, scorer or None, default=None
        What stopping maximises. None is the task's own loss.
    warm_start : bool, default=False
        Continue from the fitted model, keeping its columns, classes and scaling.
    checkpoint : path or None, default=None
        A folder for the work in progress. The same fit, started again, goes on from there.
    cluster : str or None, default=None
        Fit the bags as Ray tasks: "local" starts a Ray, and an address joins one.
    """

    n_bags: int | Literal["auto"] = "auto"
    validation: Any = "auto"
    time_column: str | int | None = None
    refit: bool | Literal["auto"] = "auto"
    scoring: Any = None
    warm_start: bool = False
    checkpoint: str | os.PathLike[str] | None = None
    cluster: str | None = None

    _validates_itself: ClassVar[bool] = False  # its members come back `SelfValidated`
    _rules: ClassVar[dict[str, Rule]] = {
        "n_bags": whole(1) | AUTO,
        "validation": FRACTION | Rule("a splitter", splits.is_splitter) | AUTO | NONE,
        "time_column": TEXT | whole(0) | NONE,
        "refit": FLAG | AUTO,
        "scoring": TEXT | Rule("a scorer", callable) | NONE,
        "warm_start": FLAG,
        "checkpoint": settings.PATH | NONE,
        "cluster": TEXT | NONE,
    }

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
    ) -> Self:
        """Train on a table as it is.

        With `X_val` and `y_val`, every bag trains on all of `X` and stops on those rows.
        Rows with equal `groups` are always held out together. If `X` is from `scan_table`, then
        `y`, `sample_weight` and `groups` are names of its columns.
        """
        valid = RowArguments(X_val, y_val, sample_weight_val, suffix="_val")
        return self._fit(RowArguments(X, y, sample_weight, groups=groups), valid)

    def explain(self, X: Any) -> Explanation:
        """Each column's contribution to each row's prediction."""
        fitted, frame = self._model, self._as_frame(X)
        table = fitted.encode(frame, type(self).__name__)
        with self._threads():
            return fitted.explain(table, frame)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `tabgrove.load` reads. An earlier file survives a failed write."""
        save_state(self, self._model.to_state(), path)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its reading of the raw columns, for onnxruntime."""
        registry.exporter().write_onnx(self._model, path)

    # What a family provides.

    def _member_fitter(self, plan: FitPlan) -> tuple[FitBag, dict[str, Any]]:
        """What fits one member, from any thread, and what each "auto" setting came to."""
        raise NotImplementedError

    @classmethod
    @abstractmethod
    def _member_from_state(cls, state: dict[str, Any], layout: Layout, n_outputs: int) -> BagModel:
        """Rebuild a member, raising ValueError for anything that a kernel could trip over."""

    def _prepare(self) -> None:
        """Do one-off work, such as imports, before the clock starts."""
        if self.time_limit is not None:
            self._compile()

    def _compile(self) -> None:
        """Load the kernels, so that this does not eat into a time limit."""

    def _fit_members(
        self, plan: FitPlan, jobs: list[BagJob], run: Run
    ) -> tuple[list[Bag], FitBag, dict[str, Any]]:
        """The bags, what would fit one again, and what each "auto" setting came to."""
        fit_bag, resolved = self._member_fitter(plan)
        return bagging.fit_bags(fit_bag, jobs, run), fit_bag, resolved

    def _start_clock(self) -> Deadline:
        return Deadline.after(self.time_limit)

    def _draw_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31))

    def _default_bags(self, n_rows: int) -> int:
        return 1

    def _as_frame(self, X: Any, *, keep_dtypes: bool = True) -> Frame:
        return as_frame(X, keep_dtypes=keep_dtypes)

    def _learn_schema(self, frame: Frame) -> Schema:
        return Schema.learn(frame, self.column_kinds)

    # What a kind of task provides.

    @abstractmethod
    def _learn_task(self, targets: Targets, weight: Floats) -> Task: ...

    def _class_weights(self, task: Task, y: Array) -> Floats | float:
        return 1.0

    def _fit_temperature(self, task: Task, raw: Floats, sample: Sample) -> float:
        return 1.0

    def _conclude(self, fitted: Fitted, held_out: Sample, raw: Floats) -> Fitted:
        """Add whatever else is learned from the held-out rows' calibrated outputs."""
        return fitted

    def _check_task(self, task: Task, *, holds_out: bool) -> None:
        """Refuse, before any training, what `_conclude` could not do."""

    # Fitting.

    def _fit(
        self, given: RowArguments, given_valid: RowArguments, task: Task | None = None
    ) -> Self:
        """Nothing is stored until the end, so a failed fit leaves the earlier model whole."""
        settings.check_settings(self)
        self._prepare()
        deadline, previous = self._start_clock(), self._previous_fit()
        with self._threads():
            frame = self._as_frame(given.inputs())
            schema = previous.schema if previous else self._learn_schema(frame)
            given, table, times = given.encoded(
                frame, schema, type(self).__name__, self.time_column
            )
            task, everything = self._read(given, table, previous.task if previous else task)
            valid = self._read_validation(given_valid, schema, task)
            training = Training(self, schema, task, everything, valid, times, previous)
            warn_of_leaks(schema, training.train)
            checkpoint = training.open_checkpoint()
            with cluster.connected(self.cluster, self._cores()), winding_up_on_interrupt(deadline):
                fitted, out_of_fold = training.run(deadline, checkpoint)
                self._adopt(fitted)
                self.oof_predictions_ = out_of_fold
        checkpoint.remove()
        if self.verbose and (obstacles := fitted.export_obstacles):
            print(f"Note: ONNX cannot hold {' or '.join(obstacles)}.", file=sys.stderr)
        return self

    def _read(self, given: RowArguments, table: Table, task: Task | None) -> tuple[Task, Sample]:
        """All the rows, those without weight too."""
        owner, n_rows = type(self).__name__, len(table)
        targets = Targets.read(given.y, n_rows, owner, f"y{given.suffix}")
        weight = read_weights(given.weight, f"sample_weight{given.suffix}", n_rows)
        task = task or self._learn_task(targets, weight)
        y = task.encode(targets)
        weight = weight * self._class_weights(task, y)
        if not weight.any():
            raise InputError("class_weight leaves no row with any weight. Raise one above zero.")
        weight = (weight / weight[weight > 0].mean()).astype(np.float32)
        query, group = (
            None if values is None else read_groups(values, name, n_rows)
            for values, name in ((given.query, f"qid{given.suffix}"), (given.groups, "groups"))
        )
        return task, Sample(table, np.arange(n_rows), y, weight, query, group)

    def _read_for(self, given: RowArguments, schema: Schema, task: Task) -> Sample:
        frame = self._as_frame(given.inputs())
        return self._read(*given.encoded(frame, schema, type(self).__name__)[:2], task)[1]

    def _read_validation(self, given: RowArguments, schema: Schema, task: Task) -> Sample | None:
        if given.X is None and given.y is None and given.weight is None:
            return None
        if given.X is None or given.y is None:
            raise InputError("Validation rows need both X_val and y_val.")
        try:
            return self._read_for(given, schema, task).weighted_rows()
        except InputError as error:
            raise InputError(f"In the validation rows: {error}") from error

    def _plan_validation(
        self, times: Floats | None, n_rows: int, previous: Fitted | None
    ) -> Validation:
        n_bags = self._default_bags(n_rows) if self.n_bags == "auto" else self.n_bags
        inside = self._validates_itself and self.validation == "auto" and times is None
        return Validation(
            None if inside else self.validation,
            n_bags=len(previous.members) if previous else n_bags,
            every_split=self.n_bags == "auto",
            times=times,
            time_column=self.time_column,
        )

    def _refits(self) -> bool:
        return self.time_column is not None if self.refit == "auto" else bool(self.refit)

    def _previous_fit(self) -> Fitted | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        if self._refits() and self.validation is not None:
            raise InputError(
                "warm_start cannot follow a refit, which leaves no unseen rows to stop on. "
                "Set refit=False and pass X_val, or set validation=None."
            )
        if self.n_bags not in ("auto", len(self._model.members)):
            raise InputError(
                f"warm_start continues {len(self._model.members)} bag(s), not {self.n_bags}. "
                "Restore n_bags, or set warm_start=False."
            )
        return self._model

    # The fitted model.

    def _adopt(self, fitted: Fitted) -> None:
        """Become this model, after a fit or a load."""
        self._describe(fitted.schema, fitted.history, fitted.resolved)
        self._fitted, self.feature_importances_ = fitted, fitted.importances

    def _restore(self, state: dict[str, Any]) -> None:
        self._adopt(Fitted.from_state(state, self._member_from_state))

    @property
    def _model(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._fitted

    def _table(self, X: Any) -> Table:
        return self._model.encode(self._as_frame(X, keep_dtypes=False), type(self).__name__)

    def _predictions(self, X: Any) -> Floats:
        if isinstance(X, FileTable):
            return np.concatenate([*map(self._predictions, X.parts(self._model.schema))])
        table = self._table(X)
        with self._threads():
            return self._model.predict(table)

    def _scorer_on(self, given: RowArguments) -> tuple[Table, Callable[[Floats], float]]:
        """The rows, and `scoring` as a function of the members' mean raw output for them."""
        fitted = self._model
        sample = self._read_for(given, fitted.schema, fitted.task)
        score = make_score(self.scoring, fitted.task, sample)
        return sample.table, lambda raw: score(raw / fitted.temperature)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


@cache
def fit_tiny(regressor: type[Estimator], **smallest: Any) -> None:
    """Once per process, which loads a family's kernels."""
    x = np.arange(32.0).reshape(16, 2)
    regressor(n_bags=1, random_state=0, verbose=0, **smallest).fit(x, x[:, 0]).predict(x[:1])
