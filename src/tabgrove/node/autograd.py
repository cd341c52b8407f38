"""NODE's weights as a torch module: the paper's random start, and training there."""

import numpy as np
import torch
from torch import Tensor

from tabgrove.arrays import Arrays, Floats
from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.loop import Learner
from tabgrove.neural.torch.devices import resolve_device, serial_torch
from tabgrove.neural.torch.embeddings import tensor
from tabgrove.neural.torch.entmax import entmax
from tabgrove.neural.torch.learners import learner_of_bag, loss_of_bag
from tabgrove.neural.torch.torch_learner import NetworkLearner, arrays_of, load_arrays
from tabgrove.node.dense import DenseLayer, DenseNODE, blank_layers, to_sparse
from tabgrove.node.layers import ObliviousTrees, TreeStack
from tabgrove.node.settings import Recipe
from tabgrove.node.sparse import SparseLayer


def module_of(recipe: Recipe, model: DenseNODE) -> TreeStack:
    layers = [
        ObliviousTrees(
            n_inputs=len(layer.logits),
            n_trees=len(layer.leaves),
            depth=recipe.depth,
            n_outputs=layer.leaves.shape[2],
            alpha=recipe.alpha,
            gumbel=recipe.choice.endswith("gumbel"),
            hard=recipe.choice == "hard-gumbel",
            fused=recipe.fused,
        )
        for layer in model.layers
    ]
    stack = TreeStack(
        layers,
        bias=tensor(model.bias),
        scale=model.scale,
        mirrored=recipe.mirror_inputs,
        input_dropout=recipe.input_dropout,
    )
    load_arrays(stack, model.weights)
    return stack


@serial_torch()
def random_start(
    recipe: Recipe, first_batch: Floats, bias: Floats, rng: np.random.Generator
) -> DenseNODE:
    """Each cut sits at a random row of the batch, whose inputs to the gate lie within ±1."""
    n_trees = [recipe.n_trees] * recipe.n_layers
    layers = blank_layers(recipe, first_batch.shape[1], n_trees, len(bias))
    stack = module_of(recipe, DenseNODE(layers, bias, 1 / sum(n_trees))).eval()
    for layer in stack.layers:
        layer.hard = False  # later layers must start from the outputs that training will give
    with torch.no_grad():
        stack(tensor(first_batch), before_layer=lambda layer, x: start_at_random(layer, x, rng))
    weights = arrays_of(stack)
    return DenseNODE([DenseLayer.among(weights, i) for i in range(len(layers))], bias, stack.scale)


@torch.no_grad()
def start_at_random(layer: ObliviousTrees, inputs: Tensor, rng: np.random.Generator) -> None:
    layer.logits.copy_(tensor(rng.random(layer.logits.shape)))
    layer.leaves.copy_(tensor(rng.standard_normal(layer.leaves.shape)))
    choices = inputs @ entmax(layer.logits, layer.alpha, 0)
    rows = torch.from_numpy(rng.integers(len(inputs), size=(1, choices.shape[1])))
    layer.thresholds.copy_(choices.gather(0, rows.to(choices.device))[0])
    widest = (choices - layer.thresholds).abs().amax(0)
    layer.log_temperatures.copy_(torch.where(widest > 1e-6, widest, 1).log())


@serial_torch()
def torch_learner(recipe: Recipe, rows: BagRows, start: DenseNODE, seed: int) -> NetworkLearner:
    stack, device = module_of(recipe, start), resolve_device(recipe.device)
    stack.generator = torch.Generator(device).manual_seed(seed)
    learner = learner_of_bag(recipe, stack, rows, loss_of_bag(recipe, rows))
    fused = recipe.fused and device.type == "cpu"  # the twin needs far more memory
    learner.rows_at_once = max(recipe.batch_size, 2048 if fused else 1)
    return learner


def sparse_layers(learner: Learner, weights: Arrays, some_inputs: Floats) -> list[SparseLayer]:
    """Convert the weights that a `torch_learner` found."""
    assert isinstance(learner, NetworkLearner)
    stack = learner.network
    assert isinstance(stack, TreeStack)
    layers, n_mirrored = list[SparseLayer](), some_inputs.shape[1] * stack.mirrored

    def convert(layer: ObliviousTrees, inputs: Tensor) -> None:
        logits, log_temperatures = layer.choosing_weights()
        shares = entmax(logits, layer.alpha, 0).numpy(force=True)
        seen = np.delete(inputs.numpy(force=True), slice(n_mirrored, 2 * n_mirrored), axis=1)
        own = DenseLayer.among(weights, len(layers))
        own = own._replace(log_temperatures=log_temperatures.numpy(force=True))
        if layer.hard:
            shares = shares.round()
        layers.append(to_sparse(own, shares, seen, n_mirrored, layer.alpha))

    with learner.holding(weights), torch.no_grad():
        stack(tensor(some_inputs).to(stack.bias.device), before_layer=convert)
    return layers
