"""One fold's members, and the weighted sum of their raw outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.estimator.loading import family_named
from tabgrove.fitting.jobs import BagJob, FitBag, SelfValidated
from tabgrove.model.bags import BagModel, export_obstacles
from tabgrove.storage.state import State, require
from tabgrove.table.table import Layout, Table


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
class Blend:
    """The model of one bag of the blend."""

    parts: list[Part]

    @property
    def effort(self) -> dict[str, Any]:
        return {part.name: part.member.effort for part in self.parts}

    @property
    def export_obstacles(self) -> list[str]:
        return [each for part in self.parts for each in export_obstacles(part.member)]

    @property
    def number_slots(self) -> Ints | None:
        found = [getattr(part.member, "number_slots", None) for part in self.parts]
        known = [slots for slots in found if slots is not None]
        return np.unique(np.concatenate(known)) if len(known) == len(found) else None

    def predict_raw(self, table: Table) -> Floats:
        outputs = (np.float64(part.factor) * part.member.predict_raw(table) for part in self.parts)
        return np.asarray(sum(outputs))

    def to_state(self) -> State:
        return {"parts": [vars(part) | {"member": part.member.to_state()} for part in self.parts]}

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        parts = []
        for each in state["parts"]:
            require(each["family"] != "auto" and np.isfinite(each["factor"]), "a member is wrong")
            member = family_named(each["family"]).load_model(each["member"], layout, n_outputs)
            parts.append(Part(str(each["name"]), each["family"], float(each["factor"]), member))
        require(parts, "the blend is empty")
        return cls(parts)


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

    def to_state(self) -> State:
        return vars(self) | {"kept": {name: vars(about) for name, about in self.kept.items()}}

    @classmethod
    def from_state(cls, state: State) -> Self:
        kept = {name: KeptMember(**about) for name, about in state["kept"].items()}
        return cls(state["leaderboard"], kept, state["work"])


def trend_of(fit_bag: FitBag[Any], job: BagJob[Any]) -> BagModel:
    model = fit_bag(job)
    assert isinstance(model, Trending)
    return model.trend()


def refit(fitters: Sequence[tuple[str, str, float, FitBag[Any]]], job: BagJob[Blend]) -> Blend:
    """Fit each member again, for the effort that the job names."""
    parts: list[Part] = []
    for name, family, factor, fit_bag in fitters:
        deadline = job.deadline.share(1 / (len(fitters) - len(parts))).branch(name)
        own = replace(job, deadline=deadline, checkpoint=job.checkpoint.branch(name))
        found = fit_bag(replace(own, effort=(job.effort or {})[name]))
        parts.append(
            Part(name, family, factor, found.model if isinstance(found, SelfValidated) else found)
        )
    return Blend(parts)
