"""The terms of a linear model: what it computes from a row, before any weight.

The weights are in this order: the bias, a slope per number, each curve's heights with one more for
a missing number, every category's levels, and the levels of any crosses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.inputs.crosses import Cross
from tabgrove.inputs.quantiles import even_marks
from tabgrove.limits import LARGEST_NUMBER
from tabgrove.runtime.kernels import bare_kernel, kernel
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.anonymity import pooled_values, shared_ranges
from tabgrove.table.table import Layout, Table

KNOTS = 24
_HEAVY_TAIL = 6  # a column with a value this many deviations out cannot be trusted to go on
_SPANS_BEYOND, _SPANS_IF_HEAVY, _SPANS_IF_TRUSTED = 10, 0.5, 100  # a slope goes past the range


class Terms(NamedTuple):
    """Some rows' terms. Most are dense; of the others, each row has the same number."""

    dense: Floats  # [rows, 1 + slopes]
    indices: Ints  # [rows, entries] uint32, among all the weights
    values: Floats  # [rows, entries]


@dataclass(frozen=True)
class Basis:
    """A slope's term is the number within its limits, less the same within its anchors, scaled."""

    slots: Ints  # int32: of the numbers that have a slope
    scales: Floats
    anchors: Floats  # [2, slopes]: the mean twice, or the range for a trend alone
    limits: Floats  # [2, slopes]
    trends: Floats  # [2, slopes]: beyond these values the slope is a trend to trust
    curved: Ints  # int32: the numbers that have a curve
    knots: Floats  # [curves, KNOTS], rising
    code_slots: Ints  # int32
    crosses: Sequence[Cross]
    n_codes: Ints  # int64: of each category, and then of each cross

    @classmethod
    def fit(
        cls, table: Table, rows: Ints, slots: Ints, curved: Ints, crosses: Sequence[Cross]
    ) -> Self:
        """Numbers that are constant in these rows are left out, and curves that would be lines."""
        numbers = np.asarray(table.numbers)
        lows, highs, means, spreads = _summaries(numbers, rows, slots.astype(np.int32))
        slots, lows, highs, means, spreads = (
            each[lows < highs] for each in (slots, lows, highs, means, spreads)
        )
        is_heavy = np.maximum(highs - means, means - lows) > _HEAVY_TAIL * spreads
        limits = _limits(lows, highs, np.where(is_heavy, _SPANS_IF_HEAVY, _SPANS_BEYOND))
        knots = {slot: _knots(numbers[rows, slot]) for slot in curved.tolist()}
        curves = {slot: own for slot, own in knots.items() if own is not None}
        return cls(
            slots=slots.astype(np.int32),
            scales=(1 / np.maximum(spreads, 1e-30)).astype(np.float32),
            anchors=np.array([means, means], np.float32),
            limits=limits,
            trends=np.where(is_heavy, limits, _ranges(numbers, rows, slots, limits)),
            curved=np.array(list(curves), np.int32),
            knots=np.array(list(curves.values()), np.float32).reshape(-1, KNOTS),
            code_slots=np.arange(len(table.layout.n_codes), dtype=np.int32),
            crosses=crosses,
            n_codes=np.array(
                [*table.layout.n_codes, *(each.n_codes for each in crosses)], np.int64
            ),
        )

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The number of weights of each kind, in their order."""
        n_levels = int(self.n_codes[: len(self.code_slots)].sum())
        return {
            "bias": 1,
            "slopes": len(self.slots),
            "curves": len(self.curved) * (KNOTS + 1),
            "levels": n_levels,
            "crosses": int(self.n_codes.sum()) - n_levels,
        }

    @cached_property
    def level_starts(self) -> Ints:
        first = 1 + self.sizes["slopes"] + self.sizes["curves"]
        return first + np.cumsum(self.n_codes) - self.n_codes

    @property
    def is_heavy(self) -> Array:
        """Mark the slopes that stop soon after the range, and are no trend."""
        return np.asarray((self.trends == self.limits).all(axis=0))

    def trusting(self, slopes: Ints, table: Table, rows: Ints) -> Self:
        """Return the basis in which those slopes go on far past these rows' range."""
        lows, highs = _summaries(np.asarray(table.numbers), rows, self.slots[slopes])[:2]
        limits, trends = self.limits.copy(), self.trends.copy()
        limits[:, slopes] = _limits(lows, highs, _SPANS_IF_TRUSTED)
        trends[:, slopes] = _ranges(table.numbers, rows, self.slots[slopes], limits[:, slopes])
        return replace(self, limits=limits, trends=trends)

    def beyond_range(self) -> Self:
        """Return the basis of the slopes alone, with terms of zero inside the training range."""
        no_curves = replace(self, curved=self.curved[:0], knots=self.knots[:0], anchors=self.trends)
        return replace(
            no_curves, code_slots=self.code_slots[:0], crosses=(), n_codes=self.n_codes[:0]
        )

    def terms(self, table: Table, rows: Ints | None = None) -> Terms:
        rows = np.arange(len(table)) if rows is None else rows
        n_entries = 2 * len(self.curved)
        indices = np.empty((len(rows), n_entries + len(self.n_codes)), np.uint32)
        terms = Terms(
            np.empty((len(rows), 1 + len(self.slots)), np.float32),
            indices,
            np.ones(indices.shape, np.float32),
        )
        numbers = np.ascontiguousarray(table.numbers)
        _slope_terms(numbers, rows, self.slots, self.scales, self.anchors, self.limits, terms.dense)
        _curve_terms(numbers, rows, self.curved, self.knots, terms)
        own = table.codes[rows]
        codes = [own[:, self.code_slots], *(each.codes(own, table.layout) for each in self.crosses)]
        indices[:, n_entries:] = np.column_stack(codes) + self.level_starts
        return terms

    def to_state(self) -> State:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return own | {"crosses": [each.to_state() for each in self.crosses]}

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        crosses = [Cross.from_state(each, layout) for each in state["crosses"]]
        basis = replace(cls(**state), crosses=crosses)
        for slots in (basis.slots, basis.curved):
            require_indices(checked(slots, np.int32, None), len(layout.number_sources))
        require_indices(checked(basis.code_slots, np.int32, None), len(layout.n_codes))
        checked(basis.scales, np.float32, len(basis.slots))
        for pair in (basis.anchors, basis.limits, basis.trends):
            checked(pair, np.float32, 2, len(basis.slots))
        checked(basis.knots, np.float32, len(basis.curved), KNOTS)
        n_codes = [*layout.n_codes[basis.code_slots], *(each.n_codes for each in crosses)]
        require(checked(basis.n_codes, np.int64, None).tolist() == n_codes, "levels are absent")
        return basis


