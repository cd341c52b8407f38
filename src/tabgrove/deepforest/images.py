"""Reading rows that are images or sequences, for scanning."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from tabgrove.deepforest.geometry import image_shape
from tabgrove.deepforest.settings import ScanSettings
from tabgrove.errors import InputError
from tabgrove.table.columns import NumberColumn
from tabgrove.table.schema import Schema


def flattened(X: Any, settings: ScanSettings) -> Any:
    """Turn an array of images into rows, and leave any other input as it is."""
    if settings.input_shape is None or getattr(X, "ndim", 2) <= 2:
        return X
    shape, n_channels = image_shape(settings)
    wanted = [size for size in (*shape, n_channels) if size > 1]
    if [size for size in X.shape[1:] if size > 1] != wanted:
        raise InputError(
            f"X has rows of shape {tuple(X.shape[1:])}, but input_shape and n_channels "
            f"make {tuple(wanted)}. Correct them; channels come last."
        )
    return np.asarray(X).reshape(len(X), math.prod(wanted))


def with_shared_scales(schema: Schema, settings: ScanSettings) -> Schema:
    """Give the cells of a channel one scale, as a window must read the same everywhere."""
    shape, n_channels = image_shape(settings)
    for column in schema.columns:
        if column.kind not in ("number", "ignore"):
            raise InputError(
                f"Scanning needs numbers, but column {column.name!r} is a {column.kind}. "
                f"Drop it, or set column_kinds={{{column.name!r}: 'ignore'}}."
            )
    cells = {i: c for i, c in enumerate(schema.columns) if isinstance(c, NumberColumn)}
    if len(cells) != (wanted := math.prod(shape) * n_channels):
        raise InputError(
            f"input_shape={settings.input_shape} with {n_channels} channel(s) makes {wanted} "
            f"cells, but X has {len(cells)} feature(s). Correct input_shape or n_channels."
        )
    scaling = np.array([(column.centre, column.scale) for column in cells.values()])
    shared = np.median(scaling.reshape(-1, n_channels, 2), axis=0).tolist()
    columns = list(schema.columns)
    for cell, (position, column) in enumerate(cells.items()):
        columns[position] = NumberColumn(column.name, *shared[cell % n_channels])
    return replace(schema, columns=columns)
