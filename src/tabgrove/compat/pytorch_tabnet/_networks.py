"""Networks in pytorch-tabnet's terms, built from tabgrove's layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabgrove.arrays import Floats, Ints
from tabgrove.compat.pytorch_tabnet.utils import check_embedding_parameters, group_entries
from tabgrove.errors import InputError
from tabgrove.neural.lookup import Lookups
from tabgrove.neural.torch.embeddings import Embeddings
from tabgrove.tabnet.design import Design, Stack
from tabgrove.tabnet.layers import Body, Decoder, Encoder, TabNet, mask_entropy

_INPUT_MOMENTUM = 0.01  # pytorch-tabnet has no setting for it


class Groups(NamedTuple):
    """Each column's mask entry, and its share of that."""

    entries: Ints
    shares: Floats

    @classmethod
    def of_lists(cls, lists: Sequence[Sequence[int]], n_columns: int) -> "Groups":
        entries = group_entries(lists, n_columns)
        return cls(entries, 1 / np.bincount(entries)[entries])

    @classmethod
    def of_matrix(cls, given: Tensor | None, n_columns: int) -> "Groups":
        if given is None or len(given) == 0:
            return cls.of_lists([], n_columns)
        matrix = torch.as_tensor(given).numpy(force=True)
        if matrix.shape[1:] != (n_columns,) or (np.count_nonzero(matrix, axis=0) != 1).any():
            raise InputError(
                f"group_attention_matrix must put each of {n_columns} columns in one group. "
                "Make it with utils.create_group_matrix, or leave it out."
            )
        return cls((matrix != 0).argmax(axis=0).astype(np.int64), matrix.sum(axis=0))


@dataclass(frozen=True)
class Architecture:
    """The settings that shape a network, under the names that they have there."""

    input_dim: int
    n_d: int
    n_a: int
    n_steps: int
    gamma: float
    cat_idxs: Sequence[int]
    cat_dims: Sequence[int]
    cat_emb_dim: int | Sequence[int]
    n_independent: int
    n_shared: int
    virtual_batch_size: int
    momentum: float
    mask_type: str

    def body(self, groups: Groups, rng: np.random.Generator) -> Body:
        if self.n_shared + self.n_independent == 0:
            raise InputError("n_shared and n_independent are both 0. Raise one of them.")
        if self.mask_type not in ("sparsemax", "entmax"):
            raise InputError(f"mask_type must be 'sparsemax' or 'entmax'; got {self.mask_type!r}.")
        lookups = lookups_of(self.input_dim, self.cat_dims, self.cat_idxs, self.cat_emb_dim)
        sources, (entries, shares) = lookups.sources, groups
        # pytorch-tabnet divides a mask entry among its columns, and again among their features.
        shares = (shares / np.bincount(sources))[sources].astype(np.float32)
        design = Design(
            entries[sources], shares, self.n_d, self.n_a, self.n_steps, self.n_shared,
            self.n_independent, self.gamma, self.mask_type,
        )  # fmt: skip
        encoder = Encoder(design, rng, ghost_size=self.virtual_batch_size, momentum=self.momentum)
        return Body(Embeddings(lookups, rng), encoder, _INPUT_MOMENTUM)

    def decoder(
        self, body: Body, n_shared: int, n_independent: int, rng: np.random.Generator
    ) -> Decoder:
        stack = Stack(self.n_steps, self.n_d, self.n_d, n_shared, n_independent)
        n_features = len(body.encoder.design.groups)
        return Decoder(stack, n_features, rng, self.virtual_batch_size, self.momentum)


def lookups_of(
    n_columns: int, cat_dims: Sequence[int], cat_idxs: Sequence[int], widths: int | Sequence[int]
) -> Lookups:
    cat_dims, cat_idxs, widths = check_embedding_parameters(cat_dims, cat_idxs, widths)
    if not all(0 <= column < n_columns for column in cat_idxs):
        raise InputError(f"cat_idxs must be from 0 to {n_columns - 1}; got {cat_idxs}.")
    sizes: Ints = np.zeros((2, n_columns), np.int64)
    sizes[:, cat_idxs] = cat_dims, widths
    return Lookups(sizes[0], sizes[1], np.zeros((n_columns, 2), np.float32))


class WithMasks(nn.Module):
    body: Body

    @property
    def post_embed_dim(self) -> int:
        return len(self.body.encoder.groups)

    def embedder(self, x: Tensor) -> Tensor:
        features: Tensor = self.body.embeddings(x)
        return features.T

    def forward_masks(self, x: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        """Return the masks weighted by their steps' decisions, and each step's mask."""
        (decisions, masks), encoder = self.body(x), self.body.encoder
        masks = (masks[:, encoder.groups] * encoder.shares).mT
        return (masks * decisions.sum(1)[:, :, None]).sum(0), dict(enumerate(masks))


class Predictor(TabNet, WithMasks):
    """With `as_theirs` it gives what their network does: a list for several tasks, and M_loss."""

    def __init__(
        self, body: Body, output_dim: int | list[int], epsilon: float, rng: np.random.Generator
    ) -> None:
        n_outputs, n_d = int(np.sum(output_dim)), body.encoder.design.n_d
        super().__init__(body, rng.normal(0, n_d**-0.25, (n_outputs, n_d)), np.zeros(n_outputs))
        self.bias.requires_grad_(False)  # pytorch-tabnet has none
        self.output_dim, self.epsilon, self.as_theirs = output_dim, epsilon, False

    def forward(self, x: Tensor) -> tuple[Tensor | list[Tensor], Tensor]:  # type: ignore[override]
        outputs = super().forward(x)
        return in_their_form(*outputs, self.output_dim, self.epsilon) if self.as_theirs else outputs


def in_their_form(
    raw: Tensor, masks: Tensor, output_dim: int | list[int], epsilon: float
) -> tuple[Tensor | list[Tensor], Tensor]:
    outputs = list(raw.split(output_dim, dim=1)) if isinstance(output_dim, list) else raw
    return outputs, -mask_entropy(masks, epsilon)


class Autoencoder(WithMasks):
    """Gives the reconstruction, the embedded inputs, and which of them were hidden."""

    def __init__(self, body: Body, decoder: Decoder, seed: int) -> None:
        super().__init__()
        self.body, self.decoder = body, decoder
        self.pretraining_ratio, self.rng = 0.5, np.random.default_rng(seed)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        embedded, encoder = self.embedder(inputs), self.body.encoder
        if not self.training:
            return self.decoder(self.body(inputs)[0]), embedded, torch.ones_like(embedded)
        chances = self.rng.random((encoder.design.n_groups, len(inputs)))
        shown = inputs.new_tensor(chances >= self.pretraining_ratio)
        return self.decoder(self.body(inputs, shown)[0]), embedded, 1 - shown[encoder.groups].T
