"""Monotone constraints, from the user's `monotonic_cst` to a direction for each number slot."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tabgrove.arrays import Ints
from tabgrove.errors import InputError
from tabgrove.losses.links import Link
from tabgrove.rules import Rule, whole
from tabgrove.table.schema import Schema, find_column
from tabgrove.targets.tasks import Task

Constraints: TypeAlias = Mapping[Any, int] | Sequence[int] | Ints


def _are_constraints(given: object) -> bool:
    is_list = isinstance(given, list | tuple | np.ndarray) and np.ndim(given) == 1
    if not (is_list or isinstance(given, Mapping)):
        return False
    return all(map(whole(-1, 1).accepts, _by_column(given).values()))  # type: ignore[arg-type]


CONSTRAINTS = Rule(
    "a dict of columns, or a list for all of them, with 1 (rising), -1 (falling) or 0",
    _are_constraints,
)


def has_any(constraints: Constraints | None) -> bool:
    return constraints is not None and any(_by_column(constraints).values())


def directions_of(constraints: Constraints | None, schema: Schema, task: Task) -> Ints | None:
    """Return 1, -1 or 0 for each number slot, or None if no column is constrained."""
    if constraints is None or not has_any(constraints):
        return None
    if task.loss.link is Link.SOFTMAX:
        raise InputError(
            f"monotonic_cst needs one probability to constrain, but there are {task.n_outputs} "
            "classes. Make them two, or use a regressor for ordered grades."
        )
    if not isinstance(constraints, Mapping) and len(constraints) != len(schema.columns):
        raise InputError(
            f"monotonic_cst has {len(constraints)} entries for {len(schema.columns)} columns. "
            "Give one for each, or a dict of names."
        )
    directions = np.zeros(len(schema.layout.number_sources), np.int64)
    for key, direction in _by_column(constraints).items():
        position = find_column(key, schema.names, "monotonic_cst")
        name, kind = schema.names[position], schema.columns[position].kind
        if not direction or kind == "ignore":
            continue
        if position == task.exposure:
            raise InputError(
                f"Predictions are proportional to the exposure {name!r}. Take it out of "
                "monotonic_cst."
            )
        if kind != "number":
            raise InputError(
                f"monotonic_cst names {name!r}, which is read as {kind!r}, but only numbers can "
                "be constrained. Turn it into numbers in the order that you mean, or set "
                f"column_kinds={{{name!r}: 'number'}}."
            )
        directions[schema.slots[position]] = direction
    return directions


def _by_column(constraints: Constraints) -> Mapping[Any, int]:
    return constraints if isinstance(constraints, Mapping) else dict(enumerate(constraints))
