"""A TabNet's arrays as torch modules, and training them there."""

import numpy as np
from torch import Tensor

from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.torch.batches import Batch, Batches
from tabgrove.neural.torch.devices import resolve_device, serial_torch
from tabgrove.neural.torch.embeddings import Embeddings
from tabgrove.neural.torch.learners import learner_for, learner_of_bag, loss_of_bag
from tabgrove.neural.torch.torch_learner import NetworkLearner, load_arrays
from tabgrove.tabnet.decoding import Decoding
from tabgrove.tabnet.layers import Body, Decoder, Encoder, Reconstructor, TabNet, mask_entropy
from tabgrove.tabnet.model import Network
from tabgrove.tabnet.pretraining_steps import Game
from tabgrove.tabnet.recipe import Recipe
from tabgrove.targets.samples import Sample


def body_of(recipe: Recipe, network: Network) -> Body:
    rng, size, momentum = np.random.default_rng(0), recipe.virtual_batch_size, recipe.ghost_momentum
    encoder = Encoder(network.design, rng, ghost_size=size, momentum=momentum, fused=recipe.fused)
    body = Body(Embeddings(network.lookups, rng, fused=recipe.fused), encoder, recipe.momentum)
    load_arrays(body, network.arrays, "body.")
    return body


def module_of(recipe: Recipe, network: Network) -> TabNet:
    return TabNet(body_of(recipe, network), network.arrays["head"], network.arrays["bias"])


@serial_torch()
def torch_learner(
    recipe: Recipe, rows: BagRows, start: Network, lambda_sparse: float
) -> NetworkLearner:
    loss = loss_of_bag(recipe, rows)

    def with_sparsity(outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        value = loss(outputs[0], batch)
        return value + lambda_sparse * mask_entropy(outputs[1]) if lambda_sparse else value

    return learner_of_bag(recipe, module_of(recipe, start), rows, with_sparsity)


@serial_torch()
def pretraining_learner(
    recipe: Recipe, game: Game, start: Decoding, rows: Sample
) -> NetworkLearner:
    rng, device = np.random.default_rng(0), resolve_device(recipe.device)
    norms = recipe.virtual_batch_size, recipe.ghost_momentum
    decoder = Decoder(start.design.stack, start.n_outputs, rng, *norms)
    load_arrays(decoder, start.body.arrays, "decoder.")
    network = Reconstructor(body_of(recipe, start.body), decoder, start, game)
    batches = Batches(Batch.of((game.inputs, game.known), rows, device), game.shuffler, device)
    return learner_for(recipe, network, batches, lambda errors, _: errors.mean())
