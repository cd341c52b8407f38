"""The three transformers in torch: the twin of the kernels, and the path on a GPU."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tabgrove.arrays import Arrays
from tabgrove.neural.lookup import BEND
from tabgrove.neural.torch.backends import Implementations
from tabgrove.neural.torch.devices import dropped, summed_by
from tabgrove.neural.torch.embeddings import Embeddings, tensor
from tabgrove.neural.torch.torch_learner import load_arrays
from tabgrove.tabpet.blocks import Attention, FeedForward, Linear, Norm, RowAttention
from tabgrove.tabpet.design import Design
from tabgrove.tabpet.fused import FusedTransformer
from tabgrove.tabpet.weights import EMBEDDINGS


class Tokens(nn.Module):
    """[rows, inputs] to [width, tokens, rows].

    A column's token is the sum of its inputs' embeddings, followed by its encoding. CLS comes
    first, and its encoding is zeros.
    """

    places: Tensor
    embedded: Tensor
    encodings: Tensor

    def __init__(self, design: Design, like: Arrays, fused: bool) -> None:
        super().__init__()
        self.design, rng = design, np.random.default_rng(0)
        self.embeddings = Embeddings(design.lookups, rng, bend=BEND * design.bends, fused=fused)
        self.first, self.second, self.bias = (
            nn.Parameter(tensor(like[f"tokens.{name}"])) for name in ("first", "second", "bias")
        )
        self.register_buffer("places", torch.tensor(design.tokens_of_inputs), persistent=False)
        self.register_buffer("embedded", torch.tensor(design.embedded_inputs), persistent=False)
        if design.learns_encodings:
            self.encodings = nn.Parameter(tensor(design.token_encodings))
        else:
            self.register_buffer("encodings", tensor(design.token_encodings), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        inputs, n_rows, n_mlps = inputs[:, self.embedded], len(inputs), self.design.n_mlps
        width, n_tokens, _ = self.bias.shape
        each = self.embeddings(inputs[:, n_mlps:]).unflatten(0, (len(self.places) - n_mlps, width))
        if n_mlps:
            hidden = torch.addcmul(self.first[0], self.first[1], inputs.T[:n_mlps, None]).relu()
            each = torch.cat([self.second @ hidden, each])
        tokens = summed_by(self.places, each, n_tokens)
        positions = functional.pad(self.encodings, (int(self.design.has_cls), 0))
        return torch.cat(
            [tokens.transpose(0, 1) + self.bias, positions[..., None].expand(-1, -1, n_rows)]
        )


class Transformer(nn.Module):
    """Inputs [rows, inputs] to raw outputs [rows, outputs].

    With `fused`, a training pass on a CPU runs in the kernels.
    """

    references: Tensor
    generator: torch.Generator | None = None  # if it is set, dropout is drawn on the device

    def __init__(
        self,
        design: Design,
        weights: Arrays,
        *,
        rng: np.random.Generator | None = None,
        dropouts: tuple[float, float] = (0.0, 0.0),  # of the attention's weights, and of units
        fused: bool = True,
    ) -> None:
        super().__init__()
        self.design, self.fused, self.dropouts = design, fused, dropouts
        self.rng, self._kernels = rng or np.random.default_rng(0), list[FusedTransformer]()
        width, heads, flat = design.width, design.n_heads, design.width * design.n_tokens
        self.tokens = Tokens(design, weights, fused)
        self.attentions, self.feeds = nn.ModuleList(), nn.ModuleList()
        self.row_attentions, self.row_feeds = nn.ModuleList(), nn.ModuleList()
        for block in range(design.n_blocks_run):
            self.attentions.append(Attention(width, width, heads, normed=block > 0))
            self.feeds.append(FeedForward(width, width * 4 // 3))
            if design.backbone == "saint":
                self.row_attentions.append(RowAttention(flat, width, heads))
                self.row_feeds.append(FeedForward(flat, width))
        self.register_buffer("references", tensor(weights["references"]))
        if design.has_cls:
            self.norm = Norm(width)
        else:
            first = Linear(flat + 2 * design.n_plain_numbers, 4 * width)
            self.mlp = nn.ModuleList([first, Linear(4 * width, 2 * width)])
        self.head = Linear(*weights["head.weight"].shape[::-1])
        load_arrays(self, weights)

    def forward(self, inputs: Tensor) -> Tensor:
        can_fuse = self.fused and self.training and len(inputs) > 0 and not inputs.requires_grad
        forms = Implementations(plain=self._plain, cpu=self._fused)
        return forms.choose(inputs, fused=can_fuse)(inputs)

    def encode(self, inputs: Tensor) -> Tensor:
        """Return [rows, width]: CLS's output, or TabTransformer's last hidden layer."""
        first = 0 if self.training else len(self.references)
        inputs = torch.cat([self.references[:first], inputs])
        x = self._blocks(self.tokens(inputs)) if self.design.n_tokens else inputs.T[:0, None]
        hidden = x[:, 0] if self.design.has_cls else self._mlp(x.flatten(0, 1), inputs)
        return hidden.T[first:]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kernels": []}

    def _plain(self, inputs: Tensor) -> Tensor:
        hidden = self.encode(inputs)
        if self.design.has_cls:
            hidden = self.norm(hidden.T).T.relu()
        return functional.linear(hidden, self.head.weight, self.head.bias)

    def _fused(self, inputs: Tensor) -> Tensor:
        own = {k: v for k, v in self.named_parameters() if not k.startswith(EMBEDDINGS)}
        if not self._kernels:
            like = {name: each.numpy(force=True) for name, each in own.items()}
            self._kernels.append(FusedTransformer(self.design, like, self.dropouts))
        table = self.tokens.embeddings.table()
        return self._kernels[0](inputs, list(own.values()), table, self._seed())

    def _blocks(self, x: Tensor) -> Tensor:
        of_weights, of_units = (partial(self._drop, rate) for rate in self.dropouts)
        for block, (attention, feed) in enumerate(zip(self.attentions, self.feeds, strict=True)):
            is_last = block == len(self.feeds) - 1 and self.design.backbone == "ft-transformer"
            x = feed(attention(x, of_weights, first_only=is_last), of_units)
            if len(self.row_attentions):
                flat = self.row_attentions[block](x.flatten(0, 1), of_weights)
                x = self.row_feeds[block](flat, of_units).view_as(x)
        return x

    def _mlp(self, categories: Tensor, inputs: Tensor) -> Tensor:
        """Norming a row's numbers loses their level, and all of a single one, so both go in."""
        numbers = inputs[:, : self.design.n_plain_numbers]
        x = torch.cat([categories, functional.layer_norm(numbers, numbers.shape[1:]).T, numbers.T])
        for layer in self.mlp:
            x = self._drop(self.dropouts[1], layer(x).relu())
        return x

    def _drop(self, rate: float, x: Tensor) -> Tensor:
        if not (self.training and rate):
            return x
        return dropped(
            x, rate, self.generator or torch.Generator(x.device).manual_seed(self._seed())
        )

    def _seed(self) -> int:
        return int(self.rng.integers(2**62)) if any(self.dropouts) else 0
