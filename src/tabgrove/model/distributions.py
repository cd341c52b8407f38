"""Coarse distributions of the training rows, and how new rows differ from them.

A difference counts if it is both too large to be chance and large enough to care about. The first
keeps small batches quiet, and the second large ones.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from scipy.special import rel_entr

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.storage.state import State, checked, checked_number, require
from tabgrove.table.anonymity import pooled_values
from tabgrove.table.columns import NumberColumn
from tabgrove.table.schema import Schema
from tabgrove.table.table import MISSING_CODE, UNKNOWN_CODE, Table

_LEVELS = np.r_[0.01, 0.03, np.arange(1, 10) / 10, 0.97, 0.99]  # the quantiles between bins
_N_BINS = len(_LEVELS) + 2  # the last is for missing cells
_MOST_COLUMNS, _MOST_CELLS, _FEWEST_ROWS, _MOST_ROWS = 500, 400_000, 1000, 20_000
_FREQUENT, _CLOSE = 0.25, 1 / 64  # a share of the rows, and of the way to the next value
_CHANCE = 0.005  # of any false alarm in a batch, at most
_LEAST_GAP = 0.1  # between two shares of the rows
_LEAST_ODDS, _LEAST_RARE_GAP = 4, 0.01  # for shares near 0 or 1, which cannot move that far
_FROZEN_SHARE, _UNIT_FACTOR, _FEWEST_ODD_ROWS = 0.95, 2, 5
_ALWAYS_MATTERING, _MATTERING_SHARE = 5, 0.02  # columns, and the importance from which others do
_LARGE_BATCH, _MOST_CHECKED_ROWS = 200, 2000
_WORDS = {
    "frozen": "has frozen at one value in these rows",
    "missing": "is missing more often than in training",
    "rescaled": "has another size than in training, as if its unit had changed",
    "shifted": "has shifted from the values that it had in training",
}


class Change(NamedTuple):
    kind: str  # "frozen", "missing", "rescaled", "shifted", or nothing
    distance: float  # the share of the rows that would have to move to another bin


class Groups(NamedTuple):
    """Rows that belong together, such as one person's."""

    numbers: Ints  # of the rows in a sample
    size: float  # of a typical row's group, in the whole table

    def redundancy(self, bins: Ints, is_code: Array) -> Floats:
        """Return Kish's design effect for each column, from how alike two rows of a group are."""
        order = np.argsort(self.numbers, kind="stable")
        is_pair, bins = np.diff(self.numbers[order]) == 0, bins[:, order]

        def unlikeness(steps: Ints) -> Floats:
            return np.asarray(np.where(is_code[:, None], steps != 0, steps**2).mean(axis=1))

        if not is_pair.any():
            return np.ones(len(bins))
        overall = unlikeness(bins - np.random.default_rng(0).permutation(bins, axis=1))
        likeness = 1 - (unlikeness(np.diff(bins)[:, is_pair]) + 1e-9) / (overall + 1e-9)
        return np.asarray(1 + (self.size - 1) * likeness.clip(0, 1))


