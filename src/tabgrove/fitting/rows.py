"""The one reading of rows: from the arguments of `fit` to a table that a family can train on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats, Ints
from tabgrove.errors import InputError
from tabgrove.fitting.copies import find_copies
from tabgrove.fitting.keys import key_numbers
from tabgrove.fitting.meanings import with_encoder
from tabgrove.fitting.options import FitOptions
from tabgrove.inputs.texts import with_text_scores
from tabgrove.model.relations import Relations
from tabgrove.reading.cache import cache_rows
from tabgrove.reading.sources import FileTable
from tabgrove.reading.targets import has_target
from tabgrove.runtime.clock import Deadline
from tabgrove.table.frames import Frame, as_frame, raw_column
from tabgrove.table.schema import Schema, find_column
from tabgrove.table.table import Table
from tabgrove.targets.exposure import exposures_in, hide_exposure, per_unit, with_plain_exposure
from tabgrove.targets.given import Targets
from tabgrove.targets.naive import Forecasts, Timeline
from tabgrove.targets.samples import Sample, read_groups, read_weights
from tabgrove.targets.tasks import Regression, Task


@dataclass(frozen=True)
class RowArguments:
    """The arguments of `fit` that describe one set of rows, as the user gave them."""

    X: Any
    y: Any = None
    weight: Any = None
    query: Any = None
    groups: Any = None
    suffix: str = ""  # "_val" for validation rows, so that errors name the right argument


@dataclass(frozen=True)
class TrainingRows:
    """The rows of a fit, with what was learned about their columns and targets."""

    schema: Schema
    task: Task
    everything: Sample  # with the rows that have no weight
    timeline: Timeline | None = None  # if there is a time column
    exposures: Floats | None = None  # the targets were divided by them, and the table has ones
    valid: Sample | None = None  # the user's own validation rows
    copies: Ints | None = None  # see `find_copies`; only if there are no groups
    key_column: int | None = None  # that the groups came from, if the fit found it
    relations: Relations | None = None
    forecasts: Forecasts | None = None  # the naive ones at a horizon, with NaN for a new series

    @property
    def times(self) -> Floats | None:
        return None if self.timeline is None else self.timeline.times

    @property
    def time_name(self) -> str | None:
        return None if self.timeline is None else self.schema.names[self.timeline.columns[0]]

    @property
    def grouped(self) -> Sample:
        """All the rows, with any copies as their groups."""
        return (
            self.everything if self.copies is None else replace(self.everything, group=self.copies)
        )

    def held_out(self, outputs: Floats) -> Sample:
        """Return the validation rows, or else the training rows, that have outputs and weight."""
        judged = self.valid or self.everything
        return judged.take(~np.isnan(outputs[:, 0])[judged.rows]).weighted_rows()

    def with_weights(self, weight: Floats) -> Self:
        return replace(self, everything=replace(self.everything, weight=weight))


class ColumnReader(Protocol):
    """How `X` becomes columns. A family that takes images or sparse rows reads it its own way."""

    def as_frame(self, X: Any, *, keep_dtypes: bool = True) -> Frame:
        return as_frame(X, keep_dtypes=keep_dtypes)

    def learn_schema(self, frame: Frame, kinds: Mapping[str | int, str] | None) -> Schema:
        return Schema.learn(frame, kinds)

    def has_fixed_schema(self) -> bool:
        """Tell whether it needs the very columns that `learn_schema` gives, keys included."""
        return False


def learned_schema(reader: ColumnReader, frame: Frame, options: FitOptions) -> Schema:
    if options.text_model is not None and reader.has_fixed_schema():
        raise InputError("The pretrainer has settled the columns. Leave out text_model.")
    return with_encoder(reader.learn_schema(frame, options.column_kinds), frame, options)


class Inputs(NamedTuple):
    schema: Schema
    table: Table
    timeline: Timeline | None
    given: RowArguments  # with vectors in place of the names of a file's columns


def read_rows(
    given: RowArguments,
    reader: ColumnReader,
    options: FitOptions,
    schema: Schema | None = None,
    task: Task | None = None,
) -> TrainingRows:
    """Read the inputs and the targets. A schema or task that is not given is learned."""
    exposure = task.exposure if task else options.goal.exposure_column
    schema, table, timeline, given = read_inputs(given, reader, options, schema, exposure)
    refuse_other_order(given)
    targets = Targets.read(given.y, len(table), options.name, f"y{given.suffix}")
    weight = read_weights(given.weight, f"sample_weight{given.suffix}", len(table))
    exposures = None
    if exposure is not None:
        exposure = find_column(exposure, schema.names, "exposure_column")
        exposures = exposures_in(table, schema, exposure)
        targets, weight = per_unit(targets, exposures, weight)
        hide_exposure(table, schema, exposure)
    if task is None:
        task = options.goal.learn_task(targets, weight)
        task = replace(task, exposure=exposure) if isinstance(task, Regression) else task
    y = task.encode(targets)
    weight = weight * options.goal.class_weights(task, y)
    if not weight.any():
        raise InputError("class_weight leaves no row with any weight. Raise one above zero.")
    query, group = (
        None if values is None else read_groups(values, name, len(table))
        for values, name in ((given.query, f"qid{given.suffix}"), (given.groups, "groups"))
    )
    weight = (weight / weight[weight > 0].mean()).astype(np.float32)
    source = given.X if options.has_own_scorer and not isinstance(given.X, FileTable) else None
    sample = Sample(table, np.arange(len(table)), y, weight, query, group, source)
    sample = replace(sample, times=None if timeline is None else timeline.times)
    return TrainingRows(schema, task, sample, timeline, exposures, key_column=options.key_column)


def refuse_other_order(given: RowArguments, groups_name: str = "groups") -> None:
    """scikit-learn matches rows by position and pandas by the index, so either may be meant."""
    if not isinstance(given.X, pd.DataFrame):
        return
    vectors = {"y": given.y, "sample_weight": given.weight, groups_name: given.groups}
    for name, vector in (vectors | {"qid": given.query}).items():
        if not isinstance(vector, pd.Series | pd.DataFrame) or vector.index.equals(given.X.index):
            continue
        own, wanted = vector.index, given.X.index
        if len(own) == len(wanted) and own.isin(wanted).all() and wanted.isin(own).all():
            X, name = f"X{given.suffix}", f"{name}{given.suffix}"
            raise InputError(
                f"{name} has the index of {X} in another order. Give {name}.loc[{X}.index] to "
                f"match the rows by it, or {name}.to_numpy() if their positions are right."
            )


def with_copies(rows: TrainingRows) -> TrainingRows:
    has_groups = rows.everything.group is not None
    return rows if has_groups else replace(rows, copies=find_copies(rows.everything))


def with_scored_texts(
    rows: TrainingRows, X: Any, reader: ColumnReader, deadline: Deadline, *, is_new: bool
) -> TrainingRows:
    """Score the texts of rows that were read from `X`, once their groups and copies are known.

    `is_new` is False for the schema of a model that is to be continued.
    """
    if isinstance(X, FileTable) or not any(each.kind == "text" for each in rows.schema.columns):
        return rows
    frame, seconds = reader.as_frame(X), deadline.branch("texts").seconds_left()
    schema, table = with_text_scores(
        rows.schema, frame, rows.task, rows.grouped, seconds, is_new=is_new
    )
    return replace(rows, schema=schema, everything=replace(rows.everything, table=table))


def with_validation_rows(
    rows: TrainingRows, given: RowArguments, reader: ColumnReader, options: FitOptions
) -> TrainingRows:
    """Add the user's own validation rows, if there are any."""
    if given.X is None and given.y is None and given.weight is None:
        return rows
    if given.X is None or given.y is None:
        raise InputError("Validation rows need both X_val and y_val.")
    try:
        valid = read_rows(given, reader, replace(options, time_column=None), rows.schema, rows.task)
    except InputError as error:
        raise InputError(f"In the validation rows: {error}") from error
    return replace(rows, valid=valid.everything.weighted_rows())


