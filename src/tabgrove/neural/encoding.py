"""A table as one dense matrix of inputs, with every statistic taken from training rows only."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from tabgrove.arrays import Floats, Ints
from tabgrove.neural.crosses import CrossInputs, fit_crosses
from tabgrove.neural.lookup import Lookups
from tabgrove.runtime.kernels import kernel
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.storage.state import State, checked, require, require_indices
from tabgrove.table.anonymity import pooled_values, shared_ranges, thinned_with_ends
from tabgrove.table.scratch import room_beside
from tabgrove.table.table import Layout, Table
from tabgrove.targets.encoding import (
    cross_fitted_means,
    level_means,
    main_targets,
    prior_rows_for,
    target_columns,
)
from tabgrove.targets.samples import Sample
from tabgrove.targets.screening import MostColumns, screened_slots

_KNOTS = 256  # a power of two, for the kernel's search
_MOST_DEVIATIONS = 10_000
_QUANTILE_ROWS = 100_000
_FITTED_ROWS = 1_000_000
_MOST_ONE_HOT = 8  # the commonest levels; a column with more also gets target means
_MOST_MEAN_TARGETS = 12
_MEAN_LIMIT = 5
_FEWEST_ROWS = 5
_CHUNK = 8192


@dataclass(frozen=True)
class InputEncoder:
    """Inputs are scaled numbers, then missing-value flags, then encoded categories, then crosses.

    A number follows a piecewise-linear curve, flat beyond its ends; a missing one becomes 0.
    A category looks up a row of its table: one-hot, target means, or both.
    """

    slots: Ints  # [curves] int32: the number slot that each curve reads
    knots: Floats  # [curves, _KNOTS], rising, the last repeated
    heights: Floats  # [curves, _KNOTS]; empty leaves numbers as they are
    flagged: Ints  # int32: the number slots that had missing values
    widths: Ints  # [code slots] int32: inputs per category
    offsets: Ints  # [code slots] int64: where its [codes, width] table starts in `lookups`
    lookups: Floats
    mean_targets: Ints  # the classes or target columns whose means encode a category
    mean_scales: list[Floats]  # per code slot, for the means that end its table; often empty
    crosses: Sequence[CrossInputs] = ()
    fills: Floats | None = None  # [curves]: what a missing number becomes, if not 0

    @cached_property
    def n_inputs(self) -> int:
        return max(1, self.first_cross + sum(each.table.shape[1] for each in self.crosses))

    @property
    def number_slots(self) -> Ints:
        return np.union1d(self.slots, self.flagged)

    @property
    def nanoseconds_per_row(self) -> float:
        return 12 * len(self.slots) + 2 * self.n_inputs + 100 * len(self.crosses)

    def rounded(self) -> Self:
        """Round all that is on the inputs' own scale. The knots are on the user's."""
        crosses = [replace(each, table=in_half_precision(each.table)) for each in self.crosses]
        # An embedding's codes are among the lookups, and must stay whole.
        are_codes = np.array_equal(self.lookups, self.lookups.round())
        lookups = self.lookups if are_codes else in_half_precision(self.lookups)
        heights = in_half_precision(self.heights)
        return replace(self, heights=heights, lookups=lookups, crosses=crosses)

    @cached_property
    def first_cross(self) -> int:
        return len(self.slots) + len(self.flagged) + int(self.widths.sum())

    @classmethod
    def fit(
        cls,
        sample: Sample,
        scaling: str | None,
        *,
        as_codes: bool = False,
        max_columns: MostColumns = None,
        largest_cross: int = 0,
    ) -> Self:
        """With `as_codes` a category is one input, the number of its level, for an embedding."""
        slots, curves, flagged = [], [], []
        if len(sample) > _FITTED_ROWS:  # one pass over a table on disk, not one per column
            few = sample.thinned(_FITTED_ROWS)
            sample = replace(few, table=few.own_table(), rows=np.arange(len(few)))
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
        knots, heights = (
            np.array(curves, np.float32).reshape(-1, 2, _KNOTS).transpose(1, 0, 2).copy()
        )
        table_of = _code_table if as_codes else _category_table
        categories = [table_of(sample, slot) for slot in range(sample.table.codes.shape[1])]
        tables = [table for table, _ in categories]
        return cls(
            slots=np.array(slots, np.int32),
            knots=knots,
            heights=heights if scaling else heights[:0],
            flagged=np.array(flagged, np.int32),
            widths=np.array([table.shape[1] for table in tables], np.int32),
            offsets=np.cumsum([0] + [table.size for table in tables], dtype=np.int64)[:-1],
            lookups=np.concatenate([[], *(table.ravel() for table in tables)], dtype=np.float32),
            mean_targets=main_targets(sample, _MOST_MEAN_TARGETS),
            mean_scales=[scales for _, scales in categories],
            crosses=fit_crosses(sample, largest_cross) if largest_cross else (),
        )

    def sources(self, layout: Layout) -> Ints:
        """Return the original column of each input. For a cross, it is the first of them."""
        return np.r_[layout.number_sources, layout.code_sources][self.source_slots(layout)]

    def source_slots(self, layout: Layout) -> Ints:
        """Return the slot of each input, where the codes are counted on from the numbers."""
        of_crosses = [each.cross.slots[:1].repeat(each.table.shape[1]) for each in self.crosses]
        code_slots = np.concatenate([np.arange(len(self.widths)).repeat(self.widths), *of_crosses])
        found = np.r_[self.slots, self.flagged, len(layout.number_sources) + code_slots]
        return found if len(found) else np.zeros(1, np.int64)

    def with_medians(self) -> Self:
        """Put a missing number in the middle of its column, where it is not scaled."""
        middles = (_median_knot(own) for own in self.knots)
        return replace(self, fills=np.fromiter(middles, np.float32))

    def embedding_lookups(self, inputs: Floats, number_width: int, category_width: int) -> Lookups:
        """For an encoder `as_codes`, with knots that span these training inputs."""
        n_levels = np.zeros(self.n_inputs, np.int64)
        if len(self.offsets):
            n_levels[-len(self.offsets) :] = 1 + np.maximum.reduceat(self.lookups, self.offsets)
        inputs = inputs[:: 1 + len(inputs) // _FITTED_ROWS]
        widths = np.where(n_levels > 0, category_width, number_width)
        ranges = np.c_[inputs.min(axis=0), inputs.max(axis=0)]
        shared = shared_ranges(inputs, np.arange(len(inputs)), np.arange(self.n_inputs)).T
        return Lookups(n_levels, widths, np.where(shared[:, :1] < shared[:, 1:], shared, ranges))

    def training_inputs(self, sample: Sample, rng: np.random.Generator) -> Floats:
        """Like `transform_rows`, but no row's target means come from its own target."""
        inputs = self.transform_rows(sample)
        ends = len(self.slots) + len(self.flagged) + np.cumsum(self.widths)
        for slot, (end, scales) in enumerate(zip(ends, self.mean_scales, strict=True)):
            if len(scales):
                codes = sample.table.codes[sample.rows, slot]
                n_codes = sample.table.layout.n_codes[slot]
                targets = target_columns(sample, self.mean_targets)
                means = cross_fitted_means(
                    codes, n_codes, targets, sample, rng, prior_rows_for(sample)
                )
                inputs[:, end - len(scales) : end] = (means * scales).clip(
                    -_MEAN_LIMIT, _MEAN_LIMIT
                )
        at = self.first_cross
        for each in self.crosses:
            inputs[:, at : (at := at + each.table.shape[1])] = each.for_training(sample, rng)
        return inputs

    def transform(self, table: Table) -> Floats:
        inputs = np.zeros((len(table), self.n_inputs), np.float32)
        _encode(
            table.numbers, table.codes, self.slots, self.knots, self.heights, self.flagged,
            self.widths, self.offsets, self.lookups, inputs,
        )  # fmt: skip
        if self.fills is not None:
            is_missing = np.isnan(table.numbers[:, self.slots])
            np.copyto(inputs[:, : len(self.slots)], self.fills, where=is_missing)
        if self.crosses:
            inputs[:, self.first_cross :] = np.hstack(
                [each.transform(table) for each in self.crosses]
            )
        return inputs

    def transform_rows(self, sample: Sample) -> Floats:
        inputs = room_beside(sample.table, (len(sample), self.n_inputs))
        for start in range(0, len(sample), _CHUNK):
            rows = sample.rows[start : start + _CHUNK]
            inputs[start : start + _CHUNK] = self.transform(sample.table.take(rows))
        return inputs

    def to_state(self) -> State:
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return own | {"crosses": [each.to_state() for each in self.crosses]}

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        slots = checked(state["slots"], np.int32, None)
        encoder = cls(
            slots=slots,
            knots=checked(state["knots"], np.float32, len(slots), _KNOTS),
            heights=checked(state["heights"], np.float32, None, _KNOTS),
            flagged=checked(state["flagged"], np.int32, None),
            widths=checked(state["widths"], np.int32, len(layout.n_codes)),
            offsets=checked(state["offsets"], np.int64, len(layout.n_codes)),
            lookups=checked(state["lookups"], np.float32, None),
            mean_targets=checked(state["mean_targets"], np.int64, None),
            mean_scales=[checked(scales, np.float64, None) for scales in state["mean_scales"]],
            crosses=[CrossInputs.from_state(each, layout) for each in state.get("crosses", ())],
            fills=state.get("fills"),
        )
        if encoder.fills is not None:
            checked(encoder.fills, np.float32, len(slots))
        require(len(encoder.heights) in (0, len(slots)), "a scaling curve is absent")
        require_indices(np.r_[slots, encoder.flagged], len(layout.number_sources))
        ends = encoder.offsets + encoder.widths.astype(np.int64) * layout.n_codes
        require_indices(np.r_[encoder.widths, encoder.offsets, ends], len(encoder.lookups) + 1)
        return encoder


