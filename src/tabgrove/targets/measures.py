"""The scores that suit each task, as sums over rows and as functions of their order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tabgrove.arrays import Array, Floats, Ints
from tabgrove.losses.ranking import query_ndcgs
from tabgrove.targets.tasks import Classification, Regression, Task

Sums = dict[str, Any]  # a name that starts with an underscore is no score by itself


def has_total(task: Task) -> bool:
    return isinstance(task, Regression) and task.predicts_mean and task.n_outputs == 1


def terms_of(task: Task, predictions: Floats, y: Array, query: Ints | None) -> Sums:
    """Return the per-row terms whose weighted sums the scores need."""
    if isinstance(task, Classification):
        decided = task.decide_encoded(predictions)
        found = {
            "log_loss": task.loss.values(predictions, y),
            "accuracy": (decided == y).reshape(len(y), -1).mean(axis=1),
        }
        if task.positive is not None or task.n_outputs == 1:
            found |= terms_of_class(task, task.event, decided, y)
        if task.costs is not None:
            outputs = task.decided_outputs
            sides = [(task.is_of(each, decided), task.is_of(each, y)) for each in outputs]
            false_positive, false_negative = task.costs
            found["cost"] = sum(
                false_positive * (said & ~truth) + false_negative * (truth & ~said)
                for said, truth in sides
            )
        if task.n_outputs == 1:
            about = 1 if task.positive is None else task.positive
            found |= {"_actual": y == about, "_predicted": predictions[:, about]}
        return found
    assert isinstance(task, Regression)
    y = task.decode(y)
    if query is not None:
        each = query_ndcgs(predictions[:, 0], y[:, 0], query, 10)[query]
        share = ~np.isnan(each) / np.bincount(query)[query]
        return {"_ndcg": np.nan_to_num(each) * share, "_queries": share}
    found = {task.loss.score_name: task.loss.in_units(task.units).values(predictions, y)}
    if task.has_several_quantiles:
        return found | {
            "coverage": (predictions[:, 0] <= y[:, 0]) & (y[:, 0] <= predictions[:, -1])
        }
    errors, centred = predictions - y, y - task.baseline
    found.pop("mae", None)  # so that it keeps its place after the RMSE
    found |= {"rmse": (errors**2).mean(axis=1), "mae": np.abs(errors).mean(axis=1)}
    for i in range(task.n_outputs):
        found |= {
            f"_error{i}": errors[:, i] ** 2,
            f"_y{i}": centred[:, i],
            f"_square{i}": centred[:, i] ** 2,
        }
    return found | (
        {"_actual": y[:, 0], "_predicted": predictions[:, 0]} if has_total(task) else {}
    )


def terms_of_class(task: Classification, output: int, decided: Array, y: Array) -> Sums:
    said, truth = task.is_of(output, decided), task.is_of(output, y)
    return {"_said": said, "_true": truth, "_hit": said & truth}


def scores_from(task: Task, sums: Sums) -> Sums:
    means = {name: each / sums["weight"] for name, each in sums.items() if name != "weight"}
    found = {name: each for name, each in means.items() if not name.startswith("_")}
    if "_hit" in means:
        found["precision"] = np.nan_to_num(means["_hit"] / means["_said"])
        found["recall"] = means["_hit"] / means["_true"]
        found["alert_rate"] = means["_said"]
    if "_ndcg" in means:
        found["ndcg@10"] = means["_ndcg"] / means["_queries"]
    if "rmse" in means:
        unexplained = [
            means[f"_error{i}"] / (means[f"_square{i}"] - means[f"_y{i}"] ** 2)
            for i in range(task.n_outputs)
        ]
        found |= {"rmse": np.sqrt(means["rmse"]), "r2": 1 - np.mean(unexplained, axis=0)}
    return found


def gini_of(predictions: Floats, y: Array) -> Callable[[Floats], float]:
    """Return the normalised Gini index as a function of the rows' weights, sorting them once.

    It is the area between the Lorenz curve and the diagonal, over that of a perfect order. For a
    target of 0 and 1 that is twice the AUC, less 1.
    """
    by_model, by_truth = (np.unique(each, return_inverse=True)[1] for each in (predictions, y))

    def area(ranks: Ints, weight: Floats) -> np.float64:
        weights = np.bincount(ranks, weight)
        middles = np.cumsum(weights) - (weights + weights.sum()) / 2
        return np.float64((np.bincount(ranks, weight * y) * middles).sum())

    def gini(weight: Floats) -> float:
        is_constant = np.count_nonzero(np.bincount(by_truth, weight)) < 2
        return np.nan if is_constant else float(area(by_model, weight) / area(by_truth, weight))

    return gini
