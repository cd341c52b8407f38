"""TabNet as torch modules for your own training loop. Their randomness comes from torch's."""

from collections.abc import Sequence
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from tabgrove.compat.pytorch_tabnet._networks import (
    Architecture,
    Autoencoder,
    Groups,
    Predictor,
    WithMasks,
    lookups_of,
)
from tabgrove.neural.torch.devices import seeded_by_torch
from tabgrove.neural.torch.embeddings import Embeddings
from tabgrove.settings import picked
from tabgrove.tabnet.layers import Body, mask_entropy

__all__ = [
    "EmbeddingGenerator", "TabNet", "TabNetEncoder", "TabNetNoEmbeddings", "TabNetPretraining",
]  # fmt: skip

_NO_CATEGORIES = {"cat_idxs": (), "cat_dims": (), "cat_emb_dim": 1}


class TabNet(Predictor):
    """[rows, input_dim] to the outputs and M_loss, which is minus the masks' mean entropy."""

    def __init__(
        self, input_dim: int, output_dim: int | list[int], n_d: int = 8, n_a: int = 8,
        n_steps: int = 3, gamma: float = 1.3, cat_idxs: Sequence[int] = (),
        cat_dims: Sequence[int] = (), cat_emb_dim: int | Sequence[int] = 1, n_independent: int = 2,
        n_shared: int = 2, epsilon: float = 1e-15, virtual_batch_size: int = 128,
        momentum: float = 0.02, mask_type: str = "sparsemax",
        group_attention_matrix: Tensor | None = None,
    ) -> None:  # fmt: skip
        shape = picked(Architecture, SimpleNamespace(**locals()))
        body = _body(shape, group_attention_matrix)
        super().__init__(body, output_dim, epsilon, seeded_by_torch())
        vars(self).update(vars(shape), as_theirs=True)


class TabNetNoEmbeddings(TabNet):
    def __init__(
        self, input_dim: int, output_dim: int | list[int], n_d: int = 8, n_a: int = 8,
        n_steps: int = 3, gamma: float = 1.3, n_independent: int = 2, n_shared: int = 2,
        epsilon: float = 1e-15, virtual_batch_size: int = 128, momentum: float = 0.02,
        mask_type: str = "sparsemax", group_attention_matrix: Tensor | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            input_dim, output_dim, n_d, n_a, n_steps, gamma, (), (), 1, n_independent, n_shared,
            epsilon, virtual_batch_size, momentum, mask_type, group_attention_matrix,
        )  # fmt: skip


class TabNetEncoder(WithMasks):
    """[rows, input_dim] to each step's decision [rows, n_d], and M_loss."""

    def __init__(
        self, input_dim: int, output_dim: int | list[int], n_d: int = 8, n_a: int = 8,
        n_steps: int = 3, gamma: float = 1.3, n_independent: int = 2, n_shared: int = 2,
        epsilon: float = 1e-15, virtual_batch_size: int = 128, momentum: float = 0.02,
        mask_type: str = "sparsemax", group_attention_matrix: Tensor | None = None,
    ) -> None:  # fmt: skip
        shape = picked(Architecture, SimpleNamespace(**locals(), **_NO_CATEGORIES))
        super().__init__()
        self.body, self.epsilon = _body(shape, group_attention_matrix), epsilon
        vars(self).update(vars(shape), output_dim=output_dim)

    def forward(self, x: Tensor, prior: Tensor | None = None) -> tuple[list[Tensor], Tensor]:
        features = self.body.norm(x.T.contiguous())
        decisions, masks = self.body.encoder(features, None if prior is None else prior.T)
        return list(decisions.mT), -mask_entropy(masks, self.epsilon)


class TabNetPretraining(Autoencoder):
    def __init__(
        self, input_dim: int, pretraining_ratio: float = 0.2, n_d: int = 8, n_a: int = 8,
        n_steps: int = 3, gamma: float = 1.3, cat_idxs: Sequence[int] = (),
        cat_dims: Sequence[int] = (), cat_emb_dim: int | Sequence[int] = 1, n_independent: int = 2,
        n_shared: int = 2, epsilon: float = 1e-15, virtual_batch_size: int = 128,
        momentum: float = 0.02, mask_type: str = "sparsemax", n_shared_decoder: int = 1,
        n_indep_decoder: int = 1, group_attention_matrix: Tensor | None = None,
    ) -> None:  # fmt: skip
        shape, rng = picked(Architecture, SimpleNamespace(**locals())), seeded_by_torch()
        body = _body(shape, group_attention_matrix)
        decoder = shape.decoder(body, n_shared_decoder, n_indep_decoder, rng)
        super().__init__(body, decoder, int(rng.integers(2**62)))
        vars(self).update(vars(shape), pretraining_ratio=pretraining_ratio)


class EmbeddingGenerator(nn.Module):
    """Replaces each category's code by its embedding, and leaves the numbers as they are."""

    def __init__(
        self, input_dim: int, cat_dims: Sequence[int], cat_idxs: Sequence[int],
        cat_emb_dims: int | Sequence[int], group_matrix: Tensor | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        lookups = lookups_of(input_dim, cat_dims, cat_idxs, cat_emb_dims)
        self.embeddings = Embeddings(lookups, seeded_by_torch())
        sources = torch.tensor(lookups.sources)
        groups = torch.eye(input_dim) if group_matrix is None else group_matrix
        self.post_embed_dim = len(sources)
        self.embedding_group_matrix = (groups / sources.bincount().to(groups))[:, sources]

    def forward(self, x: Tensor) -> Tensor:
        features: Tensor = self.embeddings(x.float())
        return features.T


def _body(shape: Architecture, group_matrix: Tensor | None) -> Body:
    return shape.body(Groups.of_matrix(group_matrix, shape.input_dim), seeded_by_torch())
