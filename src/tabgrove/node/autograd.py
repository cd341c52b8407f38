"""NODE's weights as a torch module, and training there."""

import torch

from tabgrove.neural.bag_rows import BagRows
from tabgrove.neural.torch.devices import resolve_device, serial_torch
from tabgrove.neural.torch.embeddings import tensor
from tabgrove.neural.torch.learners import learner_of_bag, loss_of_bag
from tabgrove.neural.torch.torch_learner import NetworkLearner, load_arrays
from tabgrove.node.dense import DenseNODE
from tabgrove.node.layers import ObliviousTrees, TreeStack
from tabgrove.node.settings import Recipe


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
def torch_learner(recipe: Recipe, rows: BagRows, start: DenseNODE, seed: int) -> NetworkLearner:
    stack, device = module_of(recipe, start), resolve_device(recipe.device)
    stack.generator = torch.Generator(device).manual_seed(seed)
    learner = learner_of_bag(recipe, stack, rows, loss_of_bag(recipe, rows))
    fused = recipe.fused and device.type == "cpu"  # the twin needs far more memory
    learner.rows_at_once = max(recipe.batch_size, 2048 if fused else 1)
    return learner
