"""One fold's members, and the weighted sum of their raw outputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.estimator import registry
from tabgrove.model.bags import BagJob, BagModel, FitBag, SelfValidated
from tabgrove.storage.state import require
from tabgrove.table.table import Layout, Table


@dataclass(frozen=True)
class Part:
    name: str
    family: str
    factor: float  # its weight over its temperature
    member: BagModel


@dataclass(frozen=True)
class Blend:
    parts: list[Part]

    @property
    def effort(self) -> dict[str, Any]:
        return {part.name: part.member.effort for part in self.parts}

    @property
    def export_obstacles(self) -> list[str]:
        return [
            each for part in self.parts for each in getattr(part.member, "export_obstacles", [])
        ]

    def predict_raw(self, table: Table) -> Floats:
        outputs = (np.float64(part.factor) * part.member.predict_raw(table) for part in self.parts)
        return np.asarray(sum(outputs))

    def refitted(self, fitters: Mapping[str, FitBag], job: BagJob) -> Blend:
        """The same members on the job's rows, for the effort that it names."""
        parts: list[Part] = []
        for part in self.parts:
            own = replace(
                job,
                effort=(job.effort or {})[part.name],
                deadline=job.deadline.share(1 / (len(self.parts) - len(parts))),
                checkpoint=job.checkpoint.branch(part.name),
            )
            found = fitters[part.name](replace(own, deadline=own.deadline.branch(part.name)))
            parts.append(
                replace(part, member=found.member if isinstance(found, SelfValidated) else found)
            )
        return Blend(parts)

    def to_state(self) -> dict[str, Any]:
        return {"parts": [vars(part) | {"member": part.member.to_state()} for part in self.parts]}

    @classmethod
    def from_state(cls, state: dict[str, Any], layout: Layout, n_outputs: int) -> Blend:
        parts = []
        for each in state["parts"]:
            require(each["family"] != "auto" and np.isfinite(each["factor"]), "a member is wrong")
            kind = registry.estimator_for(each["family"], "regression")
            member = kind._member_from_state(each["member"], layout, n_outputs)
            parts.append(Part(str(each["name"]), each["family"], float(each["factor"]), member))
        require(parts, "the blend is empty")
        return cls(parts)
