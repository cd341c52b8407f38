"""A fit's encodings, or the controls that stand in for them, and the choice of their scale."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.fitting.jobs import BagJob
from tabgrove.model.bags import predict_raw
from tabgrove.runtime.threads import map_tasks
from tabgrove.storage.state import State
from tabgrove.table.schema import Schema
from tabgrove.tabpet.graphs import ColumnGraph, learn_graph
from tabgrove.tabpet.model import TabPETModel
from tabgrove.tabpet.settings import USUAL_ALPHA, TabPETSettings
from tabgrove.tabpet.spectral import graph_encodings

ALPHAS = (0.0, 0.05, 0.1, 0.2, 0.5, 0.7, 1.0, 2.0, 5.0, 10.0)
_ROUNDS = ((10, 1), (4, 2), (2, 3))  # candidates, and their further epochs in units


@dataclass(frozen=True)
class Positions:
    graph: ColumnGraph | None
    encodings: Floats  # [original columns, 2k], before alpha
    alpha_scores: dict[float, float] = field(default_factory=dict)

    @classmethod
    def learn(cls, settings: TabPETSettings, schema: Schema, pilot: BagJob[TabPETModel]) -> Self:
        if settings.encoding is None:
            return cls(None, np.zeros((len(schema.columns), 0)))
        graph = settings.graph
        if isinstance(graph, str):
            graph = learn_graph(schema, pilot.train.table, pilot.train.rows, graph)
        elif not isinstance(graph, ColumnGraph):
            graph = ColumnGraph.given(graph, schema.names)
        elif graph.columns != schema.names:
            raise InputError("graph was made from other columns, or another order. Make it from X.")
        found = graph_encodings(graph, settings.k, laplacian=settings.laplacian)
        most = settings.width // 4
        if found.shape[1] > 2 * most and isinstance(settings.k, str):
            found = graph_encodings(graph, most, laplacian=settings.laplacian)
        if found.shape[1] >= settings.width:
            raise InputError(f"k={settings.k} leaves nothing of width={settings.width}. Lower it.")
        encodings = found.to_numpy()
        if settings.encoding != "graph":
            noise = np.random.default_rng(pilot.seed).normal(size=encodings.shape)
            if len(noise) > 1:
                noise = (noise - noise.mean(axis=0)) / noise.std(axis=0)
            encodings = encodings.mean(axis=0) + encodings.std(axis=0) * noise
        return cls(graph, encodings)

    def to_state(self) -> State:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State) -> Self:
        graph = state["graph"] and ColumnGraph(**state["graph"])
        return cls(graph, state["encodings"], state["alpha_scores"])


def choose_alpha(
    fit: Callable[[float, BagJob[TabPETModel]], TabPETModel],
    pilot: BagJob[TabPETModel],
    unit: int | None,
) -> tuple[float, dict[float, float]]:
    """Return the best value on one bag's rows, and each value's last score.

    Successive halving trains for some epochs in `unit`s. Without one, the paper's nine values each
    train to their end.
    """
    if (valid := pilot.valid) is None:
        raise InputError("alpha='auto' needs held-out rows. Give a number, or a validation.")
    models: dict[float, TabPETModel] = {}
    scores: dict[float, float] = {}

    def train_on(epochs: int | None, alpha: float) -> None:
        job = replace(pilot, deadline=pilot.deadline.branch(f"{alpha} {epochs}"))
        if not job.deadline.passed:
            effort = None if epochs is None else {"epochs": epochs}
            models[alpha] = fit(alpha, replace(job, previous=models.get(alpha), effort=effort))
            scores[alpha] = pilot.score(predict_raw([models[alpha]], valid.table, valid.rows))

    def badness(alpha: float) -> float:
        return math.inf if math.isnan(score := scores.get(alpha, math.nan)) else -score

    left = sorted(ALPHAS if unit else ALPHAS[1:], key=lambda alpha: abs(alpha - USUAL_ALPHA))
    for count, epochs in [(n, unit * units) for n, units in _ROUNDS] if unit else [(None, None)]:
        map_tasks(partial(train_on, epochs), left[:count])
        left = sorted(left[:count], key=badness)
    return left[0], dict(sorted(scores.items()))
