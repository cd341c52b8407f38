"""The blends that follow from the members' weights: those that are kept, and one for each fold."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tabgrove.auto.blend import TREND, Blend, Part, Trending
from tabgrove.auto.entries import Entry
from tabgrove.auto.pruning import in_form
from tabgrove.fitting import bagging
from tabgrove.fitting.family import Fitter
from tabgrove.fitting.jobs import BagJob, BagResult, FitBag, SelfValidated
from tabgrove.inputs.searched import SearchedColumns
from tabgrove.model.bags import BagModel, predict_raw


@dataclass(frozen=True, kw_only=True)
class BlendFitter(Fitter[Blend]):
    """The blend has fitted its bags while it searched, so its `fit_bag` is only for a refit."""

    kept: list[BagResult[Blend]]  # after pruning, and without held-out outputs
    by_fold: list[BagResult[Blend]]  # each fold's whole blend, with its held-out outputs
    entries: Sequence[Entry] = ()


class _Recipe(NamedTuple):
    """How to make a part again from other rows."""

    name: str
    family: str
    factor: float
    fit_bag: FitBag[Any]
    shape: Callable[[BagModel], BagModel]
    columns: SearchedColumns | None


@dataclass(frozen=True)
class _Share:
    """What one member adds to the blend: itself, or only its trend."""

    entry: Entry
    factor: float
    kept: Mapping[int, BagModel]  # by fold
    is_trend: bool = False

    def part(self, model: BagModel, multiple: float = 1) -> Part:
        name = TREND if self.is_trend else self.entry.candidate.name
        return Part(name, self.entry.candidate.family, self.factor * multiple, model)

    def recipe(self, part: Part, fold: int) -> _Recipe:
        assert self.entry.fitter is not None
        shape = _trend_of if self.is_trend else partial(in_form, self.entry.form)
        return _Recipe(
            part.name,
            part.family,
            part.factor,
            self.entry.fitter.fit_bag,
            shape,
            self.entry.bags[fold].job.columns,
        )


def assembled(
    entries: Sequence[Entry], folds: Sequence[int], *, follows_trends: bool
) -> BlendFitter:
    """Return the fitter of the blend, with its bags finished.

    Beyond the training range most members are flat, and held-out rows cannot tell. So with
    `follows_trends`, a member that has a trend there adds it for them too.
    """
    shares = [_Share(e, e.weight / e.temperature, e.kept) for e in entries if e.weight]
    used = sorted({fold for share in shares for fold in share.kept})
    whole = [entry for entry in entries if entry.has_finished(folds)]
    trending = [entry for entry in whole if isinstance(entry.bags[folds[0]].model, Trending)]
    if follows_trends and trending and (flat := 1 - sum(each.weight for each in trending)) > 1e-9:
        trend = _trend_of(trending[0].bags[used[0]].model)
        shares.append(_Share(trending[0], flat, {used[0]: trend}, is_trend=True))

    judged = [_of_fold(shares, fold) for fold in folds]
    effects, finished = bagging.importances_of(judged), []
    recipes: dict[int, list[_Recipe]] = {}
    for fold in used:
        own = [share for share in shares if fold in share.kept]
        # The blends are averaged, so a member that is in only some of them counts for more there.
        parts = [share.part(share.kept[fold], len(used) / len(share.kept)) for share in own]
        finished.append(BagResult(judged[folds.index(fold)].job, Blend(parts), None, effects))
        recipes[fold] = [share.recipe(part, fold) for share, part in zip(own, parts, strict=True)]
    return BlendFitter(
        partial(_refit, recipes), {"n_bags": len(folds)}, kept=finished, by_fold=judged
    )


def _of_fold(shares: Sequence[_Share], fold: int) -> BagResult[Blend]:
    """Blend the bags that held out one fold, whether or not they are kept."""
    job = shares[0].entry.bags[fold].job
    parts, raw, effects = [], None, np.zeros(job.train.table.layout.n_columns)
    for share in shares:
        bag = share.entry.bags[fold]
        parts.append(share.part(model := _trend_of(bag.model) if share.is_trend else bag.model))
        effects += 0 if share.is_trend else share.entry.weight * bagging.importances_of([bag])
        if (valid := job.valid) is not None and bag.raw is not None:
            own = predict_raw([model], valid.table, valid.rows) if share.is_trend else bag.raw
            raw = share.factor * own + (0 if raw is None else raw)
    return BagResult(job, Blend(parts), raw, effects)


def _trend_of(model: BagModel) -> BagModel:
    assert isinstance(model, Trending)
    return model.trend()


def _refit(recipes: Mapping[int, Sequence[_Recipe]], job: BagJob[Blend]) -> Blend:
    """Fit each part again, for the effort that the job names."""
    parts: list[Part] = []
    for name, family, factor, fit_bag, shape, columns in recipes[job.fold]:
        deadline = job.deadline.share(1 / (len(recipes[job.fold]) - len(parts))).branch(name)
        own = replace(job, deadline=deadline, checkpoint=job.checkpoint.branch(name))
        found = fit_bag(replace(own, effort=(job.effort or {})[name], columns=columns))
        model = found.model if isinstance(found, SelfValidated) else found
        parts.append(Part(name, family, factor, shape(model)))
    return Blend(parts)
