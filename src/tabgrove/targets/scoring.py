"""Scoring held-out predictions with the task's own loss or one of scikit-learn's scorers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from tabgrove.arrays import Floats
from tabgrove.errors import InputError, NoSkillWarning, warn
from tabgrove.losses.links import Link
from tabgrove.losses.ranking import ndcg
from tabgrove.storage.state import State
from tabgrove.targets.naive import Forecasts
from tabgrove.targets.samples import Sample
from tabgrove.targets.scorers import with_scorer
from tabgrove.targets.tasks import Classification, Ranking, Regression, Task
from tabgrove.targets.wild import tamed

_LEAST_SKILL = 0.002  # the share by which a model must beat its baseline
_FEW_HELD_OUT, _DOUBTED_ROWS = 60, 0.25
_CONSTANT = "a constant"


class RawScoring(ABC):
    """A way to score that reads raw outputs, where scikit-learn's scorers ask an estimator."""

    @abstractmethod
    def on(self, task: Task, sample: Sample) -> Callable[[Floats], float]: ...


def make_score(
    scoring: Any, task: Task, sample: Sample, setting: str = "scoring"
) -> Callable[[Floats], float]:
    """Return a function that scores the sample's raw outputs. Higher is better; NaN is none."""
    if isinstance(scoring, RawScoring):
        return scoring.on(task, sample)
    if isinstance(task, Ranking) and (scoring is None or str(scoring).startswith("ndcg")):
        top, query = _ndcg_cutoff(scoring, setting), sample.query
        assert query is not None
        relevance = task.decode(sample.y)[:, 0]
        return lambda raw: ndcg(raw[:, 0], relevance, query, top, sample.weight)
    # scikit-learn's log loss would refuse a fold that lacks a rare class.
    if scoring is None or (scoring == "neg_log_loss" and isinstance(task, Classification)):
        error = task.error_of_raw(sample)
        return lambda raw: -error(raw)
    if isinstance(scoring, str) and scoring not in get_scorer_names():
        raise InputError(
            f"{setting}={scoring!r} is unknown. sklearn.metrics.get_scorer_names() lists the names."
        )
    return with_scorer(scoring, task, sample, setting)


def make_stopping_score(scoring: Any, task: Task, sample: Sample) -> Callable[[Floats], float]:
    """Return `make_score`'s function, but with smoothed labels if there are only a few.

    A few easy rows would reward a model for growing ever more certain, and new rows would not.
    """
    score = make_score(scoring, task, sample)
    if scoring is None and isinstance(task, Classification) and len(sample) < _FEW_HELD_OUT:
        return partial(
            _smoothed, score, task.loss.link, _DOUBTED_ROWS / (len(sample) + _DOUBTED_ROWS)
        )
    return score


def _smoothed(score: Callable[[Floats], float], link: Link, doubt: float, raw: Floats) -> float:
    """Mix in the score that labels drawn at random would give."""
    chances = link.log_probabilities(raw)
    return (1 - doubt) * score(raw) + doubt * float(chances.mean(dtype=np.float64))


def held_out_score(task: Task, raw: Floats, sample: Sample, forecasts: Forecasts) -> State:
    """Describe the task's own loss beside the best baseline's, to keep with the model.

    The `forecasts` are for all the rows of the sample's table.
    """
    if len(sample) == 0:
        return {}
    if isinstance(task, Ranking):
        score = make_score(None, task, sample)
        name, value, baselines = "NDCG", score(raw), {_CONSTANT: score(np.zeros_like(raw))}
    else:
        name, value = task.loss.title, task.error(task.respond(raw), sample)
        baselines = {_CONSTANT: task.error(np.tile(task.baseline, (len(sample), 1)), sample)}
        baselines |= {key: task.error(each[sample.rows], sample) for key, each in forecasts.items()}
    best = min(baselines, key=baselines.__getitem__)
    found = {"metric": name, "value": value, "baseline": baselines[best], "rows": len(sample)}
    if isinstance(task, Regression) and (usual := tamed(task, sample.y)) is not sample.y:
        found["of_wild_targets"] = task.error(task.decode(usual), sample)  # no model lowers this
    return found | {"baseline_name": best}


def warn_of_no_skill(score: State, *, was_timed: bool) -> None:
    """Warn if what `held_out_score` found is no better than its baseline."""
    if not score or not (score["baseline"] > 0 or score["baseline_name"] != _CONSTANT):
        return
    margin = _LEAST_SKILL * (score["baseline"] - score.get("of_wild_targets", 0))
    gain = score["value"] - score["baseline"]
    if (gain if score["metric"] == "NDCG" else -gain) < margin:
        remedy = "Check that the target and the columns belong to the same rows, or add columns"
        if score["baseline_name"] != _CONSTANT:
            remedy = "Use that as the forecast, or give the model earlier values as columns"
        warn(
            f"The model is no better than {score['baseline_name']}: on held-out rows its "
            f"{score['metric']} is {score['value']:.4g}, against {score['baseline']:.4g}. "
            f"{remedy}{' or time' if was_timed and score['baseline_name'] == _CONSTANT else ''}.",
            NoSkillWarning,
        )


def _ndcg_cutoff(scoring: Any, setting: str) -> int | None:
    if scoring in (None, "ndcg"):
        return None
    cutoff = str(scoring).removeprefix("ndcg@")
    if not cutoff.isdecimal() or int(cutoff) == 0:
        raise InputError(
            f"{setting}={scoring!r} is unknown. Write 'ndcg', or for instance 'ndcg@10'."
        )
    return int(cutoff)
