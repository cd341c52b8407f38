"""The probability from which a classifier says yes: given, or tuned on held-out rows."""

from collections.abc import Callable, Mapping

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.model.budgets import BUDGET
from tabgrove.rules import FRACTION, NONE, POSITIVE, Rule, one_of
from tabgrove.table.cells import to_level

# Each takes the weights of the true and false positives, and of the false and true negatives.
_METRICS: dict[str, Callable[[Floats, Floats, Floats, Floats], Floats]] = {
    "accuracy": lambda tp, fp, fn, tn: tp + tn,
    "balanced_accuracy": lambda tp, fp, fn, tn: tp / (tp + fn) + tn / (tn + fp),
    "f1": lambda tp, fp, fn, tn: tp / (2 * tp + fp + fn),
    "matthews_corrcoef": lambda tp, fp, fn, tn: (
        (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    ),
}
_COSTS = Rule(
    "costs such as {'false_positive': 1, 'false_negative': 5}",
    lambda x: (
        isinstance(x, Mapping)
        and set(x) == {"false_positive", "false_negative"}
        and all(map(POSITIVE.accepts, x.values()))
    ),
)
THRESHOLD = FRACTION | one_of(*_METRICS) | _COSTS | BUDGET | NONE


def tuned_threshold(
    goal: str | Mapping[str, float], chances: Floats, is_positive: Array, weight: Floats
) -> float:
    """Return the best threshold, midway between two held-out probabilities."""
    if is_positive.all() or not is_positive.any():
        return 0.5
    values, rank = np.unique(chances, return_inverse=True)
    fn, tn = (
        np.r_[0, np.cumsum(np.bincount(rank, weight * side))]
        for side in (is_positive, ~is_positive)
    )
    tp, fp = fn[-1] - fn, tn[-1] - tn
    with np.errstate(invalid="ignore", divide="ignore"):
        if isinstance(goal, Mapping):
            scores = -goal["false_positive"] * fp - goal["false_negative"] * fn
        else:
            scores = np.nan_to_num(_METRICS[goal](tp, fp, fn, tn))
    cuts = np.r_[0, (values[:-1] + values[1:]) / 2, np.nextafter(1, 2)]
    return float(cuts[np.argmax(scores)])


def costs_in(threshold: object) -> list[float] | None:
    if not (isinstance(threshold, Mapping) and _COSTS.accepts(threshold)):
        return None
    return [float(threshold["false_positive"]), float(threshold["false_negative"])]


def decision_key(threshold: object, positive_class: object) -> str:
    """Describe the two settings, in a way that a round trip through a model file keeps."""
    costs = threshold if isinstance(threshold, Mapping) else {"threshold": threshold}
    asked = {**costs, "positive": None if threshold is None else positive_class}
    return str({name: to_level(asked[name]) for name in sorted(asked, key=str)})
