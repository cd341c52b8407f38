"""Scores for people: each with a bootstrap interval, beside that of a trivial baseline."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tabgrove.arrays import Floats, Ints
from tabgrove.core import metrics
from tabgrove.core.samples import Sample
from tabgrove.core.tasks import Classification, Ranking, Regression, Task

Metric = Callable[[Floats], float]  # of the rows' weights, so that resampling only reweights

_RESAMPLES = 400
_RESAMPLED_CELLS = 40_000_000  # large tables get fewer resamples, down to 100


@dataclass(frozen=True)
class Score:
    value: float
    low: float  # of a 95% interval
    high: float
    baseline: float


def scores_of(
    task: Task, predictions: Floats, sample: Sample, groups: Ints | None
) -> dict[str, Score]:
    """Rows are resampled by group or query where there is one, as those are not independent."""
    units = groups if groups is not None else sample.query
    units = np.arange(len(sample)) if units is None else np.unique(units, return_inverse=True)[1]
    n_units, weight = units.max() + 1, sample.weight.astype(np.float64)
    measured = _metrics(task, predictions, sample)
    trivial = _metrics(task, np.tile(task.baseline, (len(sample), 1)), sample)

    rng, draws = np.random.default_rng(0), []
    with np.errstate(invalid="ignore", divide="ignore"):
        for _ in range(int(np.clip(_RESAMPLED_CELLS // len(sample), 100, _RESAMPLES))):
            times = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)[units]
            draws.append([metric(weight * times) for metric in measured.values()])
        scores = {}
        for (name, metric), drawn in zip(measured.items(), np.transpose(draws), strict=True):
            if np.isfinite(value := metric(weight)):
                low, high = np.quantile(drawn[np.isfinite(drawn)], [0.025, 0.975]).tolist()
                scores[name] = Score(value, low, high, trivial[name](weight))
    return scores


def describe_baseline(task: Task) -> str:
    if isinstance(task, Ranking):
        return "a random order"
    if isinstance(task, Classification):
        return "the training rows' class shares"
    middle = {"absolute_error": "median", "quantile": "quantile"}.get(task.loss, "mean")
    return f"the training rows' {middle}"


def _metrics(task: Task, predictions: Floats, sample: Sample) -> dict[str, Metric]:
    if isinstance(task, Classification):
        decided = task.decide_encoded(predictions)
        right = (decided == sample.y).reshape(len(sample), -1)
        found = {
            "log_loss": _mean(metrics.log_losses(predictions, sample.y)),
            "accuracy": _mean(right.mean(axis=1)),
        }
        if task.n_outputs == 1:
            found["roc_auc"] = _roc_auc(predictions[:, 1], sample.y == 1)
        if task.positive is not None:
            said, truth = decided == task.positive, sample.y == task.positive
            found["precision"] = lambda w: _mean(truth)(w * said) if w @ said else 0.0
            found["recall"] = lambda w: _mean(said)(w * truth)
        return found
    assert isinstance(task, Regression)
    y = task.decode(sample.y)
    if sample.query is not None:
        each = metrics.query_ndcgs(predictions[:, 0], y[:, 0], sample.query, 10)[sample.query]
        share = ~np.isnan(each) / np.bincount(sample.query)[sample.query]
        return {"ndcg@10": lambda w: _mean(np.nan_to_num(each))(w * share)}
    squares, found = (predictions - y) ** 2, {}
    if task.loss == "quantile":
        found["pinball"] = _mean(metrics.pinball_losses(predictions, y, task.quantile).mean(axis=1))
    if task.loss == "poisson":
        found["deviance"] = _mean(metrics.poisson_deviances(predictions, y).mean(axis=1))
    return found | {
        "rmse": lambda w: float(np.sqrt((w @ squares).mean() / w.sum())),
        "mae": _mean(np.abs(predictions - y).mean(axis=1)),
        "r2": lambda w: float(np.mean(1 - (w @ squares) / (w @ (y - w @ y / w.sum()) ** 2))),
    }


def _mean(per_row: Floats) -> Metric:
    return lambda weight: float(weight @ per_row / weight.sum())


def _roc_auc(scores: Floats, positive: Floats) -> Metric:
    """Sorted once for all the resamples."""
    ranks = np.unique(scores, return_inverse=True)[1]

    def area(weight: Floats) -> float:
        positives = np.bincount(ranks, weight * positive)
        negatives = np.bincount(ranks, weight) - positives
        below = np.cumsum(negatives) - negatives / 2
        return float(positives @ below / (positives.sum() * negatives.sum()))

    return area
