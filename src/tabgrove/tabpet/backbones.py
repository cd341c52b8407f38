"""Tokens with their positions, and the three transformers that read them."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tabgrove.neural.lookup import Lookups
from tabgrove.neural.torch.backends import Implementations
from tabgrove.neural.torch.embeddings import Embeddings, tensor
from tabgrove.tabpet.blocks import (
    REFERENCE_ROWS,
    Attention,
    FeedForward,
    Linear,
    Norm,
    RowAttention,
)
from tabgrove.tabpet.design import Design
from tabgrove.tabpet.kernels import LANES
from tabgrove.tabpet.operations import Fused, Plain

_MLP_UNITS = 16
_SPREAD, _WAVES, _BEND = 0.4, 1.5, 0.25  # see `Embeddings`


class Tokens(nn.Module):
    """[rows, inputs] to [width, tokens, rows]. A column's token is the sum of its inputs'
    embeddings, followed by its encoding. CLS comes first, and its encoding is zeros."""

    places: Tensor
    embedded: Tensor
    encodings: Tensor

    def __init__(self, design: Design, rng: np.random.Generator, fused: bool) -> None:
        super().__init__()
        self.design, width = design, design.width - design.encodings.shape[1]
        used, columns = np.flatnonzero(design.is_embedded), design.token_columns.tolist()
        self.n_mlps = int((design.n_levels[used] == 0).sum()) * (design.number_embedding == "mlp")
        looked_up = used[self.n_mlps :]  # numbers come before categories
        widths, bends = np.full(len(looked_up), width), design.number_embedding == "piecewise"
        self.embeddings = Embeddings(
            Lookups(design.n_levels[looked_up], widths, design.ranges[looked_up]), rng,
            spread=_SPREAD, waves=_WAVES * bends, bend=_BEND * bends, fused=fused,
        )  # fmt: skip
        self.first = nn.Parameter(tensor(rng.normal(size=(2, self.n_mlps, _MLP_UNITS, 1))))
        self.second = nn.Parameter(tensor(rng.normal(0, 0.1, (self.n_mlps, width, _MLP_UNITS))))
        self.bias = nn.Parameter(
            tensor(rng.normal(0, 0.1, (width, len(columns) + design.has_cls, 1)))
        )
        number_of = {column: i + design.has_cls for i, column in enumerate(columns)}
        places = [number_of[column] for column in design.columns[used].tolist()]
        self.register_buffer("places", torch.tensor(places, dtype=torch.int64), persistent=False)
        self.register_buffer("embedded", torch.tensor(used), persistent=False)
        encodings = tensor(design.encodings[columns].T)
        if design.learns_encodings:
            self.encodings = nn.Parameter(encodings)
        else:
            self.register_buffer("encodings", encodings, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs, n_rows = inputs[:, self.embedded], len(inputs)
        width, n_tokens, _ = self.bias.shape
        each = self.embeddings(inputs[:, self.n_mlps :]).view(-1, width, n_rows)
        if self.n_mlps:
            hidden = torch.addcmul(
                self.first[0], self.first[1], inputs.T[: self.n_mlps, None]
            ).relu()
            each = torch.cat([self.second @ hidden, each])
        tokens = each.new_zeros(n_tokens, width, n_rows).index_add_(0, self.places, each)
        positions = functional.pad(self.encodings, (int(self.design.has_cls), 0))
        return torch.cat(
            [tokens.transpose(0, 1) + self.bias, positions[..., None].expand(-1, -1, n_rows)]
        )


class Transformer(nn.Module):
    """Inputs [rows, inputs] to raw outputs [rows, outputs]."""

    references: Tensor
    generator: torch.Generator | None = None  # if it is set, dropout is drawn on the device

    def __init__(
        self, design: Design, n_outputs: int, rng: np.random.Generator, *,
        attention_dropout: float = 0.0, dropout: float = 0.0, fused: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.design, self.rng, self.fused, self.dropout = design, rng, fused, dropout
        width, heads, n_tokens = design.width, design.n_heads, len(design.token_columns)
        flat, is_saint = width * (n_tokens + design.has_cls), design.backbone == "saint"
        self.tokens = Tokens(design, rng, fused)
        self.attentions, self.feeds = nn.ModuleList(), nn.ModuleList()
        self.row_attentions, self.row_feeds = nn.ModuleList(), nn.ModuleList()
        for block in range(design.n_blocks if n_tokens else 0):
            # FT-Transformer leaves its first attention unnormed, which keeps the numbers' sizes.
            self.attentions.append(
                Attention(width, width, heads, attention_dropout, rng, normed=block > 0)
            )
            self.feeds.append(FeedForward(width, width * 4 // 3, dropout, rng))
            if is_saint:
                self.row_attentions.append(RowAttention(flat, width, heads, attention_dropout, rng))
                self.row_feeds.append(FeedForward(flat, width, dropout, rng))
        self.register_buffer(
            "references", torch.zeros(REFERENCE_ROWS * is_saint, len(design.columns))
        )
        if design.has_cls:
            self.norm = Norm(width)
        else:
            n_numbers = len(design.columns) - int(design.is_embedded.sum())
            self.mlp = nn.ModuleList(
                [Linear(flat + 2 * n_numbers, 4 * width, rng), Linear(4 * width, 2 * width, rng)]
            )
        self.head = Linear(width * (1 if design.has_cls else 2), n_outputs, rng)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.encode(inputs)
        if self.design.has_cls:
            hidden = Plain().norm(hidden.T, self.norm.scale, self.norm.shift).T.relu()
        return functional.linear(hidden, self.head.weight, self.head.bias)

    def encode(self, inputs: Tensor, run: Plain | None = None) -> Tensor:
        """[rows, width]: CLS's output, or TabTransformer's last hidden layer."""
        first, n_rows = 0 if self.training else len(self.references), len(inputs)
        if run is None:
            kind = Implementations(plain=Plain, cpu=Fused).choose(inputs, fused=self.fused)
            run = kind(self.rng if self.training else None, self.generator)
        padding = inputs.new_zeros(-(first + n_rows) % LANES if n_rows else LANES, inputs.shape[1])
        inputs = torch.cat([self.references[:first], inputs, padding])
        x = self._blocks(self.tokens(inputs), run) if len(self.attentions) else inputs.T[:0, None]
        hidden = x[:, 0] if self.design.has_cls else self._mlp(x.flatten(0, 1), inputs, run)
        return hidden.T[first : first + n_rows]

    def _blocks(self, x: Tensor, run: Plain) -> Tensor:
        for block, (attention, feed) in enumerate(zip(self.attentions, self.feeds, strict=True)):
            is_last = block == len(self.feeds) - 1 and self.design.backbone == "ft-transformer"
            x = feed(attention(x, run, first_only=is_last), run)
            if len(self.row_attentions):
                flat = self.row_attentions[block](x.flatten(0, 1), run)
                x = self.row_feeds[block](flat, run).view_as(x)
        return x

    def _mlp(self, categories: Tensor, inputs: Tensor, run: Plain) -> Tensor:
        """Norming a row's numbers loses their level, and all of a single one, so both go in."""
        numbers = inputs[:, : int((~self.design.is_embedded).sum())]
        x = torch.cat([categories, functional.layer_norm(numbers, numbers.shape[1:]).T, numbers.T])
        for layer in self.mlp:
            x = run.drop(layer(x, run).relu(), self.dropout)
        return x
