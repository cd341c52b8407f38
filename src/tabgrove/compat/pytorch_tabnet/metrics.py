"""Metrics for `eval_metric`, by name or as subclasses of `Metric`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn import metrics
from torch import Tensor

from tabgrove.arrays import Floats
from tabgrove.errors import InputError

__all__ = [
    "AUC", "MAE", "MSE", "RMSE", "RMSLE", "Accuracy", "BalancedAccuracy", "LogLoss", "Metric",
    "MetricContainer", "UnsupMetricContainer", "UnsupervisedLoss", "UnsupervisedLossNumpy",
    "UnsupervisedMetric", "UnsupervisedNumpyMetric", "check_metrics",
]  # fmt: skip


class Metric:
    """A subclass sets `_name` and `_maximize`, and is called with the truth and the scores."""

    _name: str
    _maximize: bool

    def __call__(self, y_true: Any, y_score: Any) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(y_true, y_score).")

    @classmethod
    def get_metrics_by_names(cls, names: Sequence[str]) -> list["Metric"]:
        return [resolve(name) for name in names]


class _BuiltIn(Metric):
    _function: ClassVar[Callable[[Any, Any], Any]]

    def __call__(self, y_true: Any, y_score: Any) -> float:
        return float(type(self)._function(y_true, y_score))


def _metric(title: str, name: str, maximize: bool, function: Callable[[Any, Any], Any]) -> Any:
    members = {"_name": name, "_maximize": maximize, "_function": function, "__module__": __name__}
    return type(title, (_BuiltIn,), members)


AUC = _metric("AUC", "auc", True, lambda y, p: metrics.roc_auc_score(y, p[:, 1]))
Accuracy = _metric("Accuracy", "accuracy", True, lambda y, p: np.mean(y == p.argmax(1)))
BalancedAccuracy = _metric(
    "BalancedAccuracy",
    "balanced_accuracy",
    True,
    lambda y, p: metrics.balanced_accuracy_score(y, p.argmax(1)),
)
LogLoss = _metric(
    "LogLoss", "logloss", False, lambda y, p: metrics.log_loss(y, p, labels=range(p.shape[1]))
)
MAE = _metric("MAE", "mae", False, metrics.mean_absolute_error)
MSE = _metric("MSE", "mse", False, metrics.mean_squared_error)
RMSE = _metric("RMSE", "rmse", False, lambda y, p: metrics.mean_squared_error(y, p) ** 0.5)
RMSLE = _metric(
    "RMSLE", "rmsle", False, lambda y, p: metrics.mean_squared_log_error(y, p.clip(0)) ** 0.5
)


def UnsupervisedLoss(y_pred: Tensor, embedded_x: Tensor, obf_vars: Tensor) -> Tensor:
    """The squared error of hidden features over their variance; a constant one counts as it is."""
    variance = embedded_x.var(dim=0, correction=int(len(embedded_x) > 1))
    errors = (y_pred - embedded_x).square() * obf_vars / variance.where(variance > 1e-8, 1)
    return (errors.sum(1) / obf_vars.sum(1).clamp(min=1)).mean()


def UnsupervisedLossNumpy(y_pred: Floats, embedded_x: Floats, obf_vars: Floats) -> float:
    return float(UnsupervisedLoss(*map(torch.as_tensor, (y_pred, embedded_x, obf_vars))))


class UnsupervisedMetric(_BuiltIn):
    """It takes tensors or arrays."""

    _name, _maximize = "unsup_loss", False

    def __call__(self, y_pred: Any, embedded_x: Any, obf_vars: Any) -> float:  # type: ignore[override]
        return UnsupervisedLossNumpy(y_pred, embedded_x, obf_vars)


class UnsupervisedNumpyMetric(UnsupervisedMetric, _BuiltIn):
    _name = "unsup_loss_numpy"


@dataclass
class _Container:
    metric_names: Sequence[Any]  # or the metrics themselves
    prefix: str = ""

    def __post_init__(self) -> None:
        self.metrics = [resolve(each) for each in self.metric_names]
        self.names = [self.prefix + metric._name for metric in self.metrics]

    def _logs(self, measure: Callable[[Any], Any]) -> dict[str, float]:
        return dict(zip(self.names, map(float, map(measure, self.metrics)), strict=True))


class MetricContainer(_Container):
    """Measures several metrics. For a list of tasks' scores, each is the mean over the tasks."""

    def __call__(self, y_true: Any, y_pred: Any) -> dict[str, float]:
        has_tasks = isinstance(y_pred, list)
        pairs = list(zip(y_true.T, y_pred, strict=True)) if has_tasks else [(y_true, y_pred)]
        return self._logs(lambda metric: np.mean([metric(*pair) for pair in pairs]))


class UnsupMetricContainer(_Container):
    def __call__(self, y_pred: Any, embedded_x: Any, obf_vars: Any) -> dict[str, float]:
        return self._logs(lambda metric: metric(y_pred, embedded_x, obf_vars))


def check_metrics(metrics: Sequence[Any]) -> list[str]:
    return [resolve(each)._name for each in metrics]


def resolve(given: Any) -> Metric:
    """From a name, a subclass or an instance. A user's subclass is found by its name too."""
    if isinstance(given, Metric):
        return given
    if isinstance(given, type) and issubclass(given, Metric):
        return given()
    kinds = [*_BuiltIn.__subclasses__(), *(k for k in Metric.__subclasses__() if k is not _BuiltIn)]
    known = {metric._name: metric for metric in (kind() for kind in kinds)}
    if not isinstance(given, str) or given not in known:
        raise InputError(f"eval_metric has {given!r}. Give a Metric, or one of {sorted(known)}.")
    return known[given]
