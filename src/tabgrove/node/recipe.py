"""What "auto" means: general rules from a table's size and task. `docs/node.md` lists them."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import Any

RESOLVED = (
    "n_trees", "boosting_rate", "mirror_inputs", "max_epochs", "patience", "batch_size",
    "learning_rate",
)  # fmt: skip
_TREES = 300
_ALPHAS = {"sparsemax": 2.0, "softmax": 1.0, "gumbel": 1.0}


@dataclass(frozen=True)
class Recipe:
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
    fused: bool
    max_epochs: int
    patience: int | None
    batch_size: int
    learning_rate: float
    optimizer: str
    averaging: str | None
    scaling: str | None
    device: str

    @classmethod
    def resolve(cls, settings: Any, *, n_rows: int, n_columns: int, validated: bool) -> Recipe:
        given = {field.name: getattr(settings, field.name) for field in fields(cls)}
        automatic = _automatic(settings, n_rows, n_columns, validated)
        chosen = {name: value for name, value in automatic.items() if given[name] == "auto"}
        return cls(**given | chosen)

    @property
    def alpha(self) -> float:
        return _ALPHAS.get(self.choice, float(self.entmax_alpha))


def default_bags(n_rows: int) -> int:
    """Even, so that two cores finish together."""
    return 8 if n_rows < 3000 else 6 if n_rows < 200_000 else 2


def _automatic(settings: Any, n_rows: int, n_columns: int, validated: bool) -> dict[str, Any]:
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
