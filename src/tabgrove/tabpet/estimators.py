"""Tab-PET's estimators: their settings, and what each costs."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.estimator.predictors import Classifier, Regressor
from tabgrove.estimator.supervised import fit_tiny
from tabgrove.model.bags import BagModel, FitBag, FitPlan, in_chunks
from tabgrove.model.fitted import Fitted
from tabgrove.neural.estimator import NeuralEstimator
from tabgrove.runtime.memory import require_memory
from tabgrove.runtime.threads import count_threads
from tabgrove.settings import AUTO, BELOW_ONE, NOT_NEGATIVE, Rule, one_of, whole
from tabgrove.table.table import Layout
from tabgrove.tabpet.design import BACKBONES, NUMBER_EMBEDDINGS
from tabgrove.tabpet.graphs import METHODS, ColumnGraph
from tabgrove.tabpet.positions import USUAL_ALPHA, Positions, choose_alpha
from tabgrove.tabpet.spectral import LAPLACIANS, effective_rank

_KEPT_BY_WARM_START = ("graph", "encodings", "k", "alpha", "alpha_scores", "n_blocks")
_PAPER = {
    "width": 192,
    "n_blocks": 3,
    "n_heads": 8,
    "number_embedding": "linear",
    "alpha": "auto",
    "attention_dropout": 0.2,
    "dropout": 0.1,
    "learning_rate": 1e-4,
    "weight_decay": 1e-5,
    "batch_size": 32,
    "max_epochs": 500,
    "patience": 50,
    "averaging": None,
    "validation": 0.25,
    "n_bags": 1,
}


class AttentionMaps(NamedTuple):
    weights: Floats  # [rows, heads, queries, tokens]; each query's weights sum to 1
    queries: list[str]
    tokens: list[str]


@dataclass(kw_only=True, eq=False, repr=False)
class _TabPET(NeuralEstimator):
    """A transformer whose tokens know their column's place in a graph.

    Parameters
    ----------
    backbone : "ft-transformer", "saint" or "tabtransformer", default="ft-transformer"
        SAINT also attends between rows. TabTransformer attends between categories alone, so on a
        table of numbers it is an MLP.
    graph : str, ColumnGraph, array or frame, default="spearman"
        "spearman", "pearson", "chow-liu", "lingam", "notears", or your own weights between the
        columns. See `graph_`.
    encoding : "graph", "random", "learned" or None, default="graph"
        The controls have the graph's k and spread. None gives the whole width to the embeddings.
    alpha : float or "auto", default=0.5
        Multiplies the encodings. "auto" tries the paper's nine values and 0 on held-out rows, in
        short runs. See `alpha_` and `alpha_scores_`.
    k : int or "auto", default="auto"
        Eigenvectors from each end of the spectrum. They take 2k of `width`. See `k_`.
    laplacian : "combinatorial" or "normalised", default="combinatorial"
        The paper's, or that of its authors' code.
    width : int, default=32
        Of a token. Time grows with its square.
    n_blocks : int or "auto", default="auto"
        "auto" is 2, and 1 above 200 columns.
    n_heads : int, default=4
    number_embedding : "piecewise", "linear", "mlp" or "auto", default="auto"
        FT-Transformer's is "linear" and SAINT's "mlp". "auto" is "piecewise", but for SAINT.
    attention_dropout, dropout : float, default=0.1
        Of the attention weights, and in the feed-forward layers.
    weight_decay : float, default=0.1
        Decoupled, on the linear weights.
    """

    backbone: Literal["ft-transformer", "saint", "tabtransformer"] = "ft-transformer"
    graph: Any = "spearman"
    encoding: Literal["graph", "random", "learned"] | None = "graph"
    alpha: float | Literal["auto"] = USUAL_ALPHA
    k: int | Literal["auto"] = "auto"
    laplacian: Literal["combinatorial", "normalised"] = "combinatorial"
    width: int = 32
    n_blocks: int | Literal["auto"] = "auto"
    n_heads: int = 4
    number_embedding: Literal["piecewise", "linear", "mlp", "auto"] = "auto"
    attention_dropout: float = 0.1
    dropout: float = 0.1
    weight_decay: float = 0.1

    _rules: ClassVar[dict[str, Rule]] = {
        "backbone": one_of(*BACKBONES),
        "graph": one_of(*METHODS)
        | Rule("weights", lambda x: isinstance(x, ColumnGraph | np.ndarray | pd.DataFrame | list)),
        "encoding": one_of("graph", "random", "learned", None),
        "alpha": NOT_NEGATIVE | AUTO,
        "k": whole(1) | AUTO,
        "laplacian": LAPLACIANS,
        "width": whole(4, 4096),
        "n_blocks": whole(1, 4096) | AUTO,
        "n_heads": whole(1, 4096),
        "number_embedding": one_of(*NUMBER_EMBEDDINGS, "auto"),
        "attention_dropout": BELOW_ONE,
        "dropout": BELOW_ONE,
        "weight_decay": NOT_NEGATIVE,
    }
    _presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": _PAPER}

    def attention_maps(self, X: Any, *, block: int = -1, bag: int = 0) -> AttentionMaps:
        """One block's attention between columns. In FT-Transformer's last, only CLS asks."""
        member, table = self._bag(bag), self._table(X)
        design, names = member.design, self._model.schema.names
        tokens = ["CLS"] * design.has_cls + [names[column] for column in design.token_columns]
        if not tokens:
            raise InputError("TabTransformer attends between categories, and this table has none.")
        if not whole(-design.n_blocks, design.n_blocks - 1).accepts(block):
            raise InputError(f"block must be from 0 to {design.n_blocks - 1}; got {block!r}.")
        only_cls = design.backbone == "ft-transformer" and block in (-1, design.n_blocks - 1)
        queries = tokens[:1] if only_cls else tokens
        size = 8 * len(table) * design.n_heads * len(queries) * len(tokens)
        require_memory(size, "Attention maps of these rows", "Give fewer at a time.")
        with self._threads():
            weights = in_chunks(partial(member.attention, block=block), table)
        return AttentionMaps(weights, queries, tokens)

    def effective_rank(self, X: Any) -> float:
        """Of these rows' `embed`, which is CLS's output; the mean over the bags."""
        bags = range(len(self._model.members))
        return float(np.mean([effective_rank(self.embed(X, bag=bag)) for bag in bags]))

    def _compile(self) -> None:
        fit_tiny(TabPETRegressor, max_epochs=1, device="cpu")

    def _default_bags(self, n_rows: int) -> int:
        return 8 if n_rows < 3000 else 4 if n_rows < 200_000 else 2

    def _member_fitter(self, plan: FitPlan) -> tuple[FitBag, dict[str, Any]]:
        from tabgrove.tabpet.training import RESOLVED, Recipe

        recipe = Recipe.of(
            self, len(plan.train), len(plan.schema.columns), validated=plan.validated
        )
        resolved = {name: getattr(recipe, name) for name in RESOLVED}
        if plan.pilot.previous is None:
            resolved |= Positions.learn(self, plan.schema, plan.pilot).resolved()
            resolved |= {"alpha": self.alpha if self.encoding else 0.0, "alpha_scores": {}}
        else:
            resolved |= {name: self._model.resolved[name] for name in _KEPT_BY_WARM_START}
        fit = partial(
            recipe.fit, resolved["encodings"], min(count_threads(self.n_jobs), plan.n_bags)
        )
        if resolved["alpha"] == "auto":
            if plan.pilot.valid is None:
                raise InputError(
                    "alpha='auto' needs held-out rows. Give a number, or a validation."
                )
            # The search may take as long as the bags do, and they take at least their patience.
            epochs = min(recipe.max_epochs, 2.5 * (recipe.patience or recipe.max_epochs))
            unit = int(np.clip(plan.n_bags * epochs // 24, 1, 8))
            resolved["alpha"], resolved["alpha_scores"] = choose_alpha(fit, plan.pilot, unit)
        return partial(fit, resolved["alpha"]), resolved

    def _module_of(self, member: Any) -> Any:
        return copy.deepcopy(member.network)

    @classmethod
    def _member_from_state(cls, state: dict[str, Any], layout: Layout, n_outputs: int) -> BagModel:
        from tabgrove.tabpet.model import TabPETModel

        return TabPETModel.from_state(state, layout, n_outputs)

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        graph = fitted.resolved["graph"]
        self.graph_ = None if graph is None else ColumnGraph(**graph)
        self.encodings_ = pd.DataFrame(fitted.resolved["encodings"], fitted.schema.names)


@dataclass(kw_only=True, eq=False, repr=False)
class TabPETClassifier(Classifier, _TabPET):
    """Tab-PET for two classes, many classes or several labels."""

    _presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": _PAPER | {"class_weight": "balanced", "scoring": "balanced_accuracy"}
    }


@dataclass(kw_only=True, eq=False, repr=False)
class TabPETRegressor(Regressor, _TabPET):
    """Tab-PET for one numeric target or several."""
