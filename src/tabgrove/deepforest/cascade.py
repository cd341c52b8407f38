"""The fitted cascade, and how rows pass through its levels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import compress, zip_longest
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse

from tabgrove.arrays import Floats, Ints
from tabgrove.deepforest.encoding import TableEncoder
from tabgrove.deepforest.forest import Forest
from tabgrove.deepforest.holdout import Holdout
from tabgrove.deepforest.instances import Columns
from tabgrove.deepforest.objective import to_raw
from tabgrove.deepforest.outside import Outside
from tabgrove.deepforest.scanning import ScanEncoder
from tabgrove.inputs.bins import Binner
from tabgrove.model.bags import BagModel
from tabgrove.storage.state import State, checked, checked_number, require
from tabgrove.table.table import Layout, Table

Encoder: TypeAlias = TableEncoder | ScanEncoder

_IDLE_WEIGHT = 0.1  # of the largest in its level


def grain_of(level: int, n_grains: int) -> int:
    """Counting from 0. As in the paper, the first two levels both read the first grain."""
    return max(0, level - 1) % n_grains


@dataclass(frozen=True)
class Inputs:
    """What one level reads: the level before's class vectors, then a grain."""

    columns: Columns
    find_values: Callable[[], Any]

    @cached_property
    def values(self) -> Any:
        """The same as numbers, which only a user's own estimators need."""
        return self.find_values()


@dataclass(frozen=True)
class Level:
    binner: Binner | None  # of the level before's class vectors
    learners: list[Forest | Outside]
    weights: Floats  # of the learners, in the level's prediction
    screen: float | None  # rows that the level before gave this confidence are done
    corrects: bool  # its learners predict what the level before got wrong

    def vectors(self, inputs: Inputs, holdouts: Sequence[Holdout] = ()) -> Floats:
        """[rows, learners, outputs]. Training rows come with each learner's holdout."""
        found = [
            learner.predict(inputs.columns, holdout)[:, 0]
            if isinstance(learner, Forest)
            else learner.predict(inputs.values, holdout)
            for learner, holdout in zip_longest(self.learners, holdouts)
        ]
        return np.stack(found, axis=1)

    def thinned(self, share: float, *, is_last: bool) -> Self:
        """Keep that share of each forest's trees. A last level also drops its idle forests."""
        is_kept = self.weights >= (_IDLE_WEIGHT * self.weights.max() if is_last else 0)
        learners = [
            each.thinned(share) if isinstance(each, Forest) else each
            for each in compress(self.learners, is_kept)
        ]
        weights = self.weights[is_kept] / self.weights[is_kept].sum() if is_last else self.weights
        return replace(self, learners=learners, weights=weights)

    def to_state(self) -> State:
        return {
            "binner": None if self.binner is None else self.binner.to_state(),
            "forests": [learner.to_state() for learner in self.learners],
            "weights": self.weights,
            "screen": self.screen,
            "corrects": self.corrects,
        }

    @classmethod
    def from_state(cls, state: State, width: int, n_before: int, size: int) -> Self:
        binner = Binner.from_state(state["binner"], n_before * size) if n_before else None
        width += 0 if binner is None else len(binner)
        forests = [
            Outside.from_state(each, size)
            if "models" in each
            else Forest.from_state(each, width, size)
            for each in state["forests"]
        ]
        require(forests, "a level has no forests")
        weights = checked(state["weights"], np.float32, len(forests))
        screen = None if state["screen"] is None else float(state["screen"])
        return cls(binner, forests, weights, screen, bool(state["corrects"]))


