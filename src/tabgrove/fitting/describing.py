"""What a model keeps about its training rows, so that it can tell when new ones differ."""

from dataclasses import replace

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.fitting.rows import TrainingRows
from tabgrove.model.bags import BagModel
from tabgrove.model.distributions import Distributions, Groups, watched_cells
from tabgrove.model.drift import Profile, rows_checksum
from tabgrove.model.fitted import Fitted

_ROWS_WITHOUT_VALIDATION, _MOST_OUTPUTS = 1000, 20_000
_FEWEST_PAIRS, _NEARLY_ALL = 50, 0.99


def profile_of(rows: TrainingRows) -> Profile | None:
    table, position = rows.everything.table, rows.task.exposure
    if (profile := Profile.of(table)) is None:
        return None
    profile = replace(profile, checksum=rows_checksum(rows.schema, table, position))
    if position is None or rows.exposures is None:
        return profile
    return profile.with_range(rows.schema.slots[position], rows.exposures)


def distributions_of(
    fitted: Fitted[BagModel], rows: TrainingRows, held_out: Floats
) -> Distributions | None:
    """`held_out` are raw outputs, of rows that the bags had not learned from."""
    schema, task, rng = rows.schema, fitted.task, np.random.default_rng(0)
    if schema.sparse:
        return None
    everything = rows.everything.weighted_rows().rows
    n_rows = min(len(everything), Distributions.n_rows_for(schema))
    chosen = np.sort(rng.choice(everything, n_rows, replace=False))
    sample = rows.everything.table.take(chosen)
    expected = {task.exposure, rows.key_column, *(rows.timeline.columns if rows.timeline else ())}
    ranked = np.argsort(-fitted.importances, kind="stable").tolist()
    watched = [at for at in ranked if at in schema.slots and at not in expected]
    positions = np.array([at for at in watched if schema.columns[at].kind != "date"], np.int64)
    dates = [slot for at, slot in schema.slots.items() if schema.columns[at].kind == "date"]
    if rows.times is not None or dates:
        times = np.floor(sample.numbers[:, dates[0]]) if rows.times is None else rows.times[chosen]
        positions = positions[~_follow_time(watched_cells(schema, sample, positions), times)]
    if len(held_out):
        outputs = task.unshifted().respond(held_out[:: 1 + len(held_out) // _MOST_OUTPUTS])
    else:
        outputs = fitted.predict(
            sample.take(slice(None, None, 1 + n_rows // _ROWS_WITHOUT_VALIDATION))
        )
    groups = None
    if (numbers := rows.everything.group) is not None:
        groups = Groups(numbers[chosen], float(np.bincount(numbers)[numbers].mean()))
    watched_outputs = outputs[:, fitted.watched_output]
    return Distributions.of(schema, sample, positions, fitted.importances, watched_outputs, groups)


def _follow_time(cells: Floats, times: Floats) -> Array:
    """Mark the columns that all rows of one time share, such as the weekday or the weather."""
    order: Ints = np.argsort(times, kind="stable")
    is_pair = np.diff(times[order]) == 0
    if is_pair.sum() < _FEWEST_PAIRS:
        return np.zeros(len(cells), bool)
    cells = np.nan_to_num(cells[:, order], nan=np.inf)
    differs_within = (cells[:, 1:] != cells[:, :-1])[:, is_pair].mean(axis=1)
    differs = (cells != np.roll(cells, len(times) // 3, axis=1)).mean(axis=1)
    return np.asarray(differs_within < (1 - _NEARLY_ALL) * differs)
