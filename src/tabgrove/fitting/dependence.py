"""Reading a fit's rows with care for how they hang together: by a key, or over time."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from scipy.stats import rankdata

from tabgrove.errors import DependenceWarning, InputError, gathered, warn
from tabgrove.fitting.keys import Key, Outcomes, possible_keys, without_keys
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import (
    ColumnReader,
    RowArguments,
    TrainingRows,
    learned_schema,
    read_rows,
    surveyed,
    with_copies,
)
from tabgrove.fitting.spellings import with_cases_apart
from tabgrove.fitting.time_order import find_time_column
from tabgrove.inputs.target_means import main_targets, target_columns
from tabgrove.reading.sources import FileTable
from tabgrove.table.frames import Frame
from tabgrove.table.hints import names_person
from tabgrove.table.schema import Schema, find_column, listing
from tabgrove.targets.samples import Sample
from tabgrove.targets.tasks import Task

_MOST_ROWS, _MOST_TARGETS = 60_000, 8
_OUTWEIGHS_TIME = 0.5  # rows of one key that agree this much are held out together in any case


class _Found(NamedTuple):
    """The schema without its keys, and the column to hold out rows by, if there is one."""

    schema: Schema
    key_column: int | None = None
    time_column: int | None = None

    def applied_to(self, options: FitOptions) -> FitOptions:
        if self.time_column is not None:
            return replace(options, time_column=self.time_column)
        return replace(options, key_column=self.key_column)


def read_training_rows(
    given: RowArguments,
    reader: ColumnReader,
    options: FitOptions,
    schema: Schema | None = None,
    task: Task | None = None,
) -> TrainingRows:
    """Do what `read_rows` does. Then leave out keys, and find what must be held out together.

    A `schema` that is given keeps its columns. Of a file in parts, only the sample is looked at.
    """
    is_new = schema is None and not reader.has_fixed_schema()
    if isinstance(given.X, FileTable):
        sample = surveyed(given)
        frame = reader.as_frame(sample.X)
        found = _Found(schema or learned_schema(reader, frame, options))
        before = found.schema
        # The sample may lack a rare class, and any other fault is met again in the whole file.
        with suppress(InputError), gathered():
            rows = with_copies(read_rows(sample, reader, options, found.schema, task))
            found = _examine(rows, frame, given.X.n_rows, options, is_new=is_new)
        rows = with_copies(read_rows(given, reader, found.applied_to(options), found.schema, task))
    else:
        rows = with_copies(read_rows(given, reader, options, schema, task))
        frame, before = reader.as_frame(given.X), rows.schema
        found = _examine(rows, frame, frame.n_rows, options, is_new=is_new)
        if found.schema is not before or found[1:] != (None, None):
            with gathered():  # told already
                rows = read_rows(given, reader, found.applied_to(options), found.schema, task)
            rows = with_copies(rows)
    _tell(before, found, options.join_keys)
    return rows


def schema_without_named_keys(X: Any, reader: ColumnReader, options: FitOptions) -> Schema:
    """Learn a schema for rows without a target, where only a name and few rows can show a key."""
    frame = reader.as_frame(X.survey.inputs() if isinstance(X, FileTable) else X)
    schema = reader.learn_schema(frame, options.column_kinds)
    n_rows = X.n_rows if isinstance(X, FileTable) else frame.n_rows
    keys = possible_keys(schema, frame, None, n_rows, _settled(schema, options))
    _tell(schema, found := _Found(without_keys(schema, keys)))
    return found.schema


def _examine(
    rows: TrainingRows, frame: Frame, n_rows: int, options: FitOptions, *, is_new: bool
) -> _Found:
    sample = rows.everything.weighted_rows()
    n_rows, some = n_rows * len(sample) // len(rows.everything), sample.thinned(_MOST_ROWS)
    frame = frame if len(some) == frame.n_rows else frame.take(some.rows)
    settled = _settled(rows.schema, options)
    keys = possible_keys(rows.schema, frame, _outcomes(some, rows.task), n_rows, settled)
    schema = without_keys(with_cases_apart(rows.schema, keys), keys) if is_new else rows.schema
    is_decided = options.validation != "auto" or options.has_validation_rows
    if is_decided or sample.group is not None or rows.timeline is not None:
        return _Found(schema)

    def may_join(key: Key) -> bool:
        if key.says_who:  # unless it is the only input, whose keys must be meant to come again
            return not is_new or schema.columns[key.position].kind == "ignore"
        return rows.copies is None

    joining = [key for key in keys if may_join(key) and key.joins_rows]
    best = max(joining, key=lambda key: (key.says_who, key.rows_per_key), default=None)
    is_strong = best is not None and best.agreement >= _OUTWEIGHS_TIME
    if not is_strong and (time_column := find_time_column(rows.schema, sample)) is not None:
        return _Found(schema, time_column=time_column)
    return _Found(schema, key_column=None if best is None else best.position)


def _settled(schema: Schema, options: FitOptions) -> set[int]:
    """Return the columns that the user has made inputs, by a kind or by a role."""
    kinds, series = options.column_kinds or {}, options.goal.series_columns
    named = [name for name, kind in kinds.items() if kind != "ignore"]
    named += [name for name in series if not names_person(str(name))]
    named += [x for x in (options.time_column, options.goal.exposure_column) if x is not None]
    named += list(options.monotonic_cst) if isinstance(options.monotonic_cst, dict) else []
    positions = set()
    for name in named:
        with suppress(InputError):  # a setting's own check says so in better words
            positions.add(find_column(name, schema.names, ""))
    return positions


def _outcomes(sample: Sample, task: Task) -> Outcomes:
    """Numbers count by their ranks, so that a few wild ones hide nothing."""
    values = target_columns(sample, main_targets(sample, _MOST_TARGETS))
    are_classes = task.kind == "classification"
    return Outcomes(values if are_classes else rankdata(values, axis=0), are_classes)


def _tell(before: Schema, found: _Found, join_keys: Sequence[str] = ()) -> None:
    """Say in one line each what was decided, and which setting decides otherwise."""
    pairs = zip(before.columns, found.schema.columns, strict=True)
    left_out = [old.name for old, new in pairs if old.kind != new.kind]
    messages = []
    if found.key_column is not None:
        name = before.names[found.key_column]
        start = f"Rows with the same {name!r} share their target, so they are held out together"
        if name in left_out:
            left_out.remove(name)
            messages.append(
                f"{start}, and it is no input. Give groups (--group) to decide that yourself, or "
                f"column_kinds={{{name!r}: 'category'}} if new rows will have the same keys."
            )
        else:
            messages.append(
                f"{start}. Give groups (--group) or validation='random' to decide that yourself."
            )
    if found.time_column is not None:
        name = before.names[found.time_column]
        messages.append(
            f"Errors run together along {name!r}, so the latest rows are held out. Set "
            f"time_column={name!r} (--time) to confirm that, or validation='random' if new rows "
            "will not be later ones."
        )
    if left_out := [name for name in left_out if name not in join_keys]:  # which is no surprise
        messages.append(
            f"Left out {listing(left_out)}: a key that only says who a row is about. To use one, "
            f"set column_kinds={{{left_out[0]!r}: 'category'}}."
        )
    for message in messages:
        warn(message, DependenceWarning)
