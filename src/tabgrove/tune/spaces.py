"""What is worth trying, per family.

A list holds choices. A pair is a range, of whole numbers if both ends are, and a third item
"log" spaces it logarithmically.
"""

from collections.abc import Mapping
from typing import Any

from tabgrove.errors import InputError

Space = Mapping[str, Any]

SPACES: dict[str, Space] = {
    "node": {
        "depth": (3, 8),
        "n_trees": (100, 800, "log"),
        "boosting_rate": (0.02, 0.3, "log"),
        "learning_rate": (0.002, 0.03, "log"),
        "input_dropout": [0.0, 0.1],
    },
    "deep-forest": {
        "max_features": (0.1, 1.0, "log"),
        "min_samples_leaf": (1, 20, "log"),
        "n_bins": [63, 255],
    },
    "tabnet": {
        "n_d": (8, 96, "log"),
        "n_steps": (2, 5),
        "number_width": [1, 4, 8],
        "lambda_sparse": (1e-4, 0.05, "log"),
        "learning_rate": (0.005, 0.04, "log"),
        "weight_decay": (0.01, 1.0, "log"),
    },
    "tab-pet": {
        "width": [16, 32, 64],
        "n_blocks": (1, 3),
        "alpha": (0.05, 2.0, "log"),
        "dropout": (0.0, 0.3),
        "learning_rate": (0.001, 0.01, "log"),
    },
    "mlp": {
        "width": (32, 256, "log"),
        "n_layers": (1, 4),
        "number_width": [0, 2, 4, 8],
        "dropout": (0.0, 0.4),
        "learning_rate": (0.01, 0.2, "log"),
        "weight_decay": (0.002, 0.2, "log"),
    },
}


def suggest(trial: Any, space: Space) -> dict[str, Any]:
    return {name: _one(trial, name, span) for name, span in space.items()}


def _one(trial: Any, name: str, span: Any) -> Any:
    match span:
        case list() if span:
            return span[trial.suggest_categorical(name, range(len(span)))]  # any object may be one
        case (int() as low, int() as high, *rest) if rest in ([], ["log"]) and low <= high:
            return trial.suggest_int(name, low, high, log=bool(rest))
        case (int() | float() as low, int() | float() as high, *rest) if (
            rest in ([], ["log"]) and low <= high
        ):
            return trial.suggest_float(name, low, high, log=bool(rest))
    raise InputError(
        f"space gives {span!r} for {name}. Write a list of choices, (low, high), or "
        "(low, high, 'log')."
    )
