"""A TabNet's arrays as torch modules, and training them there."""

import numpy as np
from torch import Tensor

from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.torch.batches import Batch
from tabgrove.neural.torch.devices import serial_torch
from tabgrove.neural.torch.embeddings import Embeddings
from tabgrove.neural.torch.learners import learner_of_bag, loss_of_bag
from tabgrove.neural.torch.torch_learner import NetworkLearner, load_arrays
from tabgrove.tabnet.layers import Body, Encoder, TabNet, mask_entropy
from tabgrove.tabnet.model import Network
from tabgrove.tabnet.recipe import Recipe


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
