"""One call of `fit`, in the terms of tabgrove's training loop."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tabgrove.arrays import Arrays, Floats
from tabgrove.compat.pytorch_tabnet.callbacks import Callback, History
from tabgrove.neural import loop
from tabgrove.neural.batches import Batch
from tabgrove.neural.devices import serial_torch
from tabgrove.neural.optimizers import QHAdam
from tabgrove.neural.torch_learner import TorchLearner, load_arrays
from tabgrove.runtime.threads import count_threads, thread_budget


@dataclass
class Session:
    """It is the loop's batches, optimiser, validation and callback at once."""

    model: Any
    network: nn.Module
    rows: Batch
    chances: Floats | None  # of drawing each row, with replacement
    loss: Callable[[Any, Batch], Tensor]
    evaluate: Callable[[], dict[str, float]]  # the last figure decides when to stop
    maximize: bool
    callbacks: Sequence[Callback]
    augmentations: Any
    logs: dict[str, float] = field(default_factory=dict)

    def run(self) -> None:
        model = self.model
        self.rng, self.epoch = np.random.default_rng(model.seed), 0
        self.optimizer = model._optimizer = _optimizer(model, list(self.network.parameters()))
        options = dict(model.scheduler_params)
        self.by_batch = options.pop("is_batch_level", False)
        self.scheduler = model.scheduler_fn and model.scheduler_fn(self.optimizer, **options)
        model.history, model._stop_training = History(), False
        if hasattr(self.augmentations, "_set_seed"):
            self.augmentations._set_seed()
        for callback in self.callbacks:
            callback.set_trainer(model)
        self._tell("on_train_begin", {})
        with thread_budget(count_threads(None)), serial_torch():
            learner = TorchLearner(self.network, self, self._loss, optimizer=self)
            stopping = loop.Stopping(model.max_epochs, model.patience or None)
            weights, best = loop.train(
                learner, stopping, validate=self._score, callbacks=[self._end_epoch]
            )
            load_arrays(self.network.eval(), weights)
        if self.logs and model.patience:
            model.best_epoch, name = best - 1, next(reversed(self.logs))
            model.best_cost = model.history[name][best - 1]
        self._tell("on_train_end", {})

    def __iter__(self) -> Iterator[Batch]:
        self._tell("on_epoch_begin", self.epoch, {})
        self.epoch += 1
        n_rows, size = len(self.rows), self.model.batch_size
        if self.chances is None:
            order = self.rng.permutation(n_rows)
        else:
            order = self.rng.choice(n_rows, n_rows, p=self.chances)
        parts = list(torch.from_numpy(order).to(self.rows.y.device).split(size))
        if len(parts) > 1 and len(parts[-1]) < (size if self.model.drop_last else 2):
            parts.pop()
        for number, part in enumerate(parts):
            batch = self.rows.take(part)
            if self.augmentations is not None:
                x, y = self.augmentations(batch.inputs[0], batch.y)
                x[:, self.model.cat_idxs] = x[:, self.model.cat_idxs].trunc()
                batch = Batch((x,), y, batch.weight)
            self._tell("on_batch_begin", number, {})
            yield batch
            if self.callbacks:
                self._tell(
                    "on_batch_end", number, {"batch_size": len(part), "loss": self.last.item()}
                )

    def zero_grad(self) -> None:
        self.optimizer.zero_grad()

    def step(self) -> None:
        if limit := self.model.clip_value:
            gradients = [each.grad for each in self.network.parameters() if each.grad is not None]
            size = torch.cat([each.reshape(-1) for each in gradients]).norm()
            torch._foreach_mul_(gradients, (limit / (size + 1e-6)).clamp(max=1))
        self.optimizer.step()
        if self.scheduler and self.by_batch:
            self.scheduler.step()

    def _loss(self, outputs: Any, batch: Batch) -> Tensor:
        self.last = self.loss(outputs, batch)
        return self.last

    def _score(self, _: Arrays) -> float:
        """Score the latest weights, which the network holds. NaN makes the loop keep them."""
        self.network.eval()
        self.logs = self.evaluate() if self.epoch else {}
        if not (self.logs and self.model.patience):
            return math.nan
        return next(reversed(self.logs.values())) * (1 if self.maximize else -1)

    def _end_epoch(self, epoch: loop.Epoch) -> bool:
        if epoch.number == 0:
            return False
        model, number = self.model, epoch.number - 1
        logs = {"loss": epoch.train_loss, "lr": self.optimizer.param_groups[-1]["lr"]} | self.logs
        for name, value in logs.items():
            model.history.setdefault(name, []).append(value)
        if model.verbose and number % model.verbose == 0:
            shown = " | ".join(f"{name}: {value:.5g}" for name, value in logs.items())
            print(f"epoch {number} | {shown}", file=sys.stderr)
        if self.scheduler and not self.by_batch:
            if isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
                self.scheduler.step(next(reversed(self.logs.values()), epoch.train_loss))
            else:
                self.scheduler.step()
        self._tell("on_epoch_end", number, logs)
        return bool(model._stop_training)

    def _tell(self, hook: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(*arguments)


def _optimizer(model: Any, parameters: list[nn.Parameter]) -> Any:
    """Plain Adam runs on our kernel. torch's schedulers need one of its own optimisers."""
    options = dict(model.optimizer_params)
    if model.optimizer_fn is torch.optim.Adam and set(options) == {"lr"} and not model.scheduler_fn:
        return QHAdam([{"params": parameters, **options}])
    return model.optimizer_fn(parameters, **options)
