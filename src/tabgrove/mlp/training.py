"""The MLP's settings with every "auto" resolved, and fitting one bag by them."""

from dataclasses import dataclass
from typing import Self

from tabgrove.arrays import Arrays
from tabgrove.fitting.family import FitPlan
from tabgrove.fitting.jobs import BagJob
from tabgrove.mlp.model import MLPModel
from tabgrove.mlp.randomness import initial_weights
from tabgrove.mlp.settings import MLPSettings
from tabgrove.mlp.steps import MLPLearner
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.fitting import train_bag
from tabgrove.neural.lookup import Lookups
from tabgrove.neural.loop import Learner
from tabgrove.neural.settings import Rates, Schedule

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
    epochs_averaged = 3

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

    def rates(self, name: str) -> Rates:
        if name in ("embeddings.start", "embeddings.knots"):
            return Rates(0.0)
        part = name.partition(".")[0]
        decay = 0.0 if part == "biases" else self.weight_decay
        return Rates(self.learning_rate * _RATE_MULTIPLES[part], decay)

    def fit(self, job: BagJob[MLPModel]) -> MLPModel:
        rows = BagRows.of(self, job, job.previous.encoder if job.previous else None)
        if job.previous:
            lookups, start = job.previous.lookups, job.previous.arrays
        else:
            widths, sizes = (self.number_width, self.category_width), [self.width] * self.n_layers
            lookups = Lookups.fit(rows.encoder, rows.train.inputs, *widths)
            start = initial_weights(lookups, self.n_members, sizes, rows.best_constant(), rows.rng)
        weights, epochs = train_bag(self, self._learner(rows, lookups, start), rows, job)
        return MLPModel.of(rows.encoder, lookups, weights, {"epochs": epochs})

    def _learner(self, rows: BagRows, lookups: Lookups, start: Arrays) -> Learner:
        if self.trains_in_kernels:
            return MLPLearner(self, rows, lookups, start, self.dropout)
        from tabgrove.mlp.layers import torch_learner

        return torch_learner(self, rows, lookups, start, self.dropout)
