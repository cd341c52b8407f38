"""Levels that differ only in case are one, unless the target shows that they mean other things."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from tabgrove.arrays import Floats, Ints
from tabgrove.fitting.keys import Key
from tabgrove.table.anonymity import FEWEST_ROWS
from tabgrove.table.categories import CategoryColumn
from tabgrove.table.cells import level_key, to_level
from tabgrove.table.frames import Cells
from tabgrove.table.schema import Schema

_CHANCE = 1e-5
_FEWEST_JUDGED = 10  # rows of a spelling


def with_cases_apart(schema: Schema, keys: Collection[Key]) -> Schema:
    """Return the schema in which such as "mW" and "MW" are two levels, if their targets differ."""
    changed = {}
    for key in keys:
        if isinstance(key.column, CategoryColumn) and isinstance(key.raw, Cells):
            levels = _levels_apart(key.column.levels, key.raw, key.outcomes.values)
            if len(levels) > len(key.column.levels):
                changed[key.position] = replace(key.column, levels=levels)
    columns = [changed.get(position, column) for position, column in enumerate(schema.columns)]
    return replace(schema, columns=columns) if changed else schema


def _levels_apart(levels: list[str], cells: Cells, outcomes: Floats) -> list[str]:
    numbers, spellings = pd.factorize(np.array([to_level(x) or "" for x in cells.distinct], object))
    spelled, known = numbers[cells.index], set(map(level_key, levels))
    counts, alike = np.bincount(spelled, minlength=len(spellings)), dict[str, list[int]]()
    for number in np.flatnonzero(counts >= FEWEST_ROWS).tolist():
        alike.setdefault(level_key(spellings[number]), []).append(number)
    found = set(levels)
    for key, own in alike.items():
        judged = [number for number in own if counts[number] >= _FEWEST_JUDGED]
        if key in known and len(judged) > 1:
            rows = np.isin(spelled, judged)
            if _differ(outcomes[rows], np.unique(spelled[rows], return_inverse=True)[1]):
                found.update(spellings[own])
    return sorted(found)


def _differ(outcomes: Floats, groups: Ints) -> bool:
    """Tell by an analysis of variance whether the groups differ in the mean of any outcome."""
    sizes, centred = np.bincount(groups), outcomes - outcomes.mean(axis=0)
    between = np.array([(np.bincount(groups, own) ** 2 / sizes).sum() for own in centred.T])
    within = np.maximum((centred**2).sum(axis=0) - between, 1e-9)
    freedoms = len(sizes) - 1, len(groups) - len(sizes)
    return bool((fdtrc(*freedoms, between / within * freedoms[1] / freedoms[0]) < _CHANCE).any())
