"""The linear model as a family."""

from dataclasses import dataclass
from functools import cache, partial
from typing import ClassVar

import numpy as np

from tabgrove.fitting.family import Family, FitPlan, Fitter, SearchSpace
from tabgrove.fitting.training import fit_tiny
from tabgrove.linear.model import LinearModel
from tabgrove.linear.onnx import raw_outputs
from tabgrove.linear.settings import LinearSettings
from tabgrove.linear.training import Recipe
from tabgrove.linear.tuning import tune


@dataclass
class LinearFamily(Family[LinearModel]):
    settings: LinearSettings

    load_model = staticmethod(LinearModel.from_state)
    to_onnx = staticmethod(raw_outputs)
    can_be_monotone: ClassVar[bool] = True
    cost: ClassVar[float] = 0.4
    search_space: ClassVar[SearchSpace] = {
        "penalty": (0.1, 1000.0, "log"),
        "curves": [True, False],
        "category_crosses": [0, 2, 3],
    }

    @staticmethod
    @cache
    def warm_up() -> None:
        fit_tiny(LinearFamily(LinearSettings()))

    def default_bags(self, n_rows: int) -> int:
        return 6 if n_rows < 50_000 else 2

    def fitter(self, plan: FitPlan[LinearModel]) -> Fitter[LinearModel]:
        sources = plan.schema.layout.number_sources
        is_date = np.array([column.kind == "date" for column in plan.schema.columns])[sources]
        recipe = Recipe(
            self.settings, is_date * (np.diff(sources, prepend=-1) == 0), plan.directions
        )

        if plan.previous is not None and self.settings.penalty == "auto":
            chosen = {name: plan.previous.resolved[name] for name in ("penalties", "max_columns")}
        else:
            chosen = dict(zip(("penalties", "max_columns"), tune(recipe, plan), strict=True))
        return Fitter(partial(recipe.fit, chosen["penalties"], chosen["max_columns"]), chosen)
