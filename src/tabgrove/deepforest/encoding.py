"""A table as binned features. A category's levels are put in order by their mean targets."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from tabgrove.arrays import Floats, Ints
from tabgrove.deepforest.instances import Columns
from tabgrove.inputs.bins import Binner, Binning, SparseBinner
from tabgrove.inputs.target_means import (
    cross_fitted_means,
    level_means,
    main_targets,
    prior_rows_for,
    target_columns,
)
from tabgrove.storage.state import State, checked
from tabgrove.table.table import Layout, Table
from tabgrove.targets.samples import Sample

_MOST_TARGETS = 32
_MOST_AXES = 3
_ROWS_PER_LEVEL = 200  # with fewer, a row's own target would show in its level's mean


@dataclass(frozen=True)
class TableEncoder:
    """The cascade's one grain when nothing is scanned: categories first, then numbers."""

    scores: list[Floats]  # per category, float32 [codes, axes]
    categories: Binner
    numbers: Binner | SparseBinner

    n_grains = 1

    @classmethod
    def fit(
        cls, sample: Sample, slots: Ints, binning: Binning, seed: int
    ) -> tuple[Self, list[Columns]]:
        """Of a dense table's numbers, only those in `slots` become features."""
        table, rng = sample.own_table(), np.random.default_rng(seed)
        found = [_level_scores(sample, slot, rng) for slot in range(table.codes.shape[1])]
        row_scores = _side_by_side(len(table), [rows for _, rows in found])
        encoder = cls(
            [levels for levels, _ in found],
            Binner.fit(row_scores, binning),
            SparseBinner.fit(table.numbers, binning)
            if table.layout.sparse
            else Binner.fit(table.numbers, binning, only=slots),
        )
        return encoder, encoder.binned(table, row_scores)

    def transform(self, table: Table) -> list[Columns]:
        looked_up = [
            scores[codes] for scores, codes in zip(self.scores, table.codes.T, strict=True)
        ]
        return self.binned(table, _side_by_side(len(table), looked_up))

    def binned(self, table: Table, row_scores: Floats) -> list[Columns]:
        categories = self.categories.transform(row_scores)
        numbers = self.numbers.transform(table.numbers)
        if isinstance(self.numbers, SparseBinner):
            return [Columns(categories, numbers)]
        return [Columns(numbers).after(categories)]

    def width(self, grain: int) -> int:
        return len(self.categories) + len(self.numbers)

    def values_of(self, grain: int, columns: Columns) -> Any:
        """What the bins stand for, [rows, features]."""
        if isinstance(self.numbers, SparseBinner):
            return sparse.csr_array(self.numbers.values_of(columns.sparse))
        categories, numbers = np.split(columns.dense, [len(self.categories)])
        return np.c_[self.categories.values_of(categories), self.numbers.values_of(numbers)]

    def credit(self, grain: int, shares: Floats, layout: Layout) -> Floats:
        """From the features' importances to the original columns'."""
        return np.bincount(self.sources(layout), shares, layout.n_columns).astype(np.float64)

    def sources(self, layout: Layout) -> Ints:
        """The original column of each feature."""
        of_axes = np.repeat(layout.code_sources, [scores.shape[1] for scores in self.scores])
        return np.r_[of_axes[self.categories.columns], layout.number_sources[self.numbers.columns]]

    def to_state(self) -> State:
        return {
            "scores": self.scores,
            "categories": self.categories.to_state(),
            "numbers": self.numbers.to_state(),
        }

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        pairs = zip(state["scores"], layout.n_codes, strict=True)
        scores = [checked(each, np.float32, n_codes, None) for each, n_codes in pairs]
        kind = SparseBinner if layout.sparse else Binner
        return cls(
            scores,
            Binner.from_state(state["categories"], sum(each.shape[1] for each in scores)),
            kind.from_state(state["numbers"], len(layout.number_sources)),
        )


def _level_scores(sample: Sample, slot: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Each level's place on the axes along which the levels' mean targets differ most, and each
    training row's."""
    codes: Ints = sample.table.codes[sample.rows, slot]
    n_codes = sample.table.layout.n_codes[slot]
    counts = np.bincount(codes, minlength=n_codes)
    n_seen = np.count_nonzero(counts)
    targets = target_columns(sample, main_targets(sample, _MOST_TARGETS))
    means = level_means(codes, n_codes, targets, sample.weight, prior_rows_for(sample))
    axes = np.linalg.eigh(means.T * counts @ means)[1][:, ::-1][:, : min(_MOST_AXES, n_seen - 1)]
    levels = means @ axes
    if n_seen > max(4, len(codes) / _ROWS_PER_LEVEL):
        rows = cross_fitted_means(
            codes, n_codes, targets @ axes, sample, rng, prior_rows_for(sample)
        )
        return levels.astype(np.float32), rows
    # Levels with equal means must still differ, as they may matter together with another column.
    levels += (1e-5 * np.arange(n_codes) / n_codes * (counts > 0))[:, None]
    return levels.astype(np.float32), levels[codes]


def _side_by_side(n_rows: int, parts: list[Floats]) -> Floats:
    return np.concatenate([np.empty((n_rows, 0)), *parts], axis=1, dtype=np.float32)
