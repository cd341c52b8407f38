"""One call of `fit`, in the terms of tabgrove's training loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Arrays, Floats
from tabgrove.compat.pytorch_tabnet.callbacks import (
    Callback,
    CallbackContainer,
    History,
    LRSchedulerCallback,
)
from tabgrove.neural import loop
from tabgrove.neural.torch.devices import serial_torch
from tabgrove.neural.torch.torch_learner import arrays_of, load_arrays
from tabgrove.runtime.clock import Deadline
from tabgrove.runtime.messages import tell
from tabgrove.runtime.threads import count_threads, thread_budget


@dataclass
class Session:
    """It is the loop's learner and its validation. The model takes each step, as it may be told."""

    model: Any  # its schedule is among its attributes, where callbacks may change it
    rows: Sequence[Tensor]  # the inputs, and any targets
    chances: Floats | None  # of drawing each row, with replacement
    evaluate: Callable[[], dict[str, float]]
    maximize: bool
    callbacks: Sequence[Callback]
    logs: dict[str, float] = field(default_factory=dict)

    def run(self) -> None:
        model = self.model
        self.rng, self.epoch = np.random.default_rng(model.seed), 0
        model.history, model._stop_training = History(), False
        model._set_optimizer()
        self.hooks = CallbackContainer([*self._scheduler(), *self.callbacks])
        self.hooks.set_trainer(model)
        self.hooks.on_train_begin()
        with thread_budget(count_threads(None)), serial_torch():
            stopping = loop.Stopping(model.max_epochs, model.patience or None)
            weights, best = loop.train(
                self, stopping, validate=self._score, wants_to_stop=self._end_epoch
            )
            load_arrays(model.network.eval(), weights)
        if self.logs and model.patience:
            model.best_epoch = best - 1
            model.best_cost = model.history[model.early_stopping_metric][best - 1]
        self.hooks.on_train_end()

    @torch.enable_grad()
    def run_epoch(self, deadline: Deadline) -> float:
        self.hooks.on_epoch_begin(self.epoch)
        self.epoch += 1
        self.model.network.train()
        total = n_rows = 0.0
        for number, part in enumerate(self._batches()):
            self.hooks.on_batch_begin(number)
            logs = self.model._train_batch(*(each.index_select(0, part) for each in self.rows))
            self.hooks.on_batch_end(number, logs)
            total, n_rows = total + float(logs["loss"]) * len(part), n_rows + len(part)
        return total / n_rows

    def weights(self) -> Arrays:
        return arrays_of(self.model.network)

    def _scheduler(self) -> list[Callback]:
        model, options = self.model, dict(self.model.scheduler_params)
        if model.scheduler_fn is None:
            return []
        by_batch, metric = options.pop("is_batch_level", False), model.early_stopping_metric
        return [
            LRSchedulerCallback(model.scheduler_fn, model._optimizer, options, metric, by_batch)
        ]

    def _batches(self) -> list[Tensor]:
        n_rows, size = len(self.rows[0]), self.model.batch_size
        if self.chances is None:
            order = self.rng.permutation(n_rows)
        else:
            order = self.rng.choice(n_rows, n_rows, p=self.chances)
        parts = list(torch.from_numpy(order).to(self.rows[0].device).split(size))
        if len(parts) > 1 and len(parts[-1]) < (size if self.model.drop_last else 2):
            parts.pop()
        return parts

    def _score(self, _: Arrays) -> loop.Scores:
        """Score the latest weights, which the network holds. NaN makes the loop keep them."""
        self.model.network.eval()
        self.logs = self.evaluate() if self.epoch else {}
        if not (self.logs and self.model.patience):
            return loop.Scores(math.nan)
        value = self.logs[self.model.early_stopping_metric]
        return loop.Scores(value if self.maximize else -value)

    def _end_epoch(self, epoch: loop.Epoch, _: Arrays) -> bool:
        model, number = self.model, epoch.number - 1
        logs = {"loss": epoch.train_loss, "lr": model._optimizer.param_groups[-1]["lr"]} | self.logs
        for name, value in logs.items():
            model.history.setdefault(name, []).append(value)
        if model.verbose and number % model.verbose == 0:
            shown = " | ".join(f"{name}: {value:.5g}" for name, value in logs.items())
            tell(f"epoch {number} | {shown}")
        self.hooks.on_epoch_end(number, logs)
        return bool(model._stop_training)
