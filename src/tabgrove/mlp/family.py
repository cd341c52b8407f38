"""The packed MLP as a family."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tabgrove.fitting.family import FitPlan, Fitter, SearchSpace
from tabgrove.fitting.training import fit_tiny
from tabgrove.mlp.model import MLPModel
from tabgrove.mlp.onnx import raw_outputs
from tabgrove.mlp.settings import MLPSettings
from tabgrove.neural.family import NeuralFamily

if TYPE_CHECKING:
    from torch import nn


@dataclass
class MLPFamily(NeuralFamily[MLPModel]):
    settings: MLPSettings

    load_model = staticmethod(MLPModel.from_state)
    to_onnx = staticmethod(raw_outputs)
    cost: ClassVar[float] = 1.3
    search_space: ClassVar[SearchSpace] = {
        "width": (32, 256, "log"),
        "n_layers": (1, 4),
        "number_width": [0, 2, 4, 8],
        "dropout": (0.0, 0.4),
        "learning_rate": (0.01, 0.2, "log"),
        "weight_decay": (0.002, 0.2, "log"),
    }

    @staticmethod
    @cache
    def warm_up() -> None:
        fit_tiny(MLPFamily(MLPSettings(max_epochs=1, device="cpu")))

    def default_bags(self, n_rows: int) -> int:
        return 8 if n_rows < 3000 else 4 if n_rows < 30_000 else 2

    def fitter(self, plan: FitPlan[MLPModel]) -> Fitter[MLPModel]:
        from tabgrove.mlp.training import Recipe

        recipe = Recipe.of(self.settings, plan)
        return Fitter(recipe.fit, recipe.resolved)

    def torch_module(self, model: MLPModel, n_columns: int) -> nn.Module:
        from tabgrove.mlp.layers import PackedMLP

        return PackedMLP(model.lookups, model.arrays, np.random.default_rng(0))
