"""Numbers as inputs: scaled along a curve, with a flag for each one that can be missing."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from tabgrove.arrays import Floats, Ints
from tabgrove.export.columns import RowValues, padded_lines, search
from tabgrove.export.graph import Value
from tabgrove.inputs.derived import once_per_fold
from tabgrove.inputs.quantiles import kept_values
from tabgrove.inputs.screening import MostColumns, screened_slots
from tabgrove.runtime.kernels import kernel
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.anonymity import pooled_values, thinned_with_ends
from tabgrove.table.table import Layout, Table
from tabgrove.targets.samples import Sample

_KNOTS = 256  # a power of two, for the kernel's search
_MOST_DEVIATIONS = 10_000
_QUANTILE_ROWS = 100_000


@dataclass(frozen=True)
class NumberInputs:
    """The scaled numbers, and then the flags.

    A number follows a piecewise-linear curve, which is flat beyond its ends.
    """

    slots: Ints  # [curves] int32: the number slot that each curve reads
    knots: Floats  # [curves, _KNOTS], rising, the last repeated
    heights: Floats  # [curves, _KNOTS]; empty leaves numbers as they are
    flagged: Ints  # int32: the number slots that had missing values
    fills: Floats | None = None  # [curves]: what a missing number becomes, if not 0

    @property
    def width(self) -> int:
        return len(self.slots) + len(self.flagged)

    @property
    def nanoseconds_per_row(self) -> float:
        return 12 * len(self.slots)

    def with_medians(self) -> Self:
        """Put a missing number in the middle of its column. This suits numbers without scaling."""
        middles = (_median_knot(own) for own in self.knots)
        return replace(self, fills=np.fromiter(middles, np.float32))

    def unscaled(self, curve: int, inputs: Floats | float) -> Floats:
        """Return the numbers of the table that one curve turns into these inputs."""
        heights = self.heights if len(self.heights) else self.knots
        return np.asarray(np.interp(inputs, heights[curve], self.knots[curve]))

    def fill(self, table: Table, inputs: Floats, first: int) -> None:
        _scale(table.numbers, self.slots, self.knots, self.heights, self.flagged, inputs, first)
        if self.fills is not None:
            is_missing = np.isnan(table.numbers[:, self.slots])
            np.copyto(inputs[:, first : first + len(self.slots)], self.fills, where=is_missing)

    def hide_targets(self, sample: Sample, own: Floats, rng: np.random.Generator) -> None:
        """No target goes into a curve."""

    def source_slots(self, layout: Layout) -> list[tuple[int, ...]]:
        return [(slot,) for slot in [*self.slots.tolist(), *self.flagged.tolist()]]

    def rounded(self) -> Self:
        """The knots stay as they are, because they are on the user's scale."""
        return replace(self, heights=in_half_precision(self.heights))

    def to_onnx(self, rows: RowValues) -> list[Value]:
        parts = []
        if len(self.slots):
            x = rows.numbers.take(self.slots)
            known = x.unless(x.is_nan(), 0)
            scaled = self._along_curves(known) if len(self.heights) else known
            parts.append(scaled.unless(x.is_nan(), 0 if self.fills is None else self.fills))
        if len(self.flagged):
            parts.append(rows.numbers.take(self.flagged).is_nan().to(np.float32))
        return parts

    def _along_curves(self, x: Value) -> Value:
        below = search(x, self.knots, or_equal=False)
        n_curves, n_knots = self.knots.shape
        above = (below + 1).at_most(np.arange(1, n_curves + 1) * n_knots - 1)
        knots, heights = (padded_lines(x.graph, each) for each in (self.knots, self.heights))
        start, low = below.look_up(knots), below.look_up(heights)
        gap = above.look_up(knots) - start
        along = (x - start).at_least(0) / gap.unless(gap <= 0, np.inf)
        return low + along * (above.look_up(heights) - low)

    def to_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        slots, fills = checked(state["slots"], np.int32, None), state.get("fills")
        numbers = cls(
            slots=slots,
            knots=checked(state["knots"], np.float32, len(slots), _KNOTS),
            heights=checked(state["heights"], np.float32, None, _KNOTS),
            flagged=checked(state["flagged"], np.int32, None),
            fills=None if fills is None else checked(fills, np.float32, len(slots)),
        )
        require(len(numbers.heights) in (0, len(slots)), "a scaling curve is absent")
        require_indices(np.r_[slots, numbers.flagged], len(layout.number_sources))
        return numbers


