"""From an encoded table back to the user's cells."""

from typing import Any

import numpy as np
import pandas as pd

from tabgrove.arrays import Array, Floats
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.cells import to_level
from tabgrove.table.columns import Column, NumberColumn
from tabgrove.table.dates import DateColumn
from tabgrove.table.frames import as_frame, to_pandas
from tabgrove.table.schema import Schema
from tabgrove.table.table import FIRST_LEVEL_CODE, Table
from tabgrove.table.zones import AS_WRITTEN, zone_named

_FORMATS = {None: "%Y-%m-%d %H:%M:%S", "dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y"}


def with_gaps_filled(X: Any, schema: Schema, table: Table, filled: Table) -> pd.DataFrame:
    """A copy of X, with the cells of `filled` where it has one that `table` lacks."""
    X, frame = to_pandas(X), as_frame(X)
    if isinstance(X, pd.DataFrame):
        result = X.copy()
    else:
        result = pd.DataFrame({frame.name(i): frame.values(i) for i in range(frame.n_columns)})
        result = result.infer_objects()
    positions = schema.locate(frame)
    for number, slot in schema.slots.items():
        column, cells = schema.columns[number], result.iloc[:, positions[number]]
        if column.kind in ("text", "vector"):
            continue
        if isinstance(column, CategoryColumn):
            gaps = table.codes[:, slot] != filled.codes[:, slot]
            known = cells.cat.categories if cells.dtype == "category" else cells.dropna().unique()
            spelled = {to_level(cell): cell for cell in known}
            levels = [column.levels[code - FIRST_LEVEL_CODE] for code in filled.codes[gaps, slot]]
            values: Any = [spelled.get(level, level) for level in levels]
        else:
            gaps = np.isnan(table.numbers[:, slot]) & ~np.isnan(filled.numbers[:, slot])
            values = _restored(column, filled.numbers[gaps, slot].astype(np.float64), cells)
        if gaps.any():
            result.isetitem(positions[number], _assigned(cells, gaps, values))
    return result


def cells_of(schema: Schema, table: Table) -> Array:
    """Return [rows, columns] of cells to show for a dense table. A date gives only its day."""
    cells = np.full((len(table), len(schema.columns)), None, object)
    for position, slot in schema.slots.items():
        column = schema.columns[position]
        if isinstance(column, CategoryColumn):
            levels = np.array(["(rare)", None, *column.levels], object)
            cells[:, position] = levels[table.codes[:, slot]]
            continue
        numbers = table.numbers[:, slot].astype(np.float64)
        if isinstance(column, DateColumn):
            cells[:, position] = list(
                pd.to_datetime(column.centre + numbers * 86_400, unit="s").floor("D")
            )
        elif isinstance(column, NumberColumn):
            cells[:, position] = numbers * column.scale + column.centre
        else:
            cells[~np.isnan(numbers), position] = f"(a {column.kind})"
    return cells


def _restored(column: Column, numbers: Floats, like: pd.Series) -> Any:
    if isinstance(column, DateColumn):
        times = pd.to_datetime(np.round(column.centre + numbers * 86_400), unit="s")
        if like.dtype.kind != "M":
            texts = times.strftime(_FORMATS.get(column.text_format, column.text_format))
            return texts.astype(np.int64) if like.dtype.kind in "iuf" else texts
        if (zone := getattr(like.dtype, "tz", None)) is None:
            return times
        clock = zone if column.clock == AS_WRITTEN else zone_named(column.clock)
        return times.tz_localize(clock, False, "shift_forward").tz_convert(zone)
    assert isinstance(column, NumberColumn)
    values = numbers * column.scale + column.centre
    if like.dtype.kind == "m":
        return pd.to_timedelta(values.round(), unit="s")
    if like.dtype.kind in "iub":
        return values.round().astype(bool if like.dtype.kind == "b" else np.int64)
    return values.astype(np.float32 if like.dtype == np.float32 else np.float64)


def _assigned(cells: pd.Series, gaps: Any, values: Any) -> pd.Series:
    """In the column's own type if that can hold the values."""
    if cells.dtype == "category":
        cells = cells.cat.add_categories(sorted(set(values) - set(cells.cat.categories)))
    try:
        changed = cells.copy()
        changed[gaps] = values
    except (TypeError, ValueError):
        changed = cells.astype(object)
        changed[gaps] = list(values)
    return changed
