"""NODE's settings, and what each costs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tabgrove.neural.settings import TrainingSettings
from tabgrove.node.sparse import MAX_ALPHA, MAX_DEPTH
from tabgrove.settings import (
    AUTO,
    BELOW_ONE,
    FLAG,
    NONE,
    UP_TO_ONE,
    number,
    one_of,
    setting,
    whole,
)


@dataclass(kw_only=True, eq=False, repr=False)
class NODESettings(TrainingSettings):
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

    n_trees: int | Literal["auto"] = setting("auto", whole(1) | AUTO)
    depth: int = setting(6, whole(1, MAX_DEPTH))
    n_layers: int = setting(1, whole(1))
    init: Literal["boosted", "random"] = setting("boosted", one_of("boosted", "random"))
    boosting_rate: float | Literal["auto"] = setting("auto", UP_TO_ONE | AUTO)
    choice: Literal["entmax", "sparsemax", "softmax", "gumbel"] = setting(
        "entmax", one_of("entmax", "sparsemax", "softmax", "gumbel")
    )
    entmax_alpha: float = setting(
        1.5, number(f"from 1 to {MAX_ALPHA}", lambda x: 1 <= x <= MAX_ALPHA)
    )
    mirror_inputs: bool | Literal["auto"] = setting("auto", FLAG | AUTO)
    extra_outputs: int = setting(0, whole(0))
    max_layer_inputs: int | None = setting(None, whole(0) | NONE)
    input_dropout: float = setting(0.0, BELOW_ONE)
