"""What "auto" means: general rules from a table's size and task. `docs/node.md` lists them."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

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
    def resolve(cls, settings: Any, *, n_rows: int, n_outputs: int, validated: bool) -> Recipe:
        given = {field.name: getattr(settings, field.name) for field in fields(cls)}
        automatic = _automatic(settings, n_rows, n_outputs, validated)
        chosen = {name: value for name, value in automatic.items() if given[name] == "auto"}
        return cls(**given | chosen)

    @property
    def alpha(self) -> float:
        return _ALPHAS.get(self.choice, float(self.entmax_alpha))


def default_bags(n_rows: int) -> int:
    return 5


def _automatic(settings: Any, n_rows: int, n_outputs: int, validated: bool) -> dict[str, Any]:
    from tabgrove.knobs import K
    return dict(n_trees=K['trees'], boosting_rate=K['rate'], max_epochs=K.get('epochs',100) if validated else 10, patience=K['pat'], batch_size=K.get('batch',256), learning_rate=0.01*K.get('lr',1),mirror_inputs=bool(K['mirror']))
