"""Warnings about new rows that are unlike the training rows."""

from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
from scipy.special import bdtrc

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import DriftWarning, warn
from tabgrove.storage.state import State, checked
from tabgrove.table.anonymity import FEWEST_ROWS, shared_ranges
from tabgrove.table.hashing import row_hashes
from tabgrove.table.schema import Schema
from tabgrove.table.table import FIRST_LEVEL_CODE, MISSING_CODE, UNKNOWN_CODE, Layout, Table

_MARGIN = 0.1  # of a column's span, on either side
_CHANCE = 1e-3  # of so many odd cells in rows like the training rows
_CHUNK = 65_536
_MOST_WARNINGS = 10


@dataclass(frozen=True)
class Profile:
    """The ranges and gaps of the training rows, by slot of the table."""

    n_rows: int
    lows: Floats  # float32; NaN for a column without a value
    highs: Floats
    gaps: Floats  # the shares of missing numbers, and then of missing categories
    novelty: Floats  # the share of new levels that rows like these would bring
    checksum: int | None = None  # of all the rows together; see `rows_checksum`

    @classmethod
    def of(cls, table: Table) -> Self | None:
        """Its ranges leave out the two lowest and highest values, which may be one person's."""
        if table.layout.sparse:
            return None
        n_slots = table.numbers.shape[1]
        lows, highs = shared_ranges(table.numbers, np.arange(len(table)), np.arange(n_slots))
        gaps, counts = np.zeros(n_slots), [np.zeros(n, np.int64) for n in table.layout.n_codes]
        for start in range(0, len(table), _CHUNK):
            part = table.take(slice(start, start + _CHUNK))
            if (is_missing := np.isnan(part.numbers)).any():
                gaps += is_missing.sum(axis=0)
            for each, codes in zip(counts, part.codes.T, strict=True):
                each += np.bincount(codes, minlength=len(each))
        gaps = np.r_[gaps, [each[MISSING_CODE] for each in counts]]
        new = [each[UNKNOWN_CODE] + _n_barely_known(each[FIRST_LEVEL_CODE:]) for each in counts]
        return cls(len(table), lows, highs, gaps / len(table), np.array(new, float) / len(table))

    def with_range(self, slot: int, values: Floats) -> Self:
        lows, highs = self.lows.copy(), self.highs.copy()
        column, rows = values.astype(np.float32)[:, None], np.arange(len(values))
        lows[slot], highs[slot] = shared_ranges(column, rows, np.arange(1))[:, 0]
        return replace(self, lows=lows, highs=highs)

    def with_whole_ranges(self, table: Table) -> Self:
        """Return it with the very lowest and highest values, for those who have the table."""
        lows, highs = (each.reduce(table.numbers, initial=np.nan) for each in (np.fmin, np.fmax))
        return replace(self, lows=lows, highs=highs)

    def oddities(
        self, schema: Schema, table: Table, time_column: str | None
    ) -> list[tuple[str, str]]:
        """List the columns with cells that the training rows hardly had, each with a warning."""
        layout, numbers, n_rows = table.layout, table.numbers, len(table)
        reach = (self.highs - self.lows) * _MARGIN
        outside = (numbers < self.lows - reach) | (numbers > self.highs + reach)
        gaps, is_coded = np.isnan(numbers), table.codes < FIRST_LEVEL_CODE
        if not (outside.any() or gaps.any() or is_coded.any()):
            return []
        n_numbers, found = numbers.shape[1], []
        for what, odd, usual, sources in (
            ("missing", gaps, self.gaps[:n_numbers], layout.number_sources),
            ("missing", table.codes == MISSING_CODE, self.gaps[n_numbers:], layout.code_sources),
            ("unseen", table.codes == UNKNOWN_CODE, self.novelty, layout.code_sources),
            ("out of range", outside, np.zeros(n_numbers), layout.number_sources),
        ):
            luck = 2 * (FEWEST_ROWS if what == "out of range" else 1) / (self.n_rows + 2)
            counts, rates = odd.sum(axis=0), np.minimum(usual + luck, 1)
            for slot in np.flatnonzero(counts > n_rows * np.minimum(2 * usual + 0.05, usual + 0.2)):
                column = schema.columns[sources[slot]]
                # Later dates are the rule, and the parts of dates and texts are not the user's.
                is_plain = column.kind == "number" and column.name != time_column
                counts_too = is_plain or what != "out of range"
                is_first = schema.slots[sources[slot]] == slot
                is_unlikely = bdtrc(counts[slot] - 1, n_rows, rates[slot]) < _CHANCE
                if counts_too and is_first and is_unlikely:
                    message = (
                        f"Column {column.name!r} is {what} in {counts[slot] / n_rows:.0%} of these "
                        f"rows, against {usual[slot]:.0%} in training. Check that it is written "
                        "and measured as it was then."
                    )
                    found.append((column.name, message))
        return found

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State, layout: Layout) -> Self:
        n_numbers, n_codes = len(layout.number_sources), len(layout.code_sources)
        return cls(
            max(1, int(state["n_rows"])),
            checked(state["lows"], np.float32, n_numbers, finite=False),
            checked(state["highs"], np.float32, n_numbers, finite=False),
            checked(state["gaps"], np.float64, n_numbers + n_codes),
            checked(state["novelty"], np.float64, n_codes),
            state.get("checksum"),
        )


def warn_of(messages: list[str]) -> None:
    for message in messages[:_MOST_WARNINGS]:
        warn(message, DriftWarning)
    if len(messages) > _MOST_WARNINGS:
        warn(f"{len(messages) - _MOST_WARNINGS} more columns have changed.", DriftWarning)


def _n_barely_known(counts: Ints) -> int:
    """Count the rows whose level would be unseen without them, as Good and Turing do."""
    fewest = counts[counts > 0].min(initial=FEWEST_ROWS)
    return int(counts[counts == fewest].sum())


def content_hashes(schema: Schema, table: Table, exposure: int | None) -> Array:
    """Return a hash of each row that is the same in every fit and prediction of one model.

    Texts and any exposure are left out, as a fit reads those otherwise than a prediction does.
    """
    unread = [at for at, column in enumerate(schema.columns) if column.kind == "text"]
    unread += [] if exposure is None else [exposure]
    slots = np.flatnonzero(~np.isin(table.layout.number_sources, unread))
    hashes = np.zeros(len(table), np.uint64)
    for start in range(0, 0 if table.layout.sparse else len(table), _CHUNK):
        part = table.take(rows := slice(start, start + _CHUNK))
        numbers = part.numbers.take(slots, axis=1)
        numbers[np.isnan(numbers)] = np.inf  # NaN has many bit patterns
        hashes[rows] = row_hashes(replace(part, numbers=numbers))
    return hashes


def rows_checksum(schema: Schema, table: Table, exposure: int | None) -> int:
    """Sum the rows' hashes, so that a file of the same rows is known in any order and any parts."""
    return int((content_hashes(schema, table, exposure) >> np.uint64(32)).sum())
