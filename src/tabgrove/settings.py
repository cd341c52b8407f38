"""Declaring and checking settings. A constructor only stores them, and `fit` checks them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Mapping
from dataclasses import field, fields, is_dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, TypeVar

from tabgrove.errors import InputError
from tabgrove.rules import Rule

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_EXAMPLES = "\n\nExamples\n--------\n"

Value = TypeVar("Value")
Settings = TypeVar("Settings", bound="DataclassInstance")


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


def resolved_by(automatic: Mapping[str, Any], settings: object) -> dict[str, Any]:
    """Return the settings of those names, with the `automatic` value for each that is "auto"."""
    given = {name: getattr(settings, name) for name in automatic}
    return {name: automatic[name] if own == "auto" else own for name, own in given.items()}


def document_inherited(kind: type) -> None:
    """Add the settings of its bases to a class's docstring, so that `help` lists them all."""
    heading, classes = "\n\nParameters\n----------\n", [kind, *filter(is_dataclass, kind.__mro__)]
    parts = [inspect.cleandoc(each.__doc__ or "").partition(_EXAMPLES) for each in classes]
    texts = [text.partition(heading) for text, _, _ in parts]
    entries = re.findall(r"^\S.*(?:\n .*)*", "\n".join(text[2] for text in texts), re.MULTILINE)
    if kind.__doc__ and entries and kind.__module__.startswith("tabgrove."):
        kind.__doc__ = (
            texts[0][0] + heading + "\n".join(dict.fromkeys(entries)) + "".join(parts[0][1:])
        )