def _limits(lows: Floats, highs: Floats, spans: Floats | float) -> Floats:
    """Go so many spans beyond the ends, and on to a coarse grid that does not give those away."""
    reach, grid = (highs - lows) * spans, 2.0 ** np.floor(np.log2((highs - lows) / 4))
    ends = np.array([np.floor((lows - reach) / grid), np.ceil((highs + reach) / grid)]) * grid
    return ends.clip(-LARGEST_NUMBER, LARGEST_NUMBER).astype(np.float32)


def _ranges(numbers: Floats, rows: Ints, slots: Ints, limits: Floats) -> Floats:
    """Return where the trends begin. With too few values for a range, there is no trend."""
    ranges = shared_ranges(numbers, rows, slots)
    return np.where(np.isnan(ranges), limits, ranges)


def _knots(values: Floats) -> Floats | None:
    """Return knots at even ranks, or None if a curve would add nothing to a slope."""
    points, counts = pooled_values(known := values[~np.isnan(values)])
    if len(known) == 0 or (len(points) <= 2 and len(known) == len(values)):
        return None
    return np.asarray(points[even_marks(counts, KNOTS)])


@kernel
def _summaries(numbers: Floats, rows: Ints, slots: Ints) -> Floats:
    """Return the slots' lows, highs, means and standard deviations."""
    found, n_known = np.zeros((4, len(slots))), np.zeros(len(slots))
    lows, highs, means, squares = found[0], found[1], found[2], found[3]
    for row in rows:
        for i in range(len(slots)):
            value = np.float64(numbers[row, slots[i]])
            if not np.isnan(value):
                lows[i] = min(lows[i], value) if n_known[i] else value
                highs[i] = max(highs[i], value) if n_known[i] else value
                n_known[i] += 1
                step = value - means[i]
                means[i] += step / n_known[i]
                squares[i] += step * (value - means[i])
    for i in range(len(slots)):
        squares[i] = np.sqrt(squares[i] / max(n_known[i], 1))
    return found


@bare_kernel
def _slope_terms(
    numbers: Floats,
    rows: Ints,
    slots: Ints,
    scales: Floats,
    anchors: Floats,
    limits: Floats,
    dense: Floats,
) -> None:
    for row in range(len(rows)):
        dense[row, 0] = 1
        for i in range(len(slots)):
            value = numbers[rows[row], np.uint32(slots[i])]
            term = min(max(value, limits[0, i]), limits[1, i])
            term -= min(max(value, anchors[0, i]), anchors[1, i])
            dense[row, 1 + i] = np.float32(0) if np.isnan(value) else term * scales[i]


@bare_kernel
def _curve_terms(numbers: Floats, rows: Ints, curved: Ints, knots: Floats, terms: Terms) -> None:
    """A number mixes the heights at the knots on either side. The curve is flat past its ends."""
    for row in range(len(rows)):
        for curve in range(len(curved)):
            value, own, below = numbers[rows[row], curved[curve]], knots[curve], 0
            for knot in range(1, KNOTS - 1):
                below += own[knot] < value
            gap = own[below + 1] - own[below]
            along = min(max((value - own[below]) / gap, 0), 1) if gap > 0 else 0
            if np.isnan(value):
                below, along = KNOTS - 1, 1
            for side in range(2):
                first = terms.dense.shape[1] + curve * (KNOTS + 1)
                terms.indices[row, 2 * curve + side] = first + below + side
                terms.values[row, 2 * curve + side] = along if side else 1 - along
