"""The warning about a column that gives the target away."""

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.errors import LeakWarning, warn
from tabgrove.fitting.rows import TrainingRows
from tabgrove.inputs.screening import screened_slots

_FEWEST_ROWS, _MOST_ROWS, _MOST_NUMBERS = 60, 2000, 200
_UNEXPLAINED = 0.01  # a column that leaves less than this share of the target is suspect


def warn_of_leaks(rows: TrainingRows) -> None:
    """Warn of each column in whose order neighbouring rows nearly always share their target."""
    schema, layout, sample = rows.schema, rows.schema.layout, rows.everything.weighted_rows()
    if len(sample) < _FEWEST_ROWS or layout.n_columns < 2 or layout.sparse:
        return
    rng = np.random.default_rng(0)
    sample = sample.take(rng.choice(len(sample), min(len(sample), _MOST_ROWS), replace=False))
    table, y = sample.table.take(sample.rows), sample.y.reshape(len(sample), -1)[:, 0]
    has_classes, n_values = sample.y.ndim == 1, len(np.unique(y))
    ranks = np.unique(y, return_inverse=True)[1]

    def roughness(order: Ints) -> float:
        steps = np.abs(np.diff(ranks[order]))
        # Any order must pass each border between two classes once.
        return float(np.count_nonzero(steps) - n_values + 1 if has_classes else np.mean(steps**2))

    by_chance = roughness(np.arange(len(y)))
    suspects = {*layout.number_sources[screened_slots(sample, _MOST_NUMBERS)], *layout.code_sources}
    suspects |= {at for at, column in enumerate(schema.columns) if column.kind == "date"}
    if rows.timeline is not None and not has_classes:  # a series may well change only slowly
        suspects.discard(rows.timeline.columns[0])
    for position in sorted(suspects):
        kind, slot = schema.columns[position].kind, schema.slots[position]
        if kind in ("text", "vector") or by_chance < 20 * has_classes or not by_chance:
            continue
        cells = table.codes[:, slot] if kind == "category" else table.numbers[:, slot]
        order = np.lexsort((cells, _level_means(cells, ranks) if kind == "category" else cells))
        has_many_levels = kind == "category" and len(np.unique(cells)) > len(cells) / 10
        if roughness(order) < _UNEXPLAINED * by_chance and not has_many_levels:
            warn(
                f"Column {schema.names[position]!r} alone all but gives the target away. If it is "
                "not known at the time of prediction, drop it.",
                LeakWarning,
            )


def _level_means(codes: Array, values: Ints) -> Floats:
    return np.asarray(np.bincount(codes, values)[codes] / np.bincount(codes)[codes])
