"""What "auto" means: general rules from a table's size and task. `docs/node.md` lists them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tabgrove.neural.fitting import Schedule
from tabgrove.node.settings import NODESettings
from tabgrove.storage.state import State

_TREES = 300
_ALPHAS = {"sparsemax": 2.0, "softmax": 1.0, "gumbel": 1.0}


@dataclass(frozen=True)
class Recipe(Schedule):
    """An estimator's settings with every "auto" resolved."""

    n_trees: int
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

    @classmethod
    def of(cls, settings: NODESettings, n_rows: int, n_columns: int, validated: bool) -> Recipe:
        return cls.resolve(settings, _automatic(settings, n_rows, n_columns, validated))

    @property
    def alpha(self) -> float:
        return _ALPHAS.get(self.choice, float(self.entmax_alpha))


def _automatic(settings: NODESettings, n_rows: int, n_columns: int, validated: bool) -> State:
    boosted = settings.init == "boosted"
    in_all = _TREES if validated or n_rows >= 3000 else 120  # nothing would stop a small table
    rate = min(max(0.08 * (n_rows / 5000) ** 0.25, 0.05), 0.2)
    if settings.n_trees != "auto":  # fewer trees must each do more
        rate = min(0.5, rate * math.sqrt(_TREES / (settings.n_trees * settings.n_layers)))
    return {
        "n_trees": max(1, in_all // settings.n_layers),
        "boosting_rate": round(rate, 4),
        "mirror_inputs": n_columns <= 100,
        "max_epochs": _max_epochs(n_rows, boosted, validated),
        "patience": (5 if n_rows >= 5000 else 8) * (1 if boosted else 2),
        "batch_size": 256 if n_rows < 10_000 else 512 if n_rows < 200_000 else 1024,
        "learning_rate": 0.01 if boosted else 0.02,
    }


def _max_epochs(n_rows: int, boosted: bool, validated: bool) -> int:
    if not validated:
        return 10 if boosted else 50
    return (100 if n_rows < 10_000 else 40) * (1 if boosted else 3)
