"""A model's recipe for the columns that it takes from related tables. It holds no related row."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self, get_args

from tabgrove.storage.state import State, require
from tabgrove.table.columns import Column
from tabgrove.table.schema import Schema

HISTORY = "history"  # the name of a table's own past
KeyType = Literal["BIGINT", "DOUBLE", "VARCHAR", "TIMESTAMP"]
TimeKind = Literal["numbers", "times without a zone", "times with a zone"]
AggregateKind = Literal[
    "cell",  # a parent's own
    "age",  # the time since a parent's date
    "count",
    "since last",
    "since first",
    "gap",  # the mean time between rows
    "sum",
    "mean",
    "min",
    "max",
    "latest",
    "latest level",
    "share",  # of the rows with one level
    "new",  # values that were first seen in the window; over all time, the distinct ones
    "trend",  # the mean up to `near` less that up to `far`; without a column, the counts' ratio
]


@dataclass(frozen=True)
class Aggregate:
    """One column, from the related rows between `far` and `near` ticks before a row's time."""

    name: str
    kind: AggregateKind
    column: str | None = None
    level: str | None = None
    far: int | None = None  # None reaches back to the first row
    near: int = 0
    scale: float = 1.0  # values times this are rounded, so that their sums are exact in any order

    @property
    def is_number(self) -> bool:
        return self.kind not in ("cell", "latest level")


@dataclass(frozen=True)
class Key:
    own: str  # in the main table, or in the one that the link goes through
    theirs: str
    type: KeyType = "VARCHAR"  # that both are compared as


@dataclass(frozen=True)
class Link:
    """One related table."""

    name: str
    table: str  # in a database
    keys: list[Key]
    time: str | None = None
    via: str | None = None  # an earlier link
    is_parent: bool = False  # it has one row for a key and no time, so its cells are joined
    by_day: bool = False  # its times are dates, so a row counts from the end of its day
    delay: int = 0  # ticks until a row is known, beyond its time
    step: int = 0  # of a history, in ticks
    readings: list[Column] = field(default_factory=list)  # how its numbers and times are written
    aggregates: list[Aggregate] = field(default_factory=list)

    @classmethod
    def from_state(cls, state: State) -> Self:
        keys = [Key(**each) for each in state["keys"]]
        aggregates = [Aggregate(**each) for each in state["aggregates"]]
        readings = Schema.from_state(state["readings"]).columns
        link = replace(cls(**state), keys=keys, aggregates=aggregates, readings=readings)
        # Its parts go into a query, so none may be anything but what its type says.
        names = [link.name, link.table, *(name for key in keys for name in (key.own, key.theirs))]
        optional = [
            link.time,
            link.via,
            *(x for each in aggregates for x in (each.column, each.level)),
        ]
        spans = [
            link.delay,
            link.step,
            *(x for each in aggregates for x in (each.far or 0, each.near)),
        ]
        names += [*(each.name for each in aggregates), *(x for x in optional if x is not None)]
        require(all(type(name) is str for name in names), "a related table's name is no text")
        require(all(type(span) is int and 0 <= span < 2**62 for span in spans), "a window is wrong")
        require(all(key.type in get_args(KeyType) for key in keys), "a key's type is unknown")
        require(
            all(each.kind in get_args(AggregateKind) for each in aggregates),
            "an aggregate is unknown",
        )
        require(all(_is_factor(each.scale) for each in aggregates), "a scale is wrong")
        return link

    def to_state(self) -> State:
        return asdict(self) | {"readings": Schema(self.readings, named=True).to_state()}


@dataclass(frozen=True)
class Clock:
    """How the rows' times become whole numbers, called ticks."""

    column: Column  # of the main table
    kind: TimeKind
    ticks: float  # in a second, or in 1 of a number

    @property
    def unit(self) -> float:
        """The ticks in which times since something are given: a day's, or those of 1."""
        return self.ticks * (1 if self.kind == "numbers" else 86_400)


@dataclass(frozen=True)
class Relations:
    links: list[Link]
    clock: Clock | None = None  # None if the rows have no time
    naive: dict[str, list[str]] = field(default_factory=dict)  # forecasts' columns, by target

    @property
    def aggregates(self) -> list[Aggregate]:
        return [each for link in self.links for each in link.aggregates]

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.aggregates]

    def link(self, name: str) -> Link:
        return next(each for each in self.links if each.name == name)

    def to_state(self) -> State:
        clock = self.clock and vars(self.clock) | {
            "column": Schema([self.clock.column], named=True).to_state()
        }
        links = [link.to_state() for link in self.links]
        return {"links": links, "clock": clock, "naive": self.naive}

    @classmethod
    def from_state(cls, state: State) -> Self:
        links, clock = [Link.from_state(each) for each in state["links"]], None
        if state["clock"] is not None:
            (column,) = Schema.from_state(state["clock"]["column"]).columns
            clock = Clock(**state["clock"] | {"column": column})
            require(
                clock.kind in get_args(TimeKind) and _is_factor(clock.ticks), "the clock is wrong"
            )
        for number, link in enumerate(links):
            require(link.via in (None, *(each.name for each in links[:number])), "a path is wrong")
            require(link.time is None or clock is not None, "a time has no clock")
        relations = cls(links, clock, dict(state["naive"]))
        named = {name for names in relations.naive.values() for name in names}
        require(named <= set(relations.names), "a forecast is unknown")
        return relations


def _is_factor(value: Any) -> bool:
    return type(value) is float and 0 < value < math.inf
