"""The aggregates that a related table could give, each with its name in words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.model.relations import Aggregate, AggregateKind
from tabgrove.related.windows import Window, counted

_DIGITS = 7  # that a typical value keeps
_LAGS, _MEANS = 6, (2, 3, 6, 12, 28)


class Measure(NamedTuple):
    """A column of numbers."""

    column: str
    scale: float

    @classmethod
    def of(cls, column: str, values: Floats) -> "Measure":
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        magnitude = math.floor(math.log10(np.median(sizes))) if len(sizes) else 0
        return cls(column, 10.0 ** int(np.clip(_DIGITS - 1 - magnitude, -290, 290)))


@dataclass
class Contents:
    """What a table's columns are good for."""

    measures: list[Measure] = field(default_factory=list)
    levels: dict[str, list[str]] = field(default_factory=dict)  # each category's common ones
    varied: list[str] = field(default_factory=list)  # columns whose distinct values are counted


def of_events(
    name: str, contents: Contents, windows: Sequence[Window], unit: str | None, *, counts: bool
) -> Iterator[Aggregate]:
    """`unit` is that of times, or None if the rows have none. `counts` adds those of the rows."""
    spans = [(each.ticks, f" in the last {each.words}") for each in windows]
    spans_and_all = [*spans, (None, " so far" if unit else "")]
    few = spans_and_all[-1::-2]
    if counts:
        for far, words in spans_and_all:
            yield Aggregate(f"{name}{words}" if words else f"number of {name}", "count", far=far)
        for short, long in pairwise(windows):
            words = f"{name} in the last {short.words} over those in the last {long.words}"
            yield Aggregate(words, "trend", far=long.ticks, near=short.ticks)
    if counts and unit:
        yield Aggregate(f"{unit} since the last of {name}", "since last")
        yield Aggregate(f"{unit} since the first of {name}", "since first")
        yield Aggregate(f"mean {unit} between {name}", "gap")
    for column, scale in contents.measures:
        kinds: list[tuple[AggregateKind, str]] = [("sum", "total"), ("mean", "mean")]
        for kind, word in [*kinds, ("min", "lowest"), ("max", "highest")]:
            for far, words in spans_and_all if (kind, word) in kinds else few:
                yield Aggregate(
                    f"{word} {column} of {name}{words}", kind, column, far=far, scale=scale
                )
        if unit:
            yield Aggregate(f"latest {column} of {name}", "latest", column, scale=scale)
        for ticks, words in spans[:2]:
            title = f"mean {column} of {name}{words} less its mean so far"
            yield Aggregate(title, "trend", column, near=ticks, scale=scale)
    for column, levels in contents.levels.items():
        if unit:
            yield Aggregate(f"latest {column} of {name}", "latest level", column)
        for level in levels:
            for far, words in few:
                title = f"share of {name}{words} with {column} {level}"
                yield Aggregate(title, "share", column, level, far)
    for column in contents.varied:
        for far, words in spans_and_all:
            title = f"{'new' if far else 'different'} {column} in {name}{words}"
            yield Aggregate(title, "new", column, far=far)


def of_only_row(name: str, contents: Contents, unit: str) -> Iterator[Aggregate]:
    """Of a table with a time and one row for each key, such as the customers as they joined."""
    yield Aggregate(f"{unit} since the row in {name}", "since last")
    for column, scale in contents.measures:
        yield Aggregate(f"{column} of {name}", "latest", column, scale=scale)
    for column in contents.levels:
        yield Aggregate(f"{column} of {name}", "latest level", column)


@dataclass(frozen=True)
class Past:
    """A series' own targets. Lag `horizon` is the newest that is known at the forecast."""

    horizon: int
    season: int  # 0 if there is none
    step: int  # in ticks
    unit: str

    def latest(self, target: Measure) -> Aggregate:
        return Aggregate(
            f"latest known {target.column}", "latest", target.column, scale=target.scale
        )

    def seasonal(self, target: Measure) -> Aggregate:
        return self.lag(target, -(-self.horizon // self.season) * self.season)

    def lag(self, target: Measure, lag: int) -> Aggregate:
        near, (column, scale) = (lag - self.horizon) * self.step, target
        name = f"{column} {lag} {self.unit}{'s' * (lag > 1)} earlier"
        return Aggregate(name, "mean", column, far=near + self.step, near=near, scale=scale)

    def of(self, target: Measure) -> Iterator[Aggregate]:
        (column, scale), season = target, self.season
        yield self.latest(target)
        lags = set(range(self.horizon, self.horizon + _LAGS))
        if season:
            first = -(-self.horizon // season) * season
            lags |= {first, first + 1, first + season, self.horizon + season}
        yield from (self.lag(target, lag) for lag in sorted(lags))
        for n in sorted({*_MEANS, season or 2}):
            words, far = f"{column} over the last {counted(n, f'known {self.unit}')}", n * self.step
            yield Aggregate(f"mean {words}", "mean", column, far=far, scale=scale)
            if n in (_MEANS[2], season):
                yield Aggregate(f"lowest {words}", "min", column, far=far, scale=scale)
                yield Aggregate(f"highest {words}", "max", column, far=far, scale=scale)
                title = f"mean of the last 2 known {column} less that of the last {n}"
                yield Aggregate(title, "trend", column, None, far, 2 * self.step, scale)
        yield Aggregate(f"mean {column} so far", "mean", column, scale=scale)
