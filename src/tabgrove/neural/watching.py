"""What a user can watch while a network trains: further metrics, and each epoch as it ends."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from tabgrove.arrays import Arrays, Floats
from tabgrove.rules import Rule
from tabgrove.targets.samples import Sample
from tabgrove.targets.scoring import make_score
from tabgrove.targets.tasks import Task

Metrics: TypeAlias = Sequence[str] | Mapping[str, str | Callable[..., float]]


def _are_metrics(given: object) -> bool:
    return isinstance(given, list | tuple | Mapping) and all(
        isinstance(name, str) and name not in ("loss", "score") for name in given
    )


METRICS = Rule(
    "a list of scorers' names, or a dict of scorers with names other than 'loss' and 'score'",
    _are_metrics,
)


def metric_columns(
    metrics: Metrics | None, task: Task, sample: Sample, prefix: str
) -> dict[str, Callable[[Floats], float]]:
    """Return, for each metric's column of the history, what scores the sample's raw outputs."""
    named = metrics if isinstance(metrics, Mapping) else {name: name for name in metrics or ()}
    return {
        f"{prefix}_{name}": make_score(scorer, task, sample, setting="metrics")
        for name, scorer in named.items()
    }


@dataclass(frozen=True)
class EpochReport:
    """What a callback learns of an epoch that has just ended.

    Attributes
    ----------
    bag : int
    refit : bool
        Whether the bag is being trained again, on all rows.
    epoch : int
        Counted from 1.
    train_loss : float
    val_score : float
        Higher is better. It is NaN without held-out rows.
    metrics : dict
        The further columns of `history_`: those of `metrics`, and a scheduled learning rate.
    weights : dict
        A copy of the arrays that were validated, by name.

    Examples
    --------
    >>> from tabgrove import MLPRegressor
    >>> from tabgrove.datasets import make_grouped
    >>> X, y, _ = make_grouped(2, 500, n_columns=4, random_state=0)
    >>> model = MLPRegressor(n_bags=1, callbacks=[lambda report: report.epoch == 2])
    >>> int(model.fit(X, y).history_["step"].max())
    2
    """

    bag: int
    refit: bool
    epoch: int
    train_loss: float
    val_score: float
    metrics: Mapping[str, float]
    weights: Arrays


Callback: TypeAlias = Callable[[EpochReport], bool | None]


class Callbacks:
    """A fit's callbacks. Bags train side by side, but call them one at a time."""

    def __init__(self, functions: Sequence[Callback]) -> None:
        self._functions, self._lock = functions, threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._functions)

    def want_to_stop(self, report: EpochReport) -> bool:
        with self._lock:
            answers = [function(report) for function in self._functions]
        return True in answers

    def __reduce__(self) -> tuple[type[Self], tuple[Sequence[Callback]]]:
        """Leave the lock behind when a bag goes to a cluster."""
        return type(self), (self._functions,)