@dataclass(frozen=True)
class Flow:
    """Rows on their way through the levels."""

    encoder: Encoder
    grains: list[Columns]
    result: Floats  # [all rows, outputs]: the prediction so far
    rows: Ints  # those that are not done
    vectors: Floats  # [rows, learners, outputs] of the last level
    n_levels: int = 0

    @classmethod
    def start(cls, encoder: Encoder, grains: list[Columns], size: int) -> Self:
        n_rows = len(grains[0])
        result, vectors = np.zeros((n_rows, size), np.float32), np.zeros((n_rows, 0, size))
        return cls(encoder, grains, result, np.arange(n_rows), vectors)

    @property
    def flat_vectors(self) -> Floats:
        return self.vectors.reshape(len(self.rows), self.vectors.shape[1] * self.vectors.shape[2])

    def screened(self, confidence: float | None) -> Self:
        if confidence is None:
            return self
        unsure = self.result[self.rows].max(axis=1) < confidence
        return replace(self, rows=self.rows[unsure], vectors=self.vectors[unsure])

    def inputs(self, binner: Binner | None) -> Inputs:
        number = grain_of(self.n_levels, len(self.grains))
        grain = self.grains[number]
        if len(self.rows) < len(grain):
            grain = grain.take(self.rows)

        def values() -> Any:
            own = self.encoder.values_of(number, grain)
            if sparse.issparse(own):
                return sparse.hstack([own, sparse.csr_array(self.flat_vectors)], "csr")
            return np.c_[own, self.flat_vectors]

        columns = grain if binner is None else grain.after(binner.transform(self.flat_vectors))
        return Inputs(columns, values)

    def past(self, level: Level, vectors: Floats) -> Self:
        if level.corrects:
            vectors = vectors + self.result[self.rows, None]
        result = self.result.copy()
        result[self.rows] = sum(weight * vectors[:, i] for i, weight in enumerate(level.weights))
        return replace(self, result=result, vectors=vectors, n_levels=self.n_levels + 1)

    def through(self, level: Level) -> Self:
        flow = self.screened(level.screen)
        return flow.past(level, level.vectors(flow.inputs(level.binner)))


@dataclass(frozen=True)
class Cascade(BagModel):
    encoder: Encoder
    levels: list[Level]
    has_final: bool  # the last level is the final estimator
    vector_size: int
    n_outputs: int
    link: str | None
    floor: float
    fingerprint: int  # of the training rows, for a warm start

    @property
    def number_slots(self) -> Ints | None:
        return self.encoder.numbers.columns if isinstance(self.encoder, TableEncoder) else None

    @property
    def effort(self) -> dict[str, Any]:
        return {"levels": len(self.levels) - self.has_final}

    @property
    def export_obstacles(self) -> list[str]:
        is_own = any(isinstance(each, Outside) for level in self.levels for each in level.learners)
        scanning = ["scanning (input_shape)"] if isinstance(self.encoder, ScanEncoder) else []
        return [*scanning, "your own estimators"] if is_own else scanning

    @property
    def nanoseconds_per_row(self) -> float:
        learners = [each for level in self.levels for each in level.learners]
        of_forests = sum(each.nanoseconds_per_row for each in learners if isinstance(each, Forest))
        return 10 * self.encoder.width(0) + of_forests

    def lighter_forms(self) -> list["Cascade"]:
        """All its levels or only the first, with all their trees or a third of them."""
        if self.export_obstacles:  # scanning, or the user's own estimators
            return []

        @cache
        def form(n_levels: int, share: float) -> Cascade:
            kept = enumerate(self.levels[:n_levels], 1)
            levels = [level.thinned(share, is_last=number == n_levels) for number, level in kept]
            return replace(self, levels=levels)

        fewest = len(self.levels) if self.has_final else 1
        return [form(n, share) for n in (len(self.levels), fewest) for share in (1, 1 / 3)]

    def predict_raw(self, table: Table) -> Floats:
        flow = Flow.start(self.encoder, self.encoder.transform(table), self.vector_size)
        for level in self.levels:
            flow = flow.through(level)
        return self.raw(flow)

    def raw(self, flow: Flow) -> Floats:
        return to_raw(flow.result, self.link, self.floor, self.n_outputs)

    def to_state(self) -> State:
        return {
            "encoder": self.encoder.to_state(),
            "levels": [level.to_state() for level in self.levels],
            "has_final": self.has_final,
            "vector_size": self.vector_size,
            "link": self.link,
            "floor": self.floor,
            "fingerprint": self.fingerprint,
        }

    @classmethod
    def from_state(cls, state: State, layout: Layout, n_outputs: int) -> Self:
        size, link = state["vector_size"], state["link"]
        require(size == n_outputs or (size, n_outputs, link) == (2, 1, "logit"), "outputs differ")
        require(link in (None, "log", "logit"), "its link is unknown")
        encoder: Encoder
        if "grains" in state["encoder"]:
            encoder = ScanEncoder.from_state(state["encoder"], layout, size)
        else:
            encoder = TableEncoder.from_state(state["encoder"], layout)
        levels: list[Level] = []
        for number, each in enumerate(state["levels"]):
            width = encoder.width(grain_of(number, encoder.n_grains))
            n_before = len(levels[-1].learners) if levels else 0
            levels.append(Level.from_state(each, width, n_before, size))
        require(levels, "it has no levels")
        has_final, floor = bool(state["has_final"]), checked_number(state["floor"], 1e-300, 1e30)
        return cls(encoder, levels, has_final, size, n_outputs, link, floor, state["fingerprint"])
