"""Adding a recipe's columns to rows. DuckDB is an extra, so it is imported only then."""

from typing import Any

import numpy as np
import pandas as pd

from tabgrove.errors import InputError, needing
from tabgrove.model.relations import Relations
from tabgrove.reading.options import Notes
from tabgrove.reading.sources import FileTable
from tabgrove.related.given import Given, sources_for
from tabgrove.runtime.threads import count_threads
from tabgrove.table.frames import Frame, as_frame
from tabgrove.targets.naive import LATEST, Forecasts


def joined(
    relations: Relations, X: Any, related: Given, n_jobs: int | None, *, is_old: bool = False
) -> pd.DataFrame:
    """Return the rows with the recipe's columns. `is_old` says that the tables are the fit's."""
    frame, sources = named_frame(X), sources_for(relations.links, related)
    with needing("databases", "A model with related tables"):
        from tabgrove.related.tables import Tables
        from tabgrove.related.workspace import new_workspace

    with new_workspace(count_threads(n_jobs)) as space:
        tables = Tables.open(space, relations, frame, sources).typed()
        tables.check_times()
        for link in tables.relations.links:
            tables.check_rows(link)
            tables.check_reach(link, is_old=is_old)
        return beside(X, frame, tables.computed())


def has_aggregates(relations: Relations, X: Any) -> bool:
    names = X.sample.columns if isinstance(X, FileTable) else as_frame(X, keep_dtypes=False).names
    return set(relations.names) <= set(() if names is None else names)


def naive_forecasts(relations: Relations | None, X: Any) -> Forecasts | None:
    """Return the forecasts that knew what a model with a horizon knows. NaN is for a new series."""
    if relations is None or not relations.naive:
        return None
    found = {name: X[columns].to_numpy(float) for name, columns in relations.naive.items()}
    return {name: np.where(np.isnan(each), found[LATEST], each) for name, each in found.items()}


def named_frame(X: Any) -> Frame:
    if isinstance(X, FileTable):
        raise InputError("Related tables need the main table in memory. Read it with read_table.")
    if (frame := as_frame(X)).names is None:
        raise InputError(
            "Related tables are joined by the names of columns, and X has none. Give a frame."
        )
    return frame


def beside(X: Any, frame: Frame, found: pd.DataFrame) -> pd.DataFrame:
    own = X
    if not isinstance(X, pd.DataFrame):
        own = frame.to_container()
        if frame.n_columns and isinstance(first := frame.values(0), pd.Series):
            own.index = first.index  # which y may share
    both = pd.concat(
        [own.drop(columns=list(found), errors="ignore"), found.set_axis(own.index)], axis=1
    )
    both.attrs["tabgrove"] = Notes(written=frame.notations, missing=frame.missing)
    return both
