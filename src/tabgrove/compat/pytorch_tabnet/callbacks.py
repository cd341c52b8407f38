"""Hooks into training. Setting `self.trainer._stop_training` ends it after the epoch."""

from typing import Any

__all__ = ["Callback", "History"]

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
