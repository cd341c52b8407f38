"""Hooks into training. Setting `self.trainer._stop_training` ends it after the epoch."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

__all__ = ["Callback", "CallbackContainer", "EarlyStopping", "History", "LRSchedulerCallback"]

Logs = dict[str, float] | None


class Callback:
    """Override any of the hooks. `trainer` is the model."""

    def set_params(self, params: Any) -> None:
        self.params = params

    def set_trainer(self, model: Any) -> None:
        self.trainer = model

    def on_train_begin(self, logs: Logs = None) -> None: ...
    def on_train_end(self, logs: Logs = None) -> None: ...
    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None: ...
    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None: ...
    def on_batch_begin(self, batch: int, logs: Logs = None) -> None: ...
    def on_batch_end(self, batch: int, logs: Logs = None) -> None: ...


class History(dict[str, list[float]]):
    """One value per epoch for "loss", "lr" and each "<eval name>_<metric>"."""

    @property
    def history(self) -> dict[str, list[float]]:
        return self


@dataclass
class CallbackContainer:
    """Passes every hook on to its callbacks, in their order."""

    callbacks: list[Callback] = field(default_factory=list)

    def append(self, callback: Callback) -> None:
        self.callbacks.append(callback)

    def set_params(self, params: Any) -> None:
        self._tell("set_params", params)

    def set_trainer(self, trainer: Any) -> None:
        self.trainer = trainer
        self._tell("set_trainer", trainer)

    def on_train_begin(self, logs: Logs = None) -> None:
        self._tell("on_train_begin", {**(logs or {}), "start_time": time.time()})

    def on_train_end(self, logs: Logs = None) -> None:
        self._tell("on_train_end", logs or {})

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._tell("on_epoch_begin", epoch, logs or {})

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._tell("on_epoch_end", epoch, logs or {})

    def on_batch_begin(self, batch: int, logs: Logs = None) -> None:
        self._tell("on_batch_begin", batch, logs or {})

    def on_batch_end(self, batch: int, logs: Logs = None) -> None:
        self._tell("on_batch_end", batch, logs or {})

    def _tell(self, hook: str, *arguments: object) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(*arguments)


@dataclass
class EarlyStopping(Callback):
    """Stops after `patience` epochs without a gain of over `tol`, and restores the best weights."""

    early_stopping_metric: str
    is_maximize: bool
    tol: float = 0.0
    patience: int = 5

    def __post_init__(self) -> None:
        self.best_epoch = self.stopped_epoch = self.wait = 0
        self.best_loss = -math.inf if self.is_maximize else math.inf
        self.best_weights: dict[str, Tensor] | None = None

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if (value := (logs or {}).get(self.early_stopping_metric)) is None:
            return
        if (value - self.best_loss) * (1 if self.is_maximize else -1) > self.tol:
            self.best_epoch, self.best_loss, self.wait = epoch, value, 0
            self.best_weights = copy.deepcopy(self.trainer.network.state_dict())
        elif self.wait >= self.patience:
            self.stopped_epoch, self.trainer._stop_training = epoch, True
        self.wait += 1

    def on_train_end(self, logs: Logs = None) -> None:
        self.trainer.best_epoch, self.trainer.best_cost = self.best_epoch, self.best_loss
        if self.best_weights is not None:
            self.trainer.network.load_state_dict(self.best_weights)


@dataclass
class LRSchedulerCallback(Callback):
    """Steps one of torch's schedulers after each batch, or after each epoch that has the metric."""

    scheduler_fn: Callable[..., LRScheduler]
    optimizer: Optimizer
    scheduler_params: dict[str, Any]
    early_stopping_metric: str | None
    is_batch_level: bool = False

    def __post_init__(self) -> None:
        self.scheduler = self.scheduler_fn(self.optimizer, **self.scheduler_params)

    def on_batch_end(self, batch: int, logs: Logs = None) -> None:
        if self.is_batch_level:
            self.scheduler.step()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        value = (logs or {}).get(self.early_stopping_metric or "")
        if value is None or self.is_batch_level:
            return
        if isinstance(self.scheduler, ReduceLROnPlateau):
            self.scheduler.step(value)
        else:
            self.scheduler.step()
