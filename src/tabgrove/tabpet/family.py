"""Tab-PET as a family."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from tabgrove.errors import InputError
from tabgrove.fitting.family import FitPlan, Fitter, SearchSpace, View
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.training import fit_tiny
from tabgrove.model.fitted import Fitted
from tabgrove.neural.family import NeuralFamily
from tabgrove.neural.watching import Callbacks
from tabgrove.runtime import cluster
from tabgrove.storage.state import State
from tabgrove.table.table import Table
from tabgrove.tabpet.model import TabPETModel
from tabgrove.tabpet.onnx import raw_outputs
from tabgrove.tabpet.positions import Positions, choose_alpha
from tabgrove.tabpet.settings import TabPETSettings
from tabgrove.tabpet.views import attention_maps

if TYPE_CHECKING:
    from torch import nn


@dataclass
class TabPETFamily(NeuralFamily[TabPETModel]):
    settings: TabPETSettings

    load_model = staticmethod(TabPETModel.from_state)
    to_onnx = staticmethod(raw_outputs)
    load_findings = staticmethod(Positions.from_state)
    cost: ClassVar[float] = 7.0
    search_space: ClassVar[SearchSpace] = {
        "width": [16, 32, 64],
        "n_blocks": (1, 3),
        "alpha": (0.05, 2.0, "log"),
        "dropout": (0.0, 0.3),
        "learning_rate": (0.001, 0.01, "log"),
    }

    def prepare(self, options: FitOptions) -> None:
        super().prepare(options)
        if self.settings.data_parallel and self.settings.alpha == "auto":
            raise InputError("data_parallel trains one network. Give a number as alpha.")

    @staticmethod
    @cache
    def warm_up() -> None:
        fit_tiny(TabPETFamily(TabPETSettings(max_epochs=1, device="cpu")))

    def default_bags(self, n_rows: int) -> int:
        return 8 if n_rows < 3000 else 4 if n_rows < 200_000 else 2

    def fitter(self, plan: FitPlan[TabPETModel]) -> Fitter[TabPETModel]:
        from tabgrove.tabpet.training import Recipe

        settings, n_bags = self.settings, len(plan.jobs)
        recipe = Recipe.of(settings, len(plan.train), len(plan.schema.names), plan.validated)
        if plan.previous is None:
            positions = Positions.learn(settings, plan.schema, plan.pilot)
            alpha = settings.alpha if settings.encoding else 0.0
            settled: State = {"k": positions.encodings.shape[1] // 2, "alpha": alpha}
        else:
            positions = _positions_of(plan.previous)
            settled = {name: plan.previous.resolved[name] for name in ("k", "alpha", "n_blocks")}
        shared = positions.encodings, min(plan.resources.threads, n_bags)
        if settled["alpha"] == "auto":
            # The search may take as long as the bags do, and they take at least their patience.
            epochs = min(recipe.max_epochs, 2.5 * (recipe.patience or recipe.max_epochs))
            unit = int(np.clip(n_bags * epochs // 24, 1, 8))
            unwatched = partial(replace(recipe, metrics=None, callbacks=Callbacks(())).fit, *shared)
            halving_unit = unit if settings.alpha_search == "halving" else None
            search = partial(choose_alpha, unwatched, plan.pilot, halving_unit)
            # A cluster's GPUs may all be elsewhere, but a ledger cannot travel back from there.
            is_sent = self.trains_on_gpu() and plan.pilot.deadline.ledger is None
            settled["alpha"], scores = cluster.call(search, on_gpu=True) if is_sent else search()
            positions = replace(positions, alpha_scores=scores)
        fit = partial(recipe.fit, *shared, settled["alpha"])
        return Fitter(fit, recipe.resolved | settled, positions)

    def attributes(self, fitted: Fitted[TabPETModel]) -> State:
        positions = _positions_of(fitted)
        encodings = pd.DataFrame(positions.encodings, fitted.schema.names)
        return fitted.resolved | vars(positions) | {"encodings": encodings}

    def torch_module(self, model: TabPETModel, n_columns: int) -> nn.Module:
        from tabgrove.tabpet.backbones import Transformer

        return Transformer(model.design, model.arrays, fused=False)

    def views(self, fitted: Fitted[TabPETModel], table: Table) -> Iterator[View]:
        from tabgrove.tabpet.plots import draw_attention, draw_graph, draw_spectrum

        if (graph := _positions_of(fitted).graph) is not None:
            words = "Thicker lines join closer columns."
            yield View("How the columns relate", words, partial(draw_graph, graph))
            draw = partial(draw_spectrum, graph, fitted.resolved["k"], self.settings.laplacian)
            yield View("The graph's spectrum", "Both ends describe each column's place.", draw)
        if len(fitted.bags[0].design.token_columns):
            maps = attention_maps(fitted.bags[0], table.take(slice(32)), fitted.schema.names, 0)
            yield View("Attention", "Which columns read which.", partial(draw_attention, maps), 4)


def _positions_of(fitted: Fitted[TabPETModel]) -> Positions:
    assert isinstance(fitted.findings, Positions)
    return fitted.findings