@dataclass(frozen=True)
class Histograms:
    """Each line is a column. A number's marks are cuts, and a category's its commonest codes."""

    n_rows: int
    is_code: Array
    marks: Floats  # float32 [columns, bins - 2]; infinite where there are fewer
    typical: Floats  # float32 [columns, bins]: a value within each bin
    shares: Floats  # float32 [columns, bins]
    commonest: Floats  # float32: the share of each column's most frequent value
    redundancy: Floats  # float32: how many rows say as much as one, where those of a group agree

    @classmethod
    def of(cls, cells: Floats, kinds: Sequence[str], groups: Groups | None = None) -> Self:
        """`cells` are [columns, rows], with NaN for missing.

        A text has no marks, as its axes fit the training rows more closely than new ones.
        """
        is_code = np.array([kind == "category" for kind in kinds], bool)
        marks = np.full((len(cells), _N_BINS - 2), np.inf, np.float32)
        typical = np.full((len(cells), _N_BINS), np.nan, np.float32)
        for line, values in enumerate(cells):
            if kinds[line] != "text" and len(known := values[~np.isnan(values)]):
                own, inside = (_common_codes if is_code[line] else _cuts)(known)
                marks[line, : len(own)], typical[line, :-1] = own, inside
        bins = _bins(cells, marks, is_code)
        redundancy = np.ones(len(cells)) if groups is None else groups.redundancy(bins, is_code)
        figures = (x.astype(np.float32) for x in (_shares(bins), _commonest(cells), redundancy))
        return cls(cells.shape[1], is_code, marks, typical, *figures)

    def take(self, lines: Ints) -> Self:
        arrays = (getattr(self, each.name)[lines] for each in fields(self)[1:])
        return type(self)(self.n_rows, *arrays)

    def compare(self, cells: Floats) -> tuple[Array, Floats, Floats]:
        """Return for each column whether it has changed, its shares, and its commonest's share."""
        shares, commonest = _shares(_bins(cells, self.marks, self.is_code)), _commonest(cells)
        usual = self._events(self.shares, self.commonest)
        now = self._events(shares, np.maximum(commonest, self.commonest))
        n, m, gap = cells.shape[1], self.n_rows, np.abs(now - usual)
        pooled = ((n * now + m * usual) / (n + m)).clip(1e-12, 1 - 1e-12)
        surprise = n * _divergence(now, pooled) + m * _divergence(usual, pooled)
        surprise /= self.redundancy.clip(min=1)[:, None]
        odds = now * (1 - usual), usual * (1 - now)
        is_large = (gap >= _LEAST_RARE_GAP) & (np.maximum(*odds) >= _LEAST_ODDS * np.minimum(*odds))
        is_large = (is_large | (gap >= _LEAST_GAP)) & (n * gap >= _FEWEST_ODD_ROWS)
        is_changed = is_large & (surprise > np.log(now.size / _CHANCE))
        return is_changed.any(axis=1), shares, commonest

    def restored(self, line: int, values: Floats, rng: np.random.Generator) -> Floats:
        """Give new values the usual distribution, by moving as few of them as possible."""
        own = self.take(np.array([line]))
        bins = _bins(values[None], own.marks, own.is_code)
        now, usual = _shares(bins)[0], own.shares[0].astype(float)
        moves = rng.random(len(values)) * now[bins[0]] > usual[bins[0]]
        if not (lacking := np.maximum(usual - now, 0)).any():
            return values
        drawn = rng.choice(own.typical[0], len(values), p=lacking / lacking.sum())
        return np.where(moves, drawn, values)

    def _events(self, shares: Floats, commonest: Floats) -> Floats:
        """Return the shares in each bin, below each cut, and with the most frequent value."""
        below = np.cumsum(shares[:, :-2], axis=1, dtype=float) * ~self.is_code[:, None]
        return np.c_[shares, below, commonest].clip(0, 1)

    @classmethod
    def from_state(cls, state: State) -> Self:
        n_columns = len(is_code := checked(state["is_code"], np.bool_, None))
        shares = checked(state["shares"], np.float32, n_columns, _N_BINS)
        require((shares >= 0).all(), "a share is negative")
        return cls(
            max(1, int(state["n_rows"])),
            is_code,
            checked(state["marks"], np.float32, n_columns, _N_BINS - 2, finite=False),
            checked(state["typical"], np.float32, n_columns, _N_BINS, finite=False),
            shares,
            checked(state["commonest"], np.float32, n_columns),
            checked(state["redundancy"], np.float32, n_columns),
        )


