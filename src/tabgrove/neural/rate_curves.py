"""How the learning rate changes. A curve takes a step, from 0, and gives the rate's multiple."""

import math
from collections.abc import Callable
from typing import TypeAlias

from tabgrove.errors import InputError
from tabgrove.rules import NOT_NEGATIVE

RateCurve: TypeAlias = Callable[[int], float]


def constant(step: int) -> float:
    return 1.0


def exponential(decay_rate: float, decay_steps: int) -> RateCurve:
    """Fall smoothly, as TensorFlow's `exponential_decay` does in TabNet's published code."""
    return lambda step: math.pow(decay_rate, step / decay_steps)


def cosine(n_steps: int) -> RateCurve:
    return lambda step: (1 + math.cos(math.pi * min(step / max(n_steps, 1), 1))) / 2


def checked(own: RateCurve) -> RateCurve:
    def curve(step: int) -> float:
        if not NOT_NEGATIVE.accepts(factor := own(step)):
            raise InputError(
                f"lr_schedule returned {factor!r} for step {step}. It must return "
                f"{NOT_NEGATIVE.wanted}, which multiplies learning_rate."
            )
        return float(factor)

    return curve
