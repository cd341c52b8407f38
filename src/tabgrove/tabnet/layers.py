"""TabNet in plain torch: the twin of the kernels, and the path on a GPU.

Tensors inside are [features, rows], as the kernels have them.
"""

import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tabgrove.arrays import Floats
from tabgrove.neural.torch.backends import Implementations
from tabgrove.neural.torch.embeddings import Embeddings, tensor
from tabgrove.neural.torch.entmax import entmax_in_torch
from tabgrove.neural.torch.torch_learner import arrays_of
from tabgrove.tabnet.decoding import Decoding
from tabgrove.tabnet.design import NO_PRIOR, Design, Stack
from tabgrove.tabnet.fused import FusedEncoder, Pass, Workspace, ghost_batches
from tabgrove.tabnet.kernels import Weights
from tabgrove.tabnet.model import Network
from tabgrove.tabnet.norms import GhostNorms
from tabgrove.tabnet.pretraining_steps import Game

_ALPHAS = {"sparsemax": 2.0, "entmax": 1.5}


class FeatureTransformers(nn.Module):
    def __init__(
        self, stack: Stack, rng: np.random.Generator, ghost_size: int | None, momentum: float
    ) -> None:
        super().__init__()
        self.stack, self.linear = stack, nn.Parameter(tensor(stack.initial_matrices(rng)))
        self.norms = GhostNorms(stack.units, ghost_size, momentum)

    def forward(self, x: Tensor, number: int) -> Tensor:
        for block in range(self.stack.units[1]):
            normed = self.norms(self.stack.matrix(self.linear, number, block) @ x, (number, block))
            gated = functional.glu(normed, dim=0)
            x = (x + gated) * math.sqrt(0.5) if block else gated
        return x


class Encoder(nn.Module):
    """Features [features, rows] to decisions [steps, n_d, rows] and masks [steps, groups, rows]."""

    groups: Tensor
    shares: Tensor

    def __init__(
        self, design: Design, rng: np.random.Generator, *, ghost_size: int | None = 128,
        momentum: float = 0.02, fused: bool = True,
    ) -> None:  # fmt: skip
        super().__init__()
        self.design, self.fused = design, fused
        self.transformers = FeatureTransformers(design.stack, rng, ghost_size, momentum)
        shape = (design.n_steps, design.n_groups)
        self.attention = nn.Parameter(tensor(design.initial_attention(rng)))
        self.attention_norms = GhostNorms(shape, ghost_size, momentum)
        self.register_buffer("groups", torch.tensor(design.groups), persistent=False)
        self.register_buffer("shares", torch.tensor(design.shares)[:, None], persistent=False)
        self._idle: list[Workspace] = []

    def forward(self, features: Tensor, prior: Tensor | None = None) -> tuple[Tensor, Tensor]:
        forms = Implementations(plain=self._plain, cpu=self._fused)
        return forms.choose(features, fused=self.fused)(features, prior)

    def _fused(self, features: Tensor, prior: Tensor | None) -> tuple[Tensor, Tensor]:
        if self.training and features.shape[1] > 1:
            return self._train_fused(features, prior)
        if torch.is_grad_enabled():  # the kernels have no gradient for fixed statistics
            return self._plain(features, prior)
        first = NO_PRIOR if prior is None else prior.contiguous().numpy()
        x = features.contiguous().numpy()
        decisions, masks = self.design.predict(self.folded(), x, first, with_masks=True)
        return torch.from_numpy(decisions), torch.from_numpy(masks)

    def _plain(self, features: Tensor, prior: Tensor | None) -> tuple[Tensor, Tensor]:
        design, decisions, masks = self.design, [], []
        prior = features.new_ones(1, 1) if prior is None else prior
        hint = self.transformers(features, 0)[design.n_d :]
        for step in range(design.n_steps):
            logits = self.attention_norms(self.attention[step].view(-1, design.n_a) @ hint, step)
            mask = entmax_in_torch(prior * logits, _ALPHAS[design.mask_type], 0)
            prior = prior * (design.gamma - mask)
            out = self.transformers(mask[self.groups] * self.shares * features, step + 1)
            decision, hint = out.split([design.n_d, design.n_a])
            decisions.append(decision.relu())
            masks.append(mask)
        return torch.stack(decisions), torch.stack(masks)

    def _train_fused(self, features: Tensor, prior: Tensor | None) -> tuple[Tensor, Tensor]:
        norms, others = self.transformers.norms, self.attention_norms
        run = Pass.begin(
            self.design, ghost_batches(features.shape[1], norms.ghost_size), self._idle
        )
        decisions, masks = FusedEncoder.apply(
            run, features, prior, self.transformers.linear, norms.scale, norms.shift,
            self.attention, others.scale, others.shift,
        )  # fmt: skip
        for (start, stop), saved in zip(run.ghosts, run.space.saved, strict=False):
            norms.track(saved.moments, stop - start)
            others.track(saved.attention_moments, stop - start)
        return decisions, masks

    def folded(self) -> Weights:
        linear, attention = (
            w.numpy(force=True) for w in (self.transformers.linear, self.attention)
        )
        scale, shift = self.transformers.norms.folded()
        return Weights(linear, scale, shift, attention, *self.attention_norms.folded())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}


