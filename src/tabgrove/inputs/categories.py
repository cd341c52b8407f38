"""Categories as inputs: one-hot and by their mean targets, or as numbers for an embedding."""

from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Literal, Self

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.inputs.derived import once_per_fold
from tabgrove.inputs.target_means import (
    cross_fitted_means,
    level_means,
    main_targets,
    prior_rows_for,
    target_columns,
)
from tabgrove.runtime.kernels import kernel
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.storage.state import State, checked, require_indices
from tabgrove.table.table import Layout, Table
from tabgrove.targets.samples import Sample

# How levels are told apart: an input each for the commonest; one input, their rank by how common
# they are, which is enough for trees; or their number for an embedding, without target means.
Levels = Literal["one-hot", "ranks", "codes"]

_MOST_ONE_HOT = 8  # the commonest levels; a column with more also gets target means
_MOST_MEAN_TARGETS = 12
_MEAN_LIMIT = 5  # standard deviations
_FEWEST_EMBEDDED_ROWS = 5


@dataclass(frozen=True)
class CategoryInputs:
    """Each category has a table, in which its code looks up a row of inputs."""

    widths: Ints  # [code slots] int32: inputs per category
    offsets: Ints  # [code slots] int64: where its [codes, width] table starts in `lookups`
    lookups: Floats
    mean_targets: Ints  # the classes or target columns whose means encode a category
    mean_scales: list[Floats]  # per code slot, for the means that end its table; often empty

    @cached_property
    def width(self) -> int:
        return int(self.widths.sum())

    @property
    def nanoseconds_per_row(self) -> float:
        return 0

    def table_of(self, slot: int, layout: Layout) -> Floats:
        """Return one category's inputs for each of its codes, [codes, inputs]."""
        n_codes, width = layout.n_codes[slot], self.widths[slot]
        return self.lookups[self.offsets[slot] :][: n_codes * width].reshape(n_codes, width)

    def fill(self, table: Table, inputs: Floats, first: int) -> None:
        _look_up(table.codes, self.widths, self.offsets, self.lookups, inputs, first)

    def hide_targets(self, sample: Sample, own: Floats, rng: np.random.Generator) -> None:
        ends, prior_rows = np.cumsum(self.widths), prior_rows_for(sample)
        for slot, (end, scales) in enumerate(zip(ends, self.mean_scales, strict=True)):
            if len(scales):
                codes = sample.table.codes[sample.rows, slot]
                n_codes = sample.table.layout.n_codes[slot]
                targets = target_columns(sample, self.mean_targets)
                means = cross_fitted_means(codes, n_codes, targets, sample, rng, prior_rows)
                own[:, end - len(scales) : end] = (means * scales).clip(-_MEAN_LIMIT, _MEAN_LIMIT)

    def source_slots(self, layout: Layout) -> list[tuple[int, ...]]:
        slots = len(layout.number_sources) + np.arange(len(self.widths))
        return [(slot,) for slot in slots.repeat(self.widths).tolist()]

    def rounded(self) -> Self:
        are_codes = np.array_equal(self.lookups, self.lookups.round())  # which must stay whole
        return self if are_codes else replace(self, lookups=in_half_precision(self.lookups))

    def to_onnx(self, rows: RowValues) -> list[Value]:
        used = np.flatnonzero(self.widths).tolist()
        return [rows.codes[slot].look_up(self.table_of(slot, rows.layout)) for slot in used]

    def to_state(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        own = cls(
            widths=checked(state["widths"], np.int32, len(layout.n_codes)),
            offsets=checked(state["offsets"], np.int64, len(layout.n_codes)),
            lookups=checked(state["lookups"], np.float32, None),
            mean_targets=checked(state["mean_targets"], np.int64, None),
            mean_scales=[checked(scales, np.float64, None) for scales in state["mean_scales"]],
        )
        ends = own.offsets + own.widths.astype(np.int64) * layout.n_codes
        require_indices(np.r_[own.widths, own.offsets, ends], len(own.lookups) + 1)
        return own


@once_per_fold
def learn_categories(sample: Sample, levels: Levels) -> CategoryInputs:
    table_of = _code_table if levels == "codes" else partial(_category_table, levels)
    categories = [table_of(sample, slot) for slot in range(sample.table.codes.shape[1])]
    tables = [table for table, _ in categories]
    return CategoryInputs(
        widths=np.array([table.shape[1] for table in tables], np.int32),
        offsets=np.cumsum([0] + [table.size for table in tables], dtype=np.int64)[:-1],
        lookups=np.concatenate([[], *(table.ravel() for table in tables)], dtype=np.float32),
        mean_targets=main_targets(sample, _MOST_MEAN_TARGETS),
        mean_scales=[scales for _, scales in categories],
    )


def _code_table(sample: Sample, slot: int) -> tuple[Floats, Floats]:
    """Levels too rare to learn an embedding from share the number 0 with unseen ones."""
    codes, n_codes = sample.table.codes[sample.rows, slot], sample.table.layout.n_codes[slot]
    common = np.bincount(codes, minlength=n_codes) >= min(
        _FEWEST_EMBEDDED_ROWS, 1 + len(codes) // 50
    )
    return (np.cumsum(common) * common)[:, None].astype(np.float32), np.empty(0)


def _category_table(levels: Levels, sample: Sample, slot: int) -> tuple[Floats, Floats]:
    """Return [codes, inputs], and the factors that standardised the target means at its end."""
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
    if levels == "ranks":
        table = np.full((n_codes, 1), float(len(seen)))
        table[seen, 0] = np.arange(len(seen))
    targets = target_columns(sample, main_targets(sample, _MOST_MEAN_TARGETS))
    means = level_means(codes, n_codes, targets, sample.weight, prior_rows_for(sample))
    spread = np.sqrt(counts @ means**2 / len(codes))
    scales = 1 / np.where(spread > 1e-9, spread, np.inf)
    return np.c_[table, (means * scales).clip(-_MEAN_LIMIT, _MEAN_LIMIT)], scales


@kernel
def _look_up(
    codes: Ints, widths: Ints, offsets: Ints, lookups: Floats, inputs: Floats, first: int
) -> None:
    for row in range(len(inputs)):
        at = first
        for slot in range(len(widths)):
            start = offsets[slot] + np.int64(codes[row, slot]) * widths[slot]
            for cell in range(widths[slot]):
                inputs[row, np.uintp(at + cell)] = lookups[np.uintp(start + cell)]
            at += widths[slot]
