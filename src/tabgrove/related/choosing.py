"""Keeping the aggregates that say something of the target which the others have not said."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from tabgrove.arrays import Floats
from tabgrove.errors import InputError, gathered
from tabgrove.fitting.options import FitOptions
from tabgrove.inputs.formula_search import choose_columns
from tabgrove.inputs.residuals import Residuals
from tabgrove.losses.objective import best_constant
from tabgrove.model.relations import Relations
from tabgrove.table.frames import Frame
from tabgrove.table.schema import Schema
from tabgrove.table.table import Layout, Table
from tabgrove.targets.given import Targets
from tabgrove.targets.samples import Sample

_MOST_KEPT = 48


def chosen(
    relations: Relations,
    found: pd.DataFrame,  # the candidates of some rows
    own: Frame,  # those rows' own columns
    targets: Targets,
    weight: Floats,
    options: FitOptions,
) -> Relations:
    """Parents' columns and naive forecasts are always kept. They and the rows' own compete."""
    settled = [x.name for link in relations.links if link.is_parent for x in link.aggregates]
    settled += [name for names in relations.naive.values() for name in names]
    others = [name for name in found if name not in settled]
    given = [*_numbers_of(own, options), *(_as_numbers(found[name]) for name in settled)]
    columns = np.array([*given, *(_as_numbers(found[name]) for name in others)], np.float32)
    picks = choose_columns(columns, len(given), _residuals(targets, weight, options), _MOST_KEPT)
    return _keeping(relations, {*settled, *(others[pick] for pick in picks)} or set(others[:1]))


@cache
def warm_up() -> None:
    values = np.arange(16.0)[:, None]
    residuals = _residuals(Targets(values, None), np.ones(16), FitOptions())
    choose_columns(np.array(values.T, np.float32), 0, residuals, 1)


def _residuals(targets: Targets, weight: Floats, options: FitOptions) -> Residuals:
    """Return what the best constant leaves. A fit learns the task again, and warns then."""
    with gathered():
        task = options.goal.learn_task(targets, weight)
    n_rows, weight = len(weight), (weight / weight.mean()).astype(np.float32)
    table = Table(
        np.zeros((n_rows, 0), np.float32),
        np.zeros((n_rows, 0), np.int32),
        Layout(0, *np.zeros((3, 0), np.int32)),
    )
    sample = Sample(table, np.arange(n_rows), task.encode(targets), weight)
    constant = best_constant(task.objective(), sample.with_inputs(table.numbers))
    return Residuals.of(task, sample, np.tile(constant, (n_rows, 1)), np.ones(n_rows, np.int64), 1)


def _numbers_of(frame: Frame, options: FitOptions) -> Floats:
    with suppress(InputError), gathered():  # it may have nothing but a key
        return Schema.learn(frame, options.column_kinds).encode(frame).numbers.T
    return np.zeros((0, frame.n_rows))


def _as_numbers(cells: pd.Series) -> Floats:
    """Levels are numbered from the commonest, so that those get bins of their own."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(float, na_value=np.nan).clip(-1e30, 1e30)
    codes = pd.Index(cells.value_counts().index).get_indexer(cells)
    return np.where(codes < 0, np.nan, codes)


def _keeping(relations: Relations, names: Collection[str]) -> Relations:
    """Drop the other aggregates, and any table that is then of no use."""
    links = [
        replace(x, aggregates=[a for a in x.aggregates if a.name in names]) for x in relations.links
    ]
    passed = {link.via for link in links if link.aggregates}
    kept = []
    for link in (each for each in links if each.aggregates or each.name in passed):
        read = {link.time, *(each.column for each in link.aggregates)}
        kept.append(replace(link, readings=[each for each in link.readings if each.name in read]))
    return replace(relations, links=kept)
