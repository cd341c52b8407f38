"""Outer folds of a table, for comparing whole estimators."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from tabgrove.arrays import Ints
from tabgrove.errors import InputError, gathered
from tabgrove.estimator.internals import family_of, options_of
from tabgrove.estimator.supervised import AnyEstimator
from tabgrove.fitting.dependence import read_training_rows
from tabgrove.fitting.leaks import warn_of_leaks
from tabgrove.fitting.rows import (
    RowArguments,
    TrainingRows,
    learned_schema,
    read_rows,
    with_copies,
    with_scored_texts,
)
from tabgrove.fitting.training import begin, train
from tabgrove.fitting.validation import warn_of_disorder
from tabgrove.model.bags import BagModel
from tabgrove.model.fitted import Fitted
from tabgrove.reading.sources import FileTable
from tabgrove.related.fitting import learn_join
from tabgrove.related.given import Given
from tabgrove.runtime.clock import Deadline
from tabgrove.table.cells import level_key
from tabgrove.table.columns import Column
from tabgrove.table.frames import Frame, to_pandas
from tabgrove.targets.samples import Sample
from tabgrove.targets.splits import Split, Splitter, random_splits, rolling_splits, splitter_splits
from tabgrove.targets.tasks import Classification


@dataclass(frozen=True)
class Folds:
    """Each fold learns from its own rows, but the whole table settles the kinds and classes."""

    given: RowArguments
    whole: TrainingRows
    splits: list[Split]

    is_shared = True  # a cluster gets it once

    @classmethod
    def of(
        cls, model: AnyEstimator, given: RowArguments, cv: int | Splitter, seed: int = 0
    ) -> Self:
        """Make stratified folds that keep groups and queries whole, or folds by time."""
        if isinstance(given.X, FileTable):
            raise InputError("Cross-validation needs the table in memory. Give a sample of it.")
        given = replace(given, groups=given.query) if given.groups is None else given
        options = options_of(model)
        if not isinstance(cv, int | np.integer):  # the user has chosen the folds
            options = replace(options, validation=cv)
        warn_of_leaks(whole := read_training_rows(given, family_of(model), options))
        rows = whole.everything
        if not isinstance(cv, int | np.integer):
            chosen = splitter_splits(cv, rows.y, rows.group, rows.rows, whole.times)
            if whole.times is None:
                warn_of_disorder(whole.schema, rows, chosen)
        elif whole.times is not None:
            chosen = rolling_splits(whole.times, int(cv), whole.time_name)
        else:
            rng, strata = np.random.default_rng(seed), whole.task.strata(rows.y)
            chosen = random_splits(
                len(rows), int(cv), 1 / cv, strata=strata, groups=whole.grouped.group, rng=rng
            )
        if not all(len(held_out) for _, held_out in chosen):
            raise InputError(f"These rows or groups are too few for cv={cv!r}. Use fewer folds.")
        return cls(given, whole, chosen)

    @classmethod
    def with_related(
        cls,
        model: AnyEstimator,
        given: RowArguments,
        related: Given,
        cv: int | Splitter,
        seed: int = 0,
    ) -> Self:
        """Choose the aggregates once for all folds: over time, on the rows before the first."""
        allowed = None
        if model.time_column is not None and (related or options_of(model).goal.horizon):
            with gathered():
                allowed = cls.of(model, given, cv, seed).splits[0][0]
        join = learn_join(given, related, options_of(model), allowed=allowed)
        kinds = join.applied_to(options_of(model)).column_kinds
        return cls.of(clone(model).set_params(column_kinds=kinds), join.given, cv, seed)

    def read(self, model: AnyEstimator, fold: int) -> tuple[TrainingRows, Sample]:
        """Read one fold's training rows and held-out rows, as that estimator would."""
        family, options = family_of(model), options_of(model)
        if self.whole.timeline is not None:
            options = replace(options, time_column=self.whole.timeline.columns[0])
        options = replace(options, key_column=self.whole.key_column)
        frame = family.as_frame(self.given.X)
        kept, held_out = (self._arguments(frame, index) for index in self.splits[fold])
        with gathered():
            try:
                schema = learned_schema(family, kept.X, options)
            except InputError:  # these rows lack the cell that shows how to read a column
                schema = self.whole.schema
            columns = list(map(_read_alike, schema.columns, self.whole.schema.columns))
            classes = self.whole.task if isinstance(self.whole.task, Classification) else None
            rows = read_rows(kept, family, options, replace(schema, columns=columns), classes)
            rows = with_scored_texts(with_copies(rows), kept.X, family, Deadline(), is_new=True)
            return rows, read_rows(held_out, family, options, rows.schema, rows.task).everything

    def _arguments(self, frame: Frame, index: Ints) -> RowArguments:
        vectors = (self.given.y, self.given.weight, self.given.query, self.given.groups)
        y, weight, query, groups = (
            None if each is None else _safe_indexing(to_pandas(each), index) for each in vectors
        )
        return RowArguments(frame.take(index), y, weight, query, groups)


def fit_fold(model: AnyEstimator, rows: TrainingRows) -> Fitted[BagModel]:
    """Train with the estimator's settings on one fold's rows. The estimator stays as it is."""
    family, options = family_of(model), replace(options_of(model), nested=False)
    with gathered():
        return train(rows, family, options, begin(family, options)).fitted


def _read_alike(own: Column, settled: Column) -> Column:
    """Keep a fold's own column, unless the whole table has another kind or notation for it."""
    ways = ("kind", "decimal", "unit", "has_words")
    is_alike = all(getattr(own, way, None) == getattr(settled, way, None) for way in ways)
    levels = getattr(settled, "levels", [])
    has_cases = len(set(map(level_key, levels))) < len(levels)
    # Apart from its notation, a column of dates learns only where they are centred.
    return own if is_alike and not has_cases and settled.kind != "date" else settled
