"""The MLP's estimators: their settings, and what each costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.estimator.supervised import fit_tiny
from tabgrove.mlp.model import MLPModel
from tabgrove.model.bags import BagModel, FitBag, FitPlan
from tabgrove.neural.estimator import NeuralEstimator
from tabgrove.settings import AUTO, BELOW_ONE, NOT_NEGATIVE, Rule, whole
from tabgrove.table.table import Layout


@dataclass(kw_only=True, eq=False, repr=False)
class _MLP(NeuralEstimator):
    """Several MLPs that share their embeddings and train as one network.

    Parameters
    ----------
    n_members : int or "auto", default="auto"
        MLPs per bag. Small ones add little time. "auto" is fewer for more rows; see `n_members_`.
    width : int or "auto", default="auto"
        Units per hidden layer. Time grows with its square.
    n_layers : int, default=3
    number_width : int or "auto", default="auto"
        Features that embed each number, piecewise-linearly. 0 passes it through.
    category_width : int, default=6
    dropout : float or "auto", default="auto"
    weight_decay : float or "auto", default="auto"
        Decoupled, on all but the biases.
    """

    n_members: int | Literal["auto"] = "auto"
    width: int | Literal["auto"] = "auto"
    n_layers: int = 3
    number_width: int | Literal["auto"] = "auto"
    category_width: int = 6
    dropout: float | Literal["auto"] = "auto"
    weight_decay: float | Literal["auto"] = "auto"

    _rules: ClassVar[dict[str, Rule]] = {
        "n_members": whole(1, 1024) | AUTO,
        "width": whole(1, 8192) | AUTO,
        "n_layers": whole(1, 64),
        "number_width": whole(0, 1024) | AUTO,
        "category_width": whole(1, 1024),
        "dropout": BELOW_ONE | AUTO,
        "weight_decay": NOT_NEGATIVE | AUTO,
    }

    def _compile(self) -> None:
        fit_tiny(MLPRegressor, max_epochs=1, device="cpu")

    def _default_bags(self, n_rows: int) -> int:
        return 8 if n_rows < 3000 else 4 if n_rows < 30_000 else 2

    def _member_fitter(self, plan: FitPlan) -> tuple[FitBag, dict[str, Any]]:
        from tabgrove.mlp.training import RESOLVED, Recipe

        recipe = Recipe.of(self, plan)
        return recipe.fit, {name: getattr(recipe, name) for name in RESOLVED}

    def _module_of(self, member: Any) -> Any:
        from tabgrove.mlp.layers import PackedMLP

        return PackedMLP.of(member)

    @classmethod
    def _member_from_state(cls, state: dict[str, Any], layout: Layout, n_outputs: int) -> BagModel:
        return MLPModel.from_state(state, layout, n_outputs)


@dataclass(kw_only=True, eq=False, repr=False)
class MLPClassifier(Classifier, _MLP):
    """A packed MLP ensemble for two classes, many classes or several labels."""


@dataclass(kw_only=True, eq=False, repr=False)
class MLPRegressor(Regressor, _MLP):
    """A packed MLP ensemble for one numeric target or several."""
