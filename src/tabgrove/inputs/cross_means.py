"""Further inputs from categories: how common a combination is, and its mean target."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import Value
from tabgrove.inputs.crosses import Cross, slots_to_cross
from tabgrove.inputs.derived import once_per_fold
from tabgrove.inputs.target_means import (
    cross_fitted_means,
    level_means,
    main_targets,
    target_columns,
)
from tabgrove.storage.narrowing import in_half_precision
from tabgrove.storage.state import State, checked
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.table import Layout, Table
from tabgrove.targets.samples import Sample

_MOST_CROSSES, _MOST_TARGETS = 16, 3
_MANY_LEVELS = 16  # a single category with fewer gains nothing from its counts
_PRIOR_ROWS = 2.0  # the trees can weigh a mean by its count
_CHOSEN_ON_ROWS = 30_000
_LEAST_GAIN = 4.0  # in the squared error, over the variance; chance gives about 1
_LIMIT = 5


@dataclass(frozen=True)
class CrossInputs:
    """The inputs that one combination of categories gives: its count, and then its means."""

    cross: Cross
    table: Floats  # float32 [codes, inputs]
    centres: Floats  # of the inputs, before they were standardised
    spreads: Floats
    targets: Ints  # the classes or target columns of the means
    n_rows: int  # that were counted

    @classmethod
    def fit(cls, slots: Ints, sample: Sample) -> Self:
        cross, codes = Cross.learn(slots, sample.table, sample.rows, FEWEST_ROWS, sample.people)
        targets = main_targets(sample, _MOST_TARGETS)
        own = _unscaled_for_training(slots, targets, sample, np.random.default_rng(0))
        centres, spreads = own.mean(axis=0), np.maximum(own.std(axis=0), 1e-6)
        means = level_means(
            codes, cross.n_codes, target_columns(sample, targets), sample.weight, _PRIOR_ROWS
        )
        table = np.c_[np.log1p(np.bincount(codes, minlength=cross.n_codes)), means]
        table[0] = 0  # a combination of too few rows is like one that was never seen
        table = ((table - centres) / spreads).clip(-_LIMIT, _LIMIT).astype(np.float32)
        return cls(cross, table, centres, spreads, targets, len(sample))

    @property
    def width(self) -> int:
        return int(self.table.shape[1])

    @property
    def nanoseconds_per_row(self) -> float:
        return 100

    def fill(self, table: Table, inputs: Floats, first: int) -> None:
        codes = self.cross.codes(table.codes, table.layout)
        inputs[:, first : first + self.width] = self.table[codes]

    def hide_targets(self, sample: Sample, own: Floats, rng: np.random.Generator) -> None:
        found = _unscaled_for_training(self.cross.slots, self.targets, sample, rng)
        found[:, 0] = np.log1p(np.expm1(found[:, 0]) * self.n_rows / len(sample))
        own[:] = ((found - self.centres) / self.spreads).clip(-_LIMIT, _LIMIT)

    def source_slots(self, layout: Layout) -> list[tuple[int, ...]]:
        return [tuple((len(layout.number_sources) + self.cross.slots).tolist())] * self.width

    def rounded(self) -> Self:
        return replace(self, table=in_half_precision(self.table))

    def to_onnx(self, rows: RowValues) -> list[Value]:
        return [self.cross.to_onnx(rows).look_up(self.table)]

    def to_state(self) -> State:
        return vars(self) | {"cross": self.cross.to_state()}

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        cross = Cross.from_state(state["cross"], layout)
        table = checked(state["table"], np.float32, cross.n_codes, None)
        centres, spreads = (
            checked(state[k], np.float64, table.shape[1]) for k in ("centres", "spreads")
        )
        targets = checked(state["targets"], np.int64, table.shape[1] - 1)
        return cls(cross, table, centres, spreads, targets, max(1, int(state["n_rows"])))


@once_per_fold
def learn_crosses(sample: Sample, largest: int) -> list[CrossInputs]:
    """Take each category with many levels, and the most useful combinations of up to `largest`."""
    layout = sample.table.layout
    singles = [np.array([slot]) for slot in np.flatnonzero(layout.n_codes > _MANY_LEVELS)]
    singles = singles[:_MOST_CROSSES]
    useful = _most_useful(singles, slots_to_cross(layout, largest), sample.thinned(_CHOSEN_ON_ROWS))
    return [CrossInputs.fit(slots, sample) for slots in singles + useful]


def _most_useful(given: list[Ints], candidates: list[Ints], sample: Sample) -> list[Ints]:
    """Choose by forward selection, in a linear model of the target on the cross-fitted means."""
    target = main_targets(sample, 1)

    def means_of(slots: Ints) -> Floats:
        return _unscaled_for_training(slots, target, sample, np.random.default_rng(0))[:, 1]

    left = np.array([*map(means_of, given + candidates), target_columns(sample, target)[:, 0]])
    left -= left.mean(axis=1, keepdims=True)
    products, chosen = np.einsum("ar,br->ab", left, left), list[Ints]()
    floors = 1e-6 * products.diagonal()[:-1] + 1e-12
    for turn in range(len(given) + min(len(candidates), _MOST_CROSSES)):
        gains = products[-1, :-1].clip(0) ** 2 / np.maximum(products.diagonal()[:-1], floors)
        best = turn if turn < len(given) else int(gains.argmax())
        if turn >= len(given):
            if best < len(given) or gains[best] <= _LEAST_GAIN * products[-1, -1] / len(sample):
                break
            chosen.append(candidates[best - len(given)])
        products -= np.outer(products[best], products[best]) / max(
            products[best, best], floors[best]
        )
    return chosen


def _unscaled_for_training(
    slots: Ints, targets: Ints, sample: Sample, rng: np.random.Generator
) -> Floats:
    """As for a new row, a combination counts only if enough other rows have it."""
    codes = Cross.learn(slots, sample.table, sample.rows, FEWEST_ROWS + 1, sample.people)[1]
    values = target_columns(sample, targets)
    means = cross_fitted_means(codes, 1 + codes.max(), values, sample, rng, _PRIOR_ROWS)
    return np.c_[np.log(np.bincount(codes)[codes]), means] * (codes > 0)[:, None]
