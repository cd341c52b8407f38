"""Tab-PET's settings, and what each costs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.neural.settings import TrainingSettings
from tabgrove.rules import AUTO, BELOW_ONE, NOT_NEGATIVE, POSITIVE, Rule, one_of, whole
from tabgrove.settings import setting
from tabgrove.tabpet.design import BACKBONES, NUMBER_EMBEDDINGS
from tabgrove.tabpet.graphs import METHODS, ColumnGraph
from tabgrove.tabpet.spectral import LAPLACIANS, K

USUAL_ALPHA = 0.5


@dataclass(kw_only=True, eq=False, repr=False)
class TabPETSettings(TrainingSettings):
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
    alpha_search : "halving" or "full", default="halving"
        "full" trains a whole model for each of the nine values, as the paper does.
    k : int, "auto" or "paper", default="auto"
        Eigenvectors from each end of the spectrum. They take 2k of `width`. "paper" is the authors'
        rule, which stops at a gap in the spectrum less readily. See `k_`.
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
    token_rate : float, default=3.0
        The columns' tokens learn this many times as fast as the other weights.
    weight_decay : float, default=0.1
        Decoupled, on the linear weights.
    """

    backbone: Literal["ft-transformer", "saint", "tabtransformer"] = setting(
        "ft-transformer", one_of(*BACKBONES)
    )
    graph: str | ColumnGraph | Floats | pd.DataFrame = setting(
        "spearman",
        one_of(*METHODS)
        | Rule("weights", lambda x: isinstance(x, ColumnGraph | np.ndarray | pd.DataFrame | list)),
    )
    encoding: Literal["graph", "random", "learned"] | None = setting(
        "graph", one_of("graph", "random", "learned", None)
    )
    alpha: float | Literal["auto"] = setting(USUAL_ALPHA, NOT_NEGATIVE | AUTO)
    alpha_search: Literal["halving", "full"] = setting("halving", one_of("halving", "full"))
    k: int | Literal["auto", "paper"] = setting("auto", K)
    laplacian: Literal["combinatorial", "normalised"] = setting("combinatorial", LAPLACIANS)
    width: int = setting(32, whole(4, 4096))
    n_blocks: int | Literal["auto"] = setting("auto", whole(1, 4096) | AUTO)
    n_heads: int = setting(4, whole(1, 4096))
    number_embedding: Literal["piecewise", "linear", "mlp", "auto"] = setting(
        "auto", one_of(*NUMBER_EMBEDDINGS, "auto")
    )
    attention_dropout: float = setting(0.1, BELOW_ONE)
    dropout: float = setting(0.1, BELOW_ONE)
    token_rate: float = setting(3.0, POSITIVE)
    weight_decay: float = setting(0.1, NOT_NEGATIVE)
