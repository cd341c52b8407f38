"""Turning numbers into bins of one byte, on which trees are grown."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.export.columns import search
from tabgrove.export.graph import Value
from tabgrove.inputs.quantiles import band_ends, kept_values
from tabgrove.runtime.kernels import kernel
from tabgrove.runtime.threads import map_tasks, split_range
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.anonymity import FEWEST_ROWS, pooled_values, thinned_with_ends

_SAMPLE, _CUT_ROWS = 200_000, 100_000
_STEP = 128
_CELLS_PER_TASK = 50_000


@dataclass(frozen=True)
class Binning:
    n_bins: int = 255
    spacing: Literal["quantile", "uniform"] = "quantile"

    def centres(self, known: Floats) -> Floats:
        """Return rising values that stand for `known`: all that rows share, if those are few."""
        distinct, counts = pooled_values(known)
        if self.spacing == "uniform" and len(distinct) > self.n_bins:
            return np.unique(np.linspace(distinct[0], distinct[-1], self.n_bins, dtype=np.float32))
        return distinct[kept_values(counts, self.n_bins)]


@dataclass(frozen=True)
class Binner:
    """Bins that each stand for a value. A number goes to the nearest.

    A constant column gives no feature. One with missing cells gives two, with those cells lowest
    and highest, so that a split can send them either way.
    """

    columns: Ints  # int32 [features]: the column that each reads
    missing_bins: Array  # uint8 [features]
    starts: Ints  # int64 [features + 1], into `centres`
    centres: Floats  # float32

    @classmethod
    def fit(
        cls, values: Floats, binning: Binning, *, mirror: bool = True, only: Ints | None = None
    ) -> Self:
        """`values` is float32 [rows, columns]. Without `mirror`, a column is one feature."""

        def features(column: int) -> list[tuple[int, int, Floats]]:
            cells = values[:, column].copy()
            known = cells[~np.isnan(cells)]
            if len(known) == 0:
                return [] if mirror else [(column, 0, np.zeros(1, np.float32))]
            centres = binning.centres(thinned_with_ends(known, _SAMPLE))
            low, high = centres[0], centres[-1]
            if len(known) == len(cells):
                return [(column, len(centres) // 2, centres)] if low < high or not mirror else []
            gap = max((high - low) / len(centres), abs(low) / 1024, abs(high) / 1024) or 1
            # Past the outermost values, but only by a power of two, which does not give them away.
            gap = 2 ** np.ceil(np.log2(gap + 2 * max(low - known.min(), known.max() - high)))
            lowest = (column, 0, np.r_[low - gap, centres])
            highest = (column, len(centres), np.r_[centres, high + gap])
            return [lowest, highest] if mirror and low < high else [lowest]

        columns = range(values.shape[1]) if only is None else only.tolist()
        found = [each for some in map_tasks(features, columns) for each in some]
        return cls(
            columns=np.array([each[0] for each in found], np.int32),
            missing_bins=np.array([each[1] for each in found], np.uint8),
            starts=np.cumsum([0] + [len(each[2]) for each in found], dtype=np.int64),
            centres=np.concatenate([[], *(each[2] for each in found)], dtype=np.float32),
        )

    def __len__(self) -> int:
        return len(self.columns)

    def transform(self, values: Floats) -> Array:
        """Return the bins as uint8 [features, rows]."""
        return _bins_of(values, self.columns, self.missing_bins, self.starts, self.cuts)

    def to_onnx(self, values: Value) -> list[Value]:
        """Return the bins as floats [rows, features], or nothing if there is no feature."""
        if not len(self):
            return []
        cuts = np.full((len(self), 256), np.inf, np.float32)
        for own, start, stop in zip(cuts, self.starts, self.starts[1:], strict=False):
            own[: stop - start] = self.cuts[start:stop]
        x = values.take(self.columns)
        found = (search(x, cuts, or_equal=True) % 256).to(np.float32)
        return [found.unless(x.is_nan(), self.missing_bins)]

    def values_of(self, bins: Array) -> Floats:
        """Return the values that the bins stand for, as [rows, features]."""
        return self.centres[self.starts[:-1] + bins.T]

    @cached_property
    def cuts(self) -> Floats:
        """The lowest number of each bin. Between neighbouring floats, it is the centre."""
        middles = self.centres[:-1] / 2 + self.centres[1:] / 2
        return np.r_[
            np.float32(0), np.where(middles > self.centres[:-1], middles, self.centres[1:])
        ]

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, n_columns: int) -> Self:
        columns = checked(state["columns"], np.int32, None)
        binner = cls(
            columns,
            checked(state["missing_bins"], np.uint8, len(columns)),
            checked(state["starts"], np.int64, len(columns) + 1),
            checked(state["centres"], np.float32, None),
        )
        require_indices(columns, n_columns)
        sizes, ends = np.diff(binner.starts), binner.starts[[0, -1]].tolist()
        require(ends == [0, len(binner.centres)], "bins are absent")
        require(((sizes > binner.missing_bins) & (sizes <= 256)).all(), "a bin is out of range")
        return binner


@dataclass(frozen=True)
class Cuts:
    """Bins that are given by the cuts between them, for columns without missing cells."""

    places: list[Floats]  # by column, rising. A number that equals a cut lies below it
    gaps: list[Floats]  # between the training values on either side of each cut

    @classmethod
    def fit(cls, x: Floats, most_bins: int) -> Self:
        """Cut midway between neighbouring values, of which the rare ones are pooled first."""
        places, gaps = list[Floats](), list[Floats]()
        for column in x[:: 1 + len(x) // _CUT_ROWS].T:
            distinct, counts = pooled_values(column)
            below = band_ends(counts, most_bins, scale=distinct)
            if len(below) == 0:  # a constant column gets one cut, which no row passes
                distinct, below = np.array([distinct[0], distinct[0] + 1]), np.array([0])
            places.append((distinct[below] + distinct[below + 1]) / 2)
            gaps.append(distinct[below + 1] - distinct[below])
        return cls(places, gaps)

    def transform(self, x: Floats) -> Array:
        """Return the bins as uint8 [columns, rows]."""
        lows = np.concatenate([np.r_[-np.inf, own] for own in self.places], dtype=np.float32)
        starts = np.cumsum([0] + [1 + len(own) for own in self.places], dtype=np.int64)
        columns, unused = np.arange(x.shape[1], dtype=np.int32), np.zeros(x.shape[1], np.uint8)
        return _bins_of(x, columns, unused, starts, np.nextafter(lows, np.float32(np.inf)))


@dataclass(frozen=True)
class SparseBinner:
    """Zero is bin 0, and sizes are spaced evenly in their logarithm over the other bins.

    A column's positive, negative and missing cells are separate features, so all stay sparse.
    """

    keys: Ints  # int64 [features], rising: 3 * column + kind of cell
    lows: Floats  # float32: the logarithm of bin 1
    steps: Floats

    @classmethod
    def fit(cls, matrix: Any, binning: Binning) -> Self:
        _, keys, logs = _entries(matrix)
        _, features, counts = np.unique(keys, return_inverse=True, return_counts=True)
        is_shared = counts[features] >= FEWEST_ROWS
        (keys, features), logs = np.unique(keys[is_shared], return_inverse=True), logs[is_shared]
        lows, highs = (np.full(len(keys), bound, np.float32) for bound in (np.inf, -np.inf))
        np.minimum.at(lows, features, logs)
        np.maximum.at(highs, features, logs)
        return cls(keys, lows, (highs - lows) / max(1, binning.n_bins - 2))

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def columns(self) -> Ints:
        return self.keys // 3

    def transform(self, matrix: Any) -> Any:
        """Return the bins as a sparse uint8 matrix [rows, features]."""
        rows, keys, logs = _entries(matrix)
        features = np.searchsorted(self.keys, keys)
        known = np.r_[self.keys, -1][features] == keys
        rows, features, logs = rows[known], features[known], logs[known]
        steps = np.where(self.steps > 0, self.steps, np.inf)[features]
        bins = 1 + np.rint((logs - self.lows[features]) / steps).clip(0, 254).astype(np.uint8)
        return sparse.csr_array((bins, (rows, features)), (matrix.shape[0], len(self)))

    def values_of(self, bins: Any) -> Any:
        at = bins.indices
        sizes = np.exp(self.lows[at] + (bins.data - 1) * self.steps[at])
        values = np.where(self.keys[at] % 3 == 1, -sizes, sizes)
        return sparse.csr_array((values, at, bins.indptr), bins.shape)

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, n_columns: int) -> Self:
        keys = checked(state["keys"], np.int64, None)
        require_indices(keys, 3 * n_columns)
        return cls(
            keys, *(checked(state[name], np.float32, len(keys)) for name in ("lows", "steps"))
        )


def _bins_of(
    values: Floats, columns: Ints, missing_bins: Array, starts: Ints, lows: Floats
) -> Array:
    """`lows` has the lowest number of each bin, and `starts` says where a feature's bins begin."""
    bins = np.empty((len(columns), len(values)), np.uint8)
    values = np.ascontiguousarray(values, np.float32)

    def work(start: int, stop: int) -> None:
        _find_bins(values, start, stop, columns, missing_bins, starts, lows, bins)

    split_range(work, len(values), grain=64 + _CELLS_PER_TASK // (len(columns) or 1))
    return bins


def _entries(matrix: Any) -> tuple[Ints, Ints, Floats]:
    """Return the row, feature key and log size of each cell that is not zero."""
    cells = matrix.tocoo()
    rows, columns, values = (part[cells.data != 0] for part in (cells.row, cells.col, cells.data))
    missing = np.isnan(values)
    keys = 3 * columns.astype(np.int64) + (values < 0) + 2 * missing
    return rows, keys, np.log(np.abs(np.where(missing, np.float32(1), values)))


@kernel
def _find_bins(
    values: Floats,
    start: int,
    stop: int,
    columns: Ints,
    missing_bins: Array,
    starts: Ints,
    cuts: Floats,
    bins: Array,
) -> None:
    """Many rows take each step of the binary search in turn, without branches. Those in bin 0,
    which is most of an image or a class vector, are spared it."""
    found, rows = np.empty(_STEP, np.uint32), np.empty(_STEP, np.uint32)
    cells = np.empty(_STEP, np.float32)
    for first in range(start, stop, _STEP):
        for feature in range(len(columns)):
            own, size = cuts[starts[feature] : starts[feature + 1]], np.uintp(0)
            column, out = values[first:stop, columns[feature]], bins[feature, first:stop]
            lowest_cut = own[min(1, len(own) - 1)]
            for row in range(min(_STEP, stop - first)):
                out[row], found[size], rows[size], cells[size] = 0, 0, row, column[row]
                size += np.uintp(not column[row] < lowest_cut)
            span = len(own)
            while span > 1:
                half = np.uint32(span >> 1)
                for i in range(size):
                    found[i] += half * np.uint32(own[found[i] + half] <= cells[i])
                span -= span >> 1
            for i in range(size):
                out[rows[i]] = missing_bins[feature] if np.isnan(cells[i]) else found[i]
