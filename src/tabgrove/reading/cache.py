"""One pass over a file, into a table that is mapped from disk."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from tabgrove.errors import InputError, warn
from tabgrove.reading.sources import FileTable
from tabgrove.reading.targets import has_target, with_labels_merged
from tabgrove.table.frames import as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.scratch import GrowingArray
from tabgrove.table.table import Table


def cache_rows(
    source: FileTable, schema: Schema, target: Sequence[str], wanted: Sequence[str]
) -> tuple[Table, pd.DataFrame]:
    """The rows that have a target, and in memory their `wanted` columns."""
    layout, parts, n_rows = schema.layout, {name: list[pd.Series]() for name in wanted}, 0
    with (
        GrowingArray(len(layout.number_sources), np.float32) as numbers,
        GrowingArray(len(layout.code_sources), np.int32) as codes,
    ):
        numbers.require_room(source.n_rows)
        for part in source.parts(schema):
            labelled = part if (kept := has_target(part, target)).all() else part[kept]
            try:
                table = schema.encode(as_frame(labelled))
            except InputError as error:
                raise InputError(
                    f"{source.path}, in the rows from {n_rows:,} on: {error}"
                ) from error
            numbers.append(table.numbers)
            codes.append(table.codes)
            for name, found in parts.items():
                is_text = labelled[name].dtype.kind not in "biufM"
                found.append(
                    labelled[name].astype("category") if is_text else labelled[name].copy()
                )
            n_rows += len(part)
        table = Table(numbers.mapped(), codes.mapped(), layout)
    if len(table) < n_rows:
        warn(f"{source.path}: left out {n_rows - len(table):,} row(s) that have no target.")
    vectors = pd.DataFrame({name: _joined(found) for name, found in parts.items()})
    return table, with_labels_merged(vectors, target)


def _joined(parts: list[pd.Series]) -> pd.Series:
    """Text stays categorical, or every row would get a string of its own."""
    parts = [part for part in parts if len(part)] or parts
    kinds = {part.cat.categories.dtype if part.dtype == "category" else None for part in parts}
    if len(kinds) == 1 and kinds != {None}:
        return pd.Series(union_categoricals(parts))
    return pd.concat(parts, ignore_index=True)
