"""TabNet's settings with every "auto" resolved, and the networks that they describe."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tabgrove.arrays import Arrays, Floats, Ints
from tabgrove.errors import InputError
from tabgrove.inputs.encoder import InputEncoder
from tabgrove.neural.lookup import Lookups, table_of
from tabgrove.neural.settings import Rates, Schedule
from tabgrove.table.table import Layout
from tabgrove.tabnet.design import Design, gentle, glorot
from tabgrove.tabnet.model import NORM_PARTS, Network
from tabgrove.tabnet.settings import TabNetSettings

_WAVES = 1.5
_FIRST_ATTENTION = 0.1  # masks that start sparse hide columns before they can prove useful
WITHOUT_STATISTICS = "Training TabNet on one row at a time"
_DECAYED = ("linear", "attention", "head")


@dataclass(frozen=True)
class Recipe(Schedule):
    n_d: int
    n_a: int
    n_steps: int
    gamma: float
    n_shared: int
    n_independent: int
    mask_type: str
    number_width: int
    category_width: int
    virtual_batch_size: int
    momentum: float
    moves_per_momentum: int  # ghost batches that together move the statistics by `momentum`
    init: str
    weight_decay: float

    epochs_averaged = 3

    @classmethod
    def of(cls, settings: TabNetSettings, n_rows: int, n_columns: int, *, validated: bool) -> Self:
        if settings.n_shared + settings.n_independent == 0:
            raise InputError("n_shared and n_independent are both 0. Raise one of them.")
        batch_size = 256 if n_rows < 30_000 else 512 if n_rows < 200_000 else 1024
        given = batch_size if settings.batch_size == "auto" else settings.batch_size
        ghost_size = min(settings.virtual_batch_size, given)
        n_moves = -(-min(given, n_rows) // ghost_size) if settings.momentum_per == "batch" else 1
        automatic = {
            "n_d": 32 if n_rows < 10_000 else 56,
            "n_a": 8,
            "number_width": 4 if n_columns <= 100 else 1,
            "max_epochs": (200 if n_rows < 30_000 else 60) if validated else 30,
            "patience": 16 if n_rows < 3000 else 10,
            "batch_size": batch_size,
            "learning_rate": 0.015,
            "momentum": round(min(max(2 * n_moves * ghost_size / n_rows, 0.02), 0.5), 3),
        }
        return cls.resolve(settings, automatic, moves_per_momentum=n_moves)

    def rates(self, name: str) -> Rates:
        return Rates(self.learning_rate, self.weight_decay if name.endswith(_DECAYED) else 0.0)

    def can_train_in_kernels(self, n_rows: int) -> bool:
        """The kernels have no gradient for a norm's running statistics, which one row needs."""
        return self.trains_in_kernels and min(n_rows, self.batch_size) > 1

    @property
    def ghost_momentum(self) -> float:
        return 1 - math.pow(1 - self.momentum, 1 / self.moves_per_momentum)

    def new_head(self, bias: Floats, n_d: int, rng: np.random.Generator) -> Arrays:
        """`bias` is the best constant prediction."""
        if self.init == "glorot":
            return {"head": glorot((len(bias), n_d), rng), "bias": np.zeros_like(bias)}
        head = rng.normal(0, 0.1 / n_d**0.5, (len(bias), n_d)).astype(np.float32)
        return {"head": head, "bias": bias}

    def new_body(
        self,
        encoder: InputEncoder,
        inputs: Floats,
        layout: Layout,
        entries: Ints,  # the original columns' mask entries, from `mask_entries`
        rng: np.random.Generator,
    ) -> Network:
        """Return an untrained network for these inputs, with neither a head nor a decoder."""
        lookups = Lookups.fit(encoder, inputs, self.number_width, self.category_width)
        input_groups = np.unique(entries[encoder.sources(layout)], return_inverse=True)[1]
        groups = input_groups[lookups.sources].astype(np.int64)
        names = ("n_d", "n_a", "n_steps", "n_shared", "n_independent")
        sizes: dict[str, Any] = {name: int(getattr(self, name)) for name in names}
        shares = np.ones(len(groups), np.float32)
        design = Design(groups, shares, gamma=self.gamma, mask_type=self.mask_type, **sizes)
        draw, first_attention = (glorot, 1) if self.init == "glorot" else (gentle, _FIRST_ATTENTION)
        weights = {
            "body.encoder.transformers.linear": design.stack.initial_matrices(rng, draw),
            "body.encoder.attention": design.initial_attention(rng, draw),
            **lookups.initial_weights(rng, waves=_WAVES, prefix="body.embeddings."),
        }
        # Running statistics that began at 0 and 1 would take long to reach an unscaled column's.
        some_inputs = inputs[:: 1 + len(inputs) // 4096]
        features = lookups.apply(some_inputs, table_of(weights, "body.embeddings."))
        moments = features.mean(axis=1, dtype=float), features.var(axis=1, dtype=float)
        for norm, shape, values in (
            ("norm", (len(groups),), (1, 0, *moments)),
            ("encoder.transformers.norms", design.stack.units, (1, 0, 0, 1)),
            (
                "encoder.attention_norms",
                (self.n_steps, design.n_groups),
                (first_attention, 0, 0, 1),
            ),
        ):
            for part, value in zip(NORM_PARTS, values, strict=True):
                weights[f"body.{norm}.{part}"] = np.full(shape, value, np.float32)
        return Network.of(lookups, design, weights)
