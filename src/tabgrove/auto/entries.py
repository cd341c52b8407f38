"""The leaderboard's lines, and the blend of each fold that follows from their weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.auto.blend import Blend, KeptMember, Part, Trending, refit, trend_of
from tabgrove.auto.portfolio import Candidate
from tabgrove.fitting import bagging
from tabgrove.fitting.family import Fitter
from tabgrove.fitting.jobs import BagResult, FitBag
from tabgrove.model.bags import predict_raw
from tabgrove.model.fitted import joined
from tabgrove.storage.modelfile import is_storable


@dataclass
class Entry:
    """One line of the leaderboard."""

    candidate: Candidate
    status: str = "out of time"
    seconds: float = 0.0
    score: float = math.nan
    weight: float = 0.0
    temperature: float = 1.0
    bags: dict[int, BagResult[Any]] = field(default_factory=dict)  # by fold
    raw: Floats | None = None  # calibrated, for the judged rows; NaN in a fold that it lacks
    fitter: Fitter[Any] | None = None
    error: Exception | None = None

    @property
    def stops_early(self) -> bool:
        return any("epochs" in bag.model.effort for bag in self.bags.values())

    def has_finished(self, folds: Sequence[int]) -> bool:
        return self.bags.keys() >= set(folds)

    def outputs_for(self, rows: Array) -> Floats:
        assert self.raw is not None
        return self.raw[rows]

    def as_kept(self) -> KeptMember:
        assert self.fitter is not None
        return KeptMember(
            self.candidate.family,
            {name: value for name, value in self.candidate.settings.items() if is_storable(value)},
            joined(self.fitter.resolved, self.fitter.findings),
            self.temperature,
            bagging.importances_of(list(self.bags.values())),
        )


def leaderboard(entries: Sequence[Entry]) -> dict[str, list[Any]]:
    ordered = sorted(entries, key=lambda each: math.inf if math.isnan(each.score) else -each.score)
    return {
        "member": [entry.candidate.name for entry in ordered],
        "family": [entry.candidate.family for entry in ordered],
        "score": [entry.score for entry in ordered],
        "seconds": [entry.seconds for entry in ordered],
        "weight": [entry.weight for entry in ordered],
        "status": [entry.status for entry in ordered],
    }


def blended(
    entries: Sequence[Entry], folds: Sequence[int], *, follows_trends: bool
) -> tuple[list[BagResult[Blend]], FitBag[Blend]]:
    """Return a blend per fold, and the function that would fit one again on other rows.

    Beyond the training range most members are flat, and held-out rows cannot tell. So with
    `follows_trends`, a member that has a trend there adds it for them too.
    """
    kept = [(entry, entry.weight / entry.temperature, False) for entry in entries if entry.weight]
    whole = [entry for entry in entries if entry.has_finished(folds)]
    trending = [entry for entry in whole if isinstance(entry.bags[folds[0]].model, Trending)]
    if follows_trends and trending and (flat := 1 - sum(each.weight for each in trending)) > 1e-9:
        kept.append((trending[0], flat, True))
    fitters = []
    for entry, factor, is_trend in kept:
        assert entry.fitter is not None
        fit_bag = partial(trend_of, entry.fitter.fit_bag) if is_trend else entry.fitter.fit_bag
        fitters.append((_part_name(entry, is_trend), entry.candidate.family, factor, fit_bag))
    return [_of_fold(kept, fold) for fold in folds], partial(refit, fitters)


def _of_fold(kept: Sequence[tuple[Entry, float, bool]], fold: int) -> BagResult[Blend]:
    job = kept[0][0].bags[fold].job
    parts, raw, effects = [], None, np.zeros(job.train.table.layout.n_columns)
    for entry, factor, is_trend in kept:
        bag = entry.bags[fold]
        model = bag.model.trend() if is_trend else bag.model
        parts.append(Part(_part_name(entry, is_trend), entry.candidate.family, factor, model))
        effects += 0 if is_trend else entry.weight * bagging.importances_of([bag])
        if job.valid is not None and bag.raw is not None:
            own = predict_raw([model], job.valid.table, job.valid.rows) if is_trend else bag.raw
            raw = factor * own + (0 if raw is None else raw)
    return BagResult(job, Blend(parts), raw, effects)


def _part_name(entry: Entry, is_trend: bool) -> str:
    return "trend" if is_trend else entry.candidate.name
