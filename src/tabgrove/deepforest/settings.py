"""The settings that the cascade and the scanner share, and how they read their input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from tabgrove.deepforest.binning import Binning
from tabgrove.deepforest.forest import ForestPlan
from tabgrove.deepforest.geometry import image_shape, plan_grains
from tabgrove.deepforest.scanning import ScanPlan
from tabgrove.errors import InputError
from tabgrove.settings import AUTO, NONE, Rule, list_of, one_of, whole
from tabgrove.table.columns import NumberColumn
from tabgrove.table.frames import Frame, as_frame
from tabgrove.table.schema import Schema

_SIZE = whole(1)

_SHAPE = list_of("(length,), (height, width) or (height, width, channels)", _SIZE.accepts, 3)


@dataclass(kw_only=True, eq=False, repr=False)
class ScanSettings:
    """How rows that are sequences or images are scanned.

    Parameters
    ----------
    input_shape : tuple or None, default=None
        (length,), (height, width) or (height, width, channels): each row is scanned as that. X is
        flat, in C order, or an array of rows in that shape.
    n_channels : int, default=1
        Values per step or pixel, stored side by side.
    windows : list or "auto", default="auto"
        One size, or (height, width), per grain. "auto" is the paper's: a sixteenth, an eighth and
        a quarter of the row.
    stride : int or "auto", default="auto"
        The step between windows. "auto" leaves a row at most 144 windows, or on few rows more.
    pool : int or "auto", default="auto"
        Average this many neighbouring windows along each axis. "auto" leaves 49 means or fewer.
    scan_trees : int or "auto", default="auto"
        Trees in each of a grain's two forests. "auto" is 100 under 2,000 rows, else 50.
    max_windows : int or None, default=50000
        Each scanning tree learns from a random sample of about this many windows, at least one per
        row. Its time and size follow. None is all.
    n_folds : int, "auto" or None, default="auto"
        Class vectors of training rows come from this many folds, each with its own trees. None
        takes them from the trees whose bootstrap left the row out. "auto" is 5 for a cascade on
        fewer than 10,000 rows, and otherwise None.
    n_bins : int, default=255
    binning : "quantile" or "uniform", default="quantile"
        How the bins of a column with more distinct values than that are spaced.
    """

    input_shape: Sequence[int] | None = None
    n_channels: int = 1
    windows: Sequence[Any] | Literal["auto"] = "auto"
    stride: int | Literal["auto"] = "auto"
    pool: int | Literal["auto"] = "auto"
    scan_trees: int | Literal["auto"] = "auto"
    max_windows: int | None = 50_000
    n_folds: int | Literal["auto"] | None = "auto"
    n_bins: int = 255
    binning: Literal["quantile", "uniform"] = "quantile"

    _rules: ClassVar[dict[str, Rule]] = {
        "input_shape": _SHAPE | NONE,
        "n_channels": _SIZE,
        "windows": list_of("a list of sizes", (_SIZE | _SHAPE).accepts) | AUTO,
        "stride": _SIZE | AUTO,
        "pool": _SIZE | AUTO,
        "scan_trees": _SIZE | AUTO,
        "max_windows": _SIZE | NONE,
        "n_folds": whole(2) | AUTO | NONE,
        "n_bins": whole(2, 255),
        "binning": one_of("quantile", "uniform"),
    }

    def _scan_plan(self, n_rows: int) -> ScanPlan:
        n_trees = (100 if n_rows < 2000 else 50) if self.scan_trees == "auto" else self.scan_trees
        return ScanPlan(
            plan_grains(self, n_rows),
            ForestPlan(n_trees=n_trees, most_instances=self.max_windows),
            None if self.n_folds == "auto" else self.n_folds,
            Binning(self.n_bins, self.binning),
        )

    def _as_frame(self, X: Any, *, keep_dtypes: bool = True) -> Frame:
        if self.input_shape is not None and getattr(X, "ndim", 2) > 2:
            shape, n_channels = image_shape(self)
            wanted = [size for size in (*shape, n_channels) if size > 1]
            if [size for size in X.shape[1:] if size > 1] != wanted:
                raise InputError(
                    f"X has rows of shape {tuple(X.shape[1:])}, but input_shape and n_channels "
                    f"make {tuple(wanted)}. Correct them; channels come last."
                )
            X = np.asarray(X).reshape(len(X), math.prod(wanted))
        return as_frame(X, keep_dtypes=keep_dtypes)

    def _scanned_schema(self, schema: Schema) -> Schema:
        """The cells of a channel share one scale, as a window must read the same everywhere."""
        shape, n_channels = image_shape(self)
        for column in schema.columns:
            if column.kind not in ("number", "ignore"):
                raise InputError(
                    f"Scanning needs numbers, but column {column.name!r} is a {column.kind}. "
                    f"Drop it, or set column_kinds={{{column.name!r}: 'ignore'}}."
                )
        cells = {i: c for i, c in enumerate(schema.columns) if isinstance(c, NumberColumn)}
        if len(cells) != (wanted := math.prod(shape) * n_channels):
            raise InputError(
                f"input_shape={self.input_shape} with {n_channels} channel(s) makes {wanted} "
                f"cells, but X has {len(cells)} feature(s). Correct input_shape or n_channels."
            )
        scaling = np.array([(column.centre, column.scale) for column in cells.values()])
        shared = np.median(scaling.reshape(-1, n_channels, 2), axis=0).tolist()
        columns = list(schema.columns)
        for cell, (position, column) in enumerate(cells.items()):
            columns[position] = NumberColumn(column.name, *shared[cell % n_channels])
        return replace(schema, columns=columns)
