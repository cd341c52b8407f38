"""The contract of every estimator of a target. It stores the settings and starts the fit."""

import os
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from sklearn.utils import Tags

from tabgrove.arrays import Floats, flatten_single
from tabgrove.errors import InputError
from tabgrove.estimator.base import SavableLearner, training_attributes
from tabgrove.export.model import write_onnx
from tabgrove.fitting.constraints import CONSTRAINTS, Constraints
from tabgrove.fitting.dependence import read_training_rows
from tabgrove.fitting.family import Family
from tabgrove.fitting.goals import Goal
from tabgrove.fitting.leaks import warn_of_leaks
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import RowArguments, with_scored_texts, with_validation_rows
from tabgrove.fitting.training import begin, train
from tabgrove.model.bags import Model
from tabgrove.model.explanation import Explanation
from tabgrove.model.fitted import Fitted
from tabgrove.reading.sources import FileTable
from tabgrove.related.fitting import join_for_fit, warm_up_joining
from tabgrove.related.given import Given, Related
from tabgrove.related.joining import has_aggregates, joined
from tabgrove.related.sql import Joins, query
from tabgrove.rules import AUTO, FLAG, FRACTION, NONE, PATH, TEXT, Rule, one_of, whole
from tabgrove.runtime.clock import winding_up_on_interrupt
from tabgrove.runtime.compiling import announcing_compilation
from tabgrove.runtime.messages import tell
from tabgrove.runtime.threads import using_cores
from tabgrove.settings import check_settings, picked, setting
from tabgrove.storage.state import State
from tabgrove.table.encoders import Encoder
from tabgrove.table.frames import Frame
from tabgrove.table.reservoir import Reservoir
from tabgrove.table.table import Table
from tabgrove.targets import splits
from tabgrove.targets.scorers import may_read_rows
from tabgrove.targets.scoring import warn_of_no_skill