@once_per_fold
def learn_numbers(sample: Sample, scaling: str | None, max_columns: MostColumns) -> NumberInputs:
    """Learn a curve for each number that passes the screening, and that is not constant."""
    slots, curves, flagged = [], [], []
    for slot in screened_slots(sample, max_columns).tolist():
        values = sample.table.numbers[sample.rows, slot]
        known = values[~np.isnan(values)]
        if 0 < len(known) < len(values):
            flagged.append(slot)
        if len(known) and known.min() < known.max():
            curve = _standard_line(known) if scaling == "standard" else _rank_curve(known)
            if curve[0, 0] < curve[0, -1]:  # or only a row or two differ from the others
                slots.append(slot)
                curves.append(curve)
    knots, heights = np.array(curves, np.float32).reshape(-1, 2, _KNOTS).transpose(1, 0, 2).copy()
    return NumberInputs(
        slots=np.array(slots, np.int32),
        knots=knots,
        heights=heights if scaling else heights[:0],
        flagged=np.array(flagged, np.int32),
    )


def _median_knot(knots: Floats) -> float:
    distinct = np.unique(knots)
    return float(distinct[len(distinct) // 2])


def _standard_line(values: Floats) -> Floats:
    """Return [2, _KNOTS]: values far to either side of the mean, and their standard scores.

    The knots crowd round the mean, because float32 could not interpolate between distant ones.
    """
    mean, deviation = values.mean(dtype=np.float64), values.std(dtype=np.float64)
    reach = np.arcsinh(_MOST_DEVIATIONS)
    knots = (mean + deviation * np.sinh(np.linspace(-reach, reach, _KNOTS))).astype(np.float32)
    return np.array([knots, (knots.astype(np.float64) - mean) / deviation])


def _rank_curve(values: Floats) -> Floats:
    """Return [2, _KNOTS]: values, and the normal scores of their mid-ranks."""
    distinct, counts = pooled_values(thinned_with_ends(values, _QUANTILE_ROWS))
    scores = ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
    kept = kept_values(counts, _KNOTS, scale=scores)
    distinct, scores = distinct[kept], scores[kept]
    return np.pad([distinct, scores], [(0, 0), (0, _KNOTS - len(distinct))], mode="edge")


@kernel
def _scale(
    numbers: Floats,
    slots: Ints,
    knots: Floats,
    heights: Floats,
    flagged: Ints,
    inputs: Floats,
    first: int,
) -> None:
    n_rows, one = len(inputs), np.uintp(1)
    for curve in range(len(slots)):
        for row in range(n_rows):
            value = numbers[row, slots[curve]]
            if np.isnan(value):
                continue
            if len(heights):
                below = np.uintp(0)
                for bit in range(7, -1, -1):  # a binary search without branches
                    step = np.uintp(1 << bit)
                    below += step * np.uintp(knots[curve, below + step] < value)
                above = min(below + one, np.uintp(_KNOTS - 1))
                gap = knots[curve, above] - knots[curve, below]
                along = max(value - knots[curve, below], np.float32(0)) / gap if gap > 0 else gap
                rise = heights[curve, above] - heights[curve, below]
                value = heights[curve, below] + along * rise
            inputs[row, first + curve] = value
    for row in range(n_rows):
        at = first + len(slots)
        for slot in flagged:
            inputs[row, at] = np.isnan(numbers[row, slot])
            at += 1
