"""The contract that every estimator keeps. A family adds its settings and fits one member."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from tabgrove.arrays import Array, Floats
from tabgrove.core import bagging, settings, splits
from tabgrove.core.bagging import Bag, FitMember, Job, Member
from tabgrove.core.clock import Deadline
from tabgrove.core.common import CommonSettings
from tabgrove.core.explanation import Explanation, choose_background, shapley_values
from tabgrove.core.fitted import Fitted, save_state
from tabgrove.core.progress import Monitor, monitoring
from tabgrove.core.samples import Sample, read_groups, read_weights
from tabgrove.core.scoring import flatten_single, make_score
from tabgrove.core.settings import AUTO, FLAG, FRACTION, NONE, TEXT, Rule, whole
from tabgrove.core.tasks import Targets, Task
from tabgrove.core.threads import count_threads
from tabgrove.core.validation import Validation
from tabgrove.errors import InputError
from tabgrove.table.columns import read_times
from tabgrove.table.frames import Frame, as_frame
from tabgrove.table.schema import Schema, find_column
from tabgrove.table.table import Layout, Table


@dataclass(frozen=True)
class Given:
    """The arguments of a fit that describe one set of rows."""

    X: Any
    y: Any
    weight: Any
    query: Any = None
    suffix: str = ""  # "_val", for errors


@dataclass(frozen=True)
class Plan:
    """What a family knows before its members are fitted."""

    schema: Schema
    train: Sample  # all rows with any weight
    pilot: Job  # the first bag's, for any work that all bags share
    n_bags: int
    validated: bool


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
    """

    n_bags: int | Literal["auto"] = "auto"
    validation: Any = "auto"
    time_column: str | int | None = None
    refit: bool | Literal["auto"] = "auto"
    scoring: Any = None
    warm_start: bool = False

    _validates_itself: ClassVar[bool] = False  # its members come back `Appraised`
    _rules: ClassVar[dict[str, Rule]] = {
        "n_bags": whole(1) | AUTO,
        "validation": FRACTION | Rule("a splitter", splits.is_splitter) | AUTO | NONE,
        "time_column": TEXT | whole(0) | NONE,
        "refit": FLAG | AUTO,
        "scoring": TEXT | Rule("a scorer", callable) | NONE,
        "warm_start": FLAG,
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
        Rows with equal `groups` are always held out together.
        """
        valid = Given(X_val, y_val, sample_weight_val, suffix="_val")
        return self._fit(Given(X, y, sample_weight), valid, groups)

    def explain(self, X: Any) -> Explanation:
        """Each column's contribution to each row's prediction."""
        fitted, frame = self._model, self._as_frame(X)
        table = fitted.schema.encode(frame, type(self).__name__)
        with self._threads():
            values, base = shapley_values(fitted.predict, table, fitted.background)
        return Explanation(
            values,
            np.tile(base, (len(table), 1)),
            fitted.schema.cells(frame),
            fitted.schema.names,
            fitted.task.output_names,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `tabgrove.load` reads. An earlier file survives a failed write."""
        save_state(self, self._model.to_state(), path)

    # What a family provides.

    @abstractmethod
    def _member_fitter(self, plan: Plan) -> tuple[FitMember, dict[str, Any]]:
        """What fits one member, from any thread, and what each "auto" setting came to."""

    @classmethod
    @abstractmethod
    def _member_from_state(cls, state: dict[str, Any], layout: Layout, n_outputs: int) -> Member:
        """Rebuild a member, raising ValueError for anything that a kernel could trip over."""

    def _prepare(self) -> None:
        """Do one-off work, such as imports, before the clock starts."""
        if self.time_limit is not None:
            self._compile()

    def _compile(self) -> None:
        """Load the kernels, so that this does not eat into a time limit."""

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

    def _fit(self, given: Given, given_valid: Given, groups: Any) -> Self:
        """Nothing is stored until the end, so a failed fit leaves the earlier model whole."""
        settings.check_settings(self)
        self._prepare()
        deadline = Deadline.after(self.time_limit)
        previous = self._previous_fit()
        frame = self._as_frame(given.X)
        schema = previous.schema if previous else self._learn_schema(frame)
        task, everything = self._read(given, frame, schema, previous.task if previous else None)
        if groups is not None:
            everything = replace(everything, group=read_groups(groups, "groups", frame.n_rows))
        valid = self._read_validation(given_valid, schema, task)
        seed = previous.seed if previous else check_random_state(self.random_state).randint(2**31)
        train = everything.weighted_rows()
        validation = self._plan_validation(frame, schema, len(train), previous)
        folds = validation.folds(task, everything, valid, seed)
        jobs = [
            Job(task, part, held, make_score(self.scoring, task, held or part), _seed(seed, bag))
            for bag, (part, held) in enumerate(folds)
        ]
        if previous:
            jobs = [replace(j, previous=m) for j, m in zip(jobs, previous.members, strict=False)]

        validated = any(job.valid is not None for job in jobs)
        self._check_task(task, holds_out=validated or self._validates_itself)
        refits = self._refits() and validated and valid is None
        n_jobs = len(jobs) * (1 + refits)
        with self._threads(), monitoring(type(self).__name__, n_jobs, verbose=self.verbose) as log:
            pilot = replace(jobs[0], deadline=deadline.share(0.4))
            plan = Plan(schema, train, pilot, len(jobs), validated)
            fit_member, resolved = self._member_fitter(plan)
            bags = self._fit_bags(fit_member, jobs, deadline.share(0.5 if refits else 1), log)
            judged = everything if valid is None else valid
            raw = bagging.out_of_fold(bags, len(judged.table), task.n_outputs)
            held_out = judged.take(~np.isnan(raw[judged.rows, 0])).weighted_rows()
            temperature = self._fit_temperature(task, raw[held_out.rows], held_out)
            if refits:
                again = [bag.refit_job(train) for bag in bags]
                bags = self._fit_bags(fit_member, again, deadline, log)
            members = [bag.member for bag in bags] + (
                previous.members[len(bags) :] if previous else []
            )
            fitted = Fitted(
                schema=schema,
                task=task,
                members=members,
                temperature=temperature,
                importances=_shares(np.sum([bag.effects for bag in bags], axis=0)),
                background=train.table.take(train.rows[:0]),
                history=log.history(),
                resolved={"n_bags": len(members), **resolved},
                seed=int(seed),
            )
            fitted = self._conclude(fitted, held_out, raw[held_out.rows] / temperature)
            background = choose_background(fitted.predict, train, np.random.default_rng(seed))
        self._adopt(replace(fitted, background=background))
        out_of_fold = raw if valid is None else np.full((frame.n_rows, task.n_outputs), np.nan)
        self.oof_predictions_ = flatten_single(task.respond(out_of_fold / temperature))
        return self

    def _read(
        self, given: Given, frame: Frame, schema: Schema, task: Task | None
    ) -> tuple[Task, Sample]:
        """All the rows, those without weight too."""
        owner, n_rows = type(self).__name__, frame.n_rows
        table = schema.encode(frame, owner)
        targets = Targets.read(given.y, n_rows, owner, f"y{given.suffix}")
        weight = read_weights(given.weight, f"sample_weight{given.suffix}", n_rows)
        task = task or self._learn_task(targets, weight)
        y = task.encode(targets)
        weight = weight * self._class_weights(task, y)
        if not weight.any():
            raise InputError("class_weight leaves no row with any weight. Raise one above zero.")
        weight = (weight / weight[weight > 0].mean()).astype(np.float32)
        query = (
            None if given.query is None else read_groups(given.query, f"qid{given.suffix}", n_rows)
        )
        return task, Sample(table, np.arange(n_rows), y, weight, query)

    def _read_validation(self, given: Given, schema: Schema, task: Task) -> Sample | None:
        if given.X is None and given.y is None and given.weight is None:
            return None
        if given.X is None or given.y is None:
            raise InputError("Validation rows need both X_val and y_val.")
        try:
            return self._read(given, self._as_frame(given.X), schema, task)[1].weighted_rows()
        except InputError as error:
            raise InputError(f"In the validation rows: {error}") from error

    def _plan_validation(
        self, frame: Frame, schema: Schema, n_rows: int, previous: Fitted | None
    ) -> Validation:
        n_bags = self._default_bags(n_rows) if self.n_bags == "auto" else self.n_bags
        times = None
        if self.time_column is not None:
            position = find_column(self.time_column, schema.names, "time_column")
            cells = frame.column(schema.locate(frame)[position])
            times = read_times(schema.columns[position], cells)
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

    def _fit_bags(
        self, fit_member: FitMember, jobs: list[Job], deadline: Deadline, log: Monitor
    ) -> list[Bag]:
        threads = count_threads(self.n_jobs)
        return bagging.fit_bags(fit_member, jobs, threads=threads, deadline=deadline, monitor=log)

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
        return self._model.schema.encode(self._as_frame(X, keep_dtypes=False), type(self).__name__)

    def _predictions(self, X: Any) -> Floats:
        table = self._table(X)
        with self._threads():
            return self._model.predict(table)

    def _scorer_on(self, given: Given) -> tuple[Table, Callable[[Floats], float]]:
        """The rows, and `scoring` as a function of the members' mean raw output for them."""
        fitted = self._model
        _, sample = self._read(given, self._as_frame(given.X), fitted.schema, fitted.task)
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
    regressor(n_bags=1, random_state=0, verbose=0, **smallest).fit(x, x[:, 0])


def _seed(seed: int, bag: int) -> int:
    return int(np.random.SeedSequence([seed, bag]).generate_state(1)[0])


def _shares(effects: Floats) -> Floats:
    return np.asarray(effects / (effects.sum() or 1.0))
