"""Rules for settings. The constructor only stores; `fit` checks them against these."""

from __future__ import annotations

import inspect
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from difflib import get_close_matches
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tabgrove.errors import InputError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Value = TypeVar("Value")
Settings = TypeVar("Settings", bound="DataclassInstance")


@dataclass(frozen=True)
class Rule:
    """A test of a setting's value, and the words for what it accepts."""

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


def setting(default: Value, rule: Rule) -> Value:
    """Declare a dataclass field whose value `check_settings` tests against the rule."""
    return field(default=default, metadata={"rule": rule})


def check_settings(estimator: object) -> None:
    """Test each setting against the rule of the nearest class that declares one for it."""
    rules: dict[str, Rule] = {}
    for base in filter(is_dataclass, reversed(type(estimator).__mro__)):
        own = (each for each in fields(base) if each.name in inspect.get_annotations(base))
        rules |= {each.name: each.metadata["rule"] for each in own if "rule" in each.metadata}
    for name, rule in rules.items():
        if not rule.accepts(value := getattr(estimator, name)):
            raise InputError(f"{name} must be {rule.wanted}; got {value!r}.")


def check_names(kind: type[DataclassInstance], names: Iterable[str], source: str) -> None:
    """Refuse a name that is no setting of the class. `source` says where the names came from."""
    known = sorted(each.name for each in fields(kind))
    for name in names:
        if name not in known:
            close = get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It has: {', '.join(known)}."
            raise InputError(f"{source} {name}: {kind.__name__} has no such setting. {hint}")


def picked(kind: type[Settings], source: object, **given: object) -> Settings:
    """Build a dataclass from the source's attributes of the same names, or from those given."""
    taken = (each.name for each in fields(kind) if each.name not in given)
    return kind(**{name: getattr(source, name) for name in taken}, **given)


def document_inherited(kind: type) -> None:
    """Add the settings of its bases to a class's docstring, so that `help` lists them all."""
    heading, classes = "\n\nParameters\n----------\n", [kind, *filter(is_dataclass, kind.__mro__)]
    texts = [inspect.cleandoc(each.__doc__ or "").partition(heading) for each in classes]
    entries = re.findall(r"^\S.*(?:\n .*)*", "\n".join(text[2] for text in texts), re.MULTILINE)
    if kind.__doc__ and entries and kind.__module__.startswith("tabgrove."):
        kind.__doc__ = texts[0][0] + heading + "\n".join(dict.fromkeys(entries))


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
