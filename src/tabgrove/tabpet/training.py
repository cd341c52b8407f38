"""Tab-PET's settings with every "auto" resolved, and fitting one bag by them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tabgrove.arrays import Arrays, Floats
from tabgrove.errors import InputError
from tabgrove.fitting.jobs import BagJob
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.fitting import train_bag
from tabgrove.neural.kernel_learner import MOST_PARTS
from tabgrove.neural.lookup import Lookups
from tabgrove.neural.loop import Learner
from tabgrove.neural.settings import Rates, Schedule
from tabgrove.runtime.memory import require_memory
from tabgrove.runtime.products import LANES
from tabgrove.tabpet.design import Design
from tabgrove.tabpet.model import TabPETModel
from tabgrove.tabpet.settings import TabPETSettings
from tabgrove.tabpet.steps import TabPETLearner
from tabgrove.tabpet.weights import initial_weights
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
        is_straight = name.endswith("steps") and self.number_embedding != "piecewise"
        if is_straight or name.endswith(("start", "knots", "references")):
            return Rates(0.0)
        rate = self.learning_rate * (self.token_rate if name.startswith("tokens") else 1)
        return Rates(rate, self.weight_decay if name.endswith("weight") else 0.0)

    def fit(
        self, encodings: Floats, side_by_side: int, alpha: float, job: BagJob[TabPETModel]
    ) -> TabPETModel:
        earlier = job.previous
        rows = BagRows.of(self, job, earlier.encoder if earlier else None)
        encoder, inputs = rows.encoder, rows.train.inputs
        design = (
            earlier.design if earlier else self._design(encoder, inputs, alpha * encodings, job)
        )
        if self.device in ("auto", "cpu"):
            n_rows = min(self.batch_size, len(inputs))
            if self.trains_in_kernels and self.backbone != "saint":
                n_rows = min(n_rows, MOST_PARTS * LANES)
            needed = side_by_side * n_rows * design.bytes_per_row(fused=self.fused)
            require_memory(needed, "A training step", "Lower batch_size, width or n_blocks.")
        start = (
            earlier.arrays if earlier else initial_weights(design, rows.best_constant(), rows.rng)
        )
        if not earlier and (n_references := len(start["references"])):
            start["references"] = encoder.transform(made_up_rows(job.train, n_references, rows.rng))
        weights, epochs = train_bag(self, self._learner(rows, design, start), rows, job)
        return TabPETModel(encoder, design, weights, {"epochs": epochs})

    def _learner(self, rows: BagRows, design: Design, start: Arrays) -> Learner:
        given = self, rows, design, start, (float(self.attention_dropout), float(self.dropout))
        if self.trains_in_kernels:
            return TabPETLearner(*given)
        from tabgrove.tabpet.autograd import torch_learner

        return torch_learner(*given)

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