def _median_knot(knots: Floats) -> float:
    distinct = np.unique(knots)
    return float(distinct[len(distinct) // 2])


def _standard_line(values: Floats) -> Floats:
    """[2, _KNOTS]: values far to either side of the mean, and their standard scores.

    The knots crowd round the mean, because float32 could not interpolate between distant ones.
    """
    mean, deviation = values.mean(dtype=np.float64), values.std(dtype=np.float64)
    reach = np.arcsinh(_MOST_DEVIATIONS)
    knots = (mean + deviation * np.sinh(np.linspace(-reach, reach, _KNOTS))).astype(np.float32)
    return np.array([knots, (knots.astype(np.float64) - mean) / deviation])


def _rank_curve(values: Floats) -> Floats:
    """[2, _KNOTS]: values, and the normal scores of their mid-ranks."""
    distinct, counts = pooled_values(thinned_with_ends(values, _QUANTILE_ROWS))
    scores = ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
    if len(distinct) > _KNOTS:
        # Half of the knots are even in score, so that the tails keep their detail.
        low, high, half = scores[0], scores[-1], _KNOTS // 2
        wanted = np.r_[
            np.linspace(low, high, half), ndtri(np.linspace(ndtr(low), ndtr(high), half))
        ]
        kept = np.unique(np.searchsorted(scores, wanted).clip(max=len(distinct) - 1))
        distinct, scores = distinct[kept], scores[kept]
    return np.pad([distinct, scores], [(0, 0), (0, _KNOTS - len(distinct))], mode="edge")


def _code_table(sample: Sample, slot: int) -> tuple[Floats, Floats]:
    """Levels too rare to learn an embedding from share the number 0 with unseen ones."""
    codes, n_codes = sample.table.codes[sample.rows, slot], sample.table.layout.n_codes[slot]
    common = np.bincount(codes, minlength=n_codes) >= min(_FEWEST_ROWS, 1 + len(codes) // 50)
    return (np.cumsum(common) * common)[:, None].astype(np.float32), np.empty(0)


def _category_table(sample: Sample, slot: int) -> tuple[Floats, Floats]:
    """[codes, inputs], and the factors that standardised the target means that end it."""
    codes, n_codes = sample.table.codes[sample.rows, slot], sample.table.layout.n_codes[slot]
    counts = np.bincount(codes, minlength=n_codes)
    seen = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    if len(seen) <= 2:  # one input serves, with unknown levels halfway between the two
        table = np.zeros((n_codes, len(seen) - 1))
        table[seen] = np.array([[-0.5], [0.5]])[: len(seen), : len(seen) - 1]
        return table, np.empty(0)
    table = (np.arange(n_codes)[:, None] == seen[:_MOST_ONE_HOT]) * 1.0
    if len(seen) <= _MOST_ONE_HOT:
        return table, np.empty(0)
    targets = target_columns(sample, main_targets(sample, _MOST_MEAN_TARGETS))
    means = level_means(codes, n_codes, targets, sample.weight, prior_rows_for(sample))
    spread = np.sqrt(counts @ means**2 / len(codes))
    scales = 1 / np.where(spread > 1e-9, spread, np.inf)
    return np.c_[table, (means * scales).clip(-_MEAN_LIMIT, _MEAN_LIMIT)], scales


@kernel
def _encode(
    numbers: Floats,
    codes: Ints,
    slots: Ints,
    knots: Floats,
    heights: Floats,
    flagged: Ints,
    widths: Ints,
    offsets: Ints,
    lookups: Floats,
    inputs: Floats,  # zeroed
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
            inputs[row, curve] = value
    for row in range(n_rows):
        at = len(slots)
        for slot in flagged:
            inputs[row, at] = np.isnan(numbers[row, slot])
            at += 1
        for slot in range(len(widths)):
            start = offsets[slot] + np.int64(codes[row, slot]) * widths[slot]
            for cell in range(widths[slot]):
                inputs[row, np.uintp(at + cell)] = lookups[np.uintp(start + cell)]
            at += widths[slot]