@dataclass(frozen=True)
class Distributions:
    """Those of the columns that should stay alike, the most important first, and of the output."""

    positions: Ints
    n_mattering: int  # the first so many
    columns: Histograms
    output: Histograms
    mean_output: float

    @staticmethod
    def n_rows_for(schema: Schema) -> int:
        return int(np.clip(_MOST_CELLS // max(1, len(schema.slots)), _FEWEST_ROWS, _MOST_ROWS))

    @classmethod
    def of(
        cls,
        schema: Schema,
        sample: Table,
        positions: Ints,
        importances: Floats,
        outputs: Floats,
        groups: Groups | None,
    ) -> Self:
        positions = positions[:_MOST_COLUMNS].astype(np.int64)
        kinds = [schema.columns[position].kind for position in positions]
        columns = Histograms.of(watched_cells(schema, sample, positions), kinds, groups)
        output = Histograms.of(outputs[None].astype(np.float32), ["number"])
        shares = importances[positions]
        matters = (shares >= _MATTERING_SHARE) | (np.arange(len(shares)) < _ALWAYS_MATTERING)
        n_mattering = int(np.count_nonzero(matters & (shares > 0)))
        return cls(positions, n_mattering, columns, output, float(outputs.mean()))

    def warnings(self, schema: Schema, batch: Table) -> dict[str, str]:
        """Describe each column that matters and has changed, from a sample of a large batch."""
        if len(batch) < _LARGE_BATCH or not self.n_mattering:
            return {}
        n_rows = min(len(batch), _MOST_CHECKED_ROWS)
        some = batch.take(np.random.default_rng(0).choice(len(batch), n_rows, replace=False))
        names = (schema.names[position] for position in self.positions)
        return {
            name: f"Column {name!r} {_WORDS[change.kind]}. Check its source. `drift` says how far "
            "that moves the predictions."
            for change, name in zip(
                self.changes(schema, some, self.n_mattering), names, strict=False
            )
            if change.kind
        }

    def changes(self, schema: Schema, table: Table, n_columns: int) -> list[Change]:
        lines = np.arange(n_columns)
        usual, cells = self.columns.take(lines), watched_cells(schema, table, self.positions[lines])
        is_changed, shares, commonest = usual.compare(cells)
        gaps, found = shares - usual.shares, []
        for at, distance in enumerate(np.abs(gaps).sum(axis=1) / 2):
            column = schema.columns[self.positions[lines[at]]]
            if not is_changed[at]:
                kind = ""
            elif gaps[at, -1] > distance / 2:
                kind = "missing"
            elif commonest[at] >= max(_FROZEN_SHARE, usual.commonest[at]):
                kind = "frozen"
            elif isinstance(column, NumberColumn) and _is_rescaled(column, cells[at], usual, at):
                kind = "rescaled"
            else:
                kind = "shifted"
            # A text has no bins, so its commonest value alone shows how much of it has frozen.
            frozen = commonest[at] - usual.commonest[at] if kind else 0
            found.append(Change(kind, float(max(distance, frozen))))
        return found

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, schema: Schema) -> Self:
        columns, output = (Histograms.from_state(state[name]) for name in ("columns", "output"))
        positions = checked(state["positions"], np.int64, len(columns.marks))
        require(set(positions.tolist()) <= schema.slots.keys(), "a distribution has no column")
        for position, is_code, typical in zip(
            positions, columns.is_code, columns.typical, strict=True
        ):
            require(is_code == (position in schema.layout.code_sources), "a distribution is wrong")
            n_codes = schema.layout.n_codes[schema.slots[position]] if is_code else None
            is_outside = n_codes and ((typical < 0) | (typical >= n_codes)).any()
            require(not is_outside and not np.isinf(typical).any(), "a typical value is wrong")
        require(len(output.marks) == 1, "the output's distribution is wrong")
        n_mattering = int(checked_number(state["n_mattering"], 0, len(positions)))
        return cls(positions, n_mattering, columns, output, float(state["mean_output"]))


def watched_cells(schema: Schema, table: Table, positions: Ints) -> Floats:
    """Return [columns, rows]: codes, or a column's first number, with NaN for missing."""
    cells = np.empty((len(positions), len(table)), np.float32)
    for line, position in enumerate(positions.tolist()):
        kind, slot = schema.columns[position].kind, schema.slots[position]
        if kind == "category":
            cells[line] = np.where((codes := table.codes[:, slot]) == MISSING_CODE, np.nan, codes)
        else:
            cells[line] = table.numbers[:, slot]
    return cells


def _cuts(values: Floats) -> tuple[Floats, Floats]:
    """Cut midway between points, and closely around a frequent one, so that any shift leaves it."""
    points, counts = pooled_values(values)
    reached, is_frequent = np.cumsum(counts) / len(values), counts > _FREQUENT * len(values)
    places = np.unique(np.searchsorted(reached, _LEVELS))
    gaps = np.diff(points := points.astype(float), prepend=points[0] - 1, append=points[-1] + 1)
    above = points + gaps[1:] * np.where(is_frequent, _CLOSE, 0.5)
    below = points - gaps[:-1] * _CLOSE
    spare = below[places[counts[places] >= _LEAST_RARE_GAP * len(values)]]  # if there is room
    cuts = np.sort(
        list(dict.fromkeys([*above[places], *below[is_frequent], *spare]))[: _N_BINS - 2]
    )
    edges = np.r_[0, np.r_[0, reached][np.searchsorted(points, cuts, "right")], 1]
    inside = points[
        np.searchsorted(reached, (edges[:-1] + edges[1:]) / 2).clip(max=len(points) - 1)
    ]
    return cuts, np.pad(inside, (0, _N_BINS - 1 - len(inside)), "edge")


def _common_codes(values: Floats) -> tuple[Floats, Floats]:
    """All other levels share a bin. Unseen ones belong there, as new rows bring more of them."""
    codes, counts = np.unique(values[values != UNKNOWN_CODE], return_counts=True)
    codes = codes[np.argsort(-counts, kind="stable")][: _N_BINS - 1]
    inside = np.pad(codes, (0, _N_BINS - 1 - len(codes)), constant_values=UNKNOWN_CODE)
    return codes[: _N_BINS - 2], inside


def _bins(cells: Floats, marks: Floats, is_code: Array) -> Ints:
    bins = np.empty(cells.shape, np.intp)
    for line, (values, own) in enumerate(zip(cells, marks, strict=True)):
        if is_code[line]:
            bins[line] = np.c_[values[:, None] == own, np.ones(len(values), bool)].argmax(axis=1)
        else:
            bins[line] = np.searchsorted(own, values)
    bins[np.isnan(cells)] = _N_BINS - 1
    return bins


def _shares(bins: Ints) -> Floats:
    flat = (bins + _N_BINS * np.arange(len(bins))[:, None]).ravel()
    return np.bincount(flat, minlength=_N_BINS * len(bins)).reshape(-1, _N_BINS) / bins.shape[1]


def _commonest(cells: Floats) -> Floats:
    """Return the share of each column's median, which any value of over half the rows is."""
    middles = np.partition(cells, cells.shape[1] // 2, axis=1)[:, cells.shape[1] // 2]
    return np.asarray(np.maximum((cells == middles[:, None]).mean(axis=1), 0.5))


def _divergence(share: Floats, other: Floats) -> Floats:
    return np.asarray(rel_entr(share, other) + rel_entr(1 - share, 1 - other))


def _is_rescaled(column: NumberColumn, values: Floats, usual: Histograms, line: int) -> bool:
    """Tell whether the values that are not zero have another size, and the same sign."""
    sizes = []
    for own, weight in ((values, np.ones(len(values))), (usual.typical[line], usual.shares[line])):
        own = own.astype(float) * column.scale + column.centre
        weight = weight * (np.abs(own) > 0)
        if not weight.any():
            return False
        logarithms = np.log(np.abs(np.where(weight > 0, own, 1)))
        sizes.append(np.average(logarithms, weights=weight))
    return bool(abs(sizes[0] - sizes[1]) > np.log(_UNIT_FACTOR))
