"""TabNet's settings with every "auto" resolved, and the networks that they describe."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from torch import nn

from tabgrove.arrays import Floats, Ints
from tabgrove.errors import InputError
from tabgrove.neural.embeddings import Embeddings
from tabgrove.neural.encoding import InputEncoder
from tabgrove.neural.fitting import arrays_of, load_arrays
from tabgrove.neural.lookup import Lookups
from tabgrove.neural.settings import Schedule
from tabgrove.table.table import Layout
from tabgrove.tabnet.design import Design
from tabgrove.tabnet.layers import Body, Encoder
from tabgrove.tabnet.model import Network
from tabgrove.tabnet.settings import TabNetSettings

EPOCHS_AVERAGED = 3
_WAVES = 1.5
_FIRST_ATTENTION = 0.1  # masks that start sparse hide columns before they can prove useful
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
    weight_decay: float

    @classmethod
    def of(cls, settings: TabNetSettings, n_rows: int, n_columns: int, *, validated: bool) -> Self:
        if settings.n_shared + settings.n_independent == 0:
            raise InputError("n_shared and n_independent are both 0. Raise one of them.")
        batch_size = 256 if n_rows < 30_000 else 512 if n_rows < 200_000 else 1024
        given = batch_size if settings.batch_size == "auto" else settings.batch_size
        ghost_size = min(settings.virtual_batch_size, given)
        automatic = {
            "n_d": 32 if n_rows < 10_000 else 56,
            "n_a": 8,
            "number_width": 4 if n_columns <= 100 else 1,
            "max_epochs": (200 if n_rows < 30_000 else 60) if validated else 30,
            "patience": 16 if n_rows < 3000 else 10,
            "batch_size": batch_size,
            "learning_rate": 0.015,
            "momentum": round(min(max(2 * ghost_size / n_rows, 0.02), 0.5), 3),
        }
        return cls.resolve(settings, automatic)

    def plan(
        self, encoder: InputEncoder, inputs: Floats, layout: Layout, entries: Ints
    ) -> tuple[Lookups, Design]:
        """`entries` are the original columns' mask entries, from `mask_entries`."""
        lookups = encoder.embedding_lookups(inputs, self.number_width, self.category_width)
        groups = np.unique(entries[encoder.sources(layout)], return_inverse=True)[1][
            lookups.sources
        ]
        names = ("n_d", "n_a", "n_steps", "n_shared", "n_independent")
        sizes: dict[str, Any] = {name: int(getattr(self, name)) for name in names}
        shares = np.ones(len(groups), np.float32)
        return lookups, Design(
            groups.astype(np.int64), shares, gamma=self.gamma, mask_type=self.mask_type, **sizes
        )

    def new_body(self, lookups: Lookups, design: Design, rng: np.random.Generator) -> Body:
        size = self.virtual_batch_size
        encoder = Encoder(design, rng, ghost_size=size, momentum=self.momentum, fused=self.fused)
        encoder.attention_norms.scale.data *= _FIRST_ATTENTION
        embeddings = Embeddings(lookups, rng, waves=_WAVES, fused=self.fused)
        return Body(embeddings, encoder, self.momentum)

    def body_of(self, network: Network, rng: np.random.Generator) -> Body:
        body = self.new_body(network.lookups, network.design, rng)
        load_arrays(body, network.arrays, "body.")
        return body

    def parameter_groups(self, network: nn.Module) -> list[dict[str, Any]]:
        decays = {name: name.endswith(_DECAYED) for name, _ in network.named_parameters()}
        return [
            {
                "params": [each for name, each in network.named_parameters() if decays[name] == on],
                "lr": self.learning_rate,
                "weight_decay": self.weight_decay * on,
            }
            for on in (False, True)
        ]


def frozen(network: nn.Module) -> Network:
    """The arrays of a torch network that has a `body`."""
    body = cast(Body, network.body)
    table = body.embeddings.table().numpy(force=True).copy()
    return Network(body.embeddings.lookups, body.encoder.design, arrays_of(network), table)
