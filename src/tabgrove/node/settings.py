"""NODE's settings, and the rules for what "auto" comes to. `docs/node.md` lists them."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from tabgrove.neural.settings import Rates, Schedule, TrainingSettings
from tabgrove.node.sparse import MAX_ALPHA, MAX_DEPTH
from tabgrove.rules import AUTO, BELOW_ONE, FLAG, NONE, UP_TO_ONE, number, one_of, whole
from tabgrove.settings import setting
from tabgrove.storage.state import State

_TREES, _EARLY_TREES = 300, 16
_RATE_MULTIPLES = {"logits": 3, "log_temperatures": 1, "thresholds": 0.2, "leaves": 2, "bias": 0}
_ALPHAS = {"sparsemax": 2.0, "softmax": 1.0, "gumbel": 1.0, "hard-gumbel": 1.0}


@dataclass(kw_only=True, eq=False, repr=False)
class NODESettings(TrainingSettings):
    """Layers of soft oblivious trees.

    Parameters
    ----------
    n_trees : int or "auto", default="auto"
        Trees per layer; time grows in proportion. A boosted start stops short of this once more
        trees no longer help. "auto" is 300 in all, or after a boosted start 300 in the last layer
        and 16 in each other; see `n_trees_`.
    depth : int, default=6
        Questions per tree. One more doubles the leaves.
    n_layers : int, default=1
        Each layer reads the inputs and the outputs of all earlier layers.
    init : "boosted" or "random", default="boosted"
        Start from greedily boosted trees, or from the paper's data-aware random start.
    boosting_rate : float or "auto", default="auto"
        Shrinkage of the boosted start. Lower needs more trees.
    choice : "entmax", "sparsemax", "softmax", "gumbel" or "hard-gumbel", default="entmax"
        How a tree chooses its columns and branches. Entmax 1.5 is the fastest. "hard-gumbel" trains
        as "gumbel" does, and then predicts with one column and one branch, as in the paper.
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
    category_crosses : int, default=0
        1 adds how common each level of a category is. 2 and 3 add the counts and mean targets of
        the most useful pairs, and triples, of categories.
    max_interaction : 1, 2 or None, default=None
        Let each tree see one column, or two, so that the model is a sum of the `effects`.
    n_interactions : int, default=10
        With max_interaction=2: the pairs of columns that get an effect.
    n_bands : int or "auto", default="auto"
        With `max_interaction`: the most bands that a number is cut into.
    """

    n_trees: int | Literal["auto"] = setting("auto", whole(1) | AUTO)
    depth: int = setting(6, whole(1, MAX_DEPTH))
    n_layers: int = setting(1, whole(1))
    init: Literal["boosted", "random"] = setting("boosted", one_of("boosted", "random"))
    boosting_rate: float | Literal["auto"] = setting("auto", UP_TO_ONE | AUTO)
    choice: Literal["entmax", "sparsemax", "softmax", "gumbel", "hard-gumbel"] = setting(
        "entmax", one_of("entmax", *_ALPHAS)
    )
    entmax_alpha: float = setting(
        1.5, number(f"from 1 to {MAX_ALPHA}", lambda x: 1 <= x <= MAX_ALPHA)
    )
    mirror_inputs: bool | Literal["auto"] = setting("auto", FLAG | AUTO)
    extra_outputs: int = setting(0, whole(0))
    max_layer_inputs: int | None = setting(None, whole(0) | NONE)
    input_dropout: float = setting(0.0, BELOW_ONE)
    category_crosses: int = setting(0, whole(0, 3))
    max_interaction: Literal[1, 2] | None = setting(None, whole(1, 2) | NONE)
    n_interactions: int = setting(10, whole(0))
    n_bands: int | Literal["auto"] = setting("auto", whole(2, 255) | AUTO)


@dataclass(frozen=True)
class Recipe(Schedule):
    """An estimator's settings with every "auto" resolved."""

    n_trees: int
    n_early_trees: int  # in each layer before the last, in a boosted start
    depth: int
    n_layers: int
    init: str
    boosting_rate: float
    choice: str
    entmax_alpha: float
    mirror_inputs: bool
    extra_outputs: int
    max_layer_inputs: int | None
    input_dropout: float
    category_crosses: int

    @classmethod
    def of(cls, settings: NODESettings, n_rows: int, n_columns: int, validated: bool) -> Self:
        automatic = _automatic(settings, n_rows, n_columns, validated)
        n_early = _EARLY_TREES if settings.n_trees == "auto" else settings.n_trees
        return cls.resolve(settings, automatic, n_early_trees=n_early)

    @property
    def alpha(self) -> float:
        return _ALPHAS.get(self.choice, float(self.entmax_alpha))

    @property
    def is_plain(self) -> bool:
        """The usual design has kernels of its own, which are quicker on few inputs."""
        return self.n_layers == 1 and self.alpha == 1.5 and not self.input_dropout

    def rates(self, name: str) -> Rates:
        multiple = _RATE_MULTIPLES[name.rpartition(".")[2]] if self.init == "boosted" else 1
        return Rates(self.learning_rate * multiple)


def _automatic(settings: NODESettings, n_rows: int, n_columns: int, validated: bool) -> State:
    boosted = settings.init == "boosted"
    in_all = _TREES if validated or n_rows >= 3000 else 120  # nothing would stop a small table
    rate = min(max(0.08 * (n_rows / 5000) ** 0.25, 0.05), 0.2)
    if settings.n_trees != "auto":  # fewer trees must each do more
        rate = min(0.5, rate * math.sqrt(_TREES / settings.n_trees))
    return {
        "n_trees": in_all if boosted else max(1, in_all // settings.n_layers),
        "boosting_rate": round(rate, 4),
        "mirror_inputs": n_columns <= 100,
        "max_epochs": _max_epochs(n_rows, boosted, validated),
        "patience": (5 if n_rows >= 5000 else 8) * (1 if boosted else 2),
        "batch_size": 256 if n_rows < 10_000 else 512 if n_rows < 200_000 else 1024,
        "learning_rate": (0.01 if settings.n_layers == 1 else 0.005) if boosted else 0.02,
    }


def _max_epochs(n_rows: int, boosted: bool, validated: bool) -> int:
    if not validated:
        return 10 if boosted else 50
    return (100 if n_rows < 10_000 else 40) * (1 if boosted else 3)
