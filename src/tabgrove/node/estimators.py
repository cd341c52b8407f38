"""NODE's estimators: their settings, and what each costs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, ClassVar, Literal, cast

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.estimator.predictors import Classifier, Ranker, Regressor
from tabgrove.estimator.supervised import fit_tiny
from tabgrove.fitting.rows import RowArguments
from tabgrove.model.bags import BagModel, FitBag, FitPlan, predict_raw
from tabgrove.neural.estimator import NeuralEstimator
from tabgrove.node import analysis, views
from tabgrove.node.sparse import MAX_ALPHA, MAX_DEPTH, SparseNODE
from tabgrove.settings import (
    AUTO,
    BELOW_ONE,
    FLAG,
    NONE,
    UP_TO_ONE,
    Rule,
    number,
    one_of,
    whole,
)
from tabgrove.table.table import Layout, Table

_SHUFFLES = 3


@dataclass(kw_only=True, eq=False, repr=False)
class _NODE(NeuralEstimator):
    """Layers of soft oblivious trees.

    Parameters
    ----------
    n_trees : int or "auto", default="auto"
        Trees per layer; time grows in proportion. A boosted start stops short of this once more
        trees no longer help. "auto" is 300 in all; see `n_trees_`.
    depth : int, default=6
        Questions per tree. One more doubles the leaves.
    n_layers : int, default=1
        Each layer reads the inputs and the outputs of all earlier layers.
    init : "boosted" or "random", default="boosted"
        Start from greedily boosted trees, or from the paper's data-aware random start.
    boosting_rate : float or "auto", default="auto"
        Shrinkage of the boosted start. Lower needs more trees.
    choice : "entmax", "sparsemax", "softmax" or "gumbel", default="entmax"
        How a tree chooses its columns and branches. Entmax 1.5 is the fastest.
    entmax_alpha : float, default=1.5
        For choice="entmax": 1 is softmax, 2 is sparsemax.
    mirror_inputs : bool or "auto", default="auto"
        Offer each input negated too, so that a cut can weigh one column against another. This
        doubles the selectors' training cost; "auto" does it unless the table is wide.
    extra_outputs : int, default=0
        Outputs per tree that only later layers read.
    max_layer_inputs : int or None, default=None
        A layer reads at most this many outputs of earlier layers: the newest.
    input_dropout : float, default=0.0
        The share of a layer's inputs that is zeroed in training.
    """

    n_trees: int | Literal["auto"] = "auto"
    depth: int = 6
    n_layers: int = 1
    init: Literal["boosted", "random"] = "boosted"
    boosting_rate: float | Literal["auto"] = "auto"
    choice: Literal["entmax", "sparsemax", "softmax", "gumbel"] = "entmax"
    entmax_alpha: float = 1.5
    mirror_inputs: bool | Literal["auto"] = "auto"
    extra_outputs: int = 0
    max_layer_inputs: int | None = None
    input_dropout: float = 0.0

    _rules: ClassVar[dict[str, Rule]] = {
        "n_trees": whole(1) | AUTO,
        "depth": whole(1, MAX_DEPTH),
        "n_layers": whole(1),
        "init": one_of("boosted", "random"),
        "boosting_rate": UP_TO_ONE | AUTO,
        "choice": one_of("entmax", "sparsemax", "softmax", "gumbel"),
        "entmax_alpha": number(f"from 1 to {MAX_ALPHA}", lambda x: 1 <= x <= MAX_ALPHA),
        "mirror_inputs": FLAG | AUTO,
        "extra_outputs": whole(0),
        "max_layer_inputs": whole(0) | NONE,
        "input_dropout": BELOW_ONE,
    }
    _presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            "init": "random",
            "n_trees": 2048,
            "depth": 6,
            "n_layers": 1,
            "choice": "entmax",
            "entmax_alpha": 1.5,
            "mirror_inputs": False,
            "optimizer": "qhadam",
            "learning_rate": 0.001,
            "batch_size": 512,
            "averaging": "checkpoints",
            "scaling": "quantile",
            "n_bags": 1,
        }
    }

    def permutation_importances(
        self, X: Any, y: Any, *, qid: Any = None, random_state: int = 0
    ) -> pd.Series:
        """How much `scoring` falls when each column is shuffled. Use rows that it has not seen."""
        fall, rng = self._fall_in_score(X, y, qid), np.random.default_rng(random_state)
        falls = [
            fall(partial(analysis.with_column_shuffled, column=column, rng=rng))
            for column in range(self.n_features_in_)
        ]
        return pd.Series(falls, self._model.schema.names, name="importance")

    def layer_importances(
        self, X: Any, y: Any, *, qid: Any = None, random_state: int = 0
    ) -> pd.DataFrame:
        """How much `scoring` falls when each layer's outputs are shuffled between the rows.

        "as_input" shuffles only what later layers read; "everywhere" its own part of the
        prediction too.
        """
        fall, rng = self._fall_in_score(X, y, qid), np.random.default_rng(random_state)
        falls = {
            where: [
                fall(partial(analysis.with_layer_shuffled, layer=layer, where=where, rng=rng))
                for layer in range(len(self._bags[0].layers))
            ]
            for where in cast(Any, ("everywhere", "as_input"))
        }
        return pd.DataFrame(falls).rename_axis("layer")

    def layer_contributions(self, X: Any) -> pd.Series:
        """Each layer's share of the trees' mean absolute output."""
        table = self._table(X)
        with self._threads():
            sizes = analysis.layer_contributions(self._bags, table)
        return pd.Series(sizes / (sizes.sum() or 1), name="contribution").rename_axis("layer")

    def selectors(self, *, bag: int = 0) -> pd.DataFrame:
        """The weight that each question gives to each original column, and to earlier layers.

        One line per layer, tree and level.
        """
        return views.selectors(self._bag(bag), self._model.schema)

    def tree_rules(self, tree: int = 0, *, layer: int = 0, bag: int = 0) -> views.TreeRules:
        """One tree's questions in words, and what each leaf adds to the raw output."""
        return views.tree_rules(self._bag(bag), self._model, layer, tree)

    def _module_of(self, member: Any) -> Any:
        from tabgrove.node.recipe import Recipe
        from tabgrove.node.start import warm_start

        recipe = Recipe.of(self, n_rows=1, n_columns=self.n_features_in_, validated=False)
        return warm_start(recipe, member)

    @property
    def _bags(self) -> list[SparseNODE]:
        return cast(list[SparseNODE], self._model.members)

    def _fall_in_score(self, X: Any, y: Any, qid: Any) -> Callable[[Any], float]:
        if isinstance(self, Ranker) != (qid is not None):
            raise InputError("qid names each row's query: a ranker needs it, and no other model.")
        table, score = self._scorer_on(RowArguments(X, y, None, qid))

        def fall(shuffled: Callable[[list[SparseNODE], Table], Floats]) -> float:
            with self._threads():
                return before - float(
                    np.mean([score(shuffled(self._bags, table)) for _ in range(_SHUFFLES)])
                )

        with self._threads():
            before = score(predict_raw(self._bags, table))
        return fall

    def _compile(self) -> None:
        fit_tiny(NODERegressor, n_trees=2, max_epochs=1, device="cpu")

    def _default_bags(self, n_rows: int) -> int:
        """Even, so that two cores finish together."""
        return 8 if n_rows < 3000 else 6 if n_rows < 200_000 else 2

    def _member_fitter(self, plan: FitPlan) -> tuple[FitBag, dict[str, Any]]:
        from tabgrove.node import training
        from tabgrove.node.recipe import RESOLVED, Recipe

        n_columns = len(plan.schema.columns)
        recipe = Recipe.of(
            self, n_rows=len(plan.train), n_columns=n_columns, validated=plan.validated
        )
        resolved = {k: v for k, v in asdict(recipe).items() if k in RESOLVED}
        return partial(training.fit_bag, recipe), resolved

    @classmethod
    def _member_from_state(cls, state: dict[str, Any], layout: Layout, n_outputs: int) -> BagModel:
        return SparseNODE.from_state(state, layout, n_outputs)


@dataclass(kw_only=True, eq=False, repr=False)
class NODEClassifier(Classifier, _NODE):
    """Neural oblivious decision ensembles for two classes, many classes or several labels."""


@dataclass(kw_only=True, eq=False, repr=False)
class NODERegressor(Regressor, _NODE):
    """Neural oblivious decision ensembles for one numeric target or several."""


@dataclass(kw_only=True, eq=False, repr=False)
class NODERanker(Ranker, _NODE):
    """Neural oblivious decision ensembles that order the rows of each query."""
