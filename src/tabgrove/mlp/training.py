"""The MLP's settings with every "auto" resolved, and fitting one bag by them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from tabgrove.fitting.family import FitPlan
from tabgrove.fitting.jobs import BagJob
from tabgrove.mlp.layers import PackedMLP
from tabgrove.mlp.model import MLPModel
from tabgrove.mlp.settings import MLPSettings
from tabgrove.neural.batches import Batch
from tabgrove.neural.devices import serial_torch
from tabgrove.neural.fitting import BagRows, arrays_of, train_bag
from tabgrove.neural.losses import loss_for
from tabgrove.neural.settings import Schedule
from tabgrove.runtime.memory import keep_freed_memory

_EPOCHS_AVERAGED = 3
_RATE_MULTIPLES = {"embeddings": 0.4, "scales": 1.0, "weights": 1.0, "biases": 0.1}


@dataclass(frozen=True)
class Recipe(Schedule):
    n_members: int
    width: int
    n_layers: int
    number_width: int
    category_width: int
    dropout: float
    weight_decay: float

    adam_betas = (0.9, 0.95)

    @classmethod
    def of(cls, settings: MLPSettings, plan: FitPlan[MLPModel]) -> Self:
        n_rows, n_numbers = len(plan.train), len(plan.schema.layout.number_sources)
        automatic = {
            "n_members": 2 if n_rows < 10_000 else 1,
            "width": 128 if n_rows < 10_000 else 160,
            "number_width": 1 if n_numbers > 100 else 4 if n_rows < 10_000 else 8,
            "dropout": 0.15 if n_rows < 10_000 else 0.02,
            "weight_decay": 0.02 if n_rows < 10_000 else 0.01,
            "max_epochs": (200 if n_rows < 200_000 else 40) if plan.validated else 30,
            "patience": 16 if n_rows < 3000 else 10,
            "batch_size": 128 if n_rows < 3000 else 256 if n_rows < 10_000 else 512,
            "learning_rate": 0.06 if n_rows < 10_000 else 0.15,
        }
        return cls.resolve(settings, automatic)

    @serial_torch()
    def fit(self, job: BagJob[MLPModel]) -> MLPModel:
        keep_freed_memory()
        rows, loss = BagRows.of(self, job, job.previous), loss_for(job.task)
        options: Any = {"dropout": self.dropout, "fused": self.fused}
        if job.previous:
            network = PackedMLP.of(job.previous, rows.rng, **options).to(rows.device)
        else:
            widths = self.number_width, self.category_width
            sizes = [self.width] * self.n_layers + [job.task.n_outputs]
            lookups = rows.encoder.embedding_lookups(rows.inputs, *widths)
            network = PackedMLP(lookups, self.n_members, sizes, rows.rng, **options).to(rows.device)
            start = loss.best_constant(rows.batch, job.task.n_outputs)
            network.biases[-1].data += start[:, None].to(rows.device)

        def mean_loss(raw: Tensor, batch: Batch) -> Tensor:
            if (times := len(raw) // len(batch)) == 1:
                return loss(raw, batch)
            y = batch.y.repeat(times, *[1] * (batch.y.ndim - 1))
            return loss(raw, Batch((), y, batch.weight.repeat(times)))

        epochs = train_bag(
            self, network, rows, job, self._parameter_groups(network), loss=mean_loss,
            memory=_EPOCHS_AVERAGED,
        )  # fmt: skip
        table = np.array(network.embeddings.table().numpy(force=True))
        lookups = network.embeddings.lookups
        return MLPModel(rows.encoder, lookups, table, arrays_of(network), {"epochs": epochs})

    def _parameter_groups(self, network: PackedMLP) -> list[dict[str, Any]]:
        return [
            {
                "params": [
                    each for name, each in network.named_parameters() if name.startswith(part)
                ],
                "lr": self.learning_rate * multiple,
                "weight_decay": self.weight_decay * (part != "biases"),
            }
            for part, multiple in _RATE_MULTIPLES.items()
        ]
