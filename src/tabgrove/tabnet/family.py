"""TabNet as a family."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, ClassVar

from tabgrove.errors import InputError
from tabgrove.fitting.family import FitPlan, Fitter, SearchSpace, View
from tabgrove.fitting.training import fit_tiny
from tabgrove.model.fitted import Fitted
from tabgrove.neural.family import NeuralFamily
from tabgrove.table.frames import Frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import Table
from tabgrove.tabnet.model import Pretrained, TabNetModel
from tabgrove.tabnet.onnx import raw_outputs
from tabgrove.tabnet.recipe import Recipe
from tabgrove.tabnet.settings import TabNetSettings, mask_entries
from tabgrove.tabnet.views import mean_masks

if TYPE_CHECKING:
    from torch import nn


@dataclass
class TabNetFamily(NeuralFamily[TabNetModel]):
    settings: TabNetSettings
    lambda_sparse: float = 0.02
    pretrained: Pretrained | None = None
    pretrained_kinds: Mapping[str | int, str] | None = None  # the pretrainer's column_kinds

    load_model = staticmethod(TabNetModel.from_state)
    to_onnx = staticmethod(raw_outputs)
    cost: ClassVar[float] = 1.2
    search_space: ClassVar[SearchSpace] = {
        "n_d": (8, 96, "log"),
        "n_steps": (2, 5),
        "number_width": [1, 4, 8],
        "lambda_sparse": (1e-4, 0.05, "log"),
        "learning_rate": (0.005, 0.04, "log"),
        "weight_decay": (0.01, 1.0, "log"),
    }

    @staticmethod
    @cache
    def warm_up() -> None:
        fit_tiny(TabNetFamily(TabNetSettings(max_epochs=1, device="cpu")))

    def default_bags(self, n_rows: int) -> int:
        return 8 if n_rows < 3000 else 4 if n_rows < 200_000 else 2

    def learn_schema(self, frame: Frame, kinds: Mapping[str | int, str] | None) -> Schema:
        if self.pretrained is None:
            return super().learn_schema(frame, kinds)
        if kinds not in (None, self.pretrained_kinds):
            raise InputError("The pretrainer has settled the columns. Give column_kinds to it.")
        return self.pretrained.schema

    def has_fixed_schema(self) -> bool:
        return self.pretrained is not None

    def fitter(self, plan: FitPlan[TabNetModel]) -> Fitter[TabNetModel]:
        from tabgrove.tabnet.training import Trainer

        names, start = plan.schema.names, self.pretrained
        recipe = Recipe.of(self.settings, len(plan.train), len(names), validated=plan.validated)
        settled = {k: start.resolved[k] for k in ("n_d", "n_a", "number_width")} if start else {}
        entries = mask_entries(self.settings.column_groups, names)
        trainer = Trainer(recipe, entries, self.lambda_sparse, start.model if start else None)
        return Fitter(trainer, recipe.resolved | settled)

    def torch_module(self, model: TabNetModel, n_columns: int) -> nn.Module:
        from tabgrove.tabnet.autograd import module_of

        return module_of(
            Recipe.of(self.settings, 10_000, n_columns, validated=False), model.network
        )

    def views(self, fitted: Fitted[TabNetModel], table: Table) -> Iterator[View]:
        from tabgrove.tabnet.plots import draw_masks

        draw = partial(draw_masks, mean_masks(fitted.bags[:1], table, fitted.schema.names))
        yield View("Where TabNet looks", "Each step chooses some columns.", draw, 3.6)
