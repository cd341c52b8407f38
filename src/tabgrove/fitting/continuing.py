"""A warm start must not be stopped and scored on rows that its bags have already learned."""

import numpy as np

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.fitting.jobs import BagJob
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.rows import TrainingRows
from tabgrove.model.bags import Model, predict_raw
from tabgrove.model.drift import content_hashes, rows_checksum
from tabgrove.model.fitted import Fitted
from tabgrove.targets.samples import Sample
from tabgrove.targets.splits import is_splitter

_FEWEST_PLACED = 100  # of fewer rows, chance could leave a fold empty
_PARTS, _DEVIATIONS, _LEAST_GAP = 20, 2.5, 0.08


def has_lasting_folds(
    rows: TrainingRows, options: FitOptions, previous: Fitted[Model] | None
) -> bool:
    """Tell whether each row's own cells decide its fold, so that it keeps that in later fits."""
    if previous is not None:
        return previous.has_lasting_folds
    is_enough = int(np.count_nonzero(rows.everything.weight)) >= _FEWEST_PLACED
    is_hashed = not rows.schema.sparse and any(x.kind != "text" for x in rows.schema.columns)
    return options.warm_start and is_enough and is_hashed


def lasting_places(rows: TrainingRows, train: Sample, seed: int) -> Floats:
    """Return a number from 0 to 1 for each of the sample's rows, which a group's rows share."""
    hashes = content_hashes(rows.schema, train.table, rows.task.exposure)[train.rows]
    if train.group is not None:
        least = np.full(train.group.max() + 1, np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(least, train.group, hashes)
        hashes = least[train.group]
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # those of splitmix64
        hashes = (hashes ^ hashes >> np.uint64(31) ^ np.uint64(seed)) * np.uint64(factor)
    return np.asarray(hashes / 2.0**64)


def refuse_learned_rows(
    rows: TrainingRows, options: FitOptions, jobs: list[BagJob[Model]], previous: Fitted[Model]
) -> None:
    """A model stores no rows. It knows their checksum, and predicts them too well."""
    judged = [job for job in jobs if job.valid is not None and job.previous is not None]
    if rows.valid is not None or not judged or rows.task.kind == "ranking":
        return
    n_before, n_rows = previous.profile.n_rows if previous.profile else 0, len(rows.everything)
    if not previous.score:  # nothing was held out
        are_known = _has_earlier_rows(rows, previous)
    else:
        is_drawn = not (previous.has_lasting_folds or is_splitter(options.validation))
        is_redrawn = is_drawn and rows.times is None and n_rows != n_before
        are_known = is_redrawn and _has_earlier_rows(rows, previous)
        are_known = are_known or _is_too_good(rows, judged, previous)
    if are_known:
        raise InputError(
            "warm_start would hold out rows that the model has learned, so its stopping, score and "
            "intervals would flatter. Pass new rows as X_val, or set validation=None. If "
            "warm_start=True is set before the first fit, each row keeps its fold."
        )


def _has_earlier_rows(rows: TrainingRows, previous: Fitted[Model]) -> bool:
    """Tell whether the table starts or ends with all the rows of the earlier fit."""
    if (profile := previous.profile) is None:
        return False
    ends = (slice(profile.n_rows), slice(-profile.n_rows, None))
    tables = (rows.everything.table.take(end) for end in ends)
    return profile.checksum in [rows_checksum(rows.schema, x, rows.task.exposure) for x in tables]


def _is_too_good(rows: TrainingRows, jobs: list[BagJob[Model]], previous: Fitted[Model]) -> bool:
    task, everything = previous.task, rows.everything
    raw = np.full((len(everything), task.n_outputs), np.nan)
    for job in jobs:
        assert job.valid is not None
        assert job.previous is not None
        raw[job.valid.rows] = predict_raw([job.previous], everything.table, job.valid.rows)
    if len(held_out := rows.held_out(raw)) < 2 * _PARTS:
        return False
    found = task.respond(raw[held_out.rows] / previous.temperature)
    parts = (np.arange(start, len(held_out), _PARTS) for start in range(_PARTS))
    spread = np.std([task.error(found[part], held_out.take(part)) for part in parts], ddof=1)
    luck = spread * np.sqrt((1 + len(held_out) / previous.score["rows"]) / _PARTS)
    gap = previous.score["value"] - task.error(found, held_out)
    return bool(gap > max(_DEVIATIONS * luck, _LEAST_GAP * previous.score["value"]))
