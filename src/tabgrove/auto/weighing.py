"""Which folds the blend keeps, and the members' weights on the rows that those held out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats
from tabgrove.auto.blend import Blend
from tabgrove.auto.entries import Entry
from tabgrove.auto.selection import greedy_weights, handicap_of
from tabgrove.fitting import bagging
from tabgrove.fitting.family import FitPlan
from tabgrove.fitting.jobs import BagJob
from tabgrove.model.calibration import fit_temperature
from tabgrove.targets.samples import Sample
from tabgrove.targets.scoring import make_score
from tabgrove.targets.tasks import Classification
from tabgrove.targets.wild import WILD

# A handful of weights needs no more rows than these.
_FEWEST_JUDGED, _MOST_JUDGED, _MOST_JUDGED_CELLS = 200, 60_000, 120_000
_HOPELESS = 2  # times the best loss: such a member would only dilute the others
_WORTH_FEWER_FOLDS = 0.02  # the share of the score that makes up for fewer bags


class HeldOut(NamedTuple):
    sample: Sample
    raw: Floats
    score: float


class MemberWeigher:
    """Judges the members of one fit by their held-out outputs."""

    def __init__(
        self, plan: FitPlan[Blend], scoring: str | Callable[..., float] | None, calibrate: bool
    ) -> None:
        self._plan, self._task, self.scoring = plan, plan.pilot.task, scoring
        self._calibrates = calibrate and isinstance(self._task, Classification)
        most_judged = max(
            _FEWEST_JUDGED, min(_MOST_JUDGED, _MOST_JUDGED_CELLS // self._task.n_outputs)
        )
        self._judged = held_out_rows(plan.jobs).thinned_by_class(most_judged)

    def for_plan(self, plan: FitPlan[Blend]) -> "MemberWeigher":
        return MemberWeigher(plan, self.scoring, self._calibrates)

    def judge(self, entry: Entry) -> None:
        """Give a trained member its temperature, outputs and score."""
        bags, judged = list(entry.bags.values()), self._judged
        raw = bagging.out_of_fold(bags, len(judged.table), self._task.n_outputs)[judged.rows]
        if not (known := ~np.isnan(raw[:, 0])).any():
            return
        if self._calibrates:
            entry.temperature = fit_temperature(self._task, raw[known], judged.take(known))
        if self._plan.validated:  # or only a forest would have held-out outputs to be weighed by
            entry.raw = raw / entry.temperature
            entry.score = self._score_on(known)(entry.raw[known])

    def weigh(self, trained: Sequence[Entry]) -> list[int]:
        """Set the members' weights, and return the folds that the blend is to have.

        Those are the most folds that any member finished, unless one with fewer is far better.
        """
        options = sorted({tuple(sorted(each.bags)) for each in trained}, key=lambda f: (-len(f), f))
        folds, weights = options[0], self._weights(trained, options[0])
        for fewer in (option for option in options[1:] if set(option) < set(folds)):
            others = self._weights(trained, fewer)
            before, after = (self._score_of(trained, each, fewer) for each in (weights, others))
            if after > before + _WORTH_FEWER_FOLDS * abs(before):
                folds, weights = fewer, others
        for entry, weight in zip(trained, weights, strict=True):
            entry.weight = float(weight)
            entry.status = "trained" if entry.has_finished(folds) else "out of time"
        return list(folds)

    def best_score(self, trained: Sequence[Entry]) -> float:
        """Set the members' weights, and return their blend's score, or NaN if it has none."""
        held_out = self.blended(trained, self.weigh(trained))
        return np.nan if held_out is None else held_out.score

    def blended(self, trained: Sequence[Entry], folds: Sequence[int]) -> HeldOut | None:
        """Return what the members' present weights give on the rows that those folds held out."""
        return self._mixed(trained, np.array([entry.weight for entry in trained]), folds)

    def _weights(self, trained: Sequence[Entry], folds: Sequence[int]) -> Floats:
        """Weigh those that have all these folds: alike, if no row was held out."""
        weights = np.array([entry.has_finished(folds) for entry in trained], float)
        if (rows := self._rows_of(folds)).any():
            score = self._score_on(rows)
            outputs = {i: trained[i].outputs_for(rows) for i in np.flatnonzero(weights).tolist()}
            wild = self._score_of_wild_targets(rows)
            scores = {i: np.nan_to_num(score(raw)) - wild for i, raw in outputs.items()}
            best, is_loss = max(scores.values()), self.scoring is None
            able = [i for i in outputs if not is_loss or scores[i] >= min(best, _HOPELESS * best)]
            # A log loss is in nats per row. For other scores, a relative change is taken as such.
            size = 1.0 if is_loss and self._task.kind == "classification" else abs(best)
            stops = np.array([len(folds) * trained[i].stops_early for i in able])
            handicap = handicap_of(stops, size / np.count_nonzero(rows))
            weights[:] = 0
            weights[able] = greedy_weights([outputs[i] for i in able], score, handicap)
        return weights / weights.sum()

    def _score_of_wild_targets(self, rows: Array) -> float:
        """Return the part of a robust loss that no member tries to lower, which may be most."""
        if self.scoring is not None or not self._task.loss.is_robust:
            return 0.0
        return self._score_on(rows)(self._judged.y[rows].clip(-WILD, WILD))

    def _score_of(self, trained: Sequence[Entry], weights: Floats, folds: Sequence[int]) -> float:
        mixed = self._mixed(trained, weights, folds)
        return np.nan if mixed is None else mixed.score

    def _mixed(
        self, trained: Sequence[Entry], weights: Floats, folds: Sequence[int]
    ) -> HeldOut | None:
        if not (rows := self._rows_of(folds)).any():
            return None
        pairs = zip(trained, weights, strict=True)
        raw = np.sum(
            [weight * entry.outputs_for(rows) for entry, weight in pairs if weight], axis=0
        )
        return HeldOut(self._judged.take(rows), raw, self._score_on(rows)(raw))

    def _rows_of(self, folds: Sequence[int]) -> Array:
        """Mark the judged rows that those folds held out."""
        parts = [valid.rows for fold in folds if (valid := self._plan.jobs[fold].valid) is not None]
        return np.isin(self._judged.rows, np.concatenate([[-1], *parts]))

    def _score_on(self, rows: Array) -> Callable[[Floats], float]:
        return make_score(self.scoring, self._task, self._judged.take(rows))


def held_out_rows(jobs: list[BagJob[Blend]]) -> Sample:
    """Return each held-out row once, or the training rows if none was held out."""
    parts = [job.valid for job in jobs if job.valid is not None] or [jobs[0].train]
    rows, first = np.unique(np.concatenate([part.rows for part in parts]), return_index=True)
    y, weight = (
        np.concatenate([getattr(p, name) for p in parts])[first] for name in ("y", "weight")
    )
    return Sample(parts[0].table, rows, y, weight, source=parts[0].source)
