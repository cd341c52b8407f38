"""Deep Forest as a family."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

import pandas as pd
from scipy import sparse

from tabgrove.deepforest.cascade import Cascade
from tabgrove.deepforest.images import flattened, with_shared_scales
from tabgrove.deepforest.onnx import raw_outputs
from tabgrove.deepforest.recipe import LevelRules, Recipe
from tabgrove.deepforest.settings import CascadeSettings
from tabgrove.deepforest.training import fit_bag
from tabgrove.fitting.family import Family, FitPlan, Fitter, SearchSpace, View
from tabgrove.fitting.training import fit_tiny
from tabgrove.model.fitted import Fitted
from tabgrove.storage.state import State
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.frames import Frame, as_frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import Table

_MOST_FILLED = 0.1  # a sparse matrix with more of its cells filled is made dense
_SECONDS_PER_TREE_ROW = 5e-7  # on a reference core, for 13 columns
_TREES_IN_ALL = 240  # per forest, over the folds
_FORESTS_GROWN = 12  # three levels of four
_MANY_ROWS = 10_000


@dataclass
class DeepForestFamily(Family[Cascade]):
    settings: CascadeSettings
    rules: LevelRules

    validates_itself: ClassVar[bool] = True
    load_model = staticmethod(Cascade.from_state)
    to_onnx = staticmethod(raw_outputs)
    cost: ClassVar[float] = 0.7
    search_space: ClassVar[SearchSpace] = {
        "max_features": (0.1, 1.0, "log"),
        "min_samples_leaf": (FEWEST_ROWS, 20, "log"),
        "n_bins": [63, 255],
    }

    @staticmethod
    def settings_for(core_seconds: float, plan: FitPlan[Any]) -> State:
        """A level is of no use until all its trees are grown, so their number is planned ahead."""
        n_rows, sizes = len(plan.pilot.train), dict[str, Any](n_folds=None)
        per_tree = _SECONDS_PER_TREE_ROW * n_rows * math.sqrt(len(plan.schema.columns) / 13)
        in_all = min(_TREES_IN_ALL, core_seconds / (_FORESTS_GROWN * per_tree))
        if plan.pilot.task.kind == "regression" and len(plan.train) >= _MANY_ROWS:
            # Numbers fill every leaf, which would make a file of hundreds of megabytes.
            in_all = min(in_all, _TREES_IN_ALL / 2)
            sizes |= {"min_samples_leaf": max(5, n_rows // _MANY_ROWS), "max_levels": 3}
        return {"n_trees": max(8, round(in_all / len(plan.jobs))), **sizes}

    @staticmethod
    @cache
    def warm_up() -> None:
        fit_tiny(DeepForestFamily(CascadeSettings(n_trees=1, max_levels=1), LevelRules()))

    def as_frame(self, X: Any, *, keep_dtypes: bool = True) -> Frame:
        return as_frame(flattened(X, self.settings), keep_dtypes=keep_dtypes)

    def learn_schema(self, frame: Frame, kinds: Mapping[str | int, str] | None) -> Schema:
        if self.settings.input_shape is not None:
            return with_shared_scales(Schema.learn(frame, kinds), self.settings)
        most = _MOST_FILLED * frame.n_rows * frame.n_columns
        if sparse.issparse(frame.matrix) and frame.matrix.nnz < most and not kinds:
            return Schema.of_sparse(frame)
        return Schema.learn(frame, kinds)

    def fitter(self, plan: FitPlan[Cascade]) -> Fitter[Cascade]:
        recipe = Recipe.resolve(self.settings, self.rules, plan.pilot.task, len(plan.train))
        grains = [grain.describe() for grain in recipe.scan.grains] if recipe.scan else []
        resolved = {"n_trees": recipe.n_trees, "n_folds": recipe.n_folds, "grains": grains}
        return Fitter(partial(fit_bag, recipe), resolved)

    def attributes(self, fitted: Fitted[Cascade]) -> State:
        return fitted.resolved | {"n_levels": max(bag.effort["levels"] for bag in fitted.bags)}

    def views(self, fitted: Fitted[Cascade], table: Table) -> Iterator[View]:
        from tabgrove.deepforest.plots import draw_growth

        draw = partial(
            draw_growth, pd.DataFrame(fitted.history), self.attributes(fitted)["n_levels"]
        )
        yield View("The cascade's growth", "Levels are added for as long as they help.", draw)
