"""One fold's members, and the weighted sum of their raw outputs."""

from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.auto.repeats import RepeatedRows
from tabgrove.estimator.loading import family_named
from tabgrove.model.bags import BagModel
from tabgrove.storage.state import State, require
from tabgrove.table.table import Layout, Table

TREND = "trend"  # the name of the part that goes on beyond the training range


@runtime_checkable
class Trending(Protocol):
    """A model that goes on beyond the range of its training rows."""

    def trend(self) -> BagModel:
        """Return the model of what it adds there."""


@dataclass(frozen=True)
class Part:
    """One member of the blend, in one fold."""

    name: str
    family: str
    factor: float  # its weight over its temperature
    member: BagModel


@dataclass(frozen=True)
class Blend(BagModel):
    """The model of one bag of the blend."""

    parts: list[Part]
    repeats: RepeatedRows | None = None  # only the first bag has them

    @property
    def effort(self) -> dict[str, Any]:
        return {part.name: part.member.effort for part in self.parts}

    @property
    def export_obstacles(self) -> list[str]:
        return [each for part in self.parts for each in part.member.export_obstacles]

    @property
    def number_slots(self) -> Ints | None:
        if self.repeats is not None:
            return None
        found = [part.member.number_slots for part in self.parts]
        known = [slots for slots in found if slots is not None]
        return np.unique(np.concatenate(known)) if len(known) == len(found) else None

    def predict_raw(self, table: Table) -> Floats:
        outputs = (np.float64(part.factor) * part.member.predict_raw(table) for part in self.parts)
        return np.asarray(sum(outputs, self.repeats.offsets_for(table) if self.repeats else 0))

    def to_state(self) -> State:
        parts = [vars(part) | {"member": part.member.to_state()} for part in self.parts]
        return {"parts": parts, "repeats": self.repeats and self.repeats.to_state()}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        parts = []
        for each in state["parts"]:
            require(each["family"] != "auto" and np.isfinite(each["factor"]), "a member is wrong")
            member = family_named(each["family"]).load_model(each["member"], layout, n_outputs)
            parts.append(Part(str(each["name"]), each["family"], float(each["factor"]), member))
        require(parts, "the blend is empty")
        repeats = state.get("repeats")
        return cls(parts, repeats and RepeatedRows.from_state(repeats, layout, n_outputs))


@dataclass(frozen=True)
class KeptMember:
    """What a member's own estimator needs, beside its bags."""

    family: str
    settings: State
    resolved: State  # with its findings
    temperature: float
    importances: Floats


@dataclass(frozen=True)
class BlendRecord:
    """The blend's findings: how its members did, and what the clock answered."""

    leaderboard: dict[str, list[Any]]
    kept: dict[str, KeptMember]
    work: State
    compact_loss_ratio: float | None = None

    def to_state(self) -> State:
        return vars(self) | {"kept": {name: vars(about) for name, about in self.kept.items()}}

    @classmethod
    def from_state(cls, state: State) -> Self:
        kept = {name: KeptMember(**about) for name, about in state["kept"].items()}
        board = dict(state["leaderboard"])
        for name in ("bags", "megabytes", "microseconds"):  # since format 3
            board.setdefault(name, [np.nan] * len(board["member"]))
        return cls(board, kept, state["work"], state.get("compact_loss_ratio"))
