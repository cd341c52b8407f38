"""What the families that train by gradient share. Importing this does not import torch."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from tabgrove.errors import InputError, require_torch
from tabgrove.fitting.family import Family
from tabgrove.fitting.options import FitOptions
from tabgrove.fitting.validation import Validation
from tabgrove.neural.model import Net
from tabgrove.neural.settings import TrainingSettings, needing_torch
from tabgrove.runtime import cluster
from tabgrove.runtime.clock import Deadline
from tabgrove.storage.checkpoints import Checkpoint

if TYPE_CHECKING:
    from torch import nn

_MOST_TORCH_THREADS = 4  # more only queue for Python's lock, which torch's small calls need


class NeuralFamily(Family[Net]):
    settings: TrainingSettings
    stops_early: ClassVar[bool] = True

    @abstractmethod
    def torch_module(self, model: Net, n_columns: int) -> nn.Module:
        """Return a copy of one bag as a torch network."""

    def needs_torch(self) -> bool:
        return needing_torch(self.settings) is not None

    def trains_on_gpu(self) -> bool:
        return self.settings.device.startswith("cuda")

    def has_own_loss(self) -> bool:
        return self.settings.loss_fn is not None

    def start_device(self) -> None:
        if not self.needs_torch():
            return
        require_torch(f"Training with {needing_torch(self.settings)}")
        from tabgrove.neural.torch import devices, graphs

        if self.settings.fused_gpu and self.trains_on_gpu():
            graphs.require_new_torch()
        device = devices.resolve_device(self.settings.device)
        if device.type == "cuda" and not self.settings.data_parallel:  # then a rank picks its own
            devices.start_cuda(device)

    def prepare(self, options: FitOptions) -> None:
        if not (self.trains_on_gpu() and (options.cluster or cluster.current())):
            self.start_device()
        elif self.settings.device.partition(":")[2] not in ("", "0"):
            raise InputError(
                f"device={self.settings.device!r} names one GPU, but a cluster spreads the bags "
                "over all of its own. Use device='cuda'."
            )
        is_one = options.n_bags in ("auto", 1) and not (options.checkpoint or options.cluster)
        if self.settings.data_parallel and not is_one:
            raise InputError(
                "data_parallel trains one network. Leave out n_bags, checkpoint and cluster."
            )

    def start_clock(self, time_limit: float | None) -> Deadline:
        if not self.settings.data_parallel:
            return super().start_clock(time_limit)
        from tabgrove.neural.torch import parallel

        parallel.join(on_gpu=self.trains_on_gpu())
        return Deadline.after(time_limit, parallel.Agreement({}))

    def most_threads(self) -> int | None:
        replays = self.settings.fused_gpu and self.trains_on_gpu()  # with few calls to a step
        return _MOST_TORCH_THREADS if self.needs_torch() and not replays else None

    def adjust_folds(self, validation: Validation, n_rows: int, memory: Checkpoint) -> Validation:
        one_bag = replace(validation, n_bags=1, bags_are_free=False)
        return one_bag if self.settings.data_parallel else validation
