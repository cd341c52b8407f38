"""Scores for people: each with a bootstrap interval, beside that of a trivial baseline.

Rows are summed into buckets as they come, and the buckets are resampled, so memory stays the same
for any number of rows. A group or query lies in one bucket, as its rows are not independent.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.targets.measures import (
    Sums,
    gini_of,
    has_total,
    scores_from,
    terms_of,
    terms_of_class,
)
from tabgrove.targets.naive import Forecasts
from tabgrove.targets.ordering import Order
from tabgrove.targets.tasks import Classification, Ranking, Regression, Task

_BUCKETS = 4096
_RESAMPLES = 400
_RESAMPLED_CELLS = 20_000_000  # scores of many rows' order get fewer resamples, down to 100
_LIFT_PARTS = 10


@dataclass(frozen=True)
class Score:
    value: float
    low: float  # of a 95% interval
    high: float
    baseline: float


class ScoredRows(NamedTuple):
    """The rows themselves, or a random part of very many, for what needs their order."""

    predictions: Floats
    y: Array
    weight: Floats
    buckets: Ints

    def take(self, rows: Array) -> ScoredRows:
        return ScoredRows(
            self.predictions[rows], self.y[rows], self.weight[rows], self.buckets[rows]
        )


class Tally:
    """Running sums of predictions against their targets, from which the scores are computed."""

    def __init__(self, task: Task, most_kept: int = 500_000) -> None:
        self.task, self.n_rows = task, 0
        self.kept: ScoredRows | None = None
        self._sums: Sums = {}  # the model's, by bucket
        self._baselines: dict[str, Sums] = {}  # their totals, by their descriptions
        self._most_kept, self._chance = most_kept // max(2, task.n_outputs) * 2, 1.0
        self._rng = np.random.default_rng(0)

    def add(
        self,
        predictions: Floats,
        y: Array,
        weight: Floats,
        units: Ints | None,
        query: Ints | None,
        forecasts: Forecasts | None = None,
    ) -> None:
        """Count more rows. `units` number the groups alike in all calls; a query comes whole."""
        if units is None:
            numbers = self.n_rows + np.arange(len(y))
            units = np.where(numbers < _BUCKETS, numbers, self._rng.integers(_BUCKETS, size=len(y)))
        buckets, self.n_rows = (units % _BUCKETS).astype(np.intp), self.n_rows + len(y)
        for name, term in ({"weight": 1.0} | terms_of(self.task, predictions, y, query)).items():
            self._sums[name] = self._sums.get(name, 0) + np.bincount(
                buckets, weight * term, _BUCKETS
            )
        self._add_baselines(y, weight, query, forecasts or {})
        new = ScoredRows(predictions, y, weight, buckets).take(
            self._rng.random(len(y)) < self._chance
        )
        if self.kept is not None:
            new = ScoredRows(*map(np.concatenate, zip(self.kept, new, strict=True)))
        self.kept = new
        while len(self.kept.y) > self._most_kept:
            self.kept = self.kept.take(self._rng.random(len(self.kept.y)) < 0.5)
            self._chance /= 2

    def baselines(self) -> dict[str, dict[str, float]]:
        """Return each baseline's scores by its description, the best first."""
        with np.errstate(invalid="ignore", divide="ignore"):
            found = {
                description: {k: float(v) for k, v in scores_from(self.task, sums).items()}
                for description, sums in self._baselines.items()
            }
        return dict(
            sorted(found.items(), key=lambda each: each[1].get(self.task.loss.score_name, 0))
        )

    def best_baseline(self) -> str:
        return next(iter(self.baselines()), _describe_constant(self.task))

    def scores(self) -> dict[str, Score]:
        """Return each score beside that of the best baseline."""
        if self.kept is None:
            return {}
        times, trivial = self._draws(), self.baselines()[best := self.best_baseline()]
        if "_true" in self._sums:
            trivial["average_precision"] = float(
                self._sums["_true"].sum() / self._sums["weight"].sum()
            )
        if best == _describe_constant(self.task):  # the others' order of the rows is not kept
            trivial |= {"roc_auc": 0.5, "gini": 0.0}
        with np.errstate(invalid="ignore", divide="ignore"):
            drawn = scores_from(self.task, {k: times @ each for k, each in self._sums.items()})
            drawn |= self._scores_of_order(self.kept, times)
        return _finite_scores(drawn, trivial)

    def by_class(self) -> Iterator[tuple[str, int, dict[str, Score]]]:
        """Yield the name, rows and scores of each label, or of each of over two classes."""
        task, kept = self.task, self.kept
        if kept is None or not isinstance(task, Classification) or task.n_outputs == 1:
            return
        decided, times = task.decide_encoded(kept.predictions), self._draws(kept.predictions.size)
        constant = task.decide_encoded(np.tile(task.baseline, (len(decided), 1)))

        def scores_of(output: int, decided: Array, times: Floats) -> Sums:
            terms = {"weight": 1.0} | terms_of_class(task, output, decided, kept.y)
            sums = {
                k: np.bincount(kept.buckets, kept.weight * v, _BUCKETS) for k, v in terms.items()
            }
            return scores_from(task, {name: times @ each for name, each in sums.items()})

        for output, name in enumerate(task.output_names):
            is_hit = task.is_of(output, kept.y)
            with np.errstate(invalid="ignore", divide="ignore"):
                drawn, trivial = (
                    scores_of(output, decided, times),
                    scores_of(output, constant, times[0]),
                )
                drawn |= self._order(kept, output).scores(kept.weight, kept.buckets, times)
            trivial |= {
                "average_precision": np.average(is_hit, weights=kept.weight),
                "roc_auc": 0.5,
            }
            yield str(name), round(is_hit.sum() / self._chance), _finite_scores(drawn, trivial)

    def curve(self) -> list[dict[str, float]]:
        """Return what each threshold flags, from the highest on, of the class looked for."""
        task, kept = self.task, self.kept
        if kept is None or not isinstance(task, Classification):
            return []
        cuts, flagged, hits = self._order(kept, task.event).ladder(kept.weight).tolist()
        return [
            {
                "threshold": cut,
                "alert_rate": rate,
                "precision": hit / rate,
                "recall": hit / hits[-1],
            }
            for cut, rate, hit in zip(cuts, flagged, hits, strict=True)
            if hits[-1]
        ]

    def _order(self, kept: ScoredRows, output: int) -> Order:
        assert isinstance(self.task, Classification)
        return Order.of(kept.predictions[:, output], self.task.is_of(output, kept.y))

    def _draws(self, n_cells: int = 1) -> Floats:
        """Return how often each resample has each bucket. The first is the rows as they are."""
        used, times = np.flatnonzero(self._sums["weight"]), np.ones((1 + _RESAMPLES, _BUCKETS))
        times[1:, used] = np.random.default_rng(0).multinomial(
            len(used), np.full(len(used), 1 / len(used)), _RESAMPLES
        )
        return _affordable(times, n_cells)

    def totals(self) -> dict[str, float]:
        """Return the weighted sums of the targets and the predictions, if those are of a mean."""
        names = ("actual", "predicted") if "_actual" in self._sums else ()
        return {name: float(self._sums[f"_{name}"].sum()) for name in names}

    def tenths(self) -> list[dict[str, float]]:
        """Return the means in each tenth of the weight, from the lowest predictions on."""
        task, kept = self.task, self.kept
        if kept is None or not (isinstance(task, Regression) and has_total(task)):
            return []
        kept = kept.take(np.argsort(kept.predictions[:, 0], kind="stable"))
        middles = (np.cumsum(kept.weight) - kept.weight / 2) / kept.weight.sum()
        parts = np.minimum(middles * _LIFT_PARTS, _LIFT_PARTS - 1).astype(int)
        weights, actual, predicted = (
            np.bincount(parts, kept.weight * values).tolist()
            for values in (1, task.decode(kept.y)[:, 0], kept.predictions[:, 0])
        )
        return [
            {"tenth": i + 1, "actual": actual[i] / weight, "predicted": predicted[i] / weight}
            for i, weight in enumerate(weights)
            if weight
        ]

    def _add_baselines(
        self, y: Array, weight: Floats, query: Ints | None, forecasts: Forecasts
    ) -> None:
        """Where rows lack one of the forecasts, the constant stands in for it."""
        constant, usual = np.tile(self.task.baseline, (len(y), 1)), _describe_constant(self.task)
        before = self._baselines.get(usual, {})
        for description in dict.fromkeys([usual, *self._baselines, *forecasts]):
            sums = self._baselines.get(description, before)
            terms = terms_of(self.task, forecasts.get(description, constant), y, query)
            self._baselines[description] = {
                name: sums.get(name, 0) + np.sum(weight * term, dtype=np.float64)
                for name, term in ({"weight": 1.0} | terms).items()
            }

    def _scores_of_order(self, kept: ScoredRows, times: Floats) -> Sums:
        task, draws = self.task, _affordable(times, len(kept.y))
        if isinstance(task, Classification) and "_true" in self._sums:
            found = self._order(kept, task.event).scores(kept.weight, kept.buckets, draws)
            return found | {"gini": 2 * found["roc_auc"] - 1}
        if task.n_outputs > 1 or not task.has_log_link:
            return {}
        gini = gini_of(kept.predictions[:, 0], kept.y.ravel())
        return {"gini": np.array([gini(kept.weight * each[kept.buckets]) for each in draws])}

    def lift(self) -> list[dict[str, Any]]:
        """Describe each tenth of the rows, likeliest first, for the positive or rarest class."""
        task, kept = self.task, self.kept
        if not isinstance(task, Classification) or kept is None:
            return []
        is_hit = task.is_of(about := task.event, kept.y)
        order = np.argsort(-kept.predictions[:, about], kind="stable")
        parts = np.array_split(order, min(_LIFT_PARTS, len(order)))
        weights = np.array([kept.weight[part].sum() for part in parts])
        hits = np.array([(kept.weight[part] * is_hit[part]).sum() for part in parts])
        if not hits.any():
            return []
        rates, overall = hits / weights, hits.sum() / weights.sum()
        lines = np.c_[
            weights.cumsum() / weights.sum(), rates, rates / overall, hits.cumsum() / hits.sum()
        ]
        names = ("top_share", "rate", "lift", "found_share")
        return [
            {"class": str(task.output_names[about]), **dict(zip(names, line, strict=True))}
            for line in lines.tolist()
        ]


def _affordable(times: Floats, n_cells: int) -> Floats:
    return times[: 1 + max(100, _RESAMPLED_CELLS // n_cells)]


def _finite_scores(drawn: Sums, trivial: Sums) -> dict[str, Score]:
    return {
        name: _score(each, float(trivial[name]))
        for name, each in drawn.items()
        if np.isfinite(each[0]) and np.isfinite(trivial.get(name, np.nan))
    }


def _score(drawn: Floats, baseline: float) -> Score:
    low, high = np.quantile(drawn[np.isfinite(drawn)], [0.025, 0.975]).tolist()
    return Score(float(drawn[0]), low, high, baseline)


def _describe_constant(task: Task) -> str:
    if isinstance(task, Ranking):
        return "a random order"
    if isinstance(task, Classification):
        return "the training rows' class shares"
    assert isinstance(task, Regression)
    return f"the training rows' {task.loss.predicts if task.exposure is None else 'rate'}"
