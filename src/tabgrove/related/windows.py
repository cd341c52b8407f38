"""Windows that follow the data's own pace, and their words."""

import math
from typing import NamedTuple

import numpy as np

from tabgrove.model.relations import Clock

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_UNITS = {"year": 365.25 * _DAY, "quarter": 91.3125 * _DAY, "month": 30.4375 * _DAY}
_UNITS |= {"week": 7 * _DAY, "day": _DAY, "hour": _HOUR, "minute": _MINUTE, "second": 1}
_ROUND_SPANS = {
    "second": (1, 10),
    "minute": (1, 5, 15),
    "hour": (1, 3, 6),
    "day": (1, 3, 7, 14, 30, 90, 180, 365, 730, 1825, 3650),
}
_MOST_WINDOWS, _LEAST_GROWTH = 5, 2


class Window(NamedTuple):
    ticks: int
    words: str  # such as "30 days"


def windows_for(clock: Clock, gap: float, span: float) -> list[Window]:
    """Return round lengths from a key's usual gap between rows to half of the whole span."""
    if clock.kind == "numbers":
        powers = 10.0 ** np.arange(math.floor(math.log10(gap / clock.ticks)) - 1, 19)
        sizes = np.outer(powers, (1, 2, 5)).ravel()
        name = clock.column.name.lower()
        unit = name if name in _UNITS else "time unit"
        round_ones = [Window(round(x * clock.ticks), counted(x, unit)) for x in sizes]
    else:
        round_ones = [
            Window(round(n * _UNITS[unit] * clock.ticks), counted(n, unit))
            for unit, counts in _ROUND_SPANS.items()
            for n in counts
        ]
    found = list[Window]()
    for each in round_ones:
        least = _LEAST_GROWTH * found[-1].ticks if found else 0.7 * gap
        if least <= each.ticks <= span / 2:
            found.append(each)
    places = np.linspace(0, len(found) - 1, min(len(found), _MOST_WINDOWS)).round().astype(int)
    return [found[place] for place in places]


def step_of(clock: Clock, gap: float) -> tuple[int, str]:
    """Return the ticks of a series' step and its word. Months differ, so they get their mean."""
    for unit, seconds in _UNITS.items() if clock.kind != "numbers" else []:
        if abs(gap / (seconds * clock.ticks) - 1) < 0.1:
            return round(seconds * clock.ticks), unit
    return round(gap), "step"


def counted(number: float, unit: str) -> str:
    return unit if number == 1 else f"{number:.12g} {unit}s"
