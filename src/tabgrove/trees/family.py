"""Boosted trees as a family."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from tabgrove.fitting.family import Family, FitPlan, Fitter, SearchSpace
from tabgrove.fitting.training import fit_tiny
from tabgrove.model.fitted import Fitted
from tabgrove.storage.state import State
from tabgrove.trees.model import TreesModel
from tabgrove.trees.onnx import raw_outputs
from tabgrove.trees.settings import BoostedTreesSettings


@dataclass
class BoostedTreesFamily(Family[TreesModel]):
    settings: BoostedTreesSettings

    load_model = staticmethod(TreesModel.from_state)
    to_onnx = staticmethod(raw_outputs)
    stops_early: ClassVar[bool] = True
    cost: ClassVar[float] = 0.3
    search_space: ClassVar[SearchSpace] = {
        "n_leaves": (4, 256, "log"),
        "learning_rate": (0.01, 0.2, "log"),
        "column_share": (0.2, 1.0),
        "min_samples_leaf": (3, 100, "log"),
        "penalty": (0.1, 100.0, "log"),
    }

    @staticmethod
    @cache
    def warm_up() -> None:
        fit_tiny(BoostedTreesFamily(BoostedTreesSettings(n_trees=1)))

    def default_bags(self, n_rows: int) -> int:
        return 8 if n_rows < 3000 else 4 if n_rows < 50_000 else 1

    def fitter(self, plan: FitPlan[TreesModel]) -> Fitter[TreesModel]:
        from tabgrove.trees.training import Recipe

        recipe = Recipe.of(self.settings, plan)
        return Fitter(recipe.fit, recipe.resolved)

    def attributes(self, fitted: Fitted[TreesModel]) -> State:
        """The clock may have raised the rate, and the held-out rows decide the number of trees."""
        n_trees = max(len(bag.trees.leaves) for bag in fitted.bags)
        return fitted.resolved | {
            "learning_rate": fitted.bags[0].effort["rate"],
            "n_trees": n_trees,
        }
