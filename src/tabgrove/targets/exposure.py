"""Exposure: a column, such as the years insured, that predictions are proportional to.

Models learn the target for each unit of exposure, from rows that are weighted by it. For the
Poisson loss that equals an offset of its logarithm. They see an exposure of 1 in every row.
"""

from dataclasses import replace

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.table.columns import NumberColumn
from tabgrove.table.schema import Schema
from tabgrove.table.table import Table
from tabgrove.targets.given import Targets


def with_plain_exposure(schema: Schema, position: int) -> Schema:
    """Return the schema in which that column is neither shifted nor scaled."""
    columns = list(schema.columns)
    if not isinstance(column := columns[position], NumberColumn) or schema.sparse:
        raise InputError(
            f"The exposure {column.name!r} must be a column of numbers in a dense table, but it is "
            f"read as {column.kind!r}. Set column_kinds={{{column.name!r}: 'number'}}."
        )
    columns[position] = replace(column, centre=0.0, scale=1.0)
    return replace(schema, columns=columns)


def exposures_in(table: Table, schema: Schema, position: int) -> Floats:
    values = np.array(table.numbers[:, schema.slots[position]], np.float64)
    if len(bad := np.flatnonzero(~(values >= 0))):
        raise InputError(
            f"The exposure {schema.names[position]!r} must be 0 or more, but row {bad[0]} has "
            f"{values[bad[0]]:g}. Give every row one; 1 predicts the rate."
        )
    return values


def hide_exposure(table: Table, schema: Schema, position: int) -> None:
    table.numbers[:, schema.slots[position]] = 1


def per_unit(targets: Targets, exposures: Floats, weight: Floats) -> tuple[Targets, Floats]:
    """Return the targets for each unit of exposure, and the weights that go with those."""
    y, is_exposed = targets.numbers(), exposures[:, None] > 0
    if len(bad := np.argwhere(~is_exposed & (y != 0) & (weight[:, None] > 0))):
        row, column = bad[0]
        raise InputError(
            f"{targets.label(column)} is {y[row, column]:g} in row {row}, which has no exposure. "
            "Correct the exposure, or drop the row."
        )
    # A row without exposure has no weight, so any rate that every loss accepts will do.
    rates = np.divide(y, exposures[:, None], out=np.ones_like(y), where=is_exposed)
    return replace(targets, values=rates), weight * exposures
