"""Tab-PET's settings with every "auto" resolved, and fitting one bag by them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from tabgrove.arrays import Floats
from tabgrove.errors import InputError
from tabgrove.fitting.jobs import BagJob
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.fitting import train_bag
from tabgrove.neural.lookup import Lookups
from tabgrove.neural.settings import Rates, Schedule
from tabgrove.neural.torch.devices import resolve_device, serial_torch
from tabgrove.neural.torch.learners import learner_of_bag, loss_of_bag
from tabgrove.neural.torch.torch_learner import load_arrays
from tabgrove.runtime.memory import require_memory
from tabgrove.tabpet.backbones import Transformer
from tabgrove.tabpet.design import Design
from tabgrove.tabpet.model import TabPETModel, rows_at_once
from tabgrove.tabpet.settings import TabPETSettings
from tabgrove.targets.made_up import made_up_rows

_WIDE = 200  # columns


@dataclass(frozen=True)
class Recipe(Schedule):
    backbone: str
    width: int
    n_blocks: int
    n_heads: int
    number_embedding: str
    encoding: str | None
    attention_dropout: float
    dropout: float
    token_rate: float
    weight_decay: float

    epochs_averaged = 3

    @classmethod
    def of(cls, settings: TabPETSettings, n_rows: int, n_columns: int, validated: bool) -> Self:
        if settings.width % settings.n_heads:
            raise InputError(
                f"width must be a multiple of n_heads, {settings.n_heads}; got {settings.width}."
            )
        batch_size = 128 if n_rows < 3000 else 256
        automatic = {
            # One block has only CLS's query, so its cost is linear in the columns, not quadratic.
            "n_blocks": 2 if n_columns <= _WIDE else 1,
            "number_embedding": "mlp" if settings.backbone == "saint" else "piecewise",
            "max_epochs": (80 if n_rows < 30_000 else 30) if validated else 25,
            "patience": 10 if n_rows < 3000 else 6,
            "batch_size": batch_size if n_columns <= _WIDE else 32,
            "learning_rate": 0.005,
        }
        return cls.resolve(settings, automatic)

    def rates(self, name: str) -> Rates:
        rate = self.learning_rate * (self.token_rate if name.startswith("tokens") else 1)
        return Rates(rate, self.weight_decay if name.endswith("weight") else 0.0)

    @serial_torch()
    def fit(
        self, encodings: Floats, side_by_side: int, alpha: float, job: BagJob[TabPETModel]
    ) -> TabPETModel:
        start, rows = (
            job.previous,
            BagRows.of(self, job, job.previous.encoder if job.previous else None),
        )
        encoder, inputs, device, rng = (
            rows.encoder,
            rows.train.inputs,
            resolve_device(self.device),
            rows.rng,
        )
        design = start.design if start else self._design(encoder, inputs, alpha * encodings, job)
        fused = self.fused and device.type == "cpu"
        if device.type == "cpu":
            needed = (
                side_by_side * min(self.batch_size, len(inputs)) * design.bytes_per_row(fused=fused)
            )
            require_memory(needed, "A training step", "Lower batch_size, width or n_blocks.")
        network = Transformer(
            design,
            job.task.n_outputs,
            rng,
            attention_dropout=self.attention_dropout,
            dropout=self.dropout,
            fused=self.fused,
        )
        if start:
            load_arrays(network, start.arrays)
        else:
            network.head.bias.data.copy_(torch.from_numpy(rows.best_constant()))
            if len(network.references):
                references = made_up_rows(job.train, len(network.references), rng)
                network.references.copy_(torch.from_numpy(encoder.transform(references)))

        learner = learner_of_bag(self, network, rows, loss_of_bag(self, rows))
        learner.rows_at_once = rows_at_once(
            design, fused=fused, on_gpu=self.fused_gpu and device.type == "cuda"
        )
        weights, epochs = train_bag(self, learner, rows, job)
        return TabPETModel(encoder, design, weights, {"epochs": epochs})

    def _design(
        self, encoder: InputEncoder, inputs: Floats, encodings: Floats, job: BagJob[TabPETModel]
    ) -> Design:
        lookups = Lookups.fit(encoder, inputs, 1, 1)
        return Design(
            self.backbone, int(self.width), int(self.n_blocks), int(self.n_heads),
            self.number_embedding, lookups.n_levels, lookups.ranges,
            encoder.sources(job.train.table.layout).astype(np.int64), encodings.astype(np.float32),
            self.encoding == "learned",
        )  # fmt: skip