def read_inputs(
    given: RowArguments,
    reader: ColumnReader,
    options: FitOptions,
    schema: Schema | None = None,
    exposure: str | int | None = None,
) -> Inputs:
    """Read all but the targets. The groups come from any `key_column` of the options."""
    file, named = (given.X, _named_columns(given)) if isinstance(given.X, FileTable) else (None, {})
    others = [name for names in named.values() for name in names]
    frame = reader.as_frame(given.X if file is None else file.survey.inputs(without=others))
    schema = schema or learned_schema(reader, frame, options)
    if exposure is not None:
        schema = with_plain_exposure(schema, find_column(exposure, schema.names, "exposure_column"))
    timed = _timed_columns(options, schema)
    wanted = timed if options.key_column is None else [*timed, options.key_column]
    if file is None:
        table = schema.encode(frame, options.name)
        cells = [frame.column(schema.locate(frame)[at]) for at in wanted]
    else:
        names = [schema.names[at] for at in wanted]
        table, vectors = cache_rows(file, schema, named.get("y", []), others + names)
        cells = [raw_column(vectors[name], f"Column {name!r}") for name in names]
        found = {role: vectors[names if names[1:] else names[0]] for role, names in named.items()}
        given = replace(given, **found)
    if options.key_column is not None:
        given = replace(given, groups=key_numbers(cells.pop()))
    return Inputs(schema, table, Timeline.read(schema, timed, cells) if timed else None, given)


def surveyed(given: RowArguments) -> RowArguments:
    """Return the arguments for the sample of a file that is read in parts."""
    named, survey = _named_columns(given), given.X.survey
    survey = replace(survey, frame=survey.frame[has_target(survey.frame, named.get("y", []))])
    vectors = {
        role: survey.frame[names if names[1:] else names[0]] for role, names in named.items()
    }
    inputs = survey.inputs(without=[name for names in named.values() for name in names])
    return replace(given, X=inputs, **vectors)


def _timed_columns(options: FitOptions, schema: Schema) -> list[int]:
    """Find the time column, and then the columns that name a series."""
    if options.time_column is None:
        return []
    return [
        find_column(options.time_column, schema.names, "time_column"),
        *(find_column(each, schema.names, "series_column") for each in options.goal.series_columns),
    ]


def _named_columns(given: RowArguments) -> dict[str, list[str]]:
    """Find the columns of a file that the other arguments name."""
    named, columns = {}, list(given.X.survey.frame.columns)
    for role in ("y", "weight", "query", "groups"):
        value = getattr(given, role)
        names = [value] if isinstance(value, str) else value
        if isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names):
            named[role] = [columns[find_column(name, columns, role)] for name in names]
        elif value is not None:
            raise InputError(
                f"With a table from scan_table, give {role} as the name of one of its columns."
            )
    return named
