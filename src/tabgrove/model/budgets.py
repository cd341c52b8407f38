"""Thresholds that keep to a share of alerts, a precision or a recall.

They are read off a ladder that the model keeps, so a budget can be changed without a new fit.
"""

from collections.abc import Mapping
from typing import TypeGuard

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.rules import FRACTION, Rule

_GOALS = ("alert_rate", "precision", "recall")
_FEWEST_FOR_PRECISION = 10  # flagged rows; among fewer, any precision comes about by luck
_MOST_RATE_ERROR = 1.5  # as a factor


def is_budget(threshold: object) -> TypeGuard[Mapping[str, float]]:
    return isinstance(threshold, Mapping) and len(threshold) == 1 and set(threshold) <= {*_GOALS}


BUDGET = Rule(
    "a budget such as {'alert_rate': 0.03}, {'precision': 0.8} or {'recall': 0.9}",
    lambda x: is_budget(x) and FRACTION.accepts(*x.values()),
)


def threshold_within(budget: Mapping[str, float], ladder: Floats, n_rows: int, about: str) -> float:
    """`ladder` is from `n_rows` held-out rows. `about` names the class in any error."""
    ((goal, wanted),), (cuts, flagged, hits) = budget.items(), ladder
    if goal == "alert_rate":
        rung = np.argmin(errors := np.abs(np.log(flagged / wanted)))
        best, is_met = flagged[rung], errors[rung] < np.log(_MOST_RATE_ERROR)
    elif goal == "recall":
        rung = np.argmax(hits >= wanted * hits[-1])
        best, is_met = 0.0, hits[-1] > 0
    else:
        precisions = hits / flagged * (flagged * n_rows > _FEWEST_FOR_PRECISION - 0.5)
        rung = len(cuts) - 1 - np.argmax(precisions[::-1] >= wanted)
        best, is_met = np.floor(1000 * precisions.max()) / 1000, precisions.max() >= wanted
    if is_met:
        return float(cuts[rung])
    nearest = (
        f"The nearest that does is threshold={{{goal!r}: {best:.3g}}}, which needs no new fit."
    )
    raise InputError(
        f"No threshold for {about} has the {goal} {wanted} on the held-out rows. "
        f"{nearest if best else 'They have too few of it. Give the threshold as a number.'}"
    )
