"""The methods' layers as torch modules, for your own networks. Tensors are [rows, features]."""

import numpy as np

from tabgrove.errors import needing

with needing("torch", "tabgrove.layers"):
    import torch
    from torch import Tensor, nn

    from tabgrove.neural.torch.devices import seeded_by_torch
    from tabgrove.neural.torch.entmax import entmax
    from tabgrove.neural.torch.torch_learner import load_arrays
    from tabgrove.node.dense import DenseLayer
    from tabgrove.node.layers import ObliviousTrees
    from tabgrove.node.starts import start_at_random
    from tabgrove.tabnet.design import Design
    from tabgrove.tabnet.layers import Encoder, mask_entropy

__all__ = ["NODELayer", "TabNetEncoder", "entmax"]


class NODELayer(nn.Module):
    """Soft oblivious trees: [rows, n_inputs] to [rows, n_trees, n_outputs].

    The first batch in training sets the thresholds and temperatures, as in the paper. So make it
    a large one, of scaled inputs. The randomness comes from torch's generator.

    Examples
    --------
    >>> import torch
    >>> from tabgrove.layers import NODELayer
    >>> NODELayer(20, 8, depth=3)(torch.randn(64, 20)).shape
    torch.Size([64, 8, 1])
    """

    is_started: Tensor

    def __init__(
        self, n_inputs: int, n_trees: int, *, depth: int = 6, n_outputs: int = 1, alpha: float = 1.5
    ) -> None:
        super().__init__()
        self.trees = ObliviousTrees(
            n_inputs=n_inputs, n_trees=n_trees, depth=depth, n_outputs=n_outputs, alpha=alpha
        )
        self.register_buffer("is_started", torch.tensor(False))

    def forward(self, x: Tensor) -> Tensor:
        if self.training and not self.is_started:
            weights = {
                name: each.float().numpy(force=True) for name, each in self.trees.named_parameters()
            }
            inputs = x.float().numpy(force=True)
            start_at_random(DenseLayer(**weights), inputs, self.trees.alpha, seeded_by_torch())
            load_arrays(self.trees, weights)
            self.is_started.fill_(True)
        out: Tensor = self.trees(x)
        return out


class TabNetEncoder(nn.Module):
    """[rows, n_inputs] to the summed decision [rows, n_d] and the masks [rows, steps, n_inputs].

    Add `lambda_sparse * encoder.sparsity_loss(masks)` to your loss.

    Examples
    --------
    >>> import torch
    >>> from tabgrove.layers import TabNetEncoder
    >>> decision, masks = TabNetEncoder(20)(torch.randn(64, 20))
    >>> decision.shape, masks.shape
    (torch.Size([64, 8]), torch.Size([64, 3, 20]))
    """

    def __init__(
        self, n_inputs: int, *, n_d: int = 8, n_a: int = 8, n_steps: int = 3, gamma: float = 1.3,
        mask_type: str = "sparsemax", virtual_batch_size: int = 128,
    ) -> None:  # fmt: skip
        super().__init__()
        if mask_type not in ("sparsemax", "entmax"):
            raise ValueError(f"mask_type must be 'sparsemax' or 'entmax'; got {mask_type!r}.")
        groups, shares = np.arange(n_inputs, dtype=np.int64), np.ones(n_inputs, np.float32)
        design = Design(groups, shares, n_d, n_a, n_steps, gamma=gamma, mask_type=mask_type)
        self.norm = nn.BatchNorm1d(n_inputs)
        self.encoder = Encoder(design, seeded_by_torch(), ghost_size=virtual_batch_size)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        decisions, masks = self.encoder(self.norm(x).T.contiguous())
        return decisions.sum(0).T, masks.permute(2, 0, 1)

    @staticmethod
    def sparsity_loss(masks: Tensor) -> Tensor:
        """The masks' mean entropy."""
        return mask_entropy(masks.permute(1, 2, 0))
