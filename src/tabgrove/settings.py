"""Rules for settings. The constructor only stores; `fit` checks them against these."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np

from tabgrove.errors import InputError


@dataclass(frozen=True)
class Rule:
    wanted: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: Rule) -> Rule:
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


def list_of(wanted: str, accepts: Any, most: float = math.inf) -> Rule:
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


def check_settings(estimator: Any) -> None:
    """Apply the `_rules` of the estimator's class and of all its bases."""
    rules: dict[str, Rule] = {}
    for base in reversed(type(estimator).__mro__):
        rules |= vars(base).get("_rules", {})
    for name, rule in rules.items():
        if not rule.accepts(value := getattr(estimator, name)):
            raise InputError(f"{name} must be {rule.wanted}; got {value!r}.")


def with_settings(
    kind: Any, given: Mapping[str, Any], source: str, preset: str | None = None
) -> Any:
    """An estimator of that kind. `source` says where the names came from, for an error."""
    known = sorted(setting.name for setting in fields(kind))
    for name in given:
        if name not in known:
            close = get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(known)}."
            raise InputError(f"{source} {name}: {kind.__name__} has no such setting. {hint}")
    return kind(**given) if preset is None else kind.from_preset(preset, **given)


def document_inherited(kind: type) -> None:
    """Give a class that adds no settings the descriptions of its bases', for `help`."""
    heading = "\n\nParameters\n----------\n"
    texts = [
        inspect.cleandoc(base.__doc__ or "") for base in kind.__mro__ if "_rules" in vars(base)
    ]
    if kind.__doc__ and "_rules" not in vars(kind):
        parts = [text.partition(heading)[2] for text in texts]
        kind.__doc__ = inspect.cleandoc(kind.__doc__) + heading + "\n".join(parts)


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