class Body(nn.Module):
    """What pretraining and prediction share: inputs [rows, inputs] to decisions and masks."""

    def __init__(self, embeddings: Embeddings, encoder: Encoder, momentum: float) -> None:
        super().__init__()
        self.embeddings, self.encoder = embeddings, encoder
        self.norm = GhostNorms((len(encoder.design.groups),), None, momentum)

    def forward(self, inputs: Tensor, shown: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`shown` [groups, rows] is 0 for hidden cells, and also the first prior."""
        features = self.norm(self.embeddings(inputs))
        if shown is not None:
            features = features * shown[self.encoder.groups]
        result: tuple[Tensor, Tensor] = self.encoder(features, shown)
        return result


class TabNet(nn.Module):
    """Inputs [rows, inputs] to raw outputs [rows, outputs], and the masks."""

    def __init__(self, body: Body, weights: Floats, bias: Floats) -> None:
        super().__init__()
        self.body = body
        self.head, self.bias = nn.Parameter(tensor(weights)), nn.Parameter(tensor(bias))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        decisions, masks = self.body(inputs)
        return functional.linear(decisions.sum(0).T, self.head, self.bias), masks


class Decoder(nn.Module):
    """Decisions to reconstructions [rows, outputs]: a transformer and a linear map per step."""

    def __init__(
        self, stack: Stack, n_outputs: int, rng: np.random.Generator, ghost_size: int | None,
        momentum: float,
    ) -> None:  # fmt: skip
        super().__init__()
        self.transformers = FeatureTransformers(stack, rng, ghost_size, momentum)
        shape = (n_outputs, stack.n_transformers * stack.width)
        self.head = nn.Parameter(tensor(rng.normal(0, 0.5 / math.sqrt(shape[1]), shape)))
        self.bias = nn.Parameter(torch.zeros(n_outputs))

    def forward(self, decisions: Tensor) -> Tensor:
        steps = [self.transformers(decision, step) for step, decision in enumerate(decisions)]
        return functional.linear(torch.cat(steps).T, self.head, self.bias)


class Reconstructor(nn.Module):
    """Each row's errors on randomly hidden cells, as `Decoding.errors` has them."""

    centres: Tensor
    spreads: Tensor
    input_groups: Tensor
    generator: torch.Generator | None = None  # if it is set, cells are drawn on the device

    def __init__(self, body: Body, decoder: Decoder, decoding: Decoding, game: Game) -> None:
        super().__init__()
        self.body, self.decoder, self.decoding, self.game = body, decoder, decoding, game
        for name in ("centres", "spreads"):
            self.register_buffer(name, tensor(decoding.body.arrays[name]))
        self.register_buffer("input_groups", torch.tensor(decoding.input_groups), persistent=False)

    def forward(self, inputs: Tensor, known: Tensor) -> Tensor:
        n, shape = self.decoding.n_numbers, (len(inputs), self.body.encoder.design.n_groups)
        if self.generator is None:
            shown = torch.from_numpy(self.game.draw_shown(*shape)).to(inputs.device)
        else:
            draws = torch.rand(shape, generator=self.generator, device=inputs.device)
            shown = draws >= self.game.ratio
        out = self.decoder(self.body(inputs, shown.T.float())[0])
        counted = ~shown[:, self.input_groups] * known
        numbers = (inputs[:, :n] - self.centres) / self.spreads
        total = ((out[:, :n] - numbers).square() * counted[:, :n]).sum(1)
        for column, start, stop in self.decoding.categories.tolist():
            levels = inputs[:, column].long()
            surprise = functional.cross_entropy(out[:, start:stop], levels, reduction="none")
            total = total + surprise * counted[:, column]
        result: Tensor = total / (self.game.ratio * inputs.shape[1])
        return result


def mask_entropy(masks: Tensor, epsilon: float = 1e-15) -> Tensor:
    """The sparsity loss: the mean over steps and rows."""
    return (masks * (masks + epsilon).log()).sum() / -(masks.shape[0] * masks.shape[2])


def frozen(network: nn.Module) -> Network:
    """Return the arrays of a torch network that has a `body`."""
    body = cast(Body, network.body)
    return Network.of(body.embeddings.lookups, body.encoder.design, arrays_of(network))
