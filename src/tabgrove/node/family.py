"""NODE as a family."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, ClassVar

from tabgrove.fitting.family import FitPlan, Fitter, SearchSpace, View
from tabgrove.fitting.training import fit_tiny
from tabgrove.model.fitted import Fitted
from tabgrove.neural.family import NeuralFamily
from tabgrove.node import analysis, views
from tabgrove.node.dense import warm_start
from tabgrove.node.onnx import raw_outputs
from tabgrove.node.settings import NODESettings, Recipe
from tabgrove.node.sparse import SparseNODE
from tabgrove.node.terms import Terms
from tabgrove.table.table import Table

if TYPE_CHECKING:
    from torch import nn


@dataclass
class NODEFamily(NeuralFamily[SparseNODE]):
    settings: NODESettings

    load_model = staticmethod(SparseNODE.from_state)
    load_findings = staticmethod(Terms.from_state)
    can_be_monotone: ClassVar[bool] = True
    to_onnx = staticmethod(raw_outputs)
    search_space: ClassVar[SearchSpace] = {
        "depth": (3, 8),
        "n_trees": (100, 800, "log"),
        "boosting_rate": (0.02, 0.3, "log"),
        "learning_rate": (0.002, 0.03, "log"),
        "input_dropout": [0.0, 0.1],
    }

    def warm_up(self) -> None:
        _warm_up(n_layers=1)
        if not Recipe.of(self.settings, 1, 1, validated=False).is_plain:
            warm_up_stacks()

    def default_bags(self, n_rows: int) -> int:
        return 8 if n_rows < 3000 else 6 if n_rows < 200_000 else 2  # even, for two cores

    def fitter(self, plan: FitPlan[SparseNODE]) -> Fitter[SparseNODE]:
        from tabgrove.node import constrained
        from tabgrove.node.training import fit_bag

        if plan.directions is not None or self.settings.max_interaction:
            return constrained.fitter(self.settings, plan)
        recipe = Recipe.of(self.settings, len(plan.train), len(plan.schema.names), plan.validated)
        return Fitter(partial(fit_bag, recipe), recipe.resolved)

    def torch_module(self, model: SparseNODE, n_columns: int) -> nn.Module:
        from tabgrove.node.autograd import module_of

        recipe = Recipe.of(self.settings, 1, n_columns, validated=False)
        if self.settings.max_interaction:
            recipe = replace(recipe, depth=model.layers[0].leaves.shape[1].bit_length() - 1)
        return module_of(recipe, warm_start(recipe, model))

    def views(self, fitted: Fitted[SparseNODE], table: Table) -> Iterator[View]:
        from tabgrove.node.plots import draw_layers, draw_tree

        rules = views.tree_rules(fitted.bags[0], fitted, layer=0, tree=0)
        words = "Each column of answers is one of its strongest leaves. The questions are soft."
        yield View("One of NODE's trees", words, partial(draw_tree, rules))
        if len(fitted.bags[0].layers) > 1:
            shares = analysis.layer_contributions(fitted.bags, table)
            yield View("NODE's layers", "How much each adds.", partial(draw_layers, shares))


def warm_up_stacks() -> None:
    _warm_up(n_layers=2)


@cache
def _warm_up(n_layers: int) -> None:
    fit_tiny(NODEFamily(NODESettings(n_trees=2, n_layers=n_layers, max_epochs=1, device="cpu")))
