"""Scores for people: each with a bootstrap interval, beside that of a trivial baseline.

Rows are summed into buckets as they come, and the buckets are resampled, so memory stays the same
for any number of rows. A group or query lies in one bucket, as its rows are not independent.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.targets import metrics
from tabgrove.targets.tasks import Classification, Ranking, Regression, Task

Sums = dict[str, Any]

_BUCKETS = 4096
_RESAMPLES = 400
_RESAMPLED_CELLS = 20_000_000  # the AUC of many rows gets fewer resamples, down to 100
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
        self._sums: list[Sums] = [{}, {}]  # the model's and the baseline's, by bucket
        self._most_kept, self._chance = most_kept // max(2, task.n_outputs) * 2, 1.0
        self._rng = np.random.default_rng(0)

    def add(
        self, predictions: Floats, y: Array, weight: Floats, units: Ints | None, query: Ints | None
    ) -> None:
        """Count more rows. `units` number the groups alike in all calls; a query comes whole."""
        if units is None:
            numbers = self.n_rows + np.arange(len(y))
            units = np.where(numbers < _BUCKETS, numbers, self._rng.integers(_BUCKETS, size=len(y)))
        buckets, self.n_rows = (units % _BUCKETS).astype(np.intp), self.n_rows + len(y)
        trivial = np.tile(self.task.baseline, (len(y), 1))
        for sums, found in zip(self._sums, (predictions, trivial), strict=True):
            for name, term in ({"weight": 1.0} | _terms(self.task, found, y, query)).items():
                sums[name] = sums.get(name, 0) + np.bincount(buckets, weight * term, _BUCKETS)
        new = ScoredRows(predictions, y, weight, buckets).take(
            self._rng.random(len(y)) < self._chance
        )
        if self.kept is not None:
            new = ScoredRows(*map(np.concatenate, zip(self.kept, new, strict=True)))
        self.kept = new
        while len(self.kept.y) > self._most_kept:
            self.kept = self.kept.take(self._rng.random(len(self.kept.y)) < 0.5)
            self._chance /= 2

    def scores(self) -> dict[str, Score]:
        if self.kept is None:
            return {}
        used = np.flatnonzero(self._sums[0]["weight"])
        times = np.ones((1 + _RESAMPLES, _BUCKETS))  # the first line is the rows as they are
        times[1:, used] = np.random.default_rng(0).multinomial(
            len(used), np.full(len(used), 1 / len(used)), _RESAMPLES
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            drawn = _metrics(
                self.task, {name: times @ each for name, each in self._sums[0].items()}
            )
            trivial = _metrics(
                self.task, {name: each.sum() for name, each in self._sums[1].items()}
            )
            if isinstance(self.task, Classification) and self.task.n_outputs == 1:
                area, n = _roc_auc(self.kept), max(100, _RESAMPLED_CELLS // len(self.kept.y))
                drawn["roc_auc"] = np.array([area(each) for each in times[: n + 1]])
                trivial["roc_auc"] = 0.5
        return {
            name: _score(each, float(trivial[name]))
            for name, each in drawn.items()
            if np.isfinite(each[0]) and np.isfinite(trivial[name])
        }

    def lift(self) -> list[dict[str, Any]]:
        """Describe each tenth of the rows, likeliest first, for the positive or rarest class."""
        task, kept = self.task, self.kept
        if not isinstance(task, Classification) or kept is None:
            return []
        usual = 1 if task.n_outputs == 1 else int(np.argmin(task.baseline))
        about = usual if task.positive is None else task.positive
        is_hit = kept.y[:, about] == 1 if task.multilabel else kept.y == about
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


def _score(drawn: Floats, baseline: float) -> Score:
    low, high = np.quantile(drawn[np.isfinite(drawn)], [0.025, 0.975]).tolist()
    return Score(float(drawn[0]), low, high, baseline)


def describe_baseline(task: Task) -> str:
    if isinstance(task, Ranking):
        return "a random order"
    if isinstance(task, Classification):
        return "the training rows' class shares"
    middle = {"absolute_error": "median", "quantile": "quantile"}.get(task.loss, "mean")
    return f"the training rows' {middle}"


def _terms(task: Task, predictions: Floats, y: Array, query: Ints | None) -> Sums:
    """Return the per-row terms whose weighted sums the metrics need."""
    if isinstance(task, Classification):
        decided = task.decide_encoded(predictions)
        found = {
            "log_loss": metrics.log_losses(predictions, y),
            "accuracy": (decided == y).reshape(len(y), -1).mean(axis=1),
        }
        if task.positive is not None:
            said, truth = decided == task.positive, y == task.positive
            found |= {"_said": said, "_true": truth, "_hit": said & truth}
        return found
    assert isinstance(task, Regression)
    y = task.decode(y)
    if query is not None:
        each = metrics.query_ndcgs(predictions[:, 0], y[:, 0], query, 10)[query]
        share = ~np.isnan(each) / np.bincount(query)[query]
        return {"_ndcg": np.nan_to_num(each) * share, "_queries": share}
    found = {}
    if task.loss == "quantile":
        found["pinball"] = metrics.pinball_losses(predictions, y, task.quantile).mean(axis=1)
    if task.loss == "poisson":
        found["deviance"] = metrics.poisson_deviances(predictions, y).mean(axis=1)
    errors, centred = predictions - y, y - task.baseline
    found |= {"rmse": (errors**2).mean(axis=1), "mae": np.abs(errors).mean(axis=1)}
    for i in range(task.n_outputs):
        found |= {
            f"_error{i}": errors[:, i] ** 2,
            f"_y{i}": centred[:, i],
            f"_square{i}": centred[:, i] ** 2,
        }
    return found


def _metrics(task: Task, sums: Sums) -> Sums:
    means = {name: each / sums["weight"] for name, each in sums.items() if name != "weight"}
    found = {name: each for name, each in means.items() if not name.startswith("_")}
    if "_hit" in means:
        found["precision"] = np.nan_to_num(means["_hit"] / means["_said"])
        found["recall"] = means["_hit"] / means["_true"]
    if "_ndcg" in means:
        found["ndcg@10"] = means["_ndcg"] / means["_queries"]
    if "rmse" in means:
        unexplained = [
            means[f"_error{i}"] / (means[f"_square{i}"] - means[f"_y{i}"] ** 2)
            for i in range(task.n_outputs)
        ]
        found |= {"rmse": np.sqrt(means["rmse"]), "r2": 1 - np.mean(unexplained, axis=0)}
    return found


def _roc_auc(kept: ScoredRows) -> Callable[[Floats], float]:
    """Return the AUC as a function of how often each bucket is drawn, sorting the rows once."""
    ranks = np.unique(kept.predictions[:, 1], return_inverse=True)[1]

    def area(times: Floats) -> float:
        weight = kept.weight * times[kept.buckets]
        positives = np.bincount(ranks, weight * (kept.y == 1))
        negatives = np.bincount(ranks, weight) - positives
        below = np.cumsum(negatives) - negatives / 2
        return float(positives @ below / (positives.sum() * negatives.sum()))

    return area
