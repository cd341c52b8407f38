"""What many equal rows say about the next row that equals them.

Copies are held out together, so every member stops where it is best for new rows, long before it
has learned the copies. The blend learns them here, in a way that changes no other row.
"""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.export.columns import RowValues
from tabgrove.export.graph import ML, Value
from tabgrove.losses.links import Link
from tabgrove.model.bags import BagModel, predict_raw
from tabgrove.model.fitted import Fitted
from tabgrove.storage.state import State, checked, require
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.table import Layout, Table
from tabgrove.targets.samples import Sample

_PRIME = 2**31 - 1  # so that a product of two remainders fits into 64 bits
_STEPS, _LARGEST = 2.0**24, 2.0**38  # a number counts in so many steps to its unit, up to this size
_MISSING = 1.5 * _LARGEST
_MOST_OFFSETS, _MOST_CELLS = 10_000, 5_000_000
_PRIOR_ROWS = (0.25, 0.5, 1, 2, 4, 8, 16)  # what the model's own prediction may count for
_LEAST_GAIN = 0.05  # of the repeated rows' squared error
_WIDEST_RAW = 25  # beyond it, a probability is rounded to 0 or 1


@dataclass(frozen=True)
class RepeatedRows:
    """Offsets to the raw outputs of rows that were seen three times. It holds no row's cells."""

    multipliers: Ints  # [2, slots], of two hashes
    keys: Ints  # rising
    offsets: Floats  # [keys, outputs]

    def offsets_for(self, table: Table) -> Floats:
        keys = _keys_of(table, self.multipliers)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.asarray(self.offsets[places] * (self.keys[places] == keys)[:, None])

    def to_onnx(self, rows: RowValues) -> Value:
        numbers = rows.numbers.part(0, -1).to(np.float64)
        numbers = numbers.clip(-_LARGEST, _LARGEST).unless(numbers.is_nan(), _MISSING)
        steps = (
            [(numbers * _STEPS)("Round").to(np.int64)] if len(rows.layout.number_sources) else []
        )
        cells = numbers.graph.join([*steps, *(each.reshape(1) for each in rows.codes)]) % _PRIME
        high, low = ((cells * own % _PRIME).reduce("Sum", 1) % _PRIME for own in self.multipliers)
        places = (high * _PRIME + low)(
            "LabelEncoder",
            domain=ML,
            keys_int64s=self.keys.tolist(),
            values_int64s=list(range(1, len(self.keys) + 1)),
            default_int64=0,
        )
        return places.look_up(np.r_[0 * self.offsets[:1], self.offsets])

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        keys, n_slots = checked(state["keys"], np.int64, None), _count_slots(layout)
        require(len(keys) and not layout.sparse, "the repeated rows are wrong")
        multipliers = checked(state["multipliers"], np.int64, 2, n_slots)
        return cls(multipliers, keys, checked(state["offsets"], np.float32, len(keys), n_outputs))


def learn_repeats(fitted: Fitted[BagModel], train: Sample) -> RepeatedRows | None:
    """Draw the predictions for repeated rows towards their mean target, if that is of any use.

    The rows' groups are their copies. The offsets are for one bag, so they outweigh the others.
    """
    task, n_slots = fitted.task, _count_slots(train.table.layout)
    assert train.group is not None
    rows = train.take(np.bincount(train.group)[train.group] >= FEWEST_ROWS)
    if not 0 < len(rows) * max(n_slots, task.n_outputs) <= _MOST_CELLS:
        return None
    multipliers = np.random.default_rng(fitted.seed).integers(1, _PRIME, (2, n_slots))
    own_keys = _keys_of(rows.own_table(), multipliers)
    keys, counts = np.unique(own_keys, return_counts=True)  # near copies come apart here
    commonest = np.argsort(-counts, kind="stable")[: _MOST_OFFSETS // task.n_outputs]
    is_kept = np.isin(own_keys, keys[commonest[counts[commonest] >= FEWEST_ROWS]])
    if not is_kept.any():
        return None
    rows, link = rows.take(is_kept), task.loss.link
    keys, first, numbers = np.unique(own_keys[is_kept], return_index=True, return_inverse=True)
    raw = predict_raw(fitted.bags, rows.table, rows.rows[first]) / fitted.temperature
    raw += np.asarray(task.shifts or 0)
    prior = link.to_mean(raw if link is Link.IDENTITY else raw.clip(-_WIDEST_RAW, _WIDEST_RAW))
    y = np.eye(task.n_outputs)[rows.y] if link is Link.SOFTMAX else rows.y.reshape(len(rows), -1)
    if (means := _drawn_means(prior, y, rows.weight, numbers)) is None:
        return None
    offsets = np.nan_to_num(link.to_raw(means) - raw, posinf=0, neginf=0)
    offsets *= fitted.temperature * len(fitted.bags)
    return RepeatedRows(multipliers, keys, offsets.astype(np.float32))


def _drawn_means(prior: Floats, y: Floats, weight: Floats, numbers: Ints) -> Floats | None:
    """Mix each key's prior with its rows, in the way that best predicts a row from its copies."""
    errors, weight = y - prior[numbers], weight[:, None].astype(np.float64)
    sums, totals = np.zeros_like(prior), np.bincount(numbers, weight[:, 0])[:, None]
    np.add.at(sums, numbers, weight * errors)

    def error_with(prior_rows: float) -> float:
        of_others = (sums[numbers] - weight * errors) / (totals[numbers] - weight + prior_rows)
        return float(np.sum(weight * (errors - of_others) ** 2))

    best = min(_PRIOR_ROWS, key=error_with)
    gains = error_with(best) < (1 - _LEAST_GAIN) * error_with(np.inf)
    return prior + sums / (totals + best) if gains else None


def _keys_of(table: Table, multipliers: Ints) -> Ints:
    """Hash each row in steps that ONNX has too, which rules out the bits of a float."""
    numbers = np.asarray(table.numbers, np.float64).clip(-_LARGEST, _LARGEST)
    steps = np.rint(np.nan_to_num(numbers, nan=_MISSING) * _STEPS).astype(np.int64)
    cells = np.concatenate([steps, table.codes], axis=1) % _PRIME
    high, low = (cells * multipliers[:, None] % _PRIME).sum(axis=2) % _PRIME
    return np.asarray(high * _PRIME + low)


def _count_slots(layout: Layout) -> int:
    return len(layout.number_sources) + len(layout.n_codes)
