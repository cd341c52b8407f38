"""The rules that a setting's value can be held to."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Rule:
    """A test of a setting's value, and the words for what it accepts."""

    wanted: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.wanted}, or {other.wanted}", lambda x: self.accepts(x) or other.accepts(x)
        )


def whole(low: int, high: float = math.inf) -> Rule:
    wanted = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
    return Rule(f"a whole number {wanted}", lambda x: _is(x, Integral) and low <= x <= high)


def number(wanted: str, accepts: Callable[[float], bool]) -> Rule:
    return Rule(f"a number {wanted}", lambda x: _is(x, Real) and math.isfinite(x) and accepts(x))


def one_of(*options: str | None) -> Rule:
    return Rule(
        " or ".join(map(repr, options)), lambda x: isinstance(x, str | None) and x in options
    )


def list_of(wanted: str, accepts: Callable[[Any], bool], most: float = math.inf) -> Rule:
    return Rule(
        wanted,
        lambda x: isinstance(x, list | tuple) and 0 < len(x) <= most and all(map(accepts, x)),
    )


AUTO = one_of("auto")
NONE = one_of(None)
FLAG = Rule("True or False", lambda x: isinstance(x, bool | np.bool_))
POSITIVE = number("above 0", lambda x: x > 0)
NOT_NEGATIVE = number("of 0 or more", lambda x: x >= 0)
BELOW_ONE = number("from 0 to below 1", lambda x: 0 <= x < 1)
UP_TO_ONE = number("above 0, up to 1", lambda x: 0 < x <= 1)
FRACTION = number("between 0 and 1", lambda x: 0 < x < 1)
MAPPING = Rule("a dict", lambda x: isinstance(x, Mapping))
TEXT = Rule("text", lambda x: isinstance(x, str))
PATH = Rule("a path", lambda x: isinstance(x, str | os.PathLike))
JOBS = whole(1) | whole(-1024, -1) | NONE
SEED = (
    whole(0, 2**32 - 1)
    | Rule("a RandomState", lambda x: isinstance(x, np.random.RandomState))
    | NONE
)


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