_FEW_TEXTS = 5000


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(SavableLearner[Fitted[Model]]):
    """Settings that all families share.

    Parameters
    ----------
    n_bags : int or "auto", default="auto"
        Models that are trained on different folds and averaged. Fit and prediction time grow
        with it. See `n_bags_`.
    validation : "auto", "random", float, splitter or None, default="auto"
        The rows that each bag holds out, to stop on and to calibrate with. "random" is one fold
        per bag, or 15% for a single bag. So is "auto", unless it finds that rows belong together by
        a key or over time; see `group_column_` and `time_column_`. A scikit-learn splitter gives
        one bag per split, and gets the rows in the order of any `time_column`. None trains on all
        rows for a fixed length. `X_val` in `fit` overrides this.
    time_column : str, int or None, default=None
        Hold out the latest rows by this column instead of random ones.
    refit : bool or "auto", default="auto"
        Train every bag again on all rows, for the length that validation found. This doubles
        the time. "auto" does so if the latest rows were held out, as they would go unused.
    nested : bool or "auto", default="auto"
        Predict each fold's rows by a further fit that never had them, so that `oof_predictions_`,
        the score and the intervals owe nothing to luck in stopping. This takes about five times as
        long, or half of a time limit, and leaves the predictions as they are. "auto" does so for
        fewer than 400 rows or groups, and over time if errors run closely together.
    scoring : str, scorer or None, default=None
        What stopping maximises. None is the task's own loss.
    monotonic_cst : dict, list or None, default=None
        Columns that the prediction may only rise with (1) or fall with (-1), whatever the other
        cells are. Of two classes it is about `positive_class`, or the second. The blend, NODE and
        the linear model can keep to it, and the others refuse.
    text_model : str, path or None, default=None
        A pretrained encoder that also reads free text by its meaning: a name on the Hugging Face
        hub, such as "sentence-transformers/all-MiniLM-L6-v2", or a folder. After the
        fit it may be set to a folder that has the same encoder.
    warm_start : bool, default=False
        Continue from the fitted model, keeping its columns, classes, scaling and loss. Set it
        before the first fit, so that each row keeps its fold when others are added.
    checkpoint : path or None, default=None
        A folder for the work in progress. The same fit, started again, goes on from there.
    cluster : str or None, default=None
        Fit the bags as Ray tasks: "local" starts a Ray, and an address joins one.
    """

    n_bags: int | Literal["auto"] = setting("auto", whole(1) | AUTO)
    validation: Literal["auto", "random"] | float | splits.Splitter | None = setting(
        "auto", FRACTION | Rule("a splitter", splits.is_splitter) | one_of("auto", "random") | NONE
    )
    time_column: str | int | None = setting(None, TEXT | whole(0) | NONE)
    refit: bool | Literal["auto"] = setting("auto", FLAG | AUTO)
    nested: bool | Literal["auto"] = setting("auto", FLAG | AUTO)
    scoring: str | Callable[..., float] | None = setting(
        None, TEXT | Rule("a scorer", callable) | NONE
    )
    monotonic_cst: Constraints | None = setting(None, CONSTRAINTS | NONE)
    text_model: str | os.PathLike[str] | None = setting(None, PATH | NONE)
    warm_start: bool = setting(False, FLAG)
    checkpoint: str | os.PathLike[str] | None = setting(None, PATH | NONE)
    cluster: str | None = setting(None, TEXT | NONE)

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
        related: Mapping[str, Related] | None = None,
    ) -> Self:
        """Train on a table as it is.

        With `X_val` and `y_val`, every bag trains on all of `X` and stops on those rows.
        Rows with equal `groups` are always held out together, and without groups so are copies of a
        row. If `X` is from `scan_table`, `y`, `sample_weight` and `groups` name its columns.
        `related` names further tables, from which the fit chooses columns; see `Related`.
        """
        valid = RowArguments(X_val, y_val, sample_weight_val, suffix="_val")
        return self._fit(RowArguments(X, y, sample_weight, groups=groups), valid, related)

    def join(self, X: Any, related: Given = None) -> Any:
        """Return the rows with the columns that the model takes from its related tables.

        Every method takes such rows as they are. `related` is a dict of the tables by their names,
        or a database that has them. Without it, a model that was fitted here uses those of its fit.
        """
        relations = self._learned.relations
        if relations is None or (related is None and has_aggregates(relations, X)):
            return X
        if related is not None:
            return joined(relations, X, related, self.n_jobs)
        return joined(relations, X, vars(self).get("_related"), self.n_jobs, is_old=True)

    def to_sql(self, table: str = "new_rows") -> str:
        """Return the query that does what `join` does for that table, in DuckDB's dialect."""
        if (relations := self._learned.relations) is None:
            raise InputError("The model takes no columns from related tables, so it has no query.")
        return query(Joins(relations, table, {link.name: link.table for link in relations.links}))

    def explain(self, X: Any, reference: Any = None, *, related: Given = None) -> Explanation:
        """Return each column's contribution to each row's prediction.

        It is measured from made-up rows that are typical of the training rows, or
        from the rows of `reference`.
        """
        fitted, frame = self._learned, self._frame(X, related)
        with self._predicting():
            table = fitted.encode(frame, type(self).__name__)
            if reference is not None:
                fitted = fitted.compared_with(self._table(reference, related))
            return fitted.explain(table, frame)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its reading of the raw columns, for onnxruntime."""
        write_onnx(self._as_set(), self._family().to_onnx, path)

    @abstractmethod
    def _family(self) -> Family[Model]:
        """Return the method of learning, with a copy of the settings that are its own."""

    @abstractmethod
    def _goal(self) -> Goal:
        """Return the kind of task, with a copy of the settings that are its own."""

    def _as_set(self) -> Fitted[Model]:
        """Return what was learned, with any settings that apply without a new fit."""
        return self._learned

    def _options(self) -> FitOptions:
        if self.validation == "random" and self.time_column is not None:
            raise InputError(
                "time_column holds out the latest rows. Leave out validation='random'."
            )
        refit = self.refit
        if refit == "auto" and (self.time_column is not None or self.warm_start):
            refit = (
                self.time_column is not None
            )  # a time that the fit finds must not bar warm starts
        name, identity = type(self).__name__, self.get_params(deep=False)
        metrics = identity.get("metrics") or ()
        scorers = [self.scoring, *(metrics.values() if isinstance(metrics, Mapping) else metrics)]
        own: State = {"goal": self._goal(), "has_own_scorer": any(map(may_read_rows, scorers))}
        # These come with the rows.
        own |= {"has_validation_rows": False, "key_column": None, "join_keys": ()}
        return picked(FitOptions, self, name=name, refit=refit, identity=identity, **own)

    def _fit(self, given: RowArguments, given_valid: RowArguments, related: Given) -> Self:
        check_settings(self)
        with announcing_compilation(verbose=self.verbose):
            return self._train(given, given_valid, related)

    def _train(self, given: RowArguments, given_valid: RowArguments, related: Given) -> Self:
        """Store nothing until the end, so that a failed fit leaves the earlier model whole."""
        family = self._family()
        options = replace(self._options(), has_validation_rows=given_valid.X is not None)
        warm_up_joining(related, options)
        if self.text_model is not None:
            Encoder.named(self.text_model)  # a download is not the fit's time
        deadline, previous = begin(family, options), self._previous_fit(options)
        schema, task = (previous.schema, previous.task) if previous else (None, None)
        with using_cores(self.n_jobs):
            join = join_for_fit(given, given_valid, related, options, previous)
            given, given_valid, options = join.given, join.valid, join.applied_to(options)
            rows = join.noted_in(read_training_rows(given, family, options, schema, task))
            rows = with_scored_texts(rows, given.X, family, deadline, is_new=previous is None)
            rows = with_validation_rows(rows, given_valid, family, options)
        warn_of_leaks(rows)
        with winding_up_on_interrupt(deadline):
            fitted, out_of_fold, forecasts = train(rows, family, options, deadline, previous)
            self._adopt(fitted)
            self.oof_predictions_ = out_of_fold
            self.__dict__.pop("_related", None)
            if join.relations is not None:
                self._related = join.sources
            if forecasts:
                self.oof_baselines_ = {name: flatten_single(x) for name, x in forecasts.items()}
        warn_of_no_skill(fitted.score, was_timed=self.time_limit is not None)
        for note in self._notes():
            if self.verbose:
                tell(f"Note: {note}")
        return self

    def _notes(self) -> list[str]:
        """Give any last warnings, and return what a fit that is not silent says at its end."""
        obstacles = self._learned.export_obstacles
        notes = [f"ONNX cannot hold {' or '.join(obstacles)}."] if obstacles else []
        has_text = any(column.kind == "text" for column in self._learned.schema.columns)
        if has_text and self.text_model is None and len(self.oof_predictions_) < _FEW_TEXTS:
            notes.append(
                "With so few texts, a pretrained encoder often does better: "
                "text_model='sentence-transformers/all-MiniLM-L6-v2' (--text-model)."
            )
        return notes

    def _previous_fit(self, options: FitOptions) -> Fitted[Model] | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        was_refitted = self.refit == "auto" and any(self._learned.history["refit"])
        if (options.refit or was_refitted) and self.validation is not None:
            raise InputError(
                "warm_start cannot follow a refit, which leaves no unseen rows to stop on. "
                "Set refit=False and pass X_val, or set validation=None."
            )
        if self.n_bags not in ("auto", n_bags := len(self._learned.bags)):
            raise InputError(
                f"warm_start continues {n_bags} bag(s), not {self.n_bags}. Restore n_bags, or set "
                "warm_start=False."
            )
        return self._learned

    def _load(self, state: State) -> Fitted[Model]:
        return Fitted.from_state(state, self._family())

    def _attributes(self, fitted: Fitted[Model]) -> State:
        shown = super()._attributes(fitted) | training_attributes(fitted.schema, fitted.history)
        shown |= {"group_column": fitted.group_column, "time_column": fitted.time_column}
        return (
            shown | {"feature_importances": fitted.importances} | self._family().attributes(fitted)
        )

    def _bag(self, number: int) -> Model:
        bags = self._learned.bags
        if not whole(0, len(bags) - 1).accepts(number):
            raise InputError(f"bag must be from 0 to {len(bags) - 1}; got {number!r}.")
        return bags[number]

    def _frame(self, X: Any, related: Given) -> Frame:
        for encoder in self._learned.schema.encoders:
            encoder.open(self.text_model)
        return self._family().as_frame(self.join(X, related), keep_dtypes=False)

    def _table(self, X: Any, related: Given = None) -> Table:
        fitted, frame = self._learned, self._frame(X, related)
        with using_cores(self.n_jobs) if fitted.schema.encoders else nullcontext():
            return fitted.encode(frame, type(self).__name__)

    def _predictions(self, X: Any, related: Given = None) -> Floats:
        if not isinstance(X, FileTable):
            found = self._predict_table(table := self._table(X, related))
            self._learned.warn_of_drift(table)
            return found
        parts, batch = [], Reservoir()
        for part in X.parts(self._learned.schema):
            parts.append(self._predict_table(table := self._table(part, related)))
            batch.add(table)
        if batch.table is not None:  # one part of a sorted file is no fair sample
            self._learned.warn_of_drift(batch.table)
        return np.concatenate(parts)

    def _predict_table(self, table: Table) -> Floats:
        with self._predicting():
            return self._learned.predict(table)

    def _predicting(self) -> AbstractContextManager[None]:
        return using_cores(self.n_jobs)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


AnyEstimator: TypeAlias = Estimator[Any]
