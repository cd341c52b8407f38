"""Drawing a trial's settings from a search space.

A list holds choices. A pair is a range, of whole numbers if both ends are, and a third item
"log" spaces it logarithmically.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tabgrove.errors import InputError
from tabgrove.fitting.family import SearchSpace
from tabgrove.storage.state import State

if TYPE_CHECKING:
    from optuna import Trial


def suggest(trial: Trial, space: SearchSpace) -> State:
    return {name: _one(trial, name, span) for name, span in space.items()}


def _one(trial: Trial, name: str, span: object) -> object:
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
