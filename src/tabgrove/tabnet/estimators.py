"""TabNet's estimators: their settings, and what each costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.estimator.supervised import fit_tiny
from tabgrove.model.bags import BagModel, FitBag, FitPlan, in_chunks
from tabgrove.neural.estimator import NeuralEstimator
from tabgrove.settings import NONE, NOT_NEGATIVE, Rule
from tabgrove.table.frames import Frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import Layout, Table
from tabgrove.tabnet.model import TabNetModel
from tabgrove.tabnet.pretraining import TabNetPretrainer
from tabgrove.tabnet.settings import Architecture, mask_entries


class Masks(NamedTuple):
    """Where TabNet looked. Each row of `aggregate`, and of each step's mask, sums to 1."""

    aggregate: pd.DataFrame  # [rows, original columns]: the steps' masks, by their weights
    steps: Floats  # [rows, steps, original columns]
    step_weights: Floats  # [rows, steps]: the sum of the step's decision


@dataclass(kw_only=True, eq=False, repr=False)
class _TabNet(Architecture, NeuralEstimator):
    """Steps that each choose some columns, and add a decision.

    Parameters
    ----------
    lambda_sparse : float, default=0.02
        The weight of the masks' entropy in the loss. Higher gives sparser masks.
    pretrained : TabNetPretrainer or None, default=None
        Start from this fitted encoder. Its columns, scaling and architecture then apply, whatever
        the settings here say.
    """

    lambda_sparse: float = 0.02
    pretrained: TabNetPretrainer | None = None

    _rules: ClassVar[dict[str, Rule]] = {
        "lambda_sparse": NOT_NEGATIVE,
        "pretrained": Rule(
            "a fitted TabNetPretrainer",
            lambda x: isinstance(x, TabNetPretrainer) and x.__sklearn_is_fitted__(),
        )
        | NONE,
    }
    # The paper's model for Covertype.
    _presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            "n_d": 64,
            "n_a": 64,
            "n_steps": 5,
            "gamma": 1.5,
            "n_shared": 2,
            "n_independent": 2,
            "mask_type": "sparsemax",
            "lambda_sparse": 1e-4,
            "number_width": 0,
            "category_width": 1,
            "batch_size": 16384,
            "virtual_batch_size": 512,
            "momentum": 0.3,
            "learning_rate": 0.02,
            "weight_decay": 0.0,
            "max_epochs": 1000,
            "patience": 100,
            "averaging": None,
            "scaling": None,
            "n_bags": 1,
        }
    }

    def masks(self, X: Any, *, bag: int | None = None) -> Masks:
        """Of one bag, or the mean over all. Bags order their steps differently, so the steps'
        masks are clearest in one."""
        table = self._table(X)
        members = cast(list[TabNetModel], self._model.members if bag is None else [self._bag(bag)])

        def of_chunk(chunk: Table) -> Floats:
            """Side by side for each row and step: the mask, the weighted mask and the weight."""
            total: Any = 0
            for member in members:
                masks, weights = member.masks(chunk)
                shares = (weights + 1e-20) / (weights + 1e-20).sum(axis=1, keepdims=True)
                total += np.dstack([masks, masks * shares[..., None], weights])
            return total / len(members)

        with self._threads():
            steps, weighted, weights = np.split(
                in_chunks(of_chunk, table), [self.n_features_in_, -1], 2
            )
        aggregate = pd.DataFrame(weighted.sum(axis=1), columns=self._model.schema.names)
        return Masks(aggregate, steps, weights[..., 0])

    def _compile(self) -> None:
        fit_tiny(TabNetRegressor, max_epochs=1, device="cpu")

    def _default_bags(self, n_rows: int) -> int:
        return 8 if n_rows < 3000 else 4 if n_rows < 200_000 else 2

    def _learn_schema(self, frame: Frame) -> Schema:
        if self.pretrained is None:
            return super()._learn_schema(frame)
        if self.column_kinds not in (None, self.pretrained.column_kinds):
            raise InputError("The pretrainer has settled the columns. Give column_kinds to it.")
        return self.pretrained._learned.schema

    def _member_fitter(self, plan: FitPlan) -> tuple[FitBag, dict[str, Any]]:
        from tabgrove.tabnet.recipe import RESOLVED, Recipe
        from tabgrove.tabnet.training import Trainer

        names = plan.schema.names
        recipe = Recipe.of(self, len(plan.train), len(names), validated=plan.validated)
        resolved, start = {name: getattr(recipe, name) for name in RESOLVED}, None
        if self.pretrained is not None:
            start, settled = self.pretrained._learned.member, self.pretrained._learned.resolved
            resolved |= {name: settled[name] for name in ("n_d", "n_a", "number_width")}
        entries = mask_entries(self.column_groups, names)
        return Trainer(recipe, entries, self.lambda_sparse, start), resolved

    def _module_of(self, member: Any) -> Any:
        from tabgrove.tabnet.layers import TabNet
        from tabgrove.tabnet.recipe import Recipe

        recipe = Recipe.of(self, 10_000, self.n_features_in_, validated=False)
        body, arrays = (
            recipe.body_of(member.network, np.random.default_rng(0)),
            member.network.arrays,
        )
        return TabNet(body, arrays["head"], arrays["bias"])

    @classmethod
    def _member_from_state(cls, state: dict[str, Any], layout: Layout, n_outputs: int) -> BagModel:
        return TabNetModel.from_state(state, layout, n_outputs)


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetClassifier(Classifier, _TabNet):
    """TabNet for two classes, many classes or several labels."""


@dataclass(kw_only=True, eq=False, repr=False)
class TabNetRegressor(Regressor, _TabNet):
    """TabNet for one numeric target or several."""
